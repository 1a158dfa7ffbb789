"""The state of one request in the token loop: thinking, sampling, the grammar and the end."""

import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.engines import Grammar, Matcher
from pytest_llmcontract.decoding.probabilities import ScoredToken, field_probabilities, whole_probability
from pytest_llmcontract.decoding.sequences import Logits, Noise
from pytest_llmcontract.decoding.thinking import Thinking, ThinkingPlan
from pytest_llmcontract.models.tokenizer import Tokenizer
from pytest_llmcontract.values import Generation, Json, Request, UserError

_TRACED_CANDIDATES = 5


class RequestState:
    def __init__(
        self,
        index: int,
        request: Request,
        grammar: Grammar | None,
        tokenizer: Tokenizer,
        plan: ThinkingPlan | None,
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
        self._thinking = plan and Thinking(plan, tokenizer, grammar)
        self._answer: list[bytes] = []
        self._trace: list[Json] = []
        self._scored: list[ScoredToken] = []
        self._overridden = False

    def step(self, logits: Logits, row: int) -> None:
        """Adds a token to `tokens`, sets `generation`, or both."""
        try:
            request = self.request
            noise = Noise(request.temperature, request.seed, len(self.tokens)) if request.temperature else None
            wanted = logits.best(row, noise)
            thought = self._thinking.take(wanted) if self._thinking and not self._answer else None
            if thought is None:
                self._reply(wanted, logits, row, noise)
            else:
                self.tokens.append(thought)
        except UserError as error:
            self.generation = Generation(error=str(error))

    def _reply(self, wanted: int, logits: Logits, row: int, noise: Noise | None) -> None:
        if not self._answer:
            self._begin_answer()
        matcher, token = self._matcher, wanted
        allowed = matcher.allowed() if matcher and (self.request.trace or self.request.probabilities) else None
        # Computing a mask is the dear part, and the model's own choice is mostly legal.
        if matcher and not matcher.accept(wanted):
            allowed, self._overridden = matcher.allowed(), True
            token = logits.best(row, noise, allowed)
            if not matcher.accept(token):
                raise UserError("the grammar allows no token here, after " + repr(self._text()[-60:]))
        if self.request.trace:
            self._trace.append(self._traced(logits.scores(row), allowed, wanted, token))
        stops = token in self._vocabulary.stop
        if self.request.probabilities:
            text = b"" if stops else self._vocabulary.tokens[token]
            self._scored.append(ScoredToken(text, logits.logprob(row, token, allowed)))
        if stops:
            self._finish(truncated=False)
            return
        self.tokens.append(token)
        self._answer.append(self._vocabulary.tokens[token])
        closed = matcher is not None and matcher.is_closed()
        if closed or len(self._answer) >= self.request.max_tokens:
            self._finish(truncated=not closed)

    def _begin_answer(self) -> None:
        if grammar := self._grammar:
            thought = self._thinking and self._thinking.text
            self._matcher = grammar.start_after(thought) if thought and grammar.start_after else grammar.start()
        for token in self._thinking.false_start if self._thinking else ():
            self._answer.append(self._vocabulary.tokens[token])
            # With these, the model chose between thinking and answering.
            self._scored.append(ScoredToken(self._answer[-1], 0))
            if self._matcher:
                self._matcher.accept(token)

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
        text, trace = self._text(), None
        if text.startswith(" ") and self._tokenizer.adds_leading_space:
            text = text[1:]
        thinking, note = (self._thinking.text, self._thinking.note) if self._thinking else (None, None)
        if self.request.trace:
            first = next((index for index, step in enumerate(self._trace) if "wanted" in step), None)
            trace = {"first_override": first, "steps": self._trace}
        self.generation = Generation(
            text,
            truncated,
            tokens=len(self.tokens),
            thinking=thinking,
            trace=trace,
            note=note,
            probability=whole_probability(self._scored) if self.request.probabilities else None,
            # The text of a reply with tools is not its value.
            probabilities=field_probabilities(self._scored)
            if self.request.probabilities and not self.request.tools
            else None,
            overridden=self._overridden,
        )
        self._matcher = None
