"""Reads a list of tools: in OpenAI's, Anthropic's or MCP's spelling, or as Python functions and classes."""

import inspect
import typing
from dataclasses import dataclass
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from pytest_llmcontract.contract.outputs.json_schema import SchemaOutput, bundle_at
from pytest_llmcontract.contract.outputs.pydantic_class import class_output
from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.documents import Node, read_document
from pytest_llmcontract.loading.entries import names_code
from pytest_llmcontract.support.text import nearest, unknown
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Json, UserError

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
# The other keys that these vendors give a tool. None of them says which calls are valid.
_OTHER_KEYS = {"type", "strict", "title", "annotations", "outputSchema", "output_schema", "_meta", "meta", "icons"}
_OTHER_KEYS |= {"execution", "cache_control", "defer_loading", "input_examples", "allowed_callers"}
_KEYS = ("name", "description", *_SCHEMA_KEYS)
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


@dataclass(frozen=True)
class ToolDefinition:
    name: str
    description: str | None
    arguments: SchemaOutput


def read_definitions(node: Node, timeout: float) -> list[ToolDefinition]:
    found: dict[str, ToolDefinition] = {}
    for entry, tool in _tools(node, timeout):
        if found.setdefault(tool.name, tool) is not tool:
            raise entry.error(f'two tools are called "{tool.name}"')
    if not found:
        raise node.error("the list of tools is empty")
    return list(found.values())


def _tools(node: Node, timeout: float, *, is_listed: bool = False) -> list[tuple[Node, ToolDefinition]]:
    if isinstance(node.value, Code) or (isinstance(node.value, str) and names_code(node.value)):
        return [(node, tool) for tool in _from_code(node, timeout, is_listed=is_listed)]
    if isinstance(node.value, str):
        return _tools(read_document(node.file(node.value)), timeout)
    if isinstance(node.value, list):
        return [found for index in range(len(node.value)) for found in _tools(node[index], timeout, is_listed=True)]
    # As in a whole request, or in an MCP server's reply.
    for inner in (node["tools"], node["result"]["tools"]):
        if isinstance(inner.value, list):
            return _tools(inner, timeout)
    return [(node, _from_mapping(node))]


def _from_mapping(entry: Node) -> ToolDefinition:
    node = entry["function"] if isinstance(entry["function"].value, dict) else entry
    name, description = node["name"].value, node["description"].value
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise node.error(
            f"expected a tool with a name, a description and parameters, found {jsontext.show(node.value)}"
        )
    if entry["type"].value not in (None, "function", "custom"):
        raise entry.error(f'the tool "{name}" is of type {entry["type"].value}, and only functions can be tested')
    given = {key: node[key] for key, value in node.value.items() if value is not None and key not in _OTHER_KEYS}
    keys = [key for key in _SCHEMA_KEYS if key in given]
    # Without its schema a tool would take no arguments, and without `required` it would take too few.
    beside = [key for key in entry.value if key in _KEYS and node is not entry]
    for key in [*(key for key in given if key not in _KEYS), *beside]:
        if key in ("required", "properties", "additionalProperties") or key in beside:
            raise node[key].error(
                f'the tool "{name}": move "{key}" inside "{"function" if key in beside else "parameters"}"'
            )
        if not keys or nearest(key, _KEYS):
            raise node[key].error(f'the tool "{name}": ' + unknown("key", key, _KEYS))
    if len(keys) > 1 or not isinstance(description, str | None):
        raise node.error(f'the tool "{name}" should have one schema, and text as its description')
    schema = given[keys[0]] if keys and given[keys[0]].value != {} else Node(_NO_ARGUMENTS, node.place)
    arguments = SchemaOutput(bundle_at(schema))
    if not isinstance(arguments.schema, dict) or schemas.types(schemas.at(arguments.schema, ())) - {"object"}:
        raise schema.error(f'the parameters of the tool "{name}" should be the schema of an object')
    return ToolDefinition(name, description, arguments)


def _from_code(node: Node, timeout: float, *, is_listed: bool) -> list[ToolDefinition]:
    code = node.value if isinstance(node.value, Code) else code_at(node)
    try:
        with code.running(timeout):
            made = code.target
            # Named alone, a function that takes nothing gives the tools. Any other is a tool, and is never called.
            gives_tools = not is_listed and inspect.isfunction(made) and not inspect.signature(made).parameters
            if gives_tools and not isinstance(made := made(), list | tuple):
                raise UserError(
                    f"{code.reference} was called to get the tools, but did not return a list. "
                    f"If it is itself a tool, write [{code.reference}]."
                )
            items = list(made) if isinstance(made, list | tuple) else [made]
            kinds = [each if inspect.isclass(each) or not callable(each) else _arguments_class(each) for each in items]
            kinds = [each if inspect.isclass(each) else _as_json(each) for each in kinds]
    except UserError as error:
        raise node.error(str(error)) from None
    return [
        tool
        for item, kind in zip(items, kinds, strict=True)
        for tool in (
            [ToolDefinition(item.__name__, _description(item), class_output(kind, code, node, timeout))]
            if inspect.isclass(kind)
            else [tool for _, tool in _tools(Node([kind], node.place), timeout)]
        )
    ]


def _as_json(item: Any) -> Json:
    if isinstance(item, str):
        raise UserError(f"a tool must be a function, a class or a mapping, but {item!r:.60} is a string")
    return jsontext.from_python(item)


def _description(item: Any) -> str | None:
    return inspect.cleandoc(item.__doc__) if item.__doc__ else None


def _arguments_class(function: Any) -> type[pydantic.BaseModel]:
    """A class, since Pydantic would validate a function's arguments by calling it."""
    hints, fields = typing.get_type_hints(function, include_extras=True), dict[str, Any]()
    for number, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or name not in hints:
            raise UserError(
                f'the tool "{function.__name__}" needs a name and a type hint for each parameter: {parameter}'
            )
        default = ... if parameter.default is parameter.empty else parameter.default
        # By alias, since a field cannot have a name such as "schema" or "_id".
        alias = pydantic.Field(alias=name)
        is_field = isinstance(default, FieldInfo)
        kind = typing.Annotated[hints[name], default, alias] if is_field else typing.Annotated[hints[name], alias]
        fields[f"argument {number}"] = kind if is_field else (kind, default)
    return pydantic.create_model(function.__name__, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
