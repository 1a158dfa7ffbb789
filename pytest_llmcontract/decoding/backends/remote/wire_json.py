"""A reply's JSON, read so that an object in it can be given again as it was written.

Some servers send a call's arguments as an object. A repeated key or a number's spelling in it is the model's own.
"""

import json
from collections.abc import Iterator

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.values import Json


class _Object(dict[str, Json]):
    def __init__(self, pairs: list[tuple[str, Json]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def read_json(content: str | bytes) -> Json:
    """None if it is not JSON."""
    try:
        return json.loads(content, object_pairs_hook=_Object, parse_float=_number)
    except (ValueError, RecursionError):
        return None


def as_written(value: Json, depth: int = 0) -> str:
    if depth > jsontext.MAX_DEPTH:
        # It is already too deep to be read as arguments.
        return "[]"
    if isinstance(value, dict):
        pairs = value.pairs if isinstance(value, _Object) else value.items()
        return "{" + ", ".join(f"{jsontext.dumps(key)}: {as_written(item, depth + 1)}" for key, item in pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(as_written(item, depth + 1) for item in value) + "]"
    return jsontext.dumps(value)


def objects_under(keys: tuple[str, ...], value: Json) -> Iterator[Json]:
    """The outermost objects that are the value of one of these keys, in order."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if key in keys and isinstance(item, dict):
            yield item
        else:
            yield from objects_under(keys, item)


def _number(text: str) -> float:
    try:
        return jsontext.Written(text)
    except ValueError:
        return float(text)
