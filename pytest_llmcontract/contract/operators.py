"""Reads a case's `expect`, in which `$any` gives alternatives and `$absent` forbids a key."""

from collections.abc import Iterator

from pytest_llmcontract.languages import pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.support.text import nearest, unknown
from pytest_llmcontract.values import Json

ANY, ABSENT = "$any", "$absent"


def options(expect: Json) -> list[Json]:
    """The alternatives that an expectation allows at its top."""
    if isinstance(expect, dict) and ANY in expect:
        return [option for each in expect[ANY] for option in options(each)]
    return [expect]


def is_absent(expect: Json) -> bool:
    return isinstance(expect, dict) and ABSENT in expect


def expected_at(expect: Json, steps: Steps) -> list[Json]:
    """Each alternative that the expectation names for a place."""
    if not steps:
        return options(expect)
    inner = [found for option in options(expect) for _, found in pointer.find(option, steps[:1])]
    return [found for each in inner for found in expected_at(each, steps[1:])]


def expects_no_item(expect: Json, steps: Steps) -> bool:
    """Whether `steps` lead to an array's items or to a field of them, and the case expects that array to be empty."""
    arrays = (steps[:n] for n in range(max(0, len(steps) - 2), len(steps)) if steps[n] == "*" or steps[n].isdecimal())
    return any([] in expected_at(expect, array) for array in arrays)


def check_operators(expect: Json, *, is_field: bool = False) -> None:
    """Raises ValueError for a misspelt or misused `$any` or `$absent`."""
    if isinstance(expect, list):
        for item in expect:
            check_operators(item)
    elif isinstance(expect, dict) and expect.keys() & {ANY, ABSENT}:
        if len(expect) > 1:
            raise ValueError(f"{ANY} or {ABSENT} must be the only key in its mapping")
        if ABSENT in expect and (expect[ABSENT] is not True or not is_field):
            raise ValueError(f"{ABSENT} must be true, and must be the value of a field. Write KEY: {{{ABSENT}: true}}")
        if ANY in expect and not (isinstance(expect[ANY], list) and expect[ANY]):
            raise ValueError(f"{ANY} takes a list of answers")
        for option in expect.get(ANY, []):
            check_operators(option, is_field=is_field)
    elif isinstance(expect, dict):
        for key, item in expect.items():
            if key.startswith("$") and nearest(key, (ANY, ABSENT)):
                raise ValueError(unknown("operator", key, (ANY, ABSENT)))
            check_operators(item, is_field=True)


def graded_places(expect: Json, at: Steps = (), *, split_alternatives: bool = True) -> Iterator[Steps]:
    """The fields that an expectation grades. A field of an array's objects is one place, with a `*`."""
    if len(listed := options(expect)) > 1 and not split_alternatives:
        yield at
        return
    for option in listed:
        if isinstance(option, dict) and option and not is_absent(option):
            inside = list(option.items())
        elif isinstance(option, list) and option and all(isinstance(item, dict) for item in option):
            inside = [("*", item) for item in option]
        else:
            yield at
            continue
        for step, item in inside:
            yield from graded_places(item, (*at, step), split_alternatives=split_alternatives)


def answers(expect: Json) -> list[Json]:
    """Plain values that between them use each alternative of an expectation. The first uses the first of each."""
    if len(listed := options(expect)) > 1 or listed[0] is not expect:
        return [answer for option in listed for answer in answers(option)]
    if is_absent(expect) or not isinstance(expect, dict | list):
        return [expect]
    inner = {key: answers(item) for key, item in (expect.items() if isinstance(expect, dict) else enumerate(expect))}
    first = {key: alternatives[0] for key, alternatives in inner.items()}
    variants = [first] + [first | {key: other} for key, alternatives in inner.items() for other in alternatives[1:]]
    if isinstance(expect, list):
        return [list(variant.values()) for variant in variants]
    return [{key: item for key, item in variant.items() if not is_absent(item)} for variant in variants]
