"""The kinds of output that a caller can ask for. Each is one file, behind the Protocol in `protocol`."""

from collections.abc import Callable

from pytest_llmcontract.contract.outputs.choices import read_choices
from pytest_llmcontract.contract.outputs.grammar import read_grammar
from pytest_llmcontract.contract.outputs.json_schema import read_schema
from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.contract.outputs.pydantic_class import read_pydantic
from pytest_llmcontract.contract.outputs.regex import read_regex
from pytest_llmcontract.contract.outputs.tools import read_tools
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.config import OutputConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.usercode import Code

TOOL_SETTINGS = ("tool_choice", "parallel")
_READERS: dict[str, Callable[[Node, float], Output]] = {
    "schema": read_schema,
    "pydantic": read_pydantic,
    "regex": read_regex,
    "grammar": read_grammar,
    "choices": read_choices,
}


def read_output(node: Node, timeout: float) -> Output | Code:
    """An output, or the function that gives one for each case."""
    config = read_config(OutputConfig, node)
    given = [key.rstrip("_") for key, value in config.given().items() if value is not None and key not in TOOL_SETTINGS]
    if len(given) != 1:
        raise node.error(f"output needs exactly one of these keys: {', '.join(_READERS)}, tools, per_case")
    (key,) = given
    if key == "tools":
        return read_tools(node[key], config, timeout)
    if key == "per_case":
        return code_at(node[key])
    for setting in config.model_fields_set & set(TOOL_SETTINGS):
        raise node[setting].error(f"{setting} is for tools, and this output has none")
    return _READERS[key](node[key], timeout)
