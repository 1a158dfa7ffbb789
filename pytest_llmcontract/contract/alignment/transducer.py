"""Carries a value between the model's form and the caller's. It changes form only, and fails closed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_llmcontract.contract.alignment import spellings
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.values import Json


class NoCounterpart(ValueError):
    """The value has no exact counterpart in the other form."""


@dataclass
class Transducer:
    """What happens at one place in the value. Children go by the caller's keys, or `*`."""

    place: Steps = ()
    kind: str | None = None
    alias: str | None = None
    values: Sequence[tuple[Json, Json]] = ()
    """Every value that the caller allows here, with the model's for it."""
    caller_order: Sequence[str] = ()
    children: dict[str, "Transducer"] = field(default_factory=dict)

    def at(self, steps: Steps) -> "Transducer":
        if not steps:
            return self
        return self.children.setdefault(steps[0], Transducer((*self.place, steps[0]))).at(steps[1:])

    def to_caller(self, value: Json) -> Json:
        if isinstance(value, dict):
            renamed = self._renamed(value, {child.alias: key for key, child in self.children.items() if child.alias})
            order = [key for key in dict.fromkeys([*self.caller_order, *renamed]) if key in renamed]
            return {key: self._child(key).to_caller(renamed[key]) for key in order}
        if isinstance(value, list):
            return [self._child("*").to_caller(item) for item in value]
        return self._scalar(value, to_model=False)

    def to_model(self, value: Json) -> Json:
        if isinstance(value, dict):
            converted = {key: self._child(key).to_model(item) for key, item in value.items()}
            return self._renamed(converted, {key: child.alias for key, child in self.children.items() if child.alias})
        if isinstance(value, list):
            return [self._child("*").to_model(item) for item in value]
        return self._scalar(value, to_model=True)

    def other_place(self, steps: Steps, *, to_model: bool) -> Steps:
        """Where a place in one form of the value is in the other."""
        if not (steps and self.children):
            return steps
        step, rest = steps[0], steps[1:]
        if "*" in self.children and step.isdecimal():
            return (step, *self.children["*"].other_place(rest, to_model=to_model))
        key = step if to_model else next((key for key, child in self.children.items() if child.alias == step), step)
        child = self._child(key)
        return ((to_model and child.alias) or key, *child.other_place(rest, to_model=to_model))

    def _child(self, step: str) -> "Transducer":
        return self.children.get(step, _UNCHANGED)

    def _renamed(self, value: dict[str, Json], names: dict[str, str]) -> dict[str, Json]:
        for key in (value.keys() & set(names.values())) - names.keys():
            raise self._refusal(f'the key "{key}" belongs to the other form')
        return {names.get(key, key): item for key, item in value.items()}

    def _scalar(self, value: Json, *, to_model: bool) -> Json:
        for pair in self.values:
            if jsontext.same(value, pair[not to_model]):
                return pair[to_model]
        if self.values:
            raise self._refusal(f"{jsontext.show(value)} is not one of the field's values")
        if self.kind is None or value is None:
            return value
        try:
            return (spellings.read if to_model else spellings.spell)(value, self.kind)
        except ValueError as error:
            raise self._refusal(str(error)) from None

    def _refusal(self, cause: str) -> NoCounterpart:
        return NoCounterpart(pointer.located(self.place, cause))


_UNCHANGED = Transducer()
