"""Which tool was taken for which, and which arguments go wrong."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypedDict

from pytest_llmcontract.contract.operators import answers
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.values import Json, Result

NO_CALL = "no call"
NOT_VALID = "a broken reply"
_AT_AN_ARGUMENT = re.compile(r"/(\d+)/arguments(?:/([^/:]*))?")


class Taken(TypedDict):
    expected: str
    called: str
    times: int


class WrongArgument(TypedDict):
    tool: str
    argument: str
    wrong: int
    calls: int
    """How often the tool was rightly chosen."""


class ToolFigures(TypedDict):
    """The commonest come first."""

    taken: list[Taken]
    arguments: list[WrongArgument]


def tool_figures(results: Sequence[Result]) -> ToolFigures:
    graded = [result for result in results if result.graded and result.outcome != "error"]
    taken = Counter(pair for result in graded for pair in _choices(result))
    wrong = Counter(each for result in graded for each in _wrong_arguments(result))
    return {
        "taken": [Taken(expected=expected, called=got, times=count) for (expected, got), count in _commonest(taken)],
        "arguments": [
            WrongArgument(tool=tool, argument=name, wrong=count, calls=taken[tool, tool])
            for (tool, name), count in _commonest(wrong)
        ],
    }


def _commonest(counts: Counter[tuple[str, str]]) -> list[tuple[tuple[str, str], int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _names(calls: Json) -> Counter[str]:
    return Counter(name for _, name in pointer.find(calls, ("*", "name")) if isinstance(name, str))


def _choices(result: Result) -> list[tuple[str, str]]:
    called = _names(result.value)
    expected = min(map(_names, answers(result.expect)), key=lambda names: ((names - called) + (called - names)).total())
    if not (called or result.valid):
        return [(name, NOT_VALID) for name in list(expected.elements()) or [NO_CALL]]
    right = [(name, name) for name in (expected & called).elements()]
    rest = itertools.zip_longest((expected - called).elements(), (called - expected).elements(), fillvalue=NO_CALL)
    return [*right, *rest] or [(NO_CALL, NO_CALL)]


def _wrong_arguments(result: Result) -> Iterator[tuple[str, str]]:
    if result.outcome == "invalid" and (found := _AT_AN_ARGUMENT.match(result.reason or "")) and result.value:
        tool = result.value[int(found[1])]["name"]
        yield from [(tool, f"{found[2] or 'arguments'} (not valid)")] * ((tool, tool) in _choices(result))
    places = {pointer.parse(mismatch.pointer)[:3] for mismatch in result.mismatches}
    for place in sorted(places):
        if place[1:2] == ("arguments",) and (place[0], "name") not in places:
            yield result.value[int(place[0])]["name"], "".join(place[2:]) or "arguments"
