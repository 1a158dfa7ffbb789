"""How a model writes tool calls. The parser and the grammar are both made from this description."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.values import Json, Whitespace

# Unicode noncharacters, which stand for the parts of a call that vary.
NAME, ID, ARGUMENTS = "\ufde0", "\ufde1", "\ufde2"
_SLOTS = NAME + ID + ARGUMENTS

MARKER = re.compile(rf"<[^<>\s{_SLOTS}]+>|\[/?[A-Z_]+\]")
_ATOM = re.compile(rf"{MARKER.pattern}|\w+|\s+|.", re.S)
BARE_KEY_ENDS = "<>\"'(){}[],:= \t\r\n"
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


@dataclass(frozen=True)
class Frame:
    """The text around the arguments. A reply is `first`, any number of `further`, and `last`."""

    first: str
    """Up to the first call's arguments."""
    further: str | None
    """From one call's arguments to the next one's. None where a reply holds one call."""
    last: str
    trigger: str | None
    """The start of `first` that shows that a call has begun. With none, a call can only open the reply."""

    def fill(self, calls: Sequence[Json]) -> str:
        """The reply that makes these calls, with their arguments as JSON."""
        openings = [self.first, *[self.further or self.last + self.first] * (len(calls) - 1)]
        texts = (
            opening.replace(NAME, call["name"]) + jsontext.dumps(call["arguments"])
            for opening, call in zip(openings, calls, strict=True)
        )
        return "".join(texts) + self.last


@dataclass(frozen=True)
class Notation:
    """How values differ from JSON."""

    python_words: bool = False
    python_strings: bool = False
    quote: str | None = None
    """A marker on each side of a string, which has no escapes. Keys are then bare."""
    sorts_keys: bool = False
    whitespace: Whitespace = "spaced"


@dataclass(frozen=True)
class Field:
    """The text before and after a value, for values of some JSON types."""

    before: str
    after: str
    types: frozenset[str]


@dataclass(frozen=True)
class Pairs:
    """Arguments that are written one by one, as in `<parameter=city>Oslo</parameter>` or `city="Oslo"`."""

    first: str
    """Before the first key."""
    further: str
    fields: tuple[Field, ...]
    """With the longest `before` first."""

    @property
    def is_tagged(self) -> bool:
        """Whether tags end the values, so that strings have no quotes."""
        return bool(self.fields[0].after)

    @property
    def not_in_keys(self) -> str:
        return '<>"\n' if self.is_tagged else BARE_KEY_ENDS

    def not_in_values(self, field: Field) -> list[str]:
        """A value that seems to hold the next argument has lost its end tag."""
        longer = [other.before.removeprefix(field.before) for other in self.fields if other.before != field.before]
        wrappers = [text for text in longer if text.startswith("<")]
        return [text for each in (field.after, self.first, *wrappers) if (text := each.strip())]


@dataclass(frozen=True)
class ToolFormat:
    frames: tuple[Frame, ...]
    """The template's own, and then others that its models write."""
    pairs: Pairs | None = None
    """None where the arguments are one JSON object."""
    notation: Notation = Notation()
    words_header: str = ""
    """What opens a reply in words, where that names its channel or its recipient."""

    @property
    def holds_several(self) -> bool:
        return any(frame.further is not None for frame in self.frames)

    @property
    def template_writes_several(self) -> bool:
        return self.frames[0].further is not None

    def find_trigger(self, text: str, start: int = 0) -> int | None:
        found = (pattern(frame.trigger).search(text, start) for frame in self.frames if frame.trigger)
        return min((each.start() for each in found if each), default=None)

    def can_carry(self, arguments: Json) -> bool:
        """False for a key or a string that the format has no way to tell from its own syntax."""
        pairs, notation = self.pairs, self.notation
        if pairs is None:
            return True
        barred = [text for field in pairs.fields if field.after for text in pairs.not_in_values(field)]
        if not pairs.is_tagged:
            # These templates put quotes around a string and escape nothing.
            barred += [notation.quote] if notation.quote else ['"', "'", "\\"]
        strings = list(jsontext.strings_in(arguments))
        keys = _keys_in(arguments) if notation.quote else arguments
        return (
            all(key and not set(key) & set(pairs.not_in_keys) for key in keys)
            and not any(text in string for string in strings for text in barred)
            and (not notation.python_strings or all(map(str.isprintable, strings)))
        )


def _keys_in(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _keys_in(item)


def atoms(text: str) -> list[str]:
    """Markers, words, runs of white space and single signs."""
    return _ATOM.findall(text)


def pieces(text: str) -> list[str]:
    """The atoms of a format's text, with " " added at each other place where white space means nothing."""
    parts = atoms(text)
    found = parts[:1]
    for left, right in pairwise(parts):
        stands_apart = any(MARKER.fullmatch(each) or each in "{}[]," for each in (left, right))
        is_tight = any(each.isspace() or each in _SLOTS for each in (left, right))
        found += [" ", right] if (stands_apart or {left, right} == {'"', ":"}) and not is_tight else [right]
    return found


@cache
def pattern(text: str) -> re.Pattern[str]:
    """Matches a format's text, with any white space where `pieces` has some. A name is in the group `name`."""
    source, previous = "", ""
    for piece in pieces(text):
        if piece == NAME:
            name = r'[^"\\\n]*' if previous == '"' else r"""[^\s"'<>(){}\[\],]+"""
            source += "(?P=name)" if "(?P<name>" in source else f"(?P<name>{name})"
        else:
            source += r"[\w-]+" if piece == ID else r"\s*" if piece.isspace() else re.escape(piece)
        previous = piece
    return re.compile(source, re.ASCII)


def without_shared_start(one: str, other: str) -> tuple[str, str, str]:
    """The atoms that both start with, and the rest of each."""
    shared = ""
    for left, right in zip(atoms(one), atoms(other), strict=False):
        if left != right:
            break
        shared += left
    return shared, one[len(shared) :], other[len(shared) :]
