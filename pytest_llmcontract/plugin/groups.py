"""In a very large suite, many cases share one pytest item, since each item costs pytest a millisecond and 6 KB."""

import gc
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import pytest

from pytest_llmcontract.gates.run_verdict import ItemOutcome
from pytest_llmcontract.plugin import key
from pytest_llmcontract.session.items import Item

MOST_UNGROUPED = 25_000
GROUP = 1_000
_SHOWN = 10
_WORDS = {"excused": "missed (xfail)", "not_needed": "not needed", "not_run": "not run"}


def grouped(items: Sequence[Item], config: pytest.Config) -> list[Sequence[Item]]:
    """The members of each pytest item. Cases stay apart if they could be picked by name, and so do regression cases."""
    option, switch = config.option, key("ungrouped")
    by_name = (
        option.keyword
        or option.deselect
        or getattr(option, "lf", False)
        or any("::" in str(each) for each in config.args)
    )
    if len(items) <= MOST_UNGROUPED or by_name or getattr(option, switch) or config.getini(switch):
        return [[item] for item in items]
    groups: list[Sequence[Item]] = []
    for is_plain, run in groupby(items, key=lambda item: bool(item.case and item.case.role in ("counted", "excluded"))):
        members, size = list(run), GROUP if is_plain else 1
        groups += [members[first : first + size] for first in range(0, len(members), size)]
    return groups


def name_of(members: Sequence[Item]) -> str:
    first, last = (item.name.removeprefix("case[")[:-1] for item in (members[0], members[-1]))
    return members[0].name if len(members) == 1 else f"cases[{first}..{last}]"


def overall(outcomes: Sequence[ItemOutcome]) -> ItemOutcome:
    """What pytest shows for a group. The verdict still comes from each member's own outcome."""
    if len(outcomes) == 1:
        return outcomes[0]
    if red := [outcome for outcome in outcomes if outcome.red]:
        more = [f"and {len(red) - _SHOWN:,} more"] * (len(red) > _SHOWN)
        return red[0]._replace(message="\n".join([*(outcome.message for outcome in red[:_SHOWN]), *more]))
    counts = Counter(outcome.status for outcome in outcomes)
    worst = next(each for each in ("not_run", "not_needed", "excused", "passed", "excluded") if each in counts)
    message = "; ".join(f"{count:,} {_WORDS.get(status, status)}" for status, count in counts.items())
    return next(outcome for outcome in outcomes if outcome.status == worst)._replace(message=message)


def settle_memory() -> None:
    """A very large suite's objects last to the end. Left to itself, Python's collector would walk them many times."""
    gc.collect()
    gc.freeze()
