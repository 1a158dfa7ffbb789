"""Reads one value of a call: strict JSON, or the variant of it that a template writes."""

import ast
import re
import warnings
from contextlib import suppress

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.models.tools.formats import BARE_KEY_ENDS, PYTHON_WORDS, Notation
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Json

_DOUBLE = r'"(?:[^"\\]|\\.)*"'
_SINGLE = r"'(?:[^'\\]|\\.)*'"
_BLANK = re.compile(r"[ \t\r\n]*")


def read_value(text: str, start: int, notation: Notation) -> tuple[Json, int]:
    """The value at `start`, and where it ends. Raises ValueError.

    This finds the end and respells the parts as JSON. Whether they make a value is for `jsontext` to say.
    """
    if notation.quote:
        quote = re.escape(notation.quote)
        strings = rf"{quote}(?P<raw>.*?){quote}|(?P<key>[^{re.escape(BARE_KEY_ENDS)}]+)(?=\s*:)"
    else:
        strings = f"(?P<quoted>{_DOUBLE}|{_SINGLE})" if notation.python_strings else _DOUBLE
    token = re.compile(rf"{strings}|[\w.+-]+|[\[\]{{}},:]", re.S)
    parts: list[str] = []
    at, depth = start, 0
    while depth > 0 or not parts:
        at = skip_blanks(text, at)
        if (found := token.match(text, at)) is None:
            rest = clip(text[at:], 40)
            raise ValueError(f"a value cannot go on with: {rest}" if rest else "a value is not closed")
        parts.append(_as_json(found, notation))
        depth += (found[0] in ("[", "{")) - (found[0] in ("]", "}"))
        at = found.end()
    return jsontext.loads(" ".join(parts)), at


def skip_blanks(text: str, at: int) -> int:
    found = _BLANK.match(text, at)
    return found.end() if found else at


def _as_json(found: re.Match[str], notation: Notation) -> str:
    if found.lastgroup in ("raw", "key"):
        return jsontext.dumps(found[found.lastgroup])
    if found.lastgroup == "quoted":
        with suppress(ValueError):
            return jsontext.dumps(jsontext.loads(found[0]))
        try:
            with warnings.catch_warnings(action="ignore"):
                return jsontext.dumps(ast.literal_eval(found[0]))
        except SyntaxError:
            raise ValueError(f"this is not a string: {clip(found[0], 40)}") from None
    return PYTHON_WORDS.get(found[0], found[0]) if notation.python_words else found[0]
