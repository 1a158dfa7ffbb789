"""All that the reports know of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytest_llmcontract.gates.baseline import Baseline
from pytest_llmcontract.gates.early import Unseen
from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.gates.judge_errors import JudgeErrors
from pytest_llmcontract.gates.locks.registration import Registration
from pytest_llmcontract.gates.run_verdict import ItemOutcome, RunVerdict, Verdict, case_name, decide_run
from pytest_llmcontract.generation.conditions import conditions, differences
from pytest_llmcontract.generation.generator import CaseArm, GenerationLog, LocalWork
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.suite.arm import baseline_arm
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.values import Json, Model, Result


@dataclass(frozen=True)
class EarlyStop:
    """Where a suite's run stopped before its last case."""

    used: frozenset[str]
    """The cases on which the gates were decided."""
    unseen: Mapping[str, Unseen]
    """By gate."""
    not_needed: frozenset[CaseArm] = frozenset()
    red_gate: str | None = None
    """The gate that could no longer pass, if that was the cause."""


@dataclass(frozen=True)
class SuiteReport:
    suite: Suite
    path: str
    fresh: Sequence[Result]
    """The results of this run's own outputs."""
    log: GenerationLog
    recorded: Mapping[str, Baseline] = field(default_factory=dict)
    """By arm, its recorded baseline."""
    gates: Mapping[str, GateResult] = field(default_factory=dict)
    outcomes: Sequence[ItemOutcome] = ()
    """Of each item that ran, and of each required one that did not."""
    has_lock: bool = False
    registration: Registration | None = None
    exam: str | None = None
    """The exam's hash."""
    notes: Sequence[str] = ()
    rerun: str = ""
    """The command that runs the suite, up to and including its path."""
    judging: GenerationLog = field(default_factory=GenerationLog)
    judge_errors: Sequence[JudgeErrors] = ()
    stop: EarlyStop | None = None

    @cached_property
    def results(self) -> dict[str, list[Result]]:
        """By arm, in the suite's order. A baseline's arm is called ARM@baseline."""
        order = {case.id: index for index, case in enumerate(self.suite.cases)}
        by_arm: dict[str, list[Result]] = {name: [] for name in self.suite.arms}
        recorded = [result for baseline in self.recorded.values() for result in baseline.results]
        for result in sorted([*self.fresh, *recorded], key=lambda r: (order[r.case], r.sample)):
            by_arm.setdefault(result.arm, []).append(result)
        return by_arm

    def decided_on(self, arm: str) -> list[Result]:
        """The results that gates and figures count. A case that ran after an early stop is no part of the sample."""
        return [each for each in self.results.get(arm, []) if not self.stop or each.case in self.stop.used]

    @cached_property
    def cases(self) -> dict[str, int]:
        """How many the suite has, how many the arm under test answered, and how many an early stop spared it."""
        tested = self.suite.tested.name
        spared = sum(arm == tested for _, arm in self.stop.not_needed) if self.stop else 0
        return {
            "total": len(self.suite.cases),
            "used": len({r.case for r in self.results[tested]}),
            "not_needed": spared,
        }

    @cached_property
    def decided_gates(self) -> list[tuple[str, GateConfig, GateResult]]:
        """The red ones first."""
        gates = [(name, gate, self.gates[name]) for name, gate in self.suite.gates.items() if name in self.gates]
        return sorted(gates, key=lambda each: not each[2].red)

    @cached_property
    def failures(self) -> list[ItemOutcome]:
        return sorted(outcome for outcome in self.outcomes if outcome.red)

    @cached_property
    def shared_errors(self) -> dict[str, dict[str, list[Result]]]:
        """By its words and then by arm, each error that is a whole model's or that several outputs ended in."""
        errors: dict[str, list[Result]] = {}
        for result in (result for result in self.fresh if result.outcome == "error" and result.role != "excluded"):
            errors.setdefault(result.reason or "", []).append(result)
        shared: dict[str, dict[str, list[Result]]] = {}
        for reason, results in errors.items():
            if len(results) > 1 or (results[0].case, results[0].arm) in self.log.failed_models:
                for result in results:
                    shared.setdefault(reason, {}).setdefault(result.arm, []).append(result)
        return shared

    @cached_property
    def own_failures(self) -> list[ItemOutcome]:
        """The failures that say more than a shared error does."""
        by_arm = [own for arms in self.shared_errors.values() for own in arms.values()]
        cases = {case_name(result.case, result.arm) for own in by_arm for result in own}
        return [each for each in self.failures if each.name not in cases and each.message not in self.shared_errors]

    @cached_property
    def not_run(self) -> list[ItemOutcome]:
        return [outcome for outcome in self.outcomes if outcome.missing]

    @cached_property
    def verdict(self) -> Verdict:
        return decide_run(self.outcomes).verdict

    @cached_property
    def local_work(self) -> dict[Model, LocalWork]:
        """Arms on one model share their steps, so only their sum says how fast the model is."""
        by_model: dict[Model, LocalWork] = {}
        for name, arm in self.suite.every_arm.items():
            if arm.model and (work := self.log.local_work.get(name)):
                by_model[arm.model] = by_model.get(arm.model, LocalWork()) + work
        return by_model

    @property
    def is_registered(self) -> bool:
        return self.has_lock and self.registration is not None and not self.registration.faults

    def conditions(self, arm: str) -> dict[str, Json]:
        return conditions(self.suite.every_arm[arm], self.log.decoders.get(arm, {}))

    def baseline_conditions(self, arm: str) -> Mapping[str, Json] | None:
        if arm in self.suite.live_baselines:
            return self.conditions(baseline_arm(arm))
        return self.recorded.get(arm, Baseline()).conditions or None

    def changed_since_baseline(self, arm: str) -> list[str] | None:
        before = self.baseline_conditions(arm)
        return None if before is None else differences(self.conditions(arm), before)


@dataclass(frozen=True)
class RunReport:
    suites: Sequence[SuiteReport]
    problems: Sequence[str] = ()
    """Why the run as a whole is not complete."""

    @cached_property
    def decision(self) -> RunVerdict:
        return decide_run([outcome for suite in self.suites for outcome in suite.outcomes], self.problems)

    @property
    def verdict(self) -> Verdict:
        return self.decision.verdict
