"""The outputs that a contract's `per_case` function gives. Cases that get the same one share it."""

import dataclasses
import json
from collections.abc import Mapping

from pytest_llmcontract.contract.outputs import TOOL_SETTINGS, read_output
from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Json, Place, UserError


class PerCase:
    def __init__(self, code: Code, node: Node, timeout: float) -> None:
        """`node` is the contract's `output`."""
        self._code, self._place, self._timeout = code, node["per_case"].place, timeout
        self._settings = {name: node.value[name] for name in TOOL_SETTINGS if name in node.value}
        self._by_input: dict[str, Output] = {}
        self._by_answer: dict[str, tuple[Output, Json]] = {}
        """The answer is kept, so that no other function takes the `id` of one that is in it."""

    def output(self, values: Mapping[str, Json], place: Place) -> Output:
        if (asked := json.dumps(values)) not in self._by_input:
            try:
                self._by_input[asked] = self._read(self._code.call(json.loads(asked), timeout=self._timeout))
            except (UserError, ValueError) as error:
                raise place.error(
                    f"the per_case function gave no usable output format for this case: {error}"
                ) from None
        return self._by_input[asked]

    def _read(self, made: object) -> Output:
        answer = _as_written(made, self._code)
        if (key := json.dumps(answer, default=lambda tool: id(tool.target))) not in self._by_answer:
            own = self._settings | answer if isinstance(answer, dict) else answer
            output = read_output(Node(own, self._place), self._timeout)
            if isinstance(output, Code):
                raise ValueError("it returned another per_case")
            self._by_answer[key] = output, answer
        return self._by_answer[key][0]


def _as_written(made: object, code: Code) -> Json:
    """What `per_case` returned, as a file would have it, with each function or class among the tools as its Code."""
    if not (isinstance(made, dict) and isinstance(tools := made.get("tools"), list | tuple)):
        return jsontext.from_python(made)
    file = code.reference.rpartition(":")[0]
    listed = [
        dataclasses.replace(code, reference=f"{file}:{getattr(tool, '__name__', '')}", target=tool)
        if callable(tool)
        else jsontext.from_python(tool)
        for tool in tools
    ]
    return jsontext.from_python(made | {"tools": None}) | {"tools": listed}
