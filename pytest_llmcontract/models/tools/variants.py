"""Ways in which models depart from what their templates write, and which servers take."""

import re
from collections.abc import Collection, Iterator

from pytest_llmcontract.models.tools.formats import ARGUMENTS, ID, MARKER, NAME

_CHANNEL = rf"to=functions\.{NAME}<\|channel\|>commentary[^{ARGUMENTS}]*json"
_NAME_MEMBER = rf'"\w+": ?"{NAME}"'
_PYTHON_TAG = "<|python_tag|>"
_REWRITES = [
    # An ID is given by the server, so a model need not write one.
    (rf', ?"\w+": ?"{ID}"(?=\s*\}})|(?<={NAME})(?:{MARKER.pattern}){ID}', ""),
    # JSON's keys have no order.
    (rf'({_NAME_MEMBER})(, ?)("\w+": ?{ARGUMENTS})', r"\3\2\1"),
    # The Harmony format lets the recipient stand before the channel or after it, and the type have a marker.
    (_CHANNEL, f"to=functions.{NAME}<|channel|>commentary <|constrain|>json"),
    (_CHANNEL, f"<|channel|>commentary to=functions.{NAME} <|constrain|>json"),
    (_CHANNEL, f"<|channel|>commentary to=functions.{NAME} json"),
]


def variants(one: str, two: str, markers: Collection[str]) -> Iterator[tuple[str, str]]:
    """Other outlines of a reply with one call and with two. `markers` are the tokenizer's control tokens."""
    for old, new in _REWRITES:
        if re.search(old, one):
            yield re.sub(old, new, one), re.sub(old, new, two)
    if one.startswith("{"):
        # With no marker to go by, a model may copy the `type` of the tool, or use the marker of built-in tools.
        typed = one.replace("{", '{"type": "function", ', 1)
        yield typed, ""
        if _PYTHON_TAG in markers:
            yield from ((_PYTHON_TAG + outline, "") for outline in (one, typed))
