"""What every kind of output provides."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Constraint, Json, Whitespace


@dataclass(frozen=True)
class Abstain:
    at: Steps
    value: Json

    def in_value(self, value: Json) -> bool:
        found = [each for _, each in pointer.find(value, self.at)]
        return bool(found) and all(jsontext.same(each, self.value) for each in found)


class Output(Hashable, Protocol):
    """`model_schema` is always `schema` as one arm's model sees it: after abstention, registries and alignment."""

    @property
    def schema(self) -> Json:
        """What is known of the value's shape."""

    @property
    def code(self) -> Code | None:
        """The user's code that has a say in validity."""

    @property
    def can_align(self) -> bool: ...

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

    def normalised(self, value: Json) -> Json:
        """A value or an expectation, with one spelling for what the caller reads as the same."""

    def parse(self, text: str, model_schema: Json) -> Json:
        """The model's text as a value. Raises ValueError."""

    def write(self, value: Json, model_schema: Json, whitespace: Whitespace) -> str:
        """The reverse of `parse`."""

    def recover(self, text: str, model_schema: Json, abstain: Abstain | None) -> list[Json]:
        """The value that a forgiving reader finds in the text, as a list of one, or else nothing."""

    def examples(self, model_schema: Json, count: int) -> list[Json]:
        """Up to `count` valid values, the same ones each time."""
