"""JSON that meets a schema."""

from contextlib import suppress
from functools import cached_property

from pytest_llmcontract.contract.outputs.protocol import Abstain, Output
from pytest_llmcontract.contract.outputs.text import unfenced
from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.languages.bundle import Bundle, bundle
from pytest_llmcontract.languages.drawing import some_values
from pytest_llmcontract.languages.narrowing import narrowed
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.languages.validation import SchemaFault, Validator
from pytest_llmcontract.loading.documents import Node, read_document
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Constraint, Json, Whitespace


class SchemaOutput(Output):
    code: Code | None = None
    can_align = True

    def __init__(self, bundled: Bundle) -> None:
        self.schema = bundled.schema
        self._validator = bundled.validator

    def canonical(self) -> list[Json]:
        return ["schema", self.schema]

    def problem(self, value: Json, abstain: Abstain | None = None) -> str | None:
        return self._validator.problem(value)

    def abstain_problem(self, abstain: Abstain) -> str | None:
        is_object = schemas.types(schemas.at(self.schema, ())) == {"object"}
        lacks_field = is_object and not abstain.at and not isinstance(abstain.value, dict)
        return "abstain needs at: POINTER, the field that holds the value" if lacks_field else None

    def offering(self, abstain: Abstain) -> Json:
        return self.schema

    def constraint(self, model_schema: Json, abstain: Abstain | None, whitespace: Whitespace) -> Constraint:
        source, own = jsontext.dumps(narrowed(model_schema)), jsontext.dumps(self.shown(model_schema, abstain))
        return Constraint("schema", source, whitespace, None if source == own else own)

    def shown(self, model_schema: Json, abstain: Abstain | None) -> Json:
        return model_schema

    def part_problem(self, value: Json) -> str | None:
        return self._part_validator.problem(value)

    @cached_property
    def _part_validator(self) -> Validator:
        return Validator(schemas.without_required(self.schema))

    def parse(self, text: str, model_schema: Json) -> Json:
        try:
            return jsontext.loads(text)
        except ValueError as error:
            raise ValueError(f"not JSON: {error}") from None

    def write(self, value: Json, model_schema: Json, whitespace: Whitespace) -> str:
        return jsontext.dumps(schemas.in_schema_order(model_schema, value), whitespace)

    def recover(self, text: str, model_schema: Json, abstain: Abstain | None) -> list[Json]:
        inner = unfenced(text)
        try:
            found = [jsontext.loads(inner)]
        except ValueError:
            found = jsontext.cut_out(inner) or jsontext.cut_out(text)
        return [_coerced(model_schema, value, schemas.at(model_schema, ())) for value in found]

    def examples(self, model_schema: Json, count: int) -> list[Json]:
        return some_values(model_schema, count)


def _coerced(root: Json, value: Json, nodes: list[Schema]) -> Json:
    """Numbers as strings, or strings as numbers, wherever the schema wants the other."""
    if isinstance(value, dict):
        return {key: _coerced(root, item, schemas.children(root, nodes, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_coerced(root, item, schemas.children(root, nodes, str(i))) for i, item in enumerate(value)]
    types = schemas.types(nodes)
    wants_number = bool(types & {"integer", "number"})
    if jsontext.is_number(value) and "string" in types and not wants_number:
        return jsontext.dumps(value)
    if isinstance(value, str) and wants_number and "string" not in types and jsontext.NUMBER.fullmatch(value):
        with suppress(ValueError):
            return jsontext.loads(value)
    return value


def bundle_at(node: Node, *, by_hand: bool = True) -> Bundle:
    try:
        return bundle(node.value, node.place.file, lambda path: read_document(path).value, by_hand=by_hand)
    except SchemaFault as fault:
        raise node.at(fault.steps).error(f"not a valid JSON Schema: {fault}") from None


def read_schema(node: Node, timeout: float) -> SchemaOutput:
    return SchemaOutput(bundle_at(read_document(node.file(node.value)) if isinstance(node.value, str) else node))
