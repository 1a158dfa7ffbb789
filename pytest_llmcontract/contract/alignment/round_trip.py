"""Looks for a value that the transducer loses or changes, in both directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_llmcontract.contract.alignment.compiler import Alignment
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.languages.drawing import NothingDrawn, for_all
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.values import Json


class _Broken(Exception):
    pass


@dataclass(frozen=True)
class _Trip:
    start: str
    there: Callable[[Json], Json]
    back: Callable[[Json], Json]
    far_side: Validator | None

    def __call__(self, value: Json) -> None:
        story = f"the {self.start}'s value {jsontext.show(value)}"
        try:
            other = self.there(value)
            story += f" becomes {jsontext.show(other)}"
            again = self.back(other)
        except Exception as error:
            raise _Broken(f"{story}, and converting it fails: {error}") from None
        if not jsontext.same(again, value):
            raise _Broken(f"{story}, but converting that back gives {jsontext.show(again)}")
        if problem := self.far_side and self.far_side.problem(other):
            raise _Broken(f"{story}, which breaks the schema that it was converted to: {problem}")


def round_trip_fault(alignment: Alignment, expected: Sequence[Json], examples: int) -> str | None:
    """`expected` are the suite's own values, which may name only some fields."""
    to_model, to_caller = alignment.transducer.to_model, alignment.transducer.to_caller
    try:
        for_all(alignment.schema, examples, _Trip("model", to_caller, to_model, Validator(alignment.domain)))
        for_all(alignment.domain, examples, _Trip("caller", to_model, to_caller, Validator(alignment.schema)))
        for value in expected:
            _Trip("caller", to_model, to_caller, None)(value)
    except (_Broken, NothingDrawn) as broken:
        return str(broken)
    return None
