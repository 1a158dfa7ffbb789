"""JSON Pointers, in which `*` stands for every item of an array."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from pytest_llmcontract.values import Json

Steps: TypeAlias = tuple[str, ...]


def parse(pointer: str) -> Steps:
    if pointer and not pointer.startswith("/"):
        raise ValueError(f'"{pointer}" is not a JSON Pointer. Did you mean "/{pointer.replace(".", "/")}"?')
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])


def spell(steps: Steps) -> str:
    return "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in steps)


def located(place: Iterable[object], cause: str) -> str:
    """A message about a place in a value. The whole value needs no pointer."""
    where = spell(tuple(map(str, place)))
    return f"{where}: {cause}" if where else cause


def find(value: Json, steps: Steps, at: Steps = ()) -> Iterator[tuple[Steps, Json]]:
    """Each place that `steps` reaches in `value`, with what is there."""
    if not steps:
        yield at, value
    elif isinstance(value, dict) and steps[0] in value:
        yield from find(value[steps[0]], steps[1:], (*at, steps[0]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if steps[0] in ("*", str(index)):
                yield from find(item, steps[1:], (*at, str(index)))


def overlaps(pattern: Steps, place: Steps) -> bool:
    """Whether `place` is at, above or inside something that `pattern` reaches."""
    return all(a == b or (a == "*" and b.isdecimal()) for a, b in zip(pattern, place, strict=False))


def matches(pattern: Steps, place: Steps) -> bool:
    return len(pattern) == len(place) and overlaps(pattern, place)


def value_at(value: Json, steps: Steps, otherwise: Json) -> Json:
    """The first value that the steps lead to."""
    return next((found for _, found in find(value, steps)), otherwise)


def replaced(value: Json, steps: Steps, new: Json) -> Json:
    """A copy with `new` at each place that the steps lead to. A missing key is added."""
    if not steps:
        return new
    if isinstance(value, list):
        return [replaced(item, steps[1:], new) if steps[0] in ("*", str(n)) else item for n, item in enumerate(value)]
    fields = value if isinstance(value, dict) else {}
    return fields | {steps[0]: replaced(fields.get(steps[0]), steps[1:], new)}


def has(value: Json, steps: Steps) -> bool:
    """Whether there is such a place. Here a `*` is only a key."""
    for step in steps:
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict) and step in value:
            value = value[step]
        else:
            return False
    return True
