"""The token loop of both local back ends."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_llmcontract.decoding.request_state import RequestState
from pytest_llmcontract.decoding.sequences import Logits, Sequences
from pytest_llmcontract.models.chat import TokenizedPrompt, shared_length

# One call of the model must end well within the worker's deadline, however long the prompts are.
_NEW_TOKENS_PER_START = 2048


@dataclass
class SharedSequence:
    """Requests with one prompt that have picked the same tokens so far, and so share one sequence."""

    prompt: TokenizedPrompt
    states: list[RequestState]
    sequence: int = -1
    fed: int = 0
    """How many of their tokens the sequence holds. A group that had to wait catches up one by one."""


class TokenLoop:
    def __init__(self, model: Sequences, groups: Sequence[SharedSequence], capacity: int) -> None:
        self._model = model
        self._capacity = capacity
        # In order, each prompt follows the one that it shares most with.
        self._waiting = deque(sorted(groups, key=lambda group: group.prompt.tokens))
        self._running: list[SharedSequence] = []
        self._filling = False
        self._chances_to_split = 1
        self._splits = 1

    def run(self) -> Iterator[list[RequestState]]:
        """Before each call of the model, and at the end, yields the requests that have entered or ended."""
        ended: list[RequestState] = []
        while self._waiting or self._running:
            if entering := self._admit():
                yield ended + [state for group in entering for state in group.states]
                sequences, logits = self._model.start([group.prompt for group in entering])
                for group, sequence in zip(entering, sequences, strict=True):
                    group.sequence = sequence
                ended = self._advance(entering, logits)
            else:
                yield ended
                stepping, self._running = self._running, []
                tokens = [group.states[0].tokens[group.fed] for group in stepping]
                logits = self._model.extend([group.sequence for group in stepping], tokens)
                for group in stepping:
                    group.fed += 1
                ended = self._advance(stepping, logits)
        yield ended

    def _admit(self) -> list[SharedSequence]:
        """Starts prompts in bulk, and leaves room for groups to split as often as they have so far."""
        split_rate = self._splits / self._chances_to_split

        def load(group: SharedSequence) -> float:
            return 1 + (len(group.states) - 1) * split_rate

        room = self._capacity - sum(map(load, self._running))
        entering: list[SharedSequence] = []
        new_tokens = 0
        self._filling |= room >= self._capacity / 4
        while self._filling and self._waiting and new_tokens < _NEW_TOKENS_PER_START:
            self._filling = load(self._waiting[0]) <= room or not (entering or self._running)
            if self._filling:
                room -= load(group := self._waiting.popleft())
                previous = entering[-1].prompt.tokens if entering else ()
                new_tokens += len(group.prompt.tokens) - shared_length(previous, group.prompt.tokens)
                entering.append(group)
        return entering

    def _advance(self, groups: list[SharedSequence], logits: Logits) -> list[RequestState]:
        ended: list[RequestState] = []
        leaving: list[SharedSequence] = []
        for row, group in enumerate(groups):
            if group.fed < len(group.states[0].tokens):
                self._running.append(group)
                continue
            by_token: dict[int, list[RequestState]] = {}
            for state in group.states:
                state.step(logits, row)
                (ended if state.generation else by_token.setdefault(state.tokens[-1], [])).append(state)
            branches = [SharedSequence(group.prompt, states, group.sequence, group.fed) for states in by_token.values()]
            self._chances_to_split += len(group.states) - 1 - sum(len(branch.states) - 1 for branch in branches)
            self._splits += len(branches[1:])
            self._running += branches[:1]
            leaving += branches[1:]
            if not branches:
                self._model.release(group.sequence)
        for group in leaving:
            if len(self._running) < self._capacity:
                group.sequence = self._model.fork(group.sequence)
                self._running.append(group)
            else:
                self._waiting.appendleft(SharedSequence(group.prompt, group.states))
        return ended
