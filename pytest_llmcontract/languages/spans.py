"""Finds where each value lies in a JSON text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_llmcontract.languages.pointer import Steps

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|[{}\[\]:,]|[^\s{}\[\]:,"]+')


@dataclass
class _Open:
    """An object or an array that has not ended yet."""

    at: Steps
    start: int
    step: str | int | None
    """The key or the index of the value that comes next. None where a key does."""


def value_spans(text: bytes) -> Iterator[tuple[Steps, int, int]]:
    """Each value's place, with the first of the bytes that decide it, and the end of them. The text must be JSON.

    Those bytes start right after the colon, comma or bracket, since a tokenizer joins the space to `null` and not to
    a digit. A number takes one more byte, which says that it has no more digits.
    """
    inside: list[_Open] = []
    start = 0
    for token in _TOKEN.finditer(text):
        mark, parent = token[0], inside[-1] if inside else None
        if mark in (b"}", b"]"):
            closed = inside.pop()
            yield closed.at, closed.start, token.end()
        elif parent and mark == b",":
            parent.step = parent.step + 1 if isinstance(parent.step, int) else None
        elif parent and parent.step is None:
            parent.step = json.loads(mark.decode(errors="replace"))
        elif mark != b":":
            at = (*parent.at, str(parent.step)) if parent else ()
            if mark in (b"{", b"["):
                inside.append(_Open(at, start, 0 if mark == b"[" else None))
            else:
                yield at, start, token.end() + mark[-1:].isdigit()
        start = token.end()
