"""Reads GBNF, and writes it again in Lark's notation with one character to a terminal.

Lexers are greedy, so a terminal of several characters would change the language: `[a-z]+ "s"` must take "cats".
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from pytest_llmcontract.support.text import unknown

MAX_REPEAT = 10_000
_MAX_DEPTH = 100

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\#.*)
    |(?P<head>[\w-]+)\s*::=
    |(?P<name>[\w-]+)
    |"(?P<literal>(?:[^"\\]|\\.)*)"
    |\[(?P<set>(?:[^\]\\]|\\.)*)\]
    |\{\s*(?P<bounds>\d+\s*(?:,\s*\d*)?)\s*\}
    |(?P<mark>[()|*+?.])""",
    re.VERBOSE,
)
_CHARACTER = re.compile(r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|.", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", **{same: same for same in "\\\"[]-^'"}}
_REPEATS: dict[str, tuple[int, int | None]] = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class GrammarError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Characters:
    ranges: tuple[tuple[int, int], ...]
    negated: bool = False


@dataclass(frozen=True)
class Repeat:
    item: "Item"
    least: int
    most: int | None


Choice: TypeAlias = "tuple[tuple[Item, ...], ...]"
Item: TypeAlias = "Characters | Repeat | Choice | str"
"""A `str` is a rule's name."""
Rules: TypeAlias = Mapping[str, Choice]


def parse(source: str) -> Rules:
    return _Parser(source).rules()


def tokens(source: str) -> list[tuple[str, str]]:
    """The grammar without its comments and layout."""
    return [(kind, text) for kind, text, _ in _Parser.scan(source)]


def portable(source: str) -> str:
    """The same language with one rule a line, no "." and no empty alternative, on which GBNF's dialects differ."""
    layouts = {"head": "\n{} ::=", "literal": '"{}"', "set": "[{}]", "bounds": "{{{}}}"}
    pieces, at_start = [], False
    for kind, text in tokens(source):
        mark = text if kind == "mark" else ""
        if at_start and (kind in ("head", "end") or mark in ("|", ")")):
            pieces.append('""')
        pieces.append(r"[\u0000-\U0010ffff]" if mark == "." else layouts.get(kind, "{}").format(text))
        at_start = kind == "head" or mark in ("|", "(")
    return " ".join(pieces).strip()


def literal(text: str) -> str:
    """`text` as a GBNF literal."""
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: f"\\u{ord(found[0]):04x}", text) + '"'


def choices(texts: Iterable[str]) -> str:
    return "root ::= " + " | ".join(map(literal, texts))


def with_alternative(source: str, text: str) -> str:
    """The grammar that takes `text` as well as all that `source` takes."""

    def rename(token: re.Match[str]) -> str:
        is_root = "root" in (token["head"], token["name"])
        return token[0].replace("root", "root-answer") if is_root else token[0]

    return f"root ::= root-answer | {literal(text)}\n{_TOKEN.sub(rename, source)}\n"


def is_regular(rules: Rules) -> bool:
    try:
        TopologicalSorter({name: set(_references(rule)) for name, rule in rules.items()}).prepare()
    except CycleError:
        return False
    return True


def to_lark(rules: Rules, *, as_one_terminal: bool = False) -> str:
    """A regular grammar may be one terminal, which is much faster and has no neighbour to be greedy towards."""
    prefix = "R" if as_one_terminal else "r"
    names = {name: f"{prefix}{index}" for index, name in enumerate(rules)}
    parts: dict[str, str] = {}

    def named(body: str) -> str:
        # Lark multiplies out the options written within one rule, so each gets a rule of its own.
        return parts.setdefault(body, f"{prefix}_{len(parts)}")

    empty = named('""' if as_one_terminal else "")

    def write(item: Item) -> str:
        if isinstance(item, str):
            return names[item]
        if isinstance(item, Characters):
            return f"/{_as_set(item)}/"
        if isinstance(item, tuple):
            options = dict.fromkeys(" ".join(map(write, sequence)) or empty for sequence in item)
            return named(" | ".join(options))
        inner = write(item.item)
        if item.most is None:
            return named(f"{inner}~{item.least}..{item.least} {inner}*" if item.least else f"{inner}*")
        return named(f"{inner}~{item.least}..{item.most}") if item.most else empty

    lines = [f"{names[name]}: {write(rule)}" for name, rule in rules.items()]
    return "\n".join([f"start: {names['root']}", *lines, *(f"{name}: {body}" for body, name in parts.items())]) + "\n"


def to_pattern(rules: Rules) -> str:
    """For the `regex` package, in which a group can call itself. It never ends on a rule that starts with itself."""
    names = {name: f"r{index}" for index, name in enumerate(rules)}

    def write(item: Item) -> str:
        if isinstance(item, str):
            return f"(?&{names[item]})"
        if isinstance(item, Characters):
            return _as_set(item)
        if isinstance(item, tuple):
            return f"(?:{'|'.join(''.join(map(write, sequence)) for sequence in item)})"
        return f"(?:{write(item.item)}){{{item.least},{'' if item.most is None else item.most}}}"

    return f"(?(DEFINE){''.join(f'(?P<{names[name]}>{write(rule)})' for name, rule in rules.items())}){write('root')}"


