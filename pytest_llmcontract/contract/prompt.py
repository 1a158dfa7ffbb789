"""Renders a contract's prompt for one case."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.config import PromptConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Json, Message, Place


@cache
def _environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, finalize=_as_text)
    # Jinja's own filter sorts keys and escapes for HTML.
    environment.filters["tojson"] = _as_json
    del environment.filters["random"], environment.globals["lipsum"]
    return environment


def _as_json(value: Json, indent: int | None = None) -> str:
    if isinstance(value, jinja2.Undefined):
        return str(value)
    return jsontext.dumps(value) if indent is None else json.dumps(value, indent=indent, ensure_ascii=False)


def _as_text(value: Json) -> Json:
    return jsontext.dumps(value) if isinstance(value, dict | list | bool | None) else value


class _Template:
    def __init__(self, node: Node) -> None:
        self._place = node.place
        try:
            parsed = _environment().parse(node.value)
            self.names = frozenset(meta.find_undeclared_variables(parsed))
            self._template = _environment().from_string(parsed)
        except jinja2.TemplateSyntaxError as error:
            raise node.error(f"line {error.lineno} of the template: {error.message}") from None

    def render(self, values: Mapping[str, Json], schema: Json, place: Place) -> str:
        if "schema" in self.names and "schema" in values:
            raise place.error('the input "schema" hides the template\'s own {{ schema }}. Rename the input.')
        try:
            return self._template.render(values, schema=schema)
        except Exception as error:
            missing = [name for name in self.names - values.keys() if f"'{name}' is undefined" == str(error)]
            cause = unknown("input", missing[0], values) if missing else str(error)
            raise place.error(f"the template at {self._place} cannot be rendered: {cause}") from None


@dataclass(frozen=True)
class Example:
    input: Mapping[str, Json]
    output: Json
    place: Place


class Prompt:
    def __init__(self, parts: Mapping[str, Node], place: Place) -> None:
        """`parts` has the keys of `prompt`, each from the file that gave it."""
        self.parts = {key: node for key, node in parts.items() if node.value is not None}
        if ("user" in self.parts) == ("messages" in self.parts):
            raise place.error("prompt takes either user or messages")
        if "examples" in self.parts and "user" not in self.parts:
            raise self.parts["examples"].error("examples need a user template")
        self._templates = {key: _Template(self.parts[key]) for key in ("system", "user") if key in self.parts}
        self._chat_input: str | None = self.parts["messages"].value if "messages" in self.parts else None
        listed = self.parts.get("examples", Node([], place))
        self.examples = [Example(e["input"], e["output"], listed[i].place) for i, e in enumerate(listed.value)]

    @cached_property
    def inputs(self) -> frozenset[str]:
        names = [template.names for template in self._templates.values()]
        return frozenset(filter(None, [self._chat_input])).union(*names)

    def overridden(self, node: Node) -> "Prompt":
        given = parts_of(node)
        replaced = {"user", "examples"} if "messages" in given else {"messages"} if "user" in given else set()
        return Prompt({key: part for key, part in self.parts.items() if key not in replaced} | given, node.place)

    def turn(self, values: Mapping[str, Json], schema: Json, place: Place) -> list[Message]:
        if self._chat_input is None:
            return [{"role": "user", "content": self._templates["user"].render(values, schema, place)}]
        chat = values.get(self._chat_input)
        if isinstance(chat, str):
            try:
                chat = jsontext.loads(chat)
            except ValueError:
                chat = None
        if not (isinstance(chat, list) and chat and all(map(_is_message, chat))):
            raise place.error(f'the input "{self._chat_input}" should be a list of {{role, content}} messages')
        return [message.copy() for message in chat]

    def system(self, values: Mapping[str, Json], schema: Json, place: Place) -> list[Message]:
        if "system" not in self._templates:
            return []
        return [{"role": "system", "content": self._templates["system"].render(values, schema, place)}]


def parts_of(node: Node) -> dict[str, Node]:
    return {key: node[key] for key in read_config(PromptConfig, node).given()}


def _is_message(message: Json) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))
