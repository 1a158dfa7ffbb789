"""A format of tool calls as a grammar. It knows the names of the tools, and leaves their schemas to an engine."""

import math
import re
import string
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from pytest_llmcontract.decoding.engines import MAX_WHITESPACE
from pytest_llmcontract.decoding.tools.syntax import (
    IN_JSON,
    Begin,
    Byte,
    Character,
    Check,
    Either,
    Fits,
    Node,
    Write,
    either,
    in_json,
    optional,
    repeat,
    text,
    up_to,
)
from pytest_llmcontract.models.tools.formats import (
    BARE_KEY_ENDS,
    ID,
    NAME,
    PYTHON_WORDS,
    Field,
    Frame,
    Notation,
    Pairs,
    ToolFormat,
    pieces,
)
from pytest_llmcontract.values import Whitespace

_BLANK = Byte(frozenset(b" \n"))
_ID_BYTE = Byte(frozenset((string.ascii_letters + string.digits + "_-").encode()))
_ID = (_ID_BYTE, up_to(47, _ID_BYTE))
# Room for the indentation of a value that is nested several levels deep.
_INDENT = up_to(3 * MAX_WHITESPACE, Byte(frozenset(b" \t\r\n")))
_ESCAPED = frozenset(byte for byte in range(256) if len(IN_JSON[byte]) > 1)
_STRUCTURE = re.compile(rb'("(?:[^"\\]|\\.)*")(:?)|[{}]')
_NUMBER_AT_END = re.compile(rb"[\d.]+(?:[eE][-+]?\d+)?$")


def gap(width: int = 1) -> Node:
    """White space that means nothing. A model may leave it out, or write a little more."""
    return up_to(width + 1, _BLANK)


def literal(written: str, name: str = "") -> tuple[Node, ...]:
    nodes: list[Node] = []
    for piece in pieces(written):
        if piece.isspace():
            nodes.append(gap(len(piece)))
        else:
            nodes += _ID if piece == ID else text(name if piece == NAME else piece)
    return tuple(nodes)


class Rules:
    def __init__(self, form: ToolFormat, whitespace: Whitespace) -> None:
        self._notation = form.notation
        # The default follows the template, as the model does.
        self._whitespace = form.notation.whitespace if whitespace == "spaced" else whitespace
        self._arguments = self._pairs(form.pairs) if form.pairs else self._values(())["object"]

    def calls(self, frame: Frame, names: Collection[str], *, parallel: bool) -> tuple[Node, ...]:
        def call(opening: str) -> tuple[Node, ...]:
            start, _, rest = opening.partition(NAME)
            named = [(Begin(name), *literal(NAME + rest, name)) for name in names]
            return (*literal(start), Either(named), *self._arguments)

        last = (gap(), *literal(frame.last.lstrip())) if frame.last else ()
        last = literal(frame.last) if frame.last[:1].isspace() else last
        if not parallel or frame.further is None:
            return (*call(frame.first), *last)
        # White space that might have led to another call must not oblige the model to make one.
        further = call(frame.further if frame.further[:1].isspace() else " " + frame.further)
        return (*call(frame.first), repeat(*further), *last, gap(2))

    def _pairs(self, pairs: Pairs) -> tuple[Node, ...]:
        key = _bare_key(pairs.not_in_keys)
        value = Either([self._field(pairs, field) for field in pairs.fields])
        further = pairs.further if pairs.further[:1].isspace() or not pairs.is_tagged else " " + pairs.further
        more = repeat(Write(b',"'), *literal(further), *key, value)
        first = (gap(), *literal(pairs.first.lstrip())) if pairs.is_tagged else literal(pairs.first)
        return (Write(b"{"), optional(Write(b'"'), *first, *key, value, more), Write(b"}"))

    def _field(self, pairs: Pairs, field: Field) -> tuple[Node, ...]:
        if not pairs.is_tagged:
            return (*literal(field.before), *self._values(())["any"])
        before, end_tag, never = field.before.rstrip(), field.after.strip(), pairs.not_in_values(field)
        start_padding, end_padding = field.before[len(before) :], field.after.partition(end_tag)[0]
        values = self._values(never)
        options: list[tuple[Node, ...]] = [
            # Where the tag names a type, it must be one that the schema allows here.
            (_may_start(_FIRST_BYTES[kind]), *literal(before), gap(), *values[kind], gap(), *text(end_tag))
            for kind in sorted(field.types - {"string"})
        ]
        if "string" in field.types:
            padded = in_json(end_padding.encode()) + b'"'
            # The parser takes the padding off a string, so a model may leave it out only if nothing would be lost.
            ends = either(text(end_padding), (Check(lambda _, json, __: not json.endswith(padded)),))
            body = repeat(_character(b"", never, field.after))
            padding = (ends,) if end_padding else ()
            opening = (Write(b'"'), *literal(before), *text(start_padding))
            options.append((*opening, body, Write(b'"'), *padding, *text(end_tag)))
        return (Either(options),)

    def _values(self, never: Sequence[str]) -> dict[str, tuple[Node, ...]]:
        """The rule for each JSON type, and for `any`."""
        notation, value = self._notation, Either([])
        blank: tuple[Node, ...] = (_INDENT,) if self._whitespace == "flexible" else ()
        after_sign = text(" ") if self._whitespace == "spaced" else blank
        comma, quoted = (*blank, *text(",", copied=True), *after_sign), _string(notation, never)
        key = (
            (Write(b'"'), *_bare_key(BARE_KEY_ENDS), *text(":"))
            if notation.quote
            else (*quoted, *blank, Write(b":"), _NEW_KEY, *text(":"))
        )

        def bracketed(brackets: str, *item: Node) -> tuple[Node, ...]:
            start, end = text(brackets, copied=True)
            return (start, *blank, optional(*item, repeat(*comma, *item), *blank), end)

        def word(*words: str) -> tuple[Node, ...]:
            python = [(each, json) for each, json in PYTHON_WORDS.items() if json in words and notation.python_words]
            spelt = [*zip(words, words, strict=True), *python]
            return (Either([(Write(json.encode()), *text(each)) for each, json in spelt]),)

        digit = (Byte(frozenset(b"0123456789+-.eE"), copied=True), Check(_is_finite))
        rules = {
            "string": quoted,
            "number": (Byte(frozenset(_FIRST_BYTES["number"]), copied=True), repeat(*digit)),
            "boolean": word("true", "false"),
            "null": word("null"),
            "array": bracketed("[]", value),
            "object": bracketed("{}", *key, *after_sign, value),
        }
        value.options += rules.values()
        return rules | {"any": (value,)}


