"""The frozen values that pass between the layers."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired, Protocol, TypeAlias, TypedDict

Json: TypeAlias = Any
Outcome: TypeAlias = Literal["error", "truncated", "unparseable", "invalid", "wrong", "correct", "ungraded"]
Role: TypeAlias = Literal["counted", "must_pass", "known_failure", "excluded"]
Whitespace: TypeAlias = Literal["spaced", "compact", "flexible"]
ToolChoice: TypeAlias = Literal["auto", "required"]
Tags: TypeAlias = Mapping[str, Sequence[str]]

VALID_OUTCOMES = frozenset({"wrong", "correct", "ungraded"})


class CalledFunction(TypedDict):
    name: str
    arguments: str
    """A JSON object, as text."""


class ToolCall(TypedDict):
    """A call in an earlier turn of a chat, in OpenAI's form."""

    id: str
    type: Literal["function"]
    function: CalledFunction


class Message(TypedDict):
    role: str
    content: str
    """Empty in a turn that only calls tools."""
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    """In a turn whose role is `tool`, the call that it answers."""


class FunctionDefinition(TypedDict):
    name: str
    description: NotRequired[str]
    parameters: dict[str, Json]


class Tool(TypedDict):
    """A tool that the model is offered, in OpenAI's form."""

    type: Literal["function"]
    function: FunctionDefinition


class UserError(Exception):
    """A fault that the user can mend. It is shown as a message, never as a traceback."""


class InternalError(Exception):
    """A bug of this package's, which must not be blamed on a model. It holds the traceback from another process."""


class Invalid(Exception):
    """Raised by a contract's `execute` function to say that the output is not valid."""


@dataclass(frozen=True, slots=True)
class Place:
    """Where something was written."""

    file: Path
    line: int | None = None

    def __str__(self) -> str:
        here = Path.cwd()
        shown = self.file.relative_to(here) if self.file.is_relative_to(here) else self.file
        return f"{shown}:{self.line}" if self.line else str(shown)

    def error(self, cause: str) -> UserError:
        return UserError(f"{self}: {cause}")


@dataclass(frozen=True)
class Score:
    """What a contract's `score` function may return in place of a bool."""

    correct: bool
    label: str | None = None


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    input: Mapping[str, Json]
    expect: Json = None
    graded: bool = True
    tags: Mapping[str, Json] = field(default_factory=dict)
    gold: Json = None
    role: Role = "counted"
    reason: str | None = None
    """Why the case is excluded, or a known failure."""
    place: Place = Place(Path())
    reviewed: bool = True
    """False for a drafted case that nobody has checked yet, which is not graded."""


@dataclass(frozen=True)
class Reasoning:
    end: str
    max_tokens: int


@dataclass(frozen=True)
class Price:
    """For a million tokens."""

    input: float
    output: float


@dataclass(frozen=True)
class Model:
    """A model as a suite or the command line names it. Each back end takes its own settings from this."""

    name: str
    base: Path = Path()
    """The folder that paths in `name` and `adapter` start from."""
    revision: str | None = None
    backend: str | None = None
    dtype: str | None = None
    adapter: str | None = None
    template_args: Mapping[str, Json] = field(default_factory=dict, hash=False)
    reasoning: Reasoning | None = None
    # These three may hold secrets, which a traceback would show.
    url: str | None = field(default=None, repr=False)
    api_key_env: str | None = field(default=None, repr=False)
    extra_body: Mapping[str, Json] = field(default_factory=dict, hash=False, repr=False)
    timeout: float = 300
    price: Price | None = None


