"""Renders a contract's prompt for one case."""

import inspect
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from pytest_llmcontract.contract.messages import read_messages
from pytest_llmcontract.contract.template import Template
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.config import PromptConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.extends import replaced_parts
from pytest_llmcontract.support.files import digest, read_text
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Invalid, Json, Message, Place, UserError

_TEMPLATES = ("system", "user")
_FILE_NAME = re.compile(r"[\w./\\-]+\.(txt|md|j2|jinja2?|prompt|tmpl)")


@dataclass(frozen=True)
class Example:
    input: Mapping[str, Json]
    output: Json
    place: Place


class Prompt:
    def __init__(self, parts: Mapping[str, Node] | None, place: Place, timeout: float) -> None:
        """`parts` has the keys of `prompt`, each from the file that gave it. It is None where there is no prompt."""
        self.place, self._timeout = place, timeout
        self.parts = {key: node for key, node in (parts or {}).items() if node.value is not None}
        if parts is not None and len(self.parts.keys() & {"user", "messages", "code"}) != 1:
            raise place.error('prompt needs exactly one of "user", "messages" and "code"')
        if "code" in self.parts and len(self.parts) > 1:
            raise self.parts["code"].error(
                f'"code" builds the whole prompt, so it cannot be used with "{max(self.parts.keys() - {"code"})}"'
            )
        if "examples" in self.parts and "user" not in self.parts:
            raise self.parts["examples"].error("examples need a user template")
        self.code = code_at(self.parts["code"]) if "code" in self.parts else None
        self._built: dict[str, list[Message]] = {}
        self._templates = {key: Template(self.parts[key]) for key in _TEMPLATES if key in self.parts}
        self._chat_input: str | None = self.parts["messages"].value if "messages" in self.parts else None
        listed = self.parts.get("examples", Node([], place))
        self.examples = [Example(e["input"], e["output"], listed[i].place) for i, e in enumerate(listed.value)]

    @cached_property
    def inputs(self) -> frozenset[str]:
        names = [template.names for template in self._templates.values()]
        return frozenset(filter(None, [self._chat_input])).union(*names)

    def digest(self) -> str:
        """Of the templates, or of all that the function has built."""
        built = sorted(self._built.items())
        return digest(built if self.code else {key: self.parts[key].value for key in sorted(self.parts)})

    def single_braces(self) -> Iterator[tuple[str, Place]]:
        """Each `{name}` in the templates' text that is not also used as `{{ name }}`."""
        for template in self._templates.values():
            yield from ((name, template.place) for name in template.single_braces if name not in self.inputs)

    def overridden(self, node: Node) -> "Prompt":
        given = parts_of(node)
        kept = {key: part for key, part in self.parts.items() if key not in replaced_parts(given)}
        return Prompt(kept | given, node.place, self._timeout)

    def turn(self, values: Mapping[str, Json], schema: Json, place: Place) -> list[Message]:
        if not self.parts:
            return []
        if self.code:
            return self._build(self.code, values, place)
        if self._chat_input is None:
            return [{"role": "user", "content": self._templates["user"].render(values, schema, place)}]
        chat = values.get(self._chat_input)
        if isinstance(chat, str):
            with suppress(ValueError):
                chat = jsontext.loads(chat)
        try:
            return read_messages(chat)
        except ValueError as error:
            raise place.error(f'the input "{self._chat_input}" {error}') from None

    def system(self, values: Mapping[str, Json], schema: Json, place: Place) -> list[Message]:
        if "system" not in self._templates:
            return []
        return [{"role": "system", "content": self._templates["system"].render(values, schema, place)}]

    def _build(self, code: Code, values: Mapping[str, Json], place: Place) -> list[Message]:
        """Once for each input, so that every arm and report has the same prompt, even if it holds the time."""
        if (key := jsontext.dumps(values)) not in self._built:
            try:
                made = code.call(json.loads(key), timeout=self._timeout)
                if inspect.iscoroutine(made):
                    made.close()
                    raise UserError(f"{code.reference} is async, and must be a plain function")
                made = jsontext.from_python(made)
                self._built[key] = read_messages([{"role": "user", "content": made}] if isinstance(made, str) else made)
            except (UserError, Invalid) as error:
                raise place.error(f"the prompt of this case cannot be built: {error}") from None
            except ValueError as error:
                raise place.error(f"what {code.reference} returned for this case is not a prompt: {error}") from None
        return self._built[key]


def parts_of(node: Node) -> dict[str, Node]:
    given = read_config(PromptConfig, node).given()
    return {key: _template(key, node[key]) if key in _TEMPLATES else node[key] for key in given}


def _template(key: str, node: Node) -> Node:
    """The template's text, wherever it is written."""
    if isinstance(node.value, dict):
        path = node["file"].file(node.value["file"])
        if not (text := read_text(path)).strip():
            raise Place(path).error("the prompt's file is empty")
        return Node(text, Place(path, 1))
    name = (node.value or "").strip()
    if _FILE_NAME.fullmatch(name) or (name and os.path.isfile(node.place.file.parent / name)):  # noqa: PTH113
        raise node.error(
            f'"{name}" is the name of a file, but the model would be sent the name and not the contents. '
            f"Write {key}: {{file: {name}}}"
        )
    return node
