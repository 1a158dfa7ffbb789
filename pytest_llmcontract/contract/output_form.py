"""One output contract as one arm sees it: what the model must write, and how that reads for the caller."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pytest_llmcontract.contract import compare
from pytest_llmcontract.contract.alignment import compiler
from pytest_llmcontract.contract.outputs import Output
from pytest_llmcontract.contract.registry import Registry
from pytest_llmcontract.languages import gbnf, jsontext, patterns, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.loading.config import AlignRule
from pytest_llmcontract.values import Case, Constraint, Json, Whitespace


@dataclass(frozen=True)
class Abstain:
    at: Steps
    value: Json

    def in_value(self, value: Json) -> bool:
        found = [each for _, each in pointer.find(value, self.at)]
        return bool(found) and all(jsontext.same(each, self.value) for each in found)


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
        if not (self.output.is_json or self.output.kind == "choices"):
            return self.constraint.value if not self.registries else self.output.definition
        rules = {
            at: rule for at, rule in self._rules.items() if all(at != r.at or not rule.values for r in self.registries)
        }
        schema = self.model_schema
        if self.registries:
            try:
                schema = compiler.compile_alignment(self._offered, rules).schema
            except compiler.Refusal:
                schema = self.model_schema
        return schema if self.output.is_json else schema["enum"]

    @cached_property
    def constraint(self) -> Constraint:
        if self.output.is_json:
            return Constraint("schema", jsontext.dumps(self.model_schema), self.whitespace)
        if "enum" in self.model_schema:
            return Constraint("choices", json.dumps(list(map(jsontext.spelling, self.model_schema["enum"]))))
        source, extra = (
            self.output.definition,
            self.abstain.value if self.abstain and self.offer_abstain else None,
        )
        if self.output.kind == "grammar":
            return Constraint("grammar", source if extra is None else gbnf.with_alternative(source, extra))
        source = patterns.unanchored(source)
        return Constraint("regex", source if extra is None else f"(?:{source})|{patterns.escaped(extra)}")

    @cached_property
    def _rules(self) -> Mapping[Steps, AlignRule]:
        return compiler.automatic_rules(self._restricted) if self.align_rules == "auto" else self.align_rules or {}

    @cached_property
    def _offered(self) -> Json:
        """The caller's schema, with the abstain value in the choices or out of the enum."""
        schema, abstain = self.output.schema, self.abstain
        if abstain is None or (self.offer_abstain and self.output.kind != "choices"):
            return schema
        if self.offer_abstain:
            return schema | {"enum": list(dict.fromkeys([*schema["enum"], abstain.value]))}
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

    def parse(self, text: str) -> Json:
        """The model's text as a value, still in the model's form. Raises ValueError."""
        return jsontext.loads(text) if self.output.is_json else text

    def to_caller(self, value: Json) -> Json:
        """Raises NoCounterpart."""
        if self.alignment is None:
            return value
        if not self.output.is_json:
            value = next(
                (each for each in self.model_schema.get("enum", []) if jsontext.spelling(each) == value),
                value,
            )
        return self.alignment.transducer.to_caller(value)

    def write(self, value: Json, *, reorder: bool = True) -> str:
        """A caller's value as the model should write it. Raises NoCounterpart."""
        value = self.alignment.transducer.to_model(value) if self.alignment else value
        if not self.output.is_json:
            return jsontext.spelling(value)
        return jsontext.dumps(schemas.in_schema_order(self.model_schema, value) if reorder else value, self.whitespace)

    def problem(self, value: Json) -> str | None:
        """Why the caller would not take this value."""
        if not self.output.is_json and self.abstains(value):
            return None
        return self.output.problem(value) or self.fabrication(value)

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
