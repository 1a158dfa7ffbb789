"""The kinds of output that a caller can ask for. Each is one file, behind the Protocol in `protocol`."""

from collections.abc import Callable

from pytest_llmcontract.contract.outputs.choices import read_choices
from pytest_llmcontract.contract.outputs.grammar import read_grammar
from pytest_llmcontract.contract.outputs.json_schema import read_schema
from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.contract.outputs.pydantic_class import read_pydantic
from pytest_llmcontract.contract.outputs.regex import read_regex
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.config import OutputConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.usercode import Code

_READERS: dict[str, Callable[[Node, float], Output]] = {
    "schema": read_schema,
    "pydantic": read_pydantic,
    "regex": read_regex,
    "grammar": read_grammar,
    "choices": read_choices,
}


def read_output(node: Node, timeout: float) -> Output | Code:
    """An output, or the function that gives one for each case."""
    given = [key.rstrip("_") for key, value in read_config(OutputConfig, node).given().items() if value is not None]
    if len(given) != 1:
        raise node.error(f"output takes just one of {', '.join(_READERS)} and per_case")
    (key,) = given
    return code_at(node[key]) if key == "per_case" else _READERS[key](node[key], timeout)