@dataclass(frozen=True)
class Constraint:
    """The form that a decoder must keep to."""

    kind: Literal["schema", "regex", "grammar", "choices", "tools"]
    source: str
    """A JSON Schema as JSON text, a pattern, a GBNF grammar, or a JSON array of strings.

    For tools it is a JSON object with each tool's name and the schema of its arguments.
    """
    whitespace: Whitespace = "spaced"
    contract_source: str | None = field(default=None, repr=False)
    """The contract's own schema, where `source` is narrower than that."""

    @property
    def value(self) -> Json:
        """The source, parsed where it is JSON."""
        return json.loads(self.source) if self.kind in ("schema", "choices", "tools") else self.source

    @cached_property
    def source_digest(self) -> str:
        return hashlib.sha256(self.source.encode(errors="surrogatepass")).hexdigest()

    @cached_property
    def digest(self) -> str:
        source = self.contract_source or self.source
        return hashlib.sha256(json.dumps([self.kind, source, self.whitespace]).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Request:
    """One call of a model. It never holds the expected answer."""

    messages: list[Message]
    input: Mapping[str, Json] = field(default_factory=dict)
    case_id: str = ""
    arm: str = ""
    sample: int = 0
    attempt: int = 0
    constraint: Constraint | None = None
    engine: str | None = None
    max_tokens: int = 256
    temperature: float = 0
    seed: int = 0
    trace: bool = False
    tools: list[Tool] = field(default_factory=list)
    """What the model is shown, in free arms too."""
    tool_choice: ToolChoice = "auto"
    parallel: bool = True
    """Whether a reply may hold several calls."""
    probabilities: bool = False
    """Whether something needs the reply's probabilities."""

    def sampling(self) -> Json:
        """What decides a language model's answer, with the names that cannot left out."""
        grammar = self.constraint and [self.constraint.digest, self.engine]
        seed = self.seed if self.temperature else None
        tools = [self.tools, self.tool_choice, self.parallel] if self.tools else []
        return [self.messages, grammar, self.max_tokens, float(self.temperature), seed, self.trace, *tools]


class LocalUsage(NamedTuple):
    """What one generation took of this machine."""

    seconds: float
    """Its share of the time of the batches that it was in. It is no latency."""
    weight_bytes: int
    peak_memory: int | None


@dataclass(frozen=True, slots=True)
class Generation:
    """A model's reply, or the reason that there is none."""

    text: str = ""
    truncated: bool = False
    error: str | None = None
    tokens: int | None = None
    thinking: str | None = None
    trace: Json = None
    note: str | None = None
    """Something that the back end had to do to the request, for the report."""
    served_model: str | None = None
    """The model that a server says has answered. Some answer to any name with the one model that they hold."""
    calls: str | None = None
    """For a request with tools: the reply's calls, as a JSON array of `{name, arguments}`. Words give `[]`."""
    unreadable: str | None = None
    """For a request with tools: why a call in the reply cannot be read. `calls` is then None."""
    probability: float | None = None
    """Of the whole answer, under the grammar and before temperature."""
    probabilities: Mapping[str, float] | None = field(default=None, hash=False)
    """The same for each value inside a JSON answer, by its pointer."""
    overridden: bool | None = None
    """Whether the grammar refused a token that the model chose."""
    prompt_tokens: int | None = None
    cost: float | None = None
    seconds: float | None = field(default=None, compare=False)
    """How long the call that gave this reply took."""
    usage: LocalUsage | None = field(default=None, compare=False)


class Decoder(Protocol):
    """A model, ready to answer."""

    def describe(self) -> Mapping[str, Json]:
        """What reports and baselines record: at least `backend`."""

    def cache_key(self, request: Request) -> str | None:
        """A digest of all that can change the answer, or None if the answer must not be kept."""

    def generate(self, requests: Sequence[Request]) -> Iterable[tuple[int, Generation]]:
        """Each request's index and generation, in any order, as soon as it ends."""


@dataclass(frozen=True, slots=True)
class Mismatch:
    """One place where an output differs from its expectation. Both sides are display text."""

    pointer: str
    expected: str
    actual: str

    def __str__(self) -> str:
        return f"{self.pointer}  expected {self.expected}, got {self.actual}".lstrip()


class ItemCounts(NamedTuple):
    """The items of one array in an output: how many were right, how many the case expects, and how many it has."""

    matched: int
    expected: int
    found: int


@dataclass(frozen=True, slots=True)
class Result:
    """One graded output. It holds all that the metrics need, so saved rows give the summary again."""

    case: str
    arm: str
    sample: int
    text: str
    outcome: Outcome
    value: Json = None
    """The output in the caller's form, if it parsed."""
    abstained: bool = False
    label: str | None = None
    reason: str | None = None
    """Why the output is not valid, or what went wrong."""
    mismatches: tuple[Mismatch, ...] = ()
    answer: Json = None
    """What was compared with `expect`: the value as its class reads it, or the result of executing it."""
    recoverable: bool = False
    fabricated: bool = False
    grounded: bool | None = None
    attempts: int = 1
    tokens: int | None = None
    thinking: str | None = None
    trace: Json = None
    role: Role = "counted"
    graded: bool = True
    expect: Json = None
    should_abstain: bool | None = None
    """None where the case takes either, or is not graded."""
    tags: Tags = field(default_factory=dict)
    measures: Mapping[str, float | None] = field(default_factory=dict)
    """This output's score on each metric that another package adds."""
    cluster: str | None = None
    """Shared by the cases that are not independent evidence. None for a case that stands alone."""
    items: Mapping[str, ItemCounts] = field(default_factory=dict)
    """By pointer, for each array that a gate takes the precision, recall or F1 of."""
    calls: str | None = None
    """With tools: the calls as the model made them, before any alignment, as JSON text."""
    probability: float | None = None
    probabilities: Mapping[str, float] = field(default_factory=dict)
    """By pointer into `value`."""
    overridden: bool | None = None
    withheld: Outcome | None = None
    """Where `abstain.below` has turned the answer into the abstention, the outcome that the answer would have had."""
    without_threshold: "Result | None" = field(default=None, compare=False, repr=False)
    """That answer's whole grade. Saved rows leave it out."""
    seconds: float | None = field(default=None, compare=False)
    prompt_tokens: int | None = None
    cost: float | None = None

    @property
    def valid(self) -> bool:
        return self.outcome in VALID_OUTCOMES

    @property
    def correct(self) -> bool:
        return self.outcome == "correct"

    @property
    def missed(self) -> bool:
        return self.outcome not in ("correct", "ungraded")

    def explain(self) -> str:
        """Why this output is a miss, in one line."""
        if self.outcome == "wrong" and self.mismatches:
            return "; ".join(map(str, self.mismatches))
        return f"{self.outcome}: {self.reason}" if self.reason else self.outcome
