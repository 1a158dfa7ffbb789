"""Keeps a value in a drafted table safe from the spreadsheet that it is reviewed in, and reads it back.

A spreadsheet runs `=SUM(A1)`, and turns `02134` and `1/2` into numbers and dates. A leading apostrophe stops both.
`json:` starts a value that no cell could hold as it is: a list, or text with spaces at its ends.
"""

import re

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.values import Json

JSON = "json:"
MISSING = JSON
"""With nothing after it, the case has no such input. A blank cell is an empty text."""

_MONTH = r"(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CONVERTED = re.compile(
    rf"[=+\-@#＝＋－＠].*|true|false|(?=\D*\d)(?:[\W\d]|{_MONTH}|[ap]m?|[etz])+", re.IGNORECASE | re.DOTALL
)
_LONGEST_CONVERTED = 60
# Characters that XML cannot hold, and its escape for them.
_LOST = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def _is_converted(text: str) -> bool:
    bare = text.lstrip("'")
    # A formula shows by its start, and no number or date is long.
    return _CONVERTED.fullmatch(bare if len(bare) <= _LONGEST_CONVERTED else bare[:1] + "x") is not None


def fits_a_cell(value: Json) -> bool:
    return isinstance(value, str) and value == value.strip() and not (value.startswith(JSON) or _LOST.search(value))


def as_json(value: Json) -> str:
    return JSON + _LOST.sub(lambda found: f"\\u{ord(found[0]):04x}", jsontext.dumps(value))


def marked(text: str, *, has_text_cells: bool) -> str:
    """xlsx says of each cell that it is text, so there a mark is needed only where one would be taken off."""
    return f"'{text}" if _is_converted(text) and (text.startswith("'") or not has_text_cells) else text


def unmarked(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_converted(cell) else cell
