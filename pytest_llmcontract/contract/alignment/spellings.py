"""Strings that spell integers, numbers and booleans: their one canonical form, and the range that a schema allows."""

import decimal
import re
from collections.abc import Callable

from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.values import Json

CANONICAL = {
    "integer": r"^(?:0|-?[1-9][0-9]*)$",
    "number": r"^(?:0|-?(?:[1-9][0-9]*(?:\.[0-9]*[1-9])?|0\.[0-9]*[1-9]))$",
    "boolean": r"^(?:true|false)$",
}
_STRING_KEYWORDS = ("pattern", "minLength", "maxLength", "format")
_UNBOUNDED_DIGITS = 60
_EXACT = decimal.Context(prec=5_000, Emin=-400, Emax=4_400, traps=[decimal.Inexact, decimal.Subnormal])

_POSITIVE = r"\[1-9\](?:\[0-9\](?:[*+?]|\{\d+(?:,\d*)?\})?)*"
_TERM = rf"(?:0|(?:-\??)?{_POSITIVE})"
_PROOFS = {
    "integer": re.compile(rf"\^(?:{_TERM}|\({_TERM}(?:\|{_TERM})*\))\$"),
    "number": re.compile(re.escape(CANONICAL["number"].replace("(?:", "("))),
    "boolean": re.compile(r"\^\((?:true\|false|false\|true)\)\$"),
}


def read(text: Json, kind: str) -> Json:
    """The value that a canonical string spells. Raises ValueError for any other."""
    if not is_canonical(text, kind):
        raise ValueError(f"{jsontext.show(text)} is not the canonical spelling of a{'n' * (kind == 'integer')} {kind}")
    return jsontext.loads(text)


def spell(value: Json, kind: str) -> str:
    """The canonical string of a value. Raises ValueError for one of another kind."""
    if kind == "boolean" and isinstance(value, bool):
        return jsontext.dumps(value)
    if kind != "boolean" and jsontext.is_number(value):
        try:
            text = format(_EXACT.normalize(jsontext.exact(value)), "f")
        except decimal.DecimalException:
            raise ValueError(f"{jsontext.show(value)} is too long to spell out") from None
        if kind == "number" or "." not in text:
            return "0" if text == "-0" else text
    raise ValueError(f"{jsontext.show(value)} is not of type {kind}")


def is_canonical(text: Json, kind: str) -> bool:
    return isinstance(text, str) and re.fullmatch(CANONICAL[kind], text) is not None


def proven_kind(node: Schema) -> str | None:
    """The kind of which every string that the schema allows is a canonical spelling, if it shows that."""
    listed = [member for member in schemas.members(node) or [] if member is not None]
    pattern = node.get("pattern", "").replace(r"\d", "[0-9]").replace("(?:", "(")
    for kind, proof in _PROOFS.items():
        if (listed and all(is_canonical(member, kind) for member in listed)) or proof.fullmatch(pattern):
            return kind
    return None


def retyped(node: Schema, kind: str) -> Schema:
    """The schema of the values whose canonical spellings `node` allows. Raises ValueError if it has none."""
    allows = Validator({keyword: node[keyword] for keyword in _STRING_KEYWORDS if keyword in node}).problem
    dropped = {*_STRING_KEYWORDS, "enum", "const", "default", "examples"}
    result = {keyword: value for keyword, value in node.items() if keyword not in dropped}
    nullable = "null" in schemas.types([node])
    result["type"] = [kind, "null"] if nullable else kind
    listed = schemas.members(node)
    if listed is None and kind != "boolean":
        return result | _range(lambda text: allows(text) is None, kind)
    candidates = ["true", "false"] if listed is None else listed
    values = [read(text, kind) for text in candidates if is_canonical(text, kind) and allows(text) is None]
    if not values:
        raise ValueError(f"none of the strings that it allows is a value of type {kind} in its standard spelling")
    if kind == "boolean" and len(values) == 2:
        return result
    return result | {"enum": values + ([None] if nullable and None in (listed or [None]) else [])}


def _range(allows: Callable[[str], bool], kind: str) -> Schema:
    """Found by probing, which the round-trip test then checks on other values."""
    sizes = [10**digits + step for digits in range(2, _UNBOUNDED_DIGITS + 1) for step in (-1, 0)]
    probes = sorted({sign * size for size in [*range(130), *sizes] for sign in (1, -1)})
    inside = [index for index, probe in enumerate(probes) if allows(str(probe))]
    if not inside:
        raise ValueError("it allows no whole number in its standard spelling (with no leading or trailing zeros)")
    first, last = inside[0], inside[-1]
    if gaps := set(range(first, last)) - set(inside):
        gap = probes[min(gaps)]
        raise ValueError(
            f'the numbers that it allows have a gap: it allows "{probes[first]}" and "{probes[last]}", but not "{gap}"'
        )

    def edge(allowed: int, refused: int) -> int:
        while abs(allowed - refused) > 1:
            middle = (allowed + refused) // 2
            allowed, refused = (middle, refused) if allows(str(middle)) else (allowed, middle)
        return allowed

    bounds: Schema = {}
    if first > 0:
        bounds["minimum"] = edge(probes[first], probes[first - 1])
    if last < len(probes) - 1:
        bounds["maximum"] = edge(probes[last], probes[last + 1])
    return bounds if kind == "integer" else _with_fractions(bounds, allows)


def _with_fractions(bounds: Schema, allows: Callable[[str], bool]) -> Schema:
    whole = min(max(1, bounds.get("minimum", 1)), bounds.get("maximum", 1))
    places = next((n for n in range(_UNBOUNDED_DIGITS) if not allows(f"{whole}.{'1' * (n + 1)}")), None)
    fraction = "9" * (places or 1)
    for end, exclusive, step in (("minimum", "exclusiveMinimum", -1), ("maximum", "exclusiveMaximum", 1)):
        if end not in bounds or places == 0:
            continue
        outward = f"{'-' * (step < 0)}{abs(bounds[end])}.{fraction}"
        if bounds[end] * step >= 0 and allows(outward):
            bounds[exclusive] = bounds.pop(end) + step
        elif (
            bounds[end] * step > 0 and allows(f"{whole}.{fraction}") and not allows(f"{bounds[end] - step}.{fraction}")
        ):
            raise ValueError("it limits the length of the text, which cannot be expressed as a range of numbers")
    return bounds if places is None else bounds | {"multipleOf": float(f"1e-{places}") if places else 1}
