"""Regular expressions, with a limit on the time that a match may take."""

import re
from functools import lru_cache

import regex

from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import UserError

MATCH_SECONDS = 2

_PIECE = re.compile(r"\\c[A-Za-z]|\\.|\[\^?\]|\[(?:\\.|[^\]\\])*\]|\$", re.DOTALL)
_ASCII = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_OUTSIDE_SETS = {"$": r"\Z", "[^]": r"[\s\S]", "[]": "(?!)", r"\D": "[^0-9]", r"\W": "[^A-Za-z0-9_]"}
_OUTSIDE_SETS |= {escape: f"[{members}]" for escape, members in _ASCII.items()}


class Pattern:
    def __init__(self, source: str, translated: str | None = None) -> None:
        self.source = source
        try:
            self._compiled = regex.compile(translated or source, regex.VERSION0)
        except (regex.error, RecursionError) as error:
            raise ValueError(f"the pattern {clip(source)} does not compile: {error}") from None

    def find(self, text: str, *, whole: bool = False) -> str | None:
        try:
            found = (self._compiled.fullmatch if whole else self._compiled.search)(text, timeout=MATCH_SECONDS)
        except TimeoutError:
            raise UserError(f"the pattern {clip(self.source)} ran past the limit of {MATCH_SECONDS} s") from None
        return found[0] if found else None

    def occurs_in(self, text: str) -> bool:
        return self.find(text) is not None


@lru_cache(maxsize=4096)
def compiled(source: str) -> Pattern:
    """A pattern as Python means it."""
    return Pattern(source)


@lru_cache(maxsize=4096)
def ecma(source: str) -> Pattern:
    """A pattern as JSON Schema means it: digits and word characters are ASCII, and `$` allows no last newline."""

    def translate(found: re.Match[str]) -> str:
        piece = found[0]
        if piece in _OUTSIDE_SETS:
            return _OUTSIDE_SETS[piece]
        if piece.startswith("["):
            return re.sub(r"\\.", lambda escape: _ASCII.get(escape[0], escape[0]), piece)
        return f"\\x{ord(piece[2]) % 32:02x}" if len(piece) == 3 else piece

    return Pattern(source, _PIECE.sub(translate, source))


def escaped(text: str) -> str:
    """A pattern for just this text. re.escape also escapes spaces and signs, which some engines refuse."""
    return re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", text)


def unanchored(source: str) -> str:
    """The pattern without `^` and `$`, which say nothing where the whole text must match, and which engines refuse."""
    pieces = re.compile(rf"{_PIECE.pattern}|\^", re.DOTALL)
    return pieces.sub(lambda found: "" if found[0] in ("^", "$", r"\A", r"\Z") else found[0], source)


_CLASS = re.compile(r"\\[dwsDWS]")
_ASCII_FLAG = "(?a)"


def has_classes(source: str) -> bool:
    """Whether `spelt_out` changes it."""
    return any(piece == "." or _CLASS.fullmatch(piece) for piece in re.findall(r"\\.|\.", source, re.DOTALL))


def spelt_out(source: str) -> str:
    r"""With `\w`, `\d`, `\s` and `.` as the characters that Python takes for them. Engines have ideas of their own."""
    flag = _ASCII_FLAG if source.startswith(_ASCII_FLAG) else ""
    dot_takes_all = re.search(r"\(\?[a-z]*s", source)

    def members(found: re.Match[str]) -> str:
        return _ranges(flag + found[0]) if _CLASS.fullmatch(found[0]) else found[0]

    def spell(found: re.Match[str]) -> str:
        piece = found[0]
        if piece.startswith("["):
            return re.sub(r"\\.", members, piece, flags=re.DOTALL)
        if piece == ".":
            return piece if dot_takes_all else r"[^\n]"
        return f"[{members(found)}]" if _CLASS.fullmatch(piece) else piece

    return re.sub(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\.", spell, source.removeprefix(flag), flags=re.DOTALL)


@lru_cache
def _ranges(escape: str) -> str:
    def spell(character: str) -> str:
        return f"\\x{ord(character):02x}" if character.isascii() else character

    # In two runs, so that no range spans the surrogates, which are not characters.
    texts = ("".join(map(chr, codes)) for codes in (range(0xD800), range(0xE000, 0x110000)))
    runs = (run for text in texts for run in regex.findall(escape + "+", text, regex.VERSION0))
    return "".join(f"{spell(run[0])}-{spell(run[-1])}" for run in runs)
