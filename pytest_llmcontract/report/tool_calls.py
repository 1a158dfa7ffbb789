"""Which tool was taken for which, and which arguments go wrong."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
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


ByPair = dict[tuple[str, str], list[Result]]
"""The commonest pair comes first. An output is listed once for each of its calls."""


def tool_figures(results: Sequence[Result]) -> ToolFigures:
    taken = by_choice(results)
    return {
        "taken": [Taken(expected=expected, called=got, times=len(own)) for (expected, got), own in taken.items()],
        "arguments": [
            WrongArgument(tool=tool, argument=name, wrong=len(own), calls=len(taken.get((tool, tool), ())))
            for (tool, name), own in by_wrong_argument(results).items()
        ],
    }


def by_choice(results: Sequence[Result]) -> ByPair:
    """By the expected tool and the one that was called."""
    return _by_pair(results, _choices)


def by_wrong_argument(results: Sequence[Result]) -> ByPair:
    """By the tool and its argument."""
    return _by_pair(results, _wrong_arguments)


def _by_pair(results: Sequence[Result], pairs: Callable[[Result], Iterable[tuple[str, str]]]) -> ByPair:
    found: ByPair = {}
    for result in (result for result in results if result.graded and result.outcome != "error"):
        for pair in pairs(result):
            found.setdefault(pair, []).append(result)
    return dict(sorted(found.items(), key=lambda item: (-len(item[1]), item[0])))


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
