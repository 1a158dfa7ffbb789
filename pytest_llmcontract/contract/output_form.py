"""One output contract as one arm sees it: what the model must write, and how that reads for the caller."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pytest_llmcontract.contract import operators
from pytest_llmcontract.contract.alignment import compiler
from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.comparison.compare import without_defaults
from pytest_llmcontract.contract.outputs.protocol import Abstain, Output, ToolList
from pytest_llmcontract.contract.registry import Registry
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.loading.config import AlignRule
from pytest_llmcontract.values import Case, Constraint, Json, Message, Place, Whitespace


@dataclass(frozen=True)
class OutputForm:
    output: Output
    registries: Sequence[Registry]
    abstain: Abstain | None
    offer_abstain: bool
    align_rules: Mapping[Steps, AlignRule] | Literal["auto"] | None
    whitespace: Whitespace

    @cached_property
    def alignment(self) -> compiler.Alignment | None:
        """Raises compiler.Refusal."""
        return None if self.align_rules is None else compiler.compile_alignment(self._restricted, self._rules)

    @cached_property
    def model_schema(self) -> Json:
        return self.alignment.schema if self.alignment else self._restricted

    @cached_property
    def shown_schema(self) -> Json:
        """For `{{ schema }}`. It leaves out the registries' IDs, which could fill the context."""
        schema = self.model_schema
        if self.registries:
            ids = {registry.at for registry in self.registries}
            rules = {at: rule for at, rule in self._rules.items() if at not in ids or not rule.values}
            with suppress(compiler.Refusal):
                schema = compiler.compile_alignment(self._offered, rules).schema
        return self.output.shown(schema, self._offered_abstain)

    @cached_property
    def constraint(self) -> Constraint:
        return self.output.constraint(self.model_schema, self._offered_abstain, self.whitespace)

    @cached_property
    def tools(self) -> ToolList | None:
        return self.output.tools(self.shown_schema, self._offered_abstain) if self.output.has_calls else None

    @property
    def _offered_abstain(self) -> Abstain | None:
        return self.abstain if self.offer_abstain else None

    @cached_property
    def _rules(self) -> Mapping[Steps, AlignRule]:
        return compiler.automatic_rules(self._restricted) if self.align_rules == "auto" else self.align_rules or {}

    @cached_property
    def _offered(self) -> Json:
        """The caller's schema, with the abstain value in the choices or out of the enum."""
        schema, abstain = self.output.schema, self.abstain
        if abstain is None:
            return schema
        if self.offer_abstain:
            return self.output.offering(abstain)
        return schemas.rewrite(schema, abstain.at, lambda node: _without(node, abstain.value))

    @cached_property
    def _restricted(self) -> Json:
        schema = self._offered
        for registry in self.registries:
            offered = self.abstain and self.offer_abstain and self.abstain.at == registry.at
            extra = [self.abstain.value] if self.abstain and offered else []
            schema = schemas.rewrite(schema, registry.at, lambda node: registry.restrict(node, extra))  # noqa: B023
        return schema

    def abstains(self, value: Json) -> bool:
        """It is a valid value. The field may also abstain by its default."""
        return self.abstain is not None and any(map(self.abstain.in_value, (value, self.output.as_read(value))))

    def should_abstain(self, case: Case) -> bool | None:
        """None where the case takes either, or is not graded."""
        if self.abstain is None or not case.graded:
            return None
        expected = operators.expected_at(case.expect, self.abstain.at)
        named = {jsontext.same(each, self.abstain.value) for each in expected}
        return None if len(named) == 2 else True in named

    def to_caller(self, value: Json) -> Json:
        """Raises NoCounterpart."""
        return self.alignment.transducer.to_caller(value) if self.alignment else value

    def other_pointer(self, at: str, *, to_model: bool) -> str:
        if self.alignment is None:
            return at
        return pointer.spell(self.alignment.transducer.other_place(pointer.parse(at), to_model=to_model))

    def write(self, value: Json) -> str:
        """A caller's value as the model should write it. Raises NoCounterpart."""
        value = self.output.as_written(value)
        value = self.alignment.transducer.to_model(value) if self.alignment else value
        return self.output.write(value, self.model_schema, self.whitespace)

    def aligned_history(self, turns: list[Message], place: Place) -> list[Message]:
        """Earlier calls as the model would have written them."""
        aligned = copy.deepcopy(turns)
        for function in (call["function"] for turn in aligned for call in turn.get("tool_calls", ()) if self.tools):
            try:
                (call,) = jsontext.loads(
                    self.write([{"name": function["name"], "arguments": jsontext.loads(function["arguments"])}])
                )
            except NoCounterpart as error:
                raise place.error(
                    f"the align rules cannot convert an earlier call of {function['name']} in this chat: {error}"
                ) from None
            function.update({"name": call["name"], "arguments": jsontext.dumps(call["arguments"])})
        return aligned

    def problem(self, value: Json) -> str | None:
        """Why the caller would not take this value."""
        return self.output.problem(value, self.abstain) or self.fabrication(value)

    def fabrication(self, value: Json) -> str | None:
        # A class may also find an ID under another of its aliases.
        read = without_defaults(self.output.as_read(value)) if self.registries else None
        for registry in self.registries:
            for place, identifier in dict([*registry.ids_in(read), *registry.ids_in(value)]).items():
                if identifier not in registry.rows and not self._is_abstain_value(registry, identifier):
                    return pointer.located(place, f"{jsontext.show(identifier)} is not in {registry.name}")
        return self.output.fabrication(value)

    def _is_abstain_value(self, registry: Registry, identifier: str) -> bool:
        abstain = self.abstain
        return abstain is not None and abstain.at == registry.at and jsontext.spelling(abstain.value) == identifier


def _without(node: Schema, value: Json) -> Schema:
    node = dict(node)
    if (listed := schemas.members(node)) is not None:
        node.pop("const", None)
        node["enum"] = [member for member in listed if not jsontext.same(member, value)]
    elif isinstance(value, bool) and schemas.types([node]) == {"boolean"}:
        node["enum"] = [not value]
    if value is None and isinstance(node.get("type"), list):
        node["type"] = [kind for kind in node["type"] if kind != "null"]
    for keyword in node.keys() & {"anyOf", "oneOf"}:
        only_null = value is None and {"null"}
        node[keyword] = [b for b in node[keyword] if b and b.get("enum") != [] and schemas.types([b]) != only_null]
    return node
