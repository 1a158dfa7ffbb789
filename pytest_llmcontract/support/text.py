"""Wording of messages, and making other people's text safe to print."""

import difflib
import re
from collections.abc import Iterable
from itertools import zip_longest

_WIDTH = 160
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# GitHub Actions obeys "::" at the start of a line, and it and Azure obey "##[" or "##vso[" anywhere.
_CI_COMMAND = re.compile(r"^([^\S\n]*:)(?=:)|(#)(?=#(?:vso)?\[)", re.MULTILINE)


def printable(text: str) -> str:
    """`text`, such that no terminal, CI log or XML file takes any of it as a command."""
    visible = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
    return _CI_COMMAND.sub(lambda found: found[0] + "\\", visible)


def clip(text: str, width: int = _WIDTH) -> str:
    line = text.replace("\n", "\\n")
    return line if len(line) <= width else line[: width - 3] + "..."


def clip_apart(one: str, other: str) -> tuple[str, str]:
    """Both texts clipped, but so that their first difference still shows."""
    same = next((at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b), 0)
    if same < _WIDTH // 2 or max(len(one), len(other)) <= _WIDTH:
        return clip(one), clip(other)
    start = same - _WIDTH // 4
    return clip("..." + one[start:]), clip("..." + other[start:])


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `name` may be a misspelling of."""
    known = {choice.lower(): choice for choice in choices}
    return next((known[each] for each in difflib.get_close_matches(name.lower(), known, 1, cutoff)), None)


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    listed = list(dict.fromkeys(choices))
    if meant := nearest(name, listed):
        return f'unknown {kind} "{name}". Did you mean "{meant}"?'
    return f'unknown {kind} "{name}". The choices are: {clip(", ".join(listed), 400) or "none"}.'


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def some(names: Iterable[str], limit: int = 5, separator: str = ", ") -> str:
    listed = list(names)
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return separator.join(listed[:limit]) + rest
