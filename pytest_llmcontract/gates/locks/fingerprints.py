"""Short hashes that layout and key order leave no trace in. Users' locks hold them, so they must never change."""

import ast
from collections.abc import Mapping

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Json


def fingerprint(value: Json) -> str:
    return digest(_canonical(value))[:16]


def _canonical(value: Json) -> Json:
    if isinstance(value, Mapping):
        return {key: _canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, float):
        number = jsontext.exact(value)
        return int(number) if number == number.to_integral_value() else value
    return value


def syntax(node: object) -> Json:
    """Like ast.dump, whose own text differs between releases of Python."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        return [
            type(node).__name__,
            {name: syntax(v) for name, v in ast.iter_fields(node) if v not in (None, [])},
        ]
    return [syntax(item) for item in node] if isinstance(node, list) else node
