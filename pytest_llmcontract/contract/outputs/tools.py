"""Calls of tools: a list of `{name, arguments}`, which is empty for a reply in words."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from pytest_llmcontract.contract.operators import ANY, options
from pytest_llmcontract.contract.outputs.json_schema import SchemaOutput
from pytest_llmcontract.contract.outputs.protocol import Abstain, Output, ToolList
from pytest_llmcontract.contract.outputs.pydantic_class import PydanticOutput
from pytest_llmcontract.contract.outputs.text import unfenced
from pytest_llmcontract.contract.outputs.tool_definitions import ToolDefinition, read_definitions
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.drawing import some_values
from pytest_llmcontract.languages.narrowing import narrowed, unmarked
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.languages.tool_calls import stray_call, unfinished_thought
from pytest_llmcontract.loading.config import OutputConfig
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Constraint, FunctionDefinition, Json, Tool, ToolChoice, Whitespace

_DEFS = "#/$defs/"


class ToolsOutput(Output):
    can_align = True
    has_calls = True
    code = None

    def __init__(self, definitions: Sequence[ToolDefinition], choice: ToolChoice, parallel: bool) -> None:
        self._tools = {tool.name: tool for tool in definitions}
        self._choice, self._parallel = choice, parallel
        self.abstention = Abstain((), []) if choice == "auto" else None
        self.schema = _joined(definitions) | ({} if parallel else {"maxItems": 1})
        classes = [tool.arguments for tool in definitions if isinstance(tool.arguments, PydanticOutput)]
        self.code = next((each.code for each in classes if each.has_validators), None)

    def canonical(self) -> list[Json]:
        """Descriptions are left out, since they are the prompt's, which a lock leaves free."""
        tools = {
            name: schemas.without_keywords(tool.arguments.canonical()[1], "description")
            for name, tool in self._tools.items()
        }
        return ["tools", tools, self._choice, self._parallel]

    def problem(self, value: Json, abstain: Abstain | None = None) -> str | None:
        return next(self._problems(value, whole=True), None)

    def part_problem(self, value: Json) -> str | None:
        return next(self._problems(value, whole=False), None)

    def _problems(self, value: Json, *, whole: bool) -> Iterator[str]:
        keys = [{"name", "arguments"}] if whole else [{"name", "arguments"}, {"name"}]
        if not isinstance(value, list) or not all(_is_call(call) and call.keys() in keys for call in value):
            yield f"{jsontext.show(value)} is not a list of {{name, arguments}}"
            return
        if not value and self._choice == "required":
            yield "there is no call, and tool_choice is required"
        if len(value) > 1 and not self._parallel:
            yield f"there are {len(value)} calls, and parallel is false"
        yield from filter(None, [self.fabrication(value)])
        for index, call in enumerate(value):
            output, arguments = self._tools[call["name"]].arguments, call.get("arguments", {})
            if not isinstance(arguments, dict):
                yield f"/{index}/arguments: {jsontext.show(arguments)} is not an object"
            elif problem := (output.problem if whole else output.part_problem)(arguments):
                yield f"{_in_call(index, problem)} (in {call['name']})"

    def fabrication(self, value: Json) -> str | None:
        for place, name in pointer.find(value, ("*", "name")):
            if isinstance(name, str) and name not in self._tools:
                return pointer.located(place, unknown("tool", name, self._tools))
        return None

    def abstain_problem(self, abstain: Abstain) -> str | None:
        return 'remove "abstain": with tools, a reply with no tool call already counts as abstaining'

    def offering(self, abstain: Abstain) -> Json:
        return self.schema

    def constraint(self, model_schema: Json, abstain: Abstain | None, whitespace: Whitespace) -> Constraint:
        by_name = {name: _closed_if_empty(narrowed(arguments)) for name, _, arguments in _split(model_schema)}
        return Constraint("tools", jsontext.dumps(by_name), whitespace)

    def shown(self, model_schema: Json, abstain: Abstain | None) -> list[Tool]:
        tools: list[Tool] = []
        for name, description, arguments in _split(model_schema):
            function: FunctionDefinition = (
                {"name": name, "parameters": unmarked(arguments)}
                if description is None
                else {"name": name, "description": description, "parameters": unmarked(arguments)}
            )
            tools.append({"type": "function", "function": function})
        return tools

    def tools(self, shown: Json, abstain: Abstain | None) -> ToolList:
        return ToolList(shown, "auto" if abstain else "required", self._parallel)

    def as_read(self, value: Json) -> Json:
        return self._each_call(value, lambda output: output.as_read)

    def expectation_as_read(self, expect: Json) -> Json:
        return self._each_call(expect, lambda output: output.expectation_as_read)

    def as_compared(self, value: Json) -> Json:
        return self._each_call(value, lambda output: output.as_compared)

    def keeps(self, answer: Json, written: Json) -> bool:
        made = {call["name"]: call["arguments"] for call in written}
        return all(output.keeps(arguments, made.get(name, {})) for _, name, output, arguments in self._known(answer))

    def misreading(self, answer: Json) -> str | None:
        for index, name, output, arguments in self._known(answer):
            if key := _undeclared(output.schema, arguments):
                return f"/{index}/arguments: " + unknown(
                    f"argument of {name}", key, schemas.keys(schemas.at(output.schema, ()))
                )
            if fault := output.misreading(arguments):
                return _in_call(index, fault)
        return None

    def _known(self, calls: Json) -> Iterator[tuple[int, str, SchemaOutput, Json]]:
        for index, call in enumerate(calls if isinstance(calls, list) else ()):
            if _is_call(call) and call["name"] in self._tools and isinstance(call.get("arguments"), dict):
                yield index, call["name"], self._tools[call["name"]].arguments, call["arguments"]

    def with_schema_keys(self, expect: Json) -> Json:
        return self._each_call(expect, lambda output: output.with_schema_keys)

    def as_written(self, value: Json) -> Json:
        return self._each_call(value, lambda output: output.as_written)

    def _each_call(self, value: Json, change: Callable[[SchemaOutput], Callable[[Json], Json]]) -> Json:
        if isinstance(value, list):
            return [self._each_call(call, change) for call in value]
        if isinstance(value, dict) and ANY in value:
            return {ANY: [self._each_call(option, change) for option in options(value)]}
        if _is_call(value) and value["name"] in self._tools and "arguments" in value:
            return value | {"arguments": change(self._tools[value["name"]].arguments)(value["arguments"])}
        return value

    def parse(self, text: str, model_schema: Json) -> Json:
        with suppress(ValueError):
            if isinstance(value := jsontext.loads(text), list) and all(
                _is_call(call) and "arguments" in call for call in value
            ):
                return value
        if cause := stray_call(text, self._tools) or unfinished_thought(text):
            raise ValueError(cause)
        return []

    def write(self, value: Json, model_schema: Json, whitespace: Whitespace) -> str:
        by_name = {name: arguments for name, _, arguments in _split(model_schema)}
        calls = [
            {
                "name": call["name"],
                "arguments": schemas.in_schema_order(by_name.get(call["name"], {}), call.get("arguments", {})),
            }
            if _is_call(call)
            else call
            for call in (value if isinstance(value, list) else [value])
        ]
        return jsontext.dumps(calls, whitespace)

    def recover(self, text: str, model_schema: Json, abstain: Abstain | None) -> list[Json]:
        found = jsontext.cut_out(unfenced(text))
        calls = found[0] if found and isinstance(found[0], list) else found
        if not (calls and all(map(_is_call, calls))):
            return []
        recovered = []
        for call in calls:
            arguments = jsontext.spelling(call.get("arguments", call.get("parameters", {})))
            own = next((schema for name, _, schema in _split(model_schema) if name == call["name"]), {})
            tool = self._tools.get(call["name"]) or next(iter(self._tools.values()))
            recovered.append(
                {"name": call["name"], "arguments": [*tool.arguments.recover(arguments, own, None), {}][0]}
            )
        return [recovered]

    def examples(self, model_schema: Json, count: int) -> list[Json]:
        """Single calls of each tool, and then some together."""
        tools = self.constraint(model_schema, None, "spaced").value
        share = max(2, count // len(tools))
        calls = [
            {"name": name, "arguments": arguments}
            for name, schema in tools.items()
            for arguments in some_values({"type": "object"} | schema, share)
        ]
        step = max(1, len(calls) // 4)
        together = [[calls[n], calls[-1 - n], calls[n]][: 2 + n % 2] for n in range(0, len(calls), step)]
        return [[call] for call in calls] + (together if self._parallel else [])


def _is_call(call: Json) -> bool:
    return isinstance(call, dict) and isinstance(call.get("name"), str)


def _undeclared(schema: Schema, arguments: Json) -> str | None:
    closed = _closed_if_empty(narrowed(schema))
    is_closed = closed.get("additionalProperties") is False
    return next((key for key in arguments if key not in closed.get("properties", ())), None) if is_closed else None


def _closed_if_empty(schema: Schema) -> Schema:
    """A tool that lists no parameters takes none."""
    is_empty = schema.get("properties") == {} and not schema.keys() & {
        "required",
        *schemas.BRANCHES,
        "patternProperties",
    }
    return {"additionalProperties": False} | schema if is_empty else schema


def _renamed(schema: Schema, rename: Callable[[str], str]) -> Schema:
    """With other names for its definitions."""

    def visit(node: Schema, _: object) -> Schema:
        return node | {"$ref": _DEFS + rename(node["$ref"].removeprefix(_DEFS))} if "$ref" in node else node

    renamed: Schema = schemas.transform(schema, visit)
    return renamed | (
        {"$defs": {rename(name): each for name, each in renamed["$defs"].items()}} if "$defs" in renamed else {}
    )


def _joined(definitions: Sequence[ToolDefinition]) -> Schema:
    """One schema for the list of calls, so that pointers, registries and alignment work as on any other."""
    branches, shared = [], dict[str, Json]()
    for index, tool in enumerate(definitions):
        arguments = _renamed(tool.arguments.schema, f"{index}_{{}}".format)
        if isinstance(tool.arguments, PydanticOutput):
            # Pydantic's titles only repeat the names, and a class's docstring is the tool's description.
            arguments = schemas.without(schemas.without_keywords(arguments, "title"), "description")
        shared |= arguments.pop("$defs", {})
        name = {"const": tool.name} | ({} if tool.description is None else {"description": tool.description})
        properties = {"name": name, "arguments": arguments}
        branches.append(
            {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
        )
    return {"type": "array", "items": {"anyOf": branches}} | ({"$defs": shared} if shared else {})


def _in_call(index: int, fault: str) -> str:
    """A fault of the arguments, with its place in the whole list of calls."""
    return f"/{index}/arguments{'' if fault.startswith('/') else ': '}{fault}"


def _split(joined: Schema) -> Iterator[tuple[str, str | None, Schema]]:
    """Each tool's name, description and schema again."""
    for index, branch in enumerate(joined["items"]["anyOf"]):
        name, arguments = branch["properties"]["name"], branch["properties"]["arguments"]
        own = {key: each for key, each in joined.get("$defs", {}).items() if key.startswith(f"{index}_")}
        arguments = _renamed(arguments | ({"$defs": own} if own else {}), lambda key: key.partition("_")[2])
        # A registry may have left the name out.
        for each in schemas.members(name) or ():
            yield each, name.get("description"), arguments


def read_tools(node: Node, config: OutputConfig, timeout: float) -> ToolsOutput:
    return ToolsOutput(read_definitions(node, timeout), config.tool_choice, config.parallel)
