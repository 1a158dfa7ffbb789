"""The checks that a suite is made of."""

from collections import Counter
from dataclasses import dataclass

from pytest_llmcontract.gates.excuses import covers_every_miss
from pytest_llmcontract.gates.run_verdict import ItemKind, case_name
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.values import Case, Place


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    kind: ItemKind
    place: Place
    case: Case | None = None
    arm: str = ""
    gate: str = ""


def case_item(case: Case, arm: str) -> Item:
    return Item(case_name(case.id, arm), "case", case.place, case, arm)


def items_of(suite: Suite, *, needs_lock: bool) -> list[Item]:
    place = suite.node.place
    items = [Item("contract[expectations]", "expectations", place)]
    if any(arm.contract.align.value or arm.contract.has_tools for arm in suite.arms.values()):
        items.append(Item("contract[round-trip]", "round_trip", place))
    if suite.judge and suite.judge.checks:
        items.append(Item("contract[judge]", "judge", place))
    if needs_lock:
        items.append(Item("registration", "registration", place))
    items += [case_item(case, arm) for case in suite.cases for arm in suite.arms]
    items += [Item(f"gate[{name}]", "gate", suite.node["gates"][name].place, gate=name) for name in suite.gates]
    for name, count in Counter(item.name for item in items).most_common(1):
        if count > 1:
            raise suite.node.error(f"two tests would both be called {name}. Rename one of the cases or arms.")
    return items


def is_required(item: Item, suite: Suite) -> bool:
    """Whether the verdict must wait for it. It need not for a case whose every miss a gate would count."""
    if item.case is None:
        return True
    if item.arm != suite.tested.name or item.case.role == "excluded":
        return False
    return item.case.role != "counted" or not covers_every_miss(list(suite.gates.values()), item.case, item.arm)
