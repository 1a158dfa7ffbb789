"""Reads YAML and JSON into JSON values that know their lines.

Plain scalars are null, booleans and numbers as JSON spells them, and otherwise text: `NO`, `2031-03-04` and
`01234` stay strings.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.values import Json, Place, UserError

MAX_ALIASED_VALUES = 2_000_000
_MAX_DEPTH = 100

_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_CONSTANTS |= {spelt: value for word, value in _CONSTANTS.items() for spelt in (word.title(), word.upper())}
_BARE_FRACTION = re.compile(r"(-?)(\.[0-9]+)")
_HINTS = {"\t": " YAML is indented with spaces, not tabs.", "\u00a0": " There is a no-break space near here."}


class LinedMapping(dict[str, Json]):
    __slots__ = ("lines",)
    lines: dict[str, int]


class LinedList(list[Json]):
    __slots__ = ("lines",)
    lines: dict[int, int]


class MergedMapping(dict[str, Json]):
    """Its keys come from several files."""

    def __init__(self, nodes: dict[str, "Node"]) -> None:
        super().__init__({key: node.value for key, node in nodes.items()})
        self.nodes = nodes


@dataclass(frozen=True, slots=True)
class Node:
    """A value in a file. Indexing leads to the nearest place that exists, so that any error has a line."""

    value: Json
    place: Place

    def __getitem__(self, key: str | int) -> "Node":
        if isinstance(self.value, MergedMapping) and key in self.value:
            return self.value.nodes[str(key)]
        try:
            inner = self.value[key] if isinstance(self.value, dict | list) else None  # type: ignore[index]
        except (LookupError, TypeError):
            inner = None
        return Node(inner, Place(self.place.file, getattr(self.value, "lines", {}).get(key, self.place.line)))

    def at(self, steps: Iterable[str | int]) -> "Node":
        node = self
        for step in steps:
            node = node[int(step) if isinstance(node.value, list) and str(step).isdecimal() else step]
        return node

    def one_or_many(self) -> list["Node"]:
        """A list's items. Any other value stands for a list of one."""
        return [self[index] for index in range(len(self.value))] if isinstance(self.value, list) else [self]

    def error(self, cause: str) -> UserError:
        return self.place.error(cause)

    def file(self, name: str) -> Path:
        """The file that this place names."""
        path = (self.place.file.parent / name).resolve()
        if not path.is_file():
            raise self.error(f'there is no file "{name}" (looked for {Place(path)})')
        return path


def read_document(path: Path) -> Node:
    text = read_text(path)
    return parse_json(text, Place(path, 1)) if path.suffix.lower() == ".json" else parse_yaml(text, path)


def parse_json(text: str, place: Place) -> Node:
    try:
        return Node(jsontext.loads(text), place)
    except json.JSONDecodeError as error:
        line = (place.line or 1) + error.lineno - 1
        found = text[error.pos :].partition("\n")[0][:20]
        raise Place(place.file, line).error(f"not valid JSON: {error.msg}, at {found!r}") from None
    except ValueError as error:
        raise place.error(f"not valid JSON: {error}") from None


def parse_yaml(text: str, path: Path) -> Node:
    parser = yaml.CSafeLoader(text)
    try:
        return _Builder(parser, path).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        context = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        nearby = "".join(text.split("\n")[max(0, (line or 1) - 2) : line])
        hint = "".join(advice for mark, advice in _HINTS.items() if mark in nearby)
        raise Place(path, line).error(f"not valid YAML: {error.problem}{context}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Place(path, line).error(f"not valid YAML: {error.reason}") from None


class _Builder:
    def __init__(self, parser: Any, path: Path) -> None:
        self._next = parser.get_event
        self._path = path
        self._anchors: dict[str, tuple[Json, int]] = {}
        self._values = 0
        self._aliased = 0

    def document(self) -> Node:
        found = Node(None, Place(self._path, 1))
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                if found.value is not None:
                    raise self._place(event).error('a second YAML document starts here. Remove the "---".')
                found = Node(value, self._place(event))
        return found

    def _place(self, event: Any) -> Place:
        return Place(self._path, self._line(event))

    @staticmethod
    def _line(event: Any) -> int:
        return int(event.start_mark.line) + 1

    def _value(self, event: Any, depth: int) -> Json:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > _MAX_DEPTH:
            raise self._place(event).error(f"this nests deeper than the limit of {_MAX_DEPTH}")
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._place(event).error(f"the YAML tag {event.tag} is not supported. Quote text that starts with !")
        before = self._values
        self._values += 1
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else self._plain(event)
        else:
            value = (self._mapping if isinstance(event, yaml.MappingStartEvent) else self._list)(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - before)
        return value

    def _alias(self, event: Any) -> Json:
        if event.anchor not in self._anchors:
            raise self._place(event).error(
                f"*{event.anchor} refers to a YAML anchor that is not defined above it. Quote text that starts with *"
            )
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._place(event).error(f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
        return value

    def _plain(self, event: Any) -> Json:
        text = event.value
        if text in _CONSTANTS:
            return _CONSTANTS[text]
        if bare := _BARE_FRACTION.fullmatch(text):
            text = f"{bare[1]}0{bare[2]}"
        try:
            return jsontext.loads(text) if jsontext.NUMBER.fullmatch(text) else text
        except ValueError:
            return text  # Such as the hash 12e45678, which is too large for a number.

    def _list(self, depth: int) -> LinedList:
        items = LinedList()
        items.lines = {}
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.lines[len(items)] = self._line(event)
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> LinedMapping:
        mapping = LinedMapping()
        mapping.lines = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._place(event).error("a key must be text. Quote a value that starts with {{.")
            key, value = event.value, self._value(self._next(), depth)
            if key == "<<" and not event.style:
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self._place(event).error("<< takes a mapping, or a list of them")
                    mapping.update({name: item for name, item in merged.items() if name not in mapping})
            elif key in mapping.lines:
                raise self._place(event).error(f'the key "{key}" is already on line {mapping.lines[key]}')
            else:
                mapping[key], mapping.lines[key] = value, self._line(event)
        return mapping
