"""Strict JSON, and JSON's own idea of equality."""

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal

from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Json, Whitespace

MAX_DEPTH = 64
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Written(float):
    """A number that remembers its spelling, so that 1.10 reaches a prompt, and a comparison, as written."""

    def __new__(cls, text: str) -> "Written":
        number = super().__new__(cls, text)
        if not math.isfinite(number):
            raise ValueError(f"the number {clip(text, 30)} is too large")
        number.text = text
        return number

    text: str

    def __repr__(self) -> str:
        return self.text

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.text,)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _unique_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        twice = next(key for key, first in zip(keys, [*mapping, None], strict=False) if key != first)
        raise ValueError(f'the key "{twice}" is there twice')
    return mapping


_STRICT = json.JSONDecoder(parse_float=Written, parse_constant=_refuse_constant, object_pairs_hook=_unique_keys)


_ENCODER = json.JSONEncoder(ensure_ascii=False)


def loads(text: str) -> Json:
    """Raises ValueError for NaN, duplicate keys and nesting past the limit, too."""
    try:
        value = _STRICT.decode(text)
        too_deep = text.count("[") + text.count("{") > MAX_DEPTH and _depth(value) > MAX_DEPTH
    except RecursionError:
        too_deep = True
    if too_deep:
        raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH}")
    return value


def _depth(value: Json) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def cut_out(text: str) -> list[Json]:
    """The first JSON object or array inside fences or chatter, as a list of one, or else nothing."""
    for opening in list(re.finditer(r"[{\[]", text))[:50]:
        try:
            return [loads(text[opening.start() : _STRICT.raw_decode(text, opening.start())[1]])]
        except (ValueError, RecursionError):
            continue
    return []


def dumps(value: Json, whitespace: Whitespace = "spaced") -> str:
    """JSON text in which each number keeps its spelling."""
    comma, colon = (",", ":") if whitespace == "compact" else (", ", ": ")
    if isinstance(value, dict):
        return "{" + comma.join(dumps(k) + colon + dumps(v, whitespace) for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + comma.join(dumps(item, whitespace) for item in value) + "]"
    if type(value) is int:
        return str(value)
    return value.text if isinstance(value, Written) else _ENCODER.encode(value)


def copied(value: Json) -> Json:
    """As `copy.deepcopy`, which takes several times as long."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return list(map(copied, value)) if isinstance(value, list) else value


def spelling(value: Json) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def show(value: Json) -> str:
    return clip(dumps(value))


def is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def exact(number: float) -> Decimal:
    return Decimal(number if isinstance(number, int) else repr(number))


def same(one: Json, other: Json) -> bool:
    """`1` equals `1.0`, and `true` equals neither."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if is_number(one) and is_number(other):
        return exact(one) == exact(other)
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def strings_in(value: Json) -> Iterator[str]:
    """Each key and each string, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings_in(item)


def from_python(value: object) -> Json:
    """A user's Python value as JSON. Raises ValueError where it has no such form."""

    def plain(item: object) -> object:
        if isinstance(item, Decimal):
            return float(item)
        for method in ("tolist", "isoformat", "model_dump"):
            if hasattr(item, method):
                return getattr(item, method)()
        raise ValueError(f"a {type(item).__name__} is not a JSON value")

    try:
        return json.loads(json.dumps(value, default=plain, allow_nan=False))
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None
