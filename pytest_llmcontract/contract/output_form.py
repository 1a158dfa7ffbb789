"""One output contract as one arm sees it: what the model must write, and how that reads for the caller."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pytest_llmcontract.contract import compare
from pytest_llmcontract.contract.alignment import compiler
from pytest_llmcontract.contract.outputs.protocol import Abstain, Output
from pytest_llmcontract.contract.registry import Registry
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.loading.config import AlignRule
from pytest_llmcontract.values import Case, Constraint, Json, Whitespace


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
        return self.abstain is not None and self.abstain.in_value(value)

    def should_abstain(self, case: Case) -> bool | None:
        """None where the case takes either, or is not graded."""
        if self.abstain is None or not case.graded:
            return None
        expected = compare.expected_at(case.expect, self.abstain.at)
        named = {jsontext.same(each, self.abstain.value) for each in expected}
        return None if len(named) == 2 else True in named

    def read(self, text: str) -> Json:
        """The model's text as the caller's value. Raises NoCounterpart, or another ValueError if it does not parse."""
        return self.to_caller(self.output.parse(text, self.model_schema))

    def to_caller(self, value: Json) -> Json:
        """Raises NoCounterpart."""
        return self.alignment.transducer.to_caller(value) if self.alignment else value

    def write(self, value: Json) -> str:
        """A caller's value as the model should write it. Raises NoCounterpart."""
        value = self.output.normalised(value)
        value = self.alignment.transducer.to_model(value) if self.alignment else value
        return self.output.write(value, self.model_schema, self.whitespace)

    def problem(self, value: Json) -> str | None:
        """Why the caller would not take this value."""
        return self.output.problem(value, self.abstain) or self.fabrication(value)

    def fabrication(self, value: Json) -> str | None:
        for registry in self.registries:
            for place, identifier in registry.ids_in(value):
                if identifier not in registry.rows and not self._is_abstain_value(registry, identifier):
                    return pointer.located(place, f"{jsontext.show(identifier)} is not in {registry.name}")
        return None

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
