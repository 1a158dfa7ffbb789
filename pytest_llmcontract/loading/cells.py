"""Reads one cell of a table as the type that the schema asks for. A cell with two readings is refused."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass

from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.loading.spreadsheets import ROUNDED, Typed, shown
from pytest_llmcontract.values import Json

_YES = {"true", "yes", "y", "1", "1.0", "x", "sí", "si", "verdadero", "wahr", "ja", "vrai", "oui"}
_NO = {"false", "no", "n", "0", "0.0", "falso", "falsch", "nein", "faux", "non"}
_WORDED_DATES = ["%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%Y %m %d", "%A %B %d %Y", "%A %d %B %Y"]
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_OPERATOR = re.compile(r'\{\s*"?\$(any|absent)')
_ISO_FORMATS = ("date-time", "time")
# Of the signs, only dashes, dots and slashes: a tick or a star says something.
_PLACEHOLDER = re.compile(
    r"[-\u2010-\u2015\u2212._/ ]*|#?n[/.]?a\.?|none|null|nil|nan|<na>|not applicable", re.IGNORECASE
)
_NO_REASON = re.compile(r"[\W_]*|keep|included?", re.IGNORECASE)


def is_placeholder(text: str) -> bool:
    """What people and programs write in place of a blank, such as `-` or `N/A`."""
    return _PLACEHOLDER.fullmatch(text.strip()) is not None


def says_no(text: str) -> bool:
    return is_placeholder(text) or yes_or_no(text) is False


def is_reason(text: str) -> bool:
    """Whether this text under `exclude` or `known_failure` takes a case out of the count."""
    return not (says_no(text) or _NO_REASON.fullmatch(text.strip()))


def yes_or_no(text: str) -> bool | None:
    return True if text.casefold() in _YES else False if text.casefold() in _NO else None


@dataclass(frozen=True)
class CellReader:
    decimal: str | None
    dates: str | None
    comma_delimited: bool

    def read(self, text: str, nodes: list[Schema]) -> Json:
        """Raises ValueError with the cause."""
        types = schemas.types(nodes)
        if _OPERATOR.match(text) or (types & {"array", "object"} and text[0] in "[{"):
            try:
                return jsontext.loads(text)
            except ValueError as error:
                raise ValueError(f"is not valid JSON: {error}") from None
        if "null" in types and text.casefold() == "null":
            return None
        if "string" in types or not types:
            return self._string(text, nodes, types)
        if types & {"integer", "number"}:
            with suppress(_NotANumber):
                return self._number(text, whole="number" not in types)
        if "boolean" in types and (flag := yes_or_no(text)) is not None:
            return flag
        raise ValueError(
            "is not of type " + " or ".join(sorted(types)) + (" in JSON" if types & {"array", "object"} else "")
        )

    def _string(self, text: str, nodes: list[Schema], types: set[str]) -> Json:
        if any(node.get("format") == "date" for node in nodes):
            return self._date(text)
        if types & {"integer", "number"} and isinstance(text, Typed) and shown(text) != text:
            with suppress(_NotANumber):
                return {"$any": [_plain_number(text), shown(text)]}
        # Where the schema names a format, such as a time, or no type at all, the plain value is the one meant.
        if types and not any(node.get("format") in _ISO_FORMATS for node in nodes):
            text = shown(text)
        elif isinstance(text, Typed) and "e+" in text:
            raise ValueError(ROUNDED)
        with suppress(ValueError):
            value = jsontext.loads(text)
            other = types & ({"boolean"} if isinstance(value, bool) else {"integer", "number"})
            if isinstance(value, str) and types - {"string", "null"}:
                return value
            if other and isinstance(value, int | float):
                return {"$any": [value, str(text)]}
        return str(text)

    def _number(self, text: str, *, whole: bool) -> Json:
        if _PLAIN_INTEGER.fullmatch(text):
            return int(text)
        if isinstance(text, Typed):
            if "e+" in text and whole:
                raise ValueError(ROUNDED)
            return _plain_number(text)
        bare = re.sub(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3})", "", text).replace("\u2212", "-").removeprefix("+")
        readings = {}
        for point in [self.decimal] if self.decimal else ".,":
            group = re.escape("," if point == "." else ".")
            digits = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d*)"
            if re.fullmatch(rf"-?{digits}(?:{re.escape(point)}\d+)?(?:[eE][-+]?\d+)?", bare):
                number = _plain_number(re.sub(group, "", bare).replace(",", "."))
                readings[point] = number
        fitting = {point: n for point, n in readings.items() if not whole or n == int(n)} or readings
        if not fitting:
            raise _NotANumber
        # A file that is delimited by commas comes from a locale with a decimal point.
        if len(set(fitting.values())) > 1 and not (self.comma_delimited and "," not in bare):
            raise ValueError(
                f"could be {fitting['.']} or {fitting[',']}. Say which decimal mark the file uses: "
                'list it as {file: ..., decimal: "."}, or with decimal: ","'
            )
        return next(iter(fitting.values()))

    def _date(self, text: str) -> str:
        bare = re.sub(r"[ T]0?0:00(:00)?$|(?<=\d)(st|nd|rd|th)\b", "", text)
        words = " ".join(re.split(r"[\s,./-]+", bare)).strip()
        orders = {"day-first": ["%d %m %Y"], "month-first": ["%m %d %Y"], None: ["%d %m %Y", "%m %d %Y"]}
        readings = set()
        for layout in _WORDED_DATES + orders[self.dates]:
            with suppress(ValueError):
                readings.add(datetime.datetime.strptime(words, layout).date().isoformat())
        if len(readings) > 1:
            raise ValueError(
                f"could be {' or '.join(sorted(readings))}. Say which order the file uses: "
                "list it as {file: ..., dates: day-first}, or with dates: month-first"
            )
        # What is no date at all may be an abstain value. If not, contract[expectations] names it.
        return readings.pop() if readings else str(text)


class _NotANumber(Exception):
    pass


def _plain_number(text: str) -> Json:
    try:
        return jsontext.loads(re.sub(r"^(-?)0*(?=\d)", r"\1", re.sub(r"^(-?)\.", r"\g<1>0.", text)))
    except ValueError:
        raise _NotANumber from None
