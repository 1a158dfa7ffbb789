"""Renders a contract's prompt for one case."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from pytest_llmcontract.contract.template import Template
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.config import PromptConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.values import Json, Message, Place


@dataclass(frozen=True)
class Example:
    input: Mapping[str, Json]
    output: Json
    place: Place


class Prompt:
    def __init__(self, parts: Mapping[str, Node] | None, place: Place) -> None:
        """`parts` has the keys of `prompt`, each from the file that gave it. It is None where there is no prompt."""
        self.place = place
        self.parts = {key: node for key, node in (parts or {}).items() if node.value is not None}
        if parts is not None and ("user" in self.parts) == ("messages" in self.parts):
            raise place.error("prompt takes either user or messages")
        if "examples" in self.parts and "user" not in self.parts:
            raise self.parts["examples"].error("examples need a user template")
        self._templates = {key: Template(self.parts[key]) for key in ("system", "user") if key in self.parts}
        self._chat_input: str | None = self.parts["messages"].value if "messages" in self.parts else None
        listed = self.parts.get("examples", Node([], place))
        self.examples = [Example(e["input"], e["output"], listed[i].place) for i, e in enumerate(listed.value)]

    @cached_property
    def inputs(self) -> frozenset[str]:
        names = [template.names for template in self._templates.values()]
        return frozenset(filter(None, [self._chat_input])).union(*names)

    def single_braces(self) -> Iterator[tuple[str, Place]]:
        """Each `{name}` in the templates' text that is not also used as `{{ name }}`."""
        for template in self._templates.values():
            yield from ((name, template.place) for name in template.single_braces if name not in self.inputs)

    def overridden(self, node: Node) -> "Prompt":
        given = parts_of(node)
        replaced = {"user", "examples"} if "messages" in given else {"messages"} if "user" in given else set()
        return Prompt({key: part for key, part in self.parts.items() if key not in replaced} | given, node.place)

    def turn(self, values: Mapping[str, Json], schema: Json, place: Place) -> list[Message]:
        if not self.parts:
            return []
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
