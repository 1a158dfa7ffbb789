"""Looks for a way to write a JSON value that a grammar takes, in any order of keys and any spelling of numbers."""

import json
from collections.abc import Callable, Iterator

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.values import Json, Whitespace

_MOST_CHARACTERS = 2_000_000
_MOST_DIGITS = 400


class SpellingSearch:
    def __init__(self, may_begin: Callable[[str], bool], whitespace: Whitespace) -> None:
        self._may_begin = may_begin
        self._comma, self._colon = (",", ":") if whitespace == "compact" else (", ", ": ")
        self._characters_tried = 0

    def texts(self, value: Json, before: str = "") -> Iterator[str]:
        """Each text that has `value` after `before`, and that the grammar has not refused so far."""
        if isinstance(value, dict):
            yield from self._members(value, before + "{", "")
        elif isinstance(value, list):
            yield from self._items(value, before + "[", "")
        else:
            yield from filter(self._holds, (before + each for each in dict.fromkeys(_spellings(value))))

    def _members(self, rest: dict[str, Json], before: str, comma: str) -> Iterator[str]:
        if not rest:
            yield from filter(self._holds, [before + "}"])
        may_be_next = [key for key in rest if self._holds(before + comma + self._key(key))]
        later = []
        for key in may_be_next:
            others = {name: item for name, item in rest.items() if name != key}
            for text in self.texts(rest[key], before + comma + self._key(key)):
                # A key that skips over optional ones is legal, and most often a dead end.
                if all(self._holds(text + self._comma + self._key(other)) for other in may_be_next if other != key):
                    yield from self._members(others, text, self._comma)
                else:
                    later.append((others, text))
        for others, text in later:
            yield from self._members(others, text, self._comma)

    def _key(self, key: str) -> str:
        return jsontext.dumps(key) + self._colon

    def _items(self, rest: list[Json], before: str, comma: str) -> Iterator[str]:
        if not rest:
            yield from filter(self._holds, [before + "]"])
        for text in self.texts(rest[0], before + comma) if rest else ():
            yield from self._items(rest[1:], text, self._comma)

    def _holds(self, text: str) -> bool:
        self._characters_tried += len(text)
        return self._characters_tried <= _MOST_CHARACTERS and self._may_begin(text)


def _spellings(value: Json) -> Iterator[str]:
    yield jsontext.dumps(value)
    if isinstance(value, str):
        yield json.dumps(value)
    elif jsontext.is_number(value) and abs((number := jsontext.exact(value)).adjusted()) < _MOST_DIGITS:
        whole, _, fraction = format(number or abs(number), "f").partition(".")
        fraction = fraction.rstrip("0")
        yield f"{whole}.{fraction}" if fraction else whole
        yield f"{whole}.{fraction or 0}"
