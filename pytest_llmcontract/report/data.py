"""All that the reports know of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pytest_llmcontract.gates.baseline import Baseline
from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.gates.lock import Registration
from pytest_llmcontract.generation.conditions import conditions, differences
from pytest_llmcontract.grading.batch_results import BatchResults
from pytest_llmcontract.suite.arm import BASELINE
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.values import Json, Result


@dataclass(frozen=True)
class SuiteReport:
    suite: Suite
    path: str
    work: BatchResults
    recorded: Mapping[str, Baseline] = field(default_factory=dict)
    """By arm, its recorded baseline."""
    verdicts: Mapping[str, GateResult] = field(default_factory=dict)
    registration: Registration | None = None
    notes: Sequence[str] = ()
    failures: Mapping[str, str] = field(default_factory=dict)
    """By item, the message of each that failed."""
    not_run: Sequence[str] = ()
    """The items that a verdict needs, and that did not run."""
    rerun: str = ""
    """The command that runs the suite, up to and including its path."""

    @cached_property
    def results(self) -> dict[str, list[Result]]:
        """By arm, in the suite's order. A baseline's arm is called ARM@baseline."""
        order = {case.id: index for index, case in enumerate(self.suite.cases)}
        by_arm: dict[str, list[Result]] = {name: [] for name in self.suite.arms}
        recorded = [result for baseline in self.recorded.values() for result in baseline.results]
        for result in sorted([*self.work.results, *recorded], key=lambda r: (order[r.case], r.sample)):
            by_arm.setdefault(result.arm, []).append(result)
        return by_arm

    @property
    def is_red(self) -> bool:
        return bool(self.failures) or any(verdict.red for verdict in self.verdicts.values())

    def conditions(self, arm: str) -> dict[str, Json]:
        return conditions(self.suite.every_arm[arm], self.work.decoders.get(arm, {}))

    def baseline_conditions(self, arm: str) -> Mapping[str, Json] | None:
        if arm in self.suite.live_baselines:
            return self.conditions(f"{arm}@{BASELINE}")
        return self.recorded.get(arm, Baseline()).conditions or None

    def changed_since_baseline(self, arm: str) -> list[str] | None:
        before = self.baseline_conditions(arm)
        return None if before is None else differences(self.conditions(arm), before)


@dataclass(frozen=True)
class RunReport:
    suites: Sequence[SuiteReport]
    problems: Sequence[str] = ()
    """Why the run as a whole is not complete."""

    @property
    def verdict(self) -> Literal["pass", "fail", "incomplete"]:
        if self.problems or not self.suites or any(record.not_run for record in self.suites):
            return "incomplete"
        return "fail" if any(record.is_red for record in self.suites) else "pass"
