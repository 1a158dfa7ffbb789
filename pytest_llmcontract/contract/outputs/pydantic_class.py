"""JSON that meets a Pydantic class: its schema first, and then its validators."""

import json
from contextlib import suppress
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from pytest_llmcontract.contract.compare import ANY
from pytest_llmcontract.contract.outputs.json_schema import SchemaOutput, bundle_at
from pytest_llmcontract.contract.outputs.protocol import Abstain
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.bundle import Bundle
from pytest_llmcontract.languages.narrowing import DECIMAL, unmarked
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Json, UserError


class _MarkingDecimals(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        made = super().decimal_schema(schema)
        for branch in made.get("anyOf", ()):
            if branch.get("type") == "string":
                branch[DECIMAL] = True
        return made


class PydanticOutput(SchemaOutput):
    code: Code

    def __init__(self, bundled: Bundle, code: Code, adapter: "pydantic.TypeAdapter[Any]", timeout: float) -> None:
        super().__init__(bundled)
        self.code, self._adapter, self._timeout = code, adapter, timeout
        self._has_decimals = any(DECIMAL in node for _, node in schemas.walk(self.schema))

    def canonical(self) -> list[Json]:
        return ["schema", unmarked(self.schema)]

    def shown(self, model_schema: Json, abstain: Abstain | None) -> Json:
        return unmarked(model_schema)

    def normalised(self, value: Json) -> Json:
        return self._decimals_as_numbers(value, schemas.at(self.schema, ())) if self._has_decimals else value

    def _decimals_as_numbers(self, value: Json, nodes: list[Schema]) -> Json:
        def inside(item: Json, step: object) -> Json:
            return self._decimals_as_numbers(item, schemas.children(self.schema, nodes, str(step)))

        if isinstance(value, dict) and isinstance(value.get(ANY), list):
            return {ANY: [self._decimals_as_numbers(option, nodes) for option in value[ANY]]}
        if isinstance(value, dict):
            return {key: inside(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [inside(item, index) for index, item in enumerate(value)]
        texts = [
            DECIMAL in node
            for node in nodes
            if node.get("type") == "string" and value in (schemas.members(node) or [value])
        ]
        if isinstance(value, str) and texts and all(texts) and jsontext.NUMBER.fullmatch(value):
            with suppress(ValueError):
                return jsontext.loads(value)
        return value

    def problem(self, value: Json, abstain: Abstain | None = None) -> str | None:
        if problem := super().problem(value):
            return problem
        with self.code.running(self._timeout):
            try:
                self._adapter.validate_json(jsontext.dumps(value))
            except pydantic.ValidationError as failure:
                error = failure.errors()[0]
                return pointer.located(error["loc"], error["msg"])
        return None


def read_pydantic(node: Node, timeout: float) -> PydanticOutput:
    code = code_at(node)
    try:
        with code.running(None):
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(code.target)
            schema = adapter.json_schema(schema_generator=_MarkingDecimals)
    except UserError as error:
        raise node.error(f"cannot make a JSON Schema: {error}") from None
    return PydanticOutput(
        bundle_at(Node(json.loads(json.dumps(schema)), node.place), by_hand=False), code, adapter, timeout
    )
