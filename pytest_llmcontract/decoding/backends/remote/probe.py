"""Sends a constraint in the best format that the server takes and is seen to enforce."""

import dataclasses
import enum
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from pytest_llmcontract.decoding.backends.remote.endpoint import (
    BadRequest,
    Call,
    CallFailed,
    Denied,
    Field,
    Format,
    Refused,
    Send,
)
from pytest_llmcontract.decoding.backends.remote.secrets import Secrets
from pytest_llmcontract.decoding.replies import Reply
from pytest_llmcontract.languages import gbnf
from pytest_llmcontract.values import Constraint, Json, Reasoning

PROBE_WORD = "zq7xkv4"
PROBE_SCHEMA = {
    "type": "object",
    "properties": {"probe": {"type": "string", "enum": [PROBE_WORD]}},
    "required": ["probe"],
    "additionalProperties": False,
}
# Each language's probe, and its only answer.
_PROBES: dict[str, tuple[Json, str]] = {
    "schema": (PROBE_SCHEMA, f'{{"probe":"{PROBE_WORD}"}}'),
    "regex": (PROBE_WORD, PROBE_WORD),
    "grammar": (gbnf.choices([PROBE_WORD]), PROBE_WORD),
}
_FEWEST_TOKENS = 64
_TOKENS_TO_THINK = 4096


def room_for_a_probe(call: Call) -> list[int]:
    """The token limits to try in turn."""
    return sorted({max(call.max_tokens, least) for least in (_FEWEST_TOKENS, _TOKENS_TO_THINK)})


class _Verdict(enum.Enum):
    """Why a format cannot be used. Of several, the first is the one to tell."""

    SOURCE_REFUSED = "the server refuses this {kind} constraint: "
    IGNORED = "the server does not enforce a {kind} constraint. In a test request, "
    UNANSWERED = "a test request with a {kind} constraint got no answer: "
    FIELD_REFUSED = "the server refuses every {kind} constraint. In a test request, "


@dataclass(frozen=True)
class _Obstacle:
    verdict: _Verdict
    evidence: str


class ConstraintSender:
    def __init__(
        self,
        send: Send,
        formats: Callable[[Constraint], Sequence[Format]],
        reasoning: Reasoning | None,
        secrets: Secrets,
    ) -> None:
        self._send, self._reasoning, self._secrets = send, reasoning, secrets
        self._formats = lru_cache(maxsize=256)(formats)
        self._lock = threading.Lock()
        self._probed: dict[Field, _Obstacle | CallFailed | None] = {}
        self._tried: dict[tuple[str, int], _Obstacle | None] = {}
        """What a greeting showed of a format that came with a refusal, by constraint and rank."""

    def send(self, call: Call, constraint: Constraint) -> tuple[Call, Reply]:
        """The call as it was sent, and its reply."""
        obstacles = []
        for rank, format in enumerate(self._formats(constraint)):
            key = (constraint.digest, rank)
            obstacle = self._probe_once(format.field, call) or self._tried.get(key)
            if not obstacle:
                sent = dataclasses.replace(call, format=format)
                try:
                    return sent, self._send(sent)
                except BadRequest:
                    # One case's fault, such as a long prompt, must not weaken the constraint for the others.
                    if not (obstacle := self._try_once(key, call, format)):
                        raise
            obstacles.append(obstacle)
        verdict = next(each for each in _Verdict if any(obstacle.verdict is each for obstacle in obstacles))
        evidence = "; ".join(dict.fromkeys(obstacle.evidence for obstacle in obstacles))
        raise Refused(verdict.value.format(kind=constraint.kind) + evidence)

    def _try_once(self, key: tuple[str, int], call: Call, format: Format) -> _Obstacle | None:
        with self._lock:
            if key not in self._tried:
                try:
                    self._send(call.greeting(format))
                    self._tried[key] = None
                except BadRequest as error:
                    self._send(call.greeting())
                    self._tried[key] = _Obstacle(_Verdict.SOURCE_REFUSED, f"{format.field.name} gave {error}")
            return self._tried[key]

    def _probe_once(self, field: Field, call: Call) -> _Obstacle | None:
        if field not in self._probed:
            with self._lock:
                if field not in self._probed:
                    try:
                        self._probed[field] = self._probe(field, call)
                    except CallFailed as error:
                        self._probed[field] = error
        if isinstance(found := self._probed[field], CallFailed):
            raise Refused(str(found), found.status)
        return found

    def _probe(self, field: Field, call: Call) -> _Obstacle | None:
        """A server may answer 200 and ignore a field. So ask in that field for what no model would say."""
        source, expected = _PROBES[field.language]
        call = dataclasses.replace(call, sampling={**call.sampling, "temperature": 0})
        for room in room_for_a_probe(call):
            try:
                reply = self._send(dataclasses.replace(call.greeting(Format(field, source)), max_tokens=room))
            except CallFailed as error:
                # Some proxies answer 500 to a field that they do not know.
                if isinstance(error, Denied) or not (isinstance(error, Refused) or error.status == 500):
                    raise
                # If this fails too, the field is not to blame, and its error is the one to report.
                self._send(call.greeting())
                return _Obstacle(_Verdict.FIELD_REFUSED, f"{field.name} gave {error}")
            if problem := reply.problem():
                return _Obstacle(_Verdict.UNANSWERED, f"with {field.name}, {self._secrets.quote(problem)}")
            generation = reply.generation(self._reasoning)
            said = "".join(generation.text.split())
            if said in (expected, PROBE_WORD):
                return None
            may_be_thinking = self._reasoning is not None and generation.thinking is None
            if not (generation.truncated and (expected.startswith(said) or may_be_thinking)):
                return _Obstacle(_Verdict.IGNORED, f"{field.name} gave {self._secrets.quote(generation.text, 200)!r}")
        return _Obstacle(_Verdict.UNANSWERED, f"with {field.name}, the model had not answered after {room:,} tokens")
