"""Reads the list of records in a YAML, JSON or JSONL file, each with its line, or gets it from code."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.documents import Node, parse_json, read_document
from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.support.usercode import guarded
from pytest_llmcontract.values import Place, UserError

_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_GENERATOR_SECONDS = 600


def names_code(text: str) -> bool:
    return re.fullmatch(r".+:[A-Za-z_]\w*", text) is not None


def generated_entries(entry: Node, limit: int) -> list[Node]:
    """`entry` names an iterable, or a function that returns one."""
    code = code_at(entry)
    try:
        with guarded(code.reference, _GENERATOR_SECONDS):
            made = code.target() if callable(code.target) else code.target
            return [Node(jsontext.from_python(record), entry.place) for record in itertools.islice(made, limit)]
    except UserError as error:
        raise entry.error(str(error)) from None


def read_entries(path: Path) -> Iterator[Node]:
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        for line, text in enumerate(read_text(path).split("\n"), 1):
            if text.strip():
                yield parse_json(text, Place(path, line))
        return
    if suffix not in (".yaml", ".yml", ".json"):
        raise Place(path).error("unknown kind of file. Use YAML, JSON, JSONL, CSV, TSV or xlsx.")
    document = read_document(path)
    if isinstance(document.value, dict) and list(document.value) == ["cases"]:
        document = document["cases"]
    if not isinstance(document.value, list | None):
        raise document.error("expected a list")
    if suffix == ".json":
        lines = _item_lines(read_text(path))
        yield from (Node(item, Place(path, line)) for item, line in zip(document.value or [], lines, strict=False))
    else:
        yield from (document[index] for index in range(len(document.value or [])))


def _item_lines(text: str) -> Iterator[int]:
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, text.index("[") + 1
    while gap := _BETWEEN_ITEMS.match(text, end):
        line, counted = line + text.count("\n", counted, gap.end()), gap.end()
        yield line
        end = decoder.raw_decode(text, counted)[1]
