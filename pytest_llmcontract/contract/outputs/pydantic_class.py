"""JSON that meets a Pydantic class: its schema first, and then its validators."""

import json
from typing import Any

import pydantic

from pytest_llmcontract.contract.outputs.json_schema import SchemaOutput, bundle_at
from pytest_llmcontract.contract.outputs.protocol import Abstain
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.bundle import Bundle
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Json, UserError


class PydanticOutput(SchemaOutput):
    code: Code

    def __init__(self, bundled: Bundle, code: Code, adapter: "pydantic.TypeAdapter[Any]", timeout: float) -> None:
        super().__init__(bundled)
        self.code, self._adapter, self._timeout = code, adapter, timeout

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
            schema = adapter.json_schema()
    except UserError as error:
        raise node.error(f"cannot make a JSON Schema: {error}") from None
    return PydanticOutput(
        bundle_at(Node(json.loads(json.dumps(schema)), node.place), by_hand=False), code, adapter, timeout
    )