_FIRST_BYTES = {"number": b"-0123456789", "boolean": b"tf", "null": b"n", "array": b"[", "object": b"{"}


def _may_start(first_bytes: bytes) -> Check:
    return Check(lambda tool, json, fits: any(fits(tool, json + bytes([byte])) for byte in first_bytes))


def _string(notation: Notation, never: Sequence[str]) -> tuple[Node, ...]:
    def between(quote: str, *inside: tuple[Node, ...]) -> tuple[Node, ...]:
        return (Write(b'"'), *text(quote), repeat(either(*inside)), Write(b'"'), *text(quote))

    if notation.quote:
        return between(notation.quote, (_character(b"", [notation.quote], notation.quote),))
    hex_digit = Byte(frozenset(string.hexdigits.encode()), copied=True)
    # Python reads "\/" as two characters.
    short = Byte(frozenset(b'"\\bfnrt' + b"/" * (not notation.python_strings)), copied=True)
    escapes = [(*text("\\", copied=True), either((short,), (*text("u", copied=True), *[hex_digit] * 4)))]
    escapes += [(Write(b"'"), *text("\\'"))] * notation.python_strings
    quotes = ['"', "'"] if notation.python_strings else ['"']
    return (
        Either(
            [between(each, (_character(chain(range(0x20), f"\\{each}".encode()), never),), *escapes) for each in quotes]
        ),
    )


def _character(barred: Iterable[int], never: Sequence[str], end: str = "") -> Character:
    barred, texts = frozenset(barred), [each.encode() for each in never]
    edges = {byte for each in [*texts, end.encode()] if each for byte in (each[0], each[-1])}
    return Character(barred, tuple(map(in_json, texts)), barred | edges | _ESCAPED)


def _bare_key(barred: str) -> tuple[Node, ...]:
    """It follows an opening quote in the JSON."""
    character = _character(barred.encode(), ())
    return (character, repeat(character), Write(b'":'), _NEW_KEY)


def _is_new_key(tool: str, json: bytes, fits: Fits) -> bool:
    """Engines let a key come twice in an object whose keys are free."""
    objects: list[list[bytes]] = []
    for found in _STRUCTURE.finditer(json):
        if found[0] == b"{":
            objects.append([])
        elif found[0] == b"}":
            objects.pop()
        elif found[2]:
            objects[-1].append(found[1])
    return objects[-1][-1] not in objects[-1][:-1]


_NEW_KEY = Check(_is_new_key)


def _is_finite(tool: str, json: bytes, fits: Fits) -> bool:
    found = _NUMBER_AT_END.search(json[-400:])
    try:
        return found is None or math.isfinite(float(found[0]))
    except ValueError:
        return True
