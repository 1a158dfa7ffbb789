"""The state of one request in the token loop: thinking, sampling, the grammar and the end."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.engines import Grammar, Matcher
from pytest_llmcontract.decoding.sequences import Logits
from pytest_llmcontract.models.tokenizer import Tokenizer
from pytest_llmcontract.values import Generation, Json, Reasoning, Request, UserError

Noise: TypeAlias = NDArray[np.float32] | None

_TRACED_CANDIDATES = 5
BLANKS_AFTER_THINKING = 2


class RequestState:
    def __init__(
        self,
        index: int,
        request: Request,
        grammar: Grammar | None,
        tokenizer: Tokenizer,
        reasoning: Reasoning | None,
    ) -> None:
        self.index = index
        self.request = request
        self.tokens: list[int] = []
        """All that it has picked, thinking included."""
        self.generation: Generation | None = None
        self._grammar = grammar
        self._matcher: Matcher | None = None
        self._tokenizer = tokenizer
        self._vocabulary = tokenizer.vocabulary
        self._reasoning = reasoning
        self._thought = b""
        self._forced: list[int] = []
        self._blanks = 0
        self._answer: list[bytes] = []
        self._trace: list[Json] = []

    def step(self, logits: Logits, row: int) -> None:
        """Adds a token to `tokens`, sets `generation`, or both."""
        try:
            noise = self._noise()
            token = logits.best(row, noise)
            if not self._think(token):
                self._reply(token, logits, row, noise)
        except UserError as error:
            self.generation = Generation(error=str(error))

    def _noise(self) -> Noise:
        """Gumbel noise. The best noisy token is a fair sample, with or without a mask, so arms agree where they can."""
        if not self.request.temperature:
            return None
        random = np.random.default_rng([self.request.seed, len(self.tokens)])
        waits = random.standard_exponential(len(self._vocabulary.tokens), np.float32)
        noise: Noise = np.log(np.maximum(waits, 1e-30, out=waits), out=waits) * np.float32(-self.request.temperature)
        return noise

    def _think(self, token: int) -> bool:
        """Takes this step if the model is still thinking."""
        if self._reasoning is None or self._answer:
            return False
        end, text = self._reasoning.end.encode(), self._vocabulary.tokens[token]
        stops = token in self._vocabulary.stop
        if self._forced:
            token = self._forced.pop(0)
        elif end in self._thought:
            if not text.isspace() or self._blanks == BLANKS_AFTER_THINKING:
                return False
            self._blanks += 1
        elif stops and self._grammar is None:
            self._finish(truncated=False)
            return True
        elif stops or len(self.tokens) >= self._reasoning.max_tokens:
            token, *self._forced = self._tokenizer.encode(self._reasoning.end)
        elif overshoot := (self._thought[-len(end) :] + text).partition(end)[2].strip():
            # The token runs past the marker, and what follows the marker belongs to the grammar.
            token, *self._forced = self._tokenizer.encode(text[: text.rindex(overshoot)].decode(errors="ignore"))
        self._thought += self._vocabulary.tokens[token]
        self.tokens.append(token)
        return True

    def _reply(self, wanted: int, logits: Logits, row: int, noise: Noise) -> None:
        if self._grammar and not self._matcher:
            self._matcher = self._grammar.start()
        matcher, token = self._matcher, wanted
        allowed = matcher.allowed() if matcher and self.request.trace else None
        # Computing a mask is the dear part, and the model's own choice is mostly legal.
        if matcher and not matcher.accept(wanted):
            token = logits.best(row, noise, matcher.allowed())
            if not matcher.accept(token):
                raise UserError("the grammar allows no token here, after " + repr(self._text()[-60:]))
        if self.request.trace:
            self._trace.append(self._traced(logits.scores(row), allowed, wanted, token))
        if token in self._vocabulary.stop:
            self._finish(truncated=False)
            return
        self.tokens.append(token)
        self._answer.append(self._vocabulary.tokens[token])
        closed = matcher is not None and matcher.is_closed()
        if closed or len(self._answer) >= self.request.max_tokens:
            self._finish(truncated=not closed)

    def _traced(self, scores: NDArray[np.float32], allowed: NDArray[np.bool_] | None, wanted: int, token: int) -> Json:
        def top(candidates: NDArray[np.intp]) -> Json:
            weights = np.exp(scores[candidates] - scores[candidates].max())
            count = min(_TRACED_CANDIDATES, len(candidates))
            best = sorted(np.argpartition(-weights, count - 1)[:count], key=lambda i: -weights[i])
            return [[self._spell(candidates[i]), round(float(weights[i] / weights.sum()), 4)] for i in best]

        before = top(np.arange(len(scores)))
        after = before if allowed is None else top(np.flatnonzero(allowed))
        step = {"token": self._spell(token), "before": before, "after": after}
        return step if token == wanted else step | {"wanted": self._spell(wanted)}

    def _spell(self, token: int) -> str:
        return self._vocabulary.tokens[token].decode(errors="backslashreplace")

    def _text(self) -> str:
        return b"".join(self._answer).decode(errors="replace")

    def _finish(self, *, truncated: bool) -> None:
        text, thinking, trace = self._text(), None, None
        if self._grammar is None and text.startswith(" ") and self._tokenizer.adds_leading_space:
            text = text[1:]
        if self._reasoning:
            thinking = self._thought.decode(errors="replace").partition(self._reasoning.end)[0]
        if self.request.trace:
            first = next((index for index, step in enumerate(self._trace) if "wanted" in step), None)
            trace = {"first_override": first, "steps": self._trace}
        self.generation = Generation(text, truncated, tokens=len(self.tokens), thinking=thinking, trace=trace)
        self._matcher = None
