"""What every kind of output provides."""

from dataclasses import dataclass
from typing import Protocol

from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Constraint, Json, Tool, ToolChoice, Whitespace


@dataclass(frozen=True)
class Abstain:
    at: Steps
    value: Json
    below: float | None = None

    def in_value(self, value: Json) -> bool:
        found = [each for _, each in pointer.find(value, self.at)]
        return bool(found) and all(jsontext.same(each, self.value) for each in found)


@dataclass(frozen=True)
class ToolList:
    definitions: list[Tool]
    choice: ToolChoice
    parallel: bool


class Output(Protocol):
    """`model_schema` is always `schema` as one arm's model sees it: after abstention, registries and alignment.

    A kind that inherits from this gets the bodies below, which suit all but classes and tools.
    """

    schema: Json
    """What is known of the value's shape."""
    has_calls: bool = False
    """Whether the value is a list of tool calls, whose order does not count."""
    abstention: Abstain | None = None
    """The abstention that comes with this kind."""

    @property
    def code(self) -> Code | None:
        """The user's code that has a say in validity."""

    @property
    def can_align(self) -> bool: ...

    def __hash__(self) -> int:
        return id(self)

    def canonical(self) -> list[Json]:
        """The kind and its definition, without layout. Users' locks hold its hash."""

    def problem(self, value: Json, abstain: Abstain | None = None) -> str | None:
        """Why the caller would not take this value. No grammar engine has a part in it."""

    def abstain_problem(self, abstain: Abstain) -> str | None:
        """Why this kind of output cannot abstain so."""

    def offering(self, abstain: Abstain) -> Json:
        """`schema`, for an arm that may abstain."""

    def constraint(self, model_schema: Json, abstain: Abstain | None, whitespace: Whitespace) -> Constraint:
        """What a decoder must keep to. `abstain` is given if the arm may abstain."""

    def shown(self, model_schema: Json, abstain: Abstain | None) -> Json:
        """What `{{ schema }}` prints."""

    def part_problem(self, value: Json) -> str | None:
        """Why no valid value has these fields in it."""
        return self.problem(value)

    def fabrication(self, value: Json) -> str | None:
        """How the value names something that does not exist."""
        return None

    def tools(self, shown: Json, abstain: Abstain | None) -> ToolList | None:
        """What a request offers the model. `shown` is what `shown` gave."""
        return None

    def as_read(self, value: Json) -> Json:
        """A valid value with its defaults, and with one spelling for what the caller reads as the same."""
        return value

    def expectation_as_read(self, expect: Json) -> Json:
        """The same for the fields that an expectation names. Each is read by itself, since others may be missing."""
        return expect

    def as_compared(self, value: Json) -> Json:
        """A valid value with its defaults, and with each field read as an expectation's is."""
        return self.as_read(value)

    def keeps(self, answer: Json, written: Json) -> bool:
        """Whether `as_read` would leave this expected answer as it is, with the other fields of `written`."""
        return True

    def misreading(self, answer: Json) -> str | None:
        """How a valid expected answer would not check what it seems to."""
        return None

    def with_schema_keys(self, expect: Json) -> Json:
        """An expectation with the schema's key for each field that it calls by another name."""
        return expect

    def as_written(self, value: Json) -> Json:
        """A value in the spelling that the grammar has for it."""
        return value

    def parse(self, text: str, model_schema: Json) -> Json:
        """The model's text as a value. Raises ValueError."""

    def write(self, value: Json, model_schema: Json, whitespace: Whitespace) -> str:
        """The reverse of `parse`."""

    def recover(self, text: str, model_schema: Json, abstain: Abstain | None) -> list[Json]:
        """The value that a forgiving reader finds in the text, as a list of one, or else nothing."""

    def examples(self, model_schema: Json, count: int) -> list[Json]:
        """Up to `count` valid values, the same ones each time."""
