"""Turns a suite file into items."""

import dataclasses
import types
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_llmcontract.gates.lock import is_registered
from pytest_llmcontract.gates.rules import covers_miss
from pytest_llmcontract.plugin import items
from pytest_llmcontract.session.suite_run import SuiteRun
from pytest_llmcontract.suite.cases import tag_values
from pytest_llmcontract.support.text import printable
from pytest_llmcontract.values import Result, UserError


class SuiteFile(pytest.Module):
    """A Module, so that module-scoped fixtures last for one suite."""

    def __init__(self, *, open_suite: Callable[[Path], SuiteRun], **rest: Any) -> None:
        super().__init__(**rest)
        self.obj = types.ModuleType(self.path.name)
        self.obj.__file__ = str(self.path)
        self._open_suite = open_suite
        self.add_marker("llm_contract")

    def collect(self) -> list[items.SuiteItem]:
        try:
            suite_run = self._open_suite(self.path)
            found = list(self._items(suite_run))
            for name, count in Counter(item.name for item in found).most_common(1):
                if count > 1:
                    raise suite_run.suite.node.error(f"two pairs of a case and an arm would both be called {name}")
        except UserError as error:
            raise self.CollectError(printable(str(error))) from None
        required = [item.name for item in found if _is_required(item)]
        suite_run.services.ledger.once(self.path, "required", "", lambda: required)
        return found

    def _items(self, suite_run: SuiteRun) -> Iterator[items.SuiteItem]:
        suite = suite_run.suite
        checks = [
            (items.ExpectationsItem, "contract[expectations]", True),
            (
                items.RoundTripItem,
                "contract[round-trip]",
                any(arm.contract.align.value for arm in suite.arms.values()),
            ),
            (items.RegistrationItem, "registration", is_registered(suite)),
        ]
        for kind, name, applies in checks:
            if applies:
                yield kind.from_parent(self, name=name, suite_run=suite_run, place=suite.node.place)
        for case in suite.cases:
            yield from (items.CaseItem.from_parent(self, case=case, arm=arm, suite_run=suite_run) for arm in suite.arms)
        yield from (items.GateItem.from_parent(self, gate_name=name, suite_run=suite_run) for name in suite.gates)


def _is_required(item: items.SuiteItem) -> bool:
    """Whether the verdict must wait for it. It need not for a case whose every miss a gate would count."""
    if not isinstance(item, items.CaseItem):
        return True
    case, suite = item.case, item.suite_run.suite
    if item.arm != suite.tested.name or case.role != "counted":
        return item.arm == suite.tested.name and case.role != "excluded"
    invalid = Result(
        case.id,
        item.arm,
        0,
        "",
        "invalid",
        graded=case.graded,
        expect=case.expect,
        tags=tag_values(case.tags),
    )
    refusal = dataclasses.replace(invalid, outcome="wrong", abstained=True)
    return not all(covers_miss(list(suite.gates.values()), miss) for miss in (invalid, refusal))
