"""The part of a local model's reply that comes before the answer, and that no grammar constrains."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_llmcontract.decoding.engines import Grammar
from pytest_llmcontract.models.chat import shared_length
from pytest_llmcontract.models.thinking_format import ThinkingFormat
from pytest_llmcontract.models.tokenizer import Tokenizer
from pytest_llmcontract.values import Reasoning

# What a suite gets from an empty `reasoning: {}`.
_DEFAULT = Reasoning("</think>", 1024)
_BLANKS = 2
"""How many tokens of white space may stand before the thinking, and after it."""


@dataclass(frozen=True)
class ThinkingPlan:
    markers: ThinkingFormat
    budget: int
    from_template: bool

    @property
    def room(self) -> int:
        """The most tokens that can come before the answer."""
        markers = self.markers
        opening = len((markers.start + markers.header).encode()) + _BLANKS if markers.start else 0
        return opening + self.budget + 2 * len(markers.end) + _BLANKS


def plan_thinking(setting: Reasoning | None, found: ThinkingFormat | None) -> ThinkingPlan | None:
    """A suite's setting gives the budget. Its end marker replaces the template's only if it is really another."""
    if found and (setting is None or setting.end == _DEFAULT.end or setting.end in found.end):
        return ThinkingPlan(found, (setting or _DEFAULT).max_tokens, from_template=True)
    if setting is None:
        return None
    return ThinkingPlan(ThinkingFormat("", setting.end), setting.max_tokens, from_template=False)


class Thinking:
    """One request's way from the prompt to the start of its answer."""

    def __init__(self, plan: ThinkingPlan, tokenizer: Tokenizer, grammar: Grammar | None) -> None:
        self.false_start: list[int] = []
        """Tokens that began like the start marker, and have turned out to begin the answer."""
        self._plan, self._tokenizer, self._grammar = plan, tokenizer, grammar
        self._vocabulary = tokenizer.vocabulary
        self._end = tokenizer.encode_inside(plan.markers.end)
        start, header = map(tokenizer.encode_inside, (plan.markers.start, plan.markers.header))
        common = shared_length(start, header)
        self._opening, self._start, self._header = start[:common], start[common:], header[common:]
        self._thinks = not start
        self._undecided = bool(start)
        self._forced: list[int] = []
        self._thought = b""
        self._taken = self._blanks = 0
        self._cut = False

    def take(self, wanted: int) -> int | None:
        """The token to write in place of the model's choice. None if that choice is for the answer."""
        if self._undecided:
            self._decide(wanted)
        if self._opening:
            token: int | None = self._opening.pop(0)
        else:
            token = self._think(wanted) if self._thinks else None
        self._taken += 1
        return token

    @property
    def text(self) -> str | None:
        return self._thought.decode(errors="replace").partition(self._plan.markers.end)[0] if self._thinks else None

    @property
    def note(self) -> str | None:
        plan = self._plan
        if not plan.from_template:
            return None
        if not plan.budget:
            return (
                "thinking is turned off: "
                f'the chat template\'s thinking block is closed at once with "{plan.markers.end}"'
            )
        if self._cut:
            return f"thinking was cut off at {plan.budget:,} tokens. To allow more, set reasoning: {{max_tokens: N}}"
        return (
            f"the chat template supports thinking: the model {'may think' if plan.markers.start else 'thinks'} for up "
            f'to {plan.budget:,} tokens, and what follows "{plan.markers.end}" is its answer'
        )

    def _decide(self, wanted: int) -> None:
        """The model chooses between thinking and answering, with the first token in which the two differ."""
        if self._opening:
            return
        text = self._vocabulary.tokens[wanted]
        has_header = bool(self._plan.markers.header)
        if not (has_header or self.false_start) and self._is_spare_blank(text):
            self._opening = [wanted]
        elif not has_header and len(self._start) > 1 and self._first_token_is_not_enough():
            self._follow_spelling(wanted)
        elif not self._start or text.lstrip() == self._vocabulary.tokens[self._start[0]].lstrip():
            self._settle(self._start, thinks=True)
        else:
            self._settle(self._header, thinks=False)

    def _first_token_is_not_enough(self) -> bool:
        return self._plan.markers.starts_like_an_answer or self._start[0] not in self._vocabulary.special

    def _follow_spelling(self, wanted: int) -> None:
        """Where "<think>" is several ordinary tokens, a "<" may as well be the start of an answer."""
        marker, so_far = self._plan.markers.start.encode(), [*self.false_start, wanted]
        spelt = b"".join(self._vocabulary.tokens[token] for token in so_far).lstrip()
        if spelt.startswith(marker):
            self._settle([wanted], thinks=True)
        elif not (spelt and marker.startswith(spelt)):
            self._settle([], thinks=False)
        elif self._could_begin_the_answer(so_far):
            self.false_start, self._opening = so_far, [wanted]
        else:
            rest = marker.removeprefix(spelt).decode(errors="ignore")
            self._settle([wanted, *self._tokenizer.encode_inside(rest)], thinks=True)

    def _could_begin_the_answer(self, tokens: Sequence[int]) -> bool:
        return self._grammar is None or all(map(self._grammar.start().accept, tokens))

    def _settle(self, opening: list[int], *, thinks: bool) -> None:
        self._opening, self._thinks, self._undecided, self._blanks = opening, thinks, False, 0
        if thinks:
            self.false_start = []

    def _think(self, token: int) -> int | None:
        end, text = self._plan.markers.end.encode(), self._vocabulary.tokens[token]
        stops = token in self._vocabulary.stop
        if self._forced:
            token = self._forced.pop(0)
        elif end in self._thought:
            if not self._is_spare_blank(text):
                return None
        elif self._plan.from_template and token == self._end[0] and token in self._vocabulary.special:
            # A marker of several control tokens is finished for the model, which might name another channel.
            self._forced = self._end[1:]
        elif stops and not self._grammar:
            return None
        elif stops or self._taken >= self._plan.budget:
            self._cut = not stops and token != self._end[0]
            token, *self._forced = self._end
        elif overshoot := (self._thought[-len(end) :] + text).partition(end)[2].strip():
            # The token runs past the marker, and what follows the marker belongs to the grammar.
            token, *self._forced = self._tokenizer.encode_inside(text[: text.rindex(overshoot)].decode(errors="ignore"))
        self._thought += self._vocabulary.tokens[token]
        return token

    def _is_spare_blank(self, text: bytes) -> bool:
        spare = text.isspace() and self._blanks < _BLANKS
        self._blanks += spare
        return spare
