"""The token loop of both local back ends."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_llmcontract.decoding.backends import Logits, Sequences
from pytest_llmcontract.decoding.walker import Walker
from pytest_llmcontract.models.chat import Prompt, shared_length

# One call of the model must end well within the worker's deadline, however long the prompts are.
_NEW_TOKENS_PER_START = 2048


@dataclass
class Party:
    """Requests with one prompt that have picked the same tokens so far, and so share one sequence."""

    prompt: Prompt
    walkers: list[Walker]
    sequence: int = -1
    fed: int = 0
    """How many of their tokens the sequence holds. A party that had to wait catches up one by one."""


class TokenLoop:
    def __init__(self, model: Sequences, parties: Sequence[Party], capacity: int) -> None:
        self._model = model
        self._capacity = capacity
        # In order, each prompt follows the one that it shares most with.
        self._waiting = deque(sorted(parties, key=lambda party: party.prompt.tokens))
        self._flying: list[Party] = []
        self._filling = False
        self._companions = 1
        self._splits = 1

    def run(self) -> Iterator[list[Walker]]:
        """Before each call of the model, and at the end, yields the walkers that have entered or ended."""
        ended: list[Walker] = []
        while self._waiting or self._flying:
            if entering := self._admit():
                yield ended + [walker for party in entering for walker in party.walkers]
                sequences, logits = self._model.start([party.prompt for party in entering])
                for party, sequence in zip(entering, sequences, strict=True):
                    party.sequence = sequence
                ended = self._advance(entering, logits)
            else:
                yield ended
                stepping, self._flying = self._flying, []
                tokens = [party.walkers[0].tokens[party.fed] for party in stepping]
                logits = self._model.extend([party.sequence for party in stepping], tokens)
                for party in stepping:
                    party.fed += 1
                ended = self._advance(stepping, logits)
        yield ended

    def _admit(self) -> list[Party]:
        """Starts prompts in bulk, and leaves room for parties to split as often as they have so far."""
        split_rate = self._splits / self._companions

        def load(party: Party) -> float:
            return 1 + (len(party.walkers) - 1) * split_rate

        room = self._capacity - sum(map(load, self._flying))
        entering: list[Party] = []
        new_tokens = 0
        self._filling |= room >= self._capacity / 4
        while self._filling and self._waiting and new_tokens < _NEW_TOKENS_PER_START:
            self._filling = load(self._waiting[0]) <= room or not (entering or self._flying)
            if self._filling:
                room -= load(party := self._waiting.popleft())
                previous = entering[-1].prompt.tokens if entering else ()
                new_tokens += len(party.prompt.tokens) - shared_length(previous, party.prompt.tokens)
                entering.append(party)
        return entering

    def _advance(self, parties: list[Party], logits: Logits) -> list[Walker]:
        ended: list[Walker] = []
        leaving: list[Party] = []
        for row, party in enumerate(parties):
            if party.fed < len(party.walkers[0].tokens):
                self._flying.append(party)
                continue
            by_token: dict[int, list[Walker]] = {}
            for walker in party.walkers:
                walker.step(logits, row)
                (ended if walker.generation else by_token.setdefault(walker.tokens[-1], [])).append(walker)
            groups = [Party(party.prompt, walkers, party.sequence, party.fed) for walkers in by_token.values()]
            self._companions += len(party.walkers) - 1 - sum(len(group.walkers) - 1 for group in groups)
            self._splits += len(groups[1:])
            self._flying += groups[:1]
            leaving += groups[1:]
            if not groups:
                self._model.release(party.sequence)
        for party in leaving:
            if len(self._flying) < self._capacity:
                party.sequence = self._model.fork(party.sequence)
                self._flying.append(party)
            else:
                self._waiting.appendleft(Party(party.prompt, party.walkers))
        return ended