def _as_set(item: Characters) -> str:
    spans = "".join(_spell(low) + (f"-{_spell(high)}" if high > low else "") for low, high in item.ranges)
    return f"[{'^' * item.negated}{spans}]"


def _spell(code: int) -> str:
    # Lark and Rust agree on these spellings, and on few others.
    character = chr(code)
    if character in "\\]^-[/&~|":
        return "\\" + character
    return f"\\x{code:02x}" if code < 0x20 or code == 0x7F else character


def _references(item: Item) -> Iterator[str]:
    if isinstance(item, str):
        yield item
    elif isinstance(item, Repeat):
        yield from _references(item.item)
    elif isinstance(item, tuple):
        yield from (name for sequence in item for part in sequence for name in _references(part))


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = list(self.scan(source))
        self._at = 0
        self._used: dict[str, int] = {}

    @staticmethod
    def scan(source: str) -> Iterator[tuple[str, str, int]]:
        at, line = 0, 1
        while at < len(source):
            found = _TOKEN.match(source, at)
            if found is None or found.lastgroup is None:
                raise GrammarError(line, f"cannot read {json.dumps(source[at : at + 20])} as GBNF")
            if found.lastgroup != "skip":
                yield found.lastgroup, found[found.lastgroup], line
            at, line = found.end(), line + found[0].count("\n")
        yield "end", "", line

    def rules(self) -> Rules:
        rules: dict[str, Choice] = {}
        while self._tokens[self._at][0] != "end":
            kind, name, line = self._next()
            if kind != "head":
                raise GrammarError(line, f'expected a rule such as root ::= ..., found "{name}"')
            if name in rules:
                raise GrammarError(line, f'the rule "{name}" is defined twice')
            rules[name] = self._choice(0)
        if "root" not in rules:
            raise GrammarError(1, 'the grammar has no rule named "root"')
        for name, line in self._used.items():
            if name not in rules:
                raise GrammarError(line, unknown("rule", name, rules))
        return rules

    def _next(self) -> tuple[str, str, int]:
        self._at += 1
        return self._tokens[self._at - 1]

    def _choice(self, depth: int) -> Choice:
        sequences: list[list[Item]] = [[]]
        while self._tokens[self._at][0] not in ("head", "end") and self._tokens[self._at][:2] != (
            "mark",
            ")",
        ):
            kind, text, line = self._next()
            if (kind, text) == ("mark", "|"):
                sequences.append([])
            elif kind == "bounds" or (kind == "mark" and text in _REPEATS):
                if not sequences[-1]:
                    raise GrammarError(line, "there is nothing to repeat")
                sequences[-1][-1] = Repeat(sequences[-1][-1], *(_REPEATS.get(text) or _bounds(text, line)))
            else:
                sequences[-1].append(self._atom(kind, text, line, depth))
        return tuple(map(tuple, sequences))

    def _atom(self, kind: str, text: str, line: int, depth: int) -> Item:
        if kind == "name":
            self._used.setdefault(text, line)
            return text
        if kind == "literal":
            codes = [_code(spelling, line) for spelling in _CHARACTER.findall(text)]
            return (tuple(Characters(((code, code),)) for code in codes),)
        if kind == "set":
            return _character_set(text, line)
        if text == ".":
            return Characters(((0, 0x10FFFF),))
        if depth > _MAX_DEPTH:
            raise GrammarError(line, f"brackets nest deeper than the limit of {_MAX_DEPTH}")
        group = self._choice(depth + 1)
        if self._next()[:2] != ("mark", ")"):
            raise GrammarError(line, 'this "(" is never closed')
        return group


def _bounds(text: str, line: int) -> tuple[int, int | None]:
    first, comma, second = (part.strip() for part in text.partition(","))
    least = int(first)
    most = (int(second) if second else None) if comma else least
    if most is not None and most < least:
        raise GrammarError(line, f"the repeat {{{text}}} has a minimum above its maximum")
    if (most or least) > MAX_REPEAT:
        raise GrammarError(line, f"the repeat {{{text}}} is over the limit of {MAX_REPEAT:,}")
    return least, most


def _character_set(text: str, line: int) -> Characters:
    spellings = _CHARACTER.findall(text.removeprefix("^"))
    ranges = []
    while spellings:
        width = 3 if spellings[1:2] == ["-"] and len(spellings) > 2 else 1
        ranges.append((_code(spellings[0], line), _code(spellings[width - 1], line)))
        del spellings[:width]
    if not ranges or any(low > high for low, high in ranges):
        raise GrammarError(line, f"the set [{text}] is empty or has a range that runs backwards")
    return Characters(tuple(ranges), text.startswith("^"))


def _code(spelling: str, line: int) -> int:
    if len(spelling) == 1:
        return ord(spelling)
    if spelling[1:] in _ESCAPES:
        return ord(_ESCAPES[spelling[1]])
    code = int(spelling[2:], 16) if len(spelling) > 2 else None
    if code is None or code > 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        raise GrammarError(line, f"unknown escape {spelling}")
    return code
