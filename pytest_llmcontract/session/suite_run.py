"""One suite within one run: what has been asked of it, and what has been worked out so far."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.gates.baseline import Baseline, read_baseline
from pytest_llmcontract.gates.gate_result import GateResult, decide
from pytest_llmcontract.gates.lock import Registration, check_registration
from pytest_llmcontract.gates.rules import counted_cases
from pytest_llmcontract.grading.batch_results import BatchResults
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.report.data import SuiteReport
from pytest_llmcontract.report.notes import notes
from pytest_llmcontract.session.batch import Runner
from pytest_llmcontract.session.expectations import ExpectationCheck, check_expectations
from pytest_llmcontract.session.shared_state import SharedRunState
from pytest_llmcontract.suite.arm import BASELINE
from pytest_llmcontract.suite.suite import Suite, other_side
from pytest_llmcontract.values import Decoder, Model, Result

if TYPE_CHECKING:
    from pytest_llmcontract.plugin.settings import Settings

GetDecoder = Callable[[Model], Decoder]
CaseArm = tuple[str, str]
"""A case's ID, and an arm's name."""


@dataclass(frozen=True)
class Services:
    """What the suites of a run share."""

    settings: "Settings"
    ledger: SharedRunState
    runner: Runner
    checker: GrammarChecker
    root: Path
    here: Path
    reported_faults: set[str] = field(default_factory=set)


class SuiteRun:
    def __init__(self, suite: Suite, services: Services) -> None:
        self.suite = suite
        self.services = services
        self.selected_gates: list[GateConfig] = []
        self.work = BatchResults()
        self._ledger = services.ledger
        self._chunk_of: dict[CaseArm, int] = {}
        self._chunks: list[list[CaseArm]] = []
        self._results: dict[CaseArm, list[Result]] = {}

    def plan(self, wanted: set[CaseArm], cases_per_chunk: int) -> None:
        """Every process of a run comes to the same chunks, and each chunk is decoded by one of them."""
        wanted_cases = {case for case, _ in wanted}
        cases = [case.id for case in self.suite.cases if case.id in wanted_cases]
        for first in range(0, len(cases), cases_per_chunk):
            chunk = [(c, arm) for c in cases[first : first + cases_per_chunk] for arm in self.suite.every_arm]
            self._chunks.append([output for output in chunk if output in wanted])
            self._chunk_of |= dict.fromkeys(self._chunks[-1], len(self._chunks) - 1)

    def outputs_of(self, gate: GateConfig) -> list[CaseArm]:
        arms = [arm for arm in (gate.arm, other_side(gate)) if arm and arm in self.suite.every_arm]
        return [(case.id, arm) for case in counted_cases(self.suite, gate) for arm in arms]

    def results(self, outputs: Iterable[CaseArm], decoders: GetDecoder) -> list[Result]:
        """Decodes on first need."""
        found = []
        for output in outputs:
            if output not in self._results:
                self._decode(self._chunk_of[output], decoders)
            found += self._results[output]
        return found

    def _decode(self, index: int, decoders: GetDecoder) -> None:
        suite = self.suite
        wanted = [(suite.by_id[case], suite.every_arm[arm]) for case, arm in self._chunks[index]]
        part = f", part {index + 1} of {len(self._chunks)}" if len(self._chunks) > 1 else ""
        title = f"decoding {suite.path.name}{part}"
        work = self._ledger.once(
            suite.path, "work", str(index), lambda: self.services.runner.run(wanted, decoders, title)
        )
        self.work.add(work)
        for result in sorted(work.results, key=lambda result: result.sample):
            self._results.setdefault((result.case, result.arm), []).append(result)

    def verdict(self, name: str, decoders: GetDecoder) -> tuple[GateResult, SuiteReport]:
        """The gate's verdict, and enough of the run to explain it."""
        gate = self.suite.gates[name]
        arm = gate.arm or ""
        recorded = {arm: self.baseline(arm)} if gate.versus == BASELINE and arm not in self.suite.live_baselines else {}
        work = BatchResults(self.results(self.outputs_of(gate), decoders), decoders=self.work.decoders)
        record = SuiteReport(self.suite, self.path, work, recorded)
        others = record.results.get(other_side(gate) or "", [])
        return self._ledger.once(
            self.suite.path, "verdict", name, lambda: decide(gate, record.results[arm], others)
        ), record

    def baseline(self, arm: str) -> Baseline:
        return self._ledger.once(
            self.suite.path, "baseline", arm, lambda: read_baseline(self.suite, self.suite.arms[arm])
        )

    def registration(self) -> Registration:
        return self._ledger.once(self.suite.path, "registration", "", lambda: check_registration(self.suite))

    def expectations(self) -> ExpectationCheck:
        checker = self.services.checker
        return self._ledger.once(self.suite.path, "expectations", "", lambda: check_expectations(self.suite, checker))

    @cached_property
    def path(self) -> str:
        path, root = self.suite.path, self.services.root
        return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()

    def rerun(self, item: str = "") -> str:
        target = os.path.relpath(self.suite.path, self.services.here) + (f"::{item}" if item else "")
        return f"{self.services.settings.command} {shlex.quote(target)}"

    def record(self, outcomes: Mapping[str, str | None]) -> SuiteReport:
        """What all the processes have done. `outcomes` has each item that ran, with its message if it failed."""

        def entries(kind: str) -> dict[str, Any]:
            return self._ledger.entries(self.suite.path, kind)

        work = BatchResults()
        for chunk in entries("work").values():
            work.add(chunk)
        registration, findings = entries("registration").get(""), entries("expectations").get("")
        return SuiteReport(
            self.suite,
            self.path,
            work,
            entries("baseline"),
            entries("verdict"),
            registration,
            notes(self.suite, work, findings.unenforced if findings else {}, registration),
            {name: message for name, message in sorted(outcomes.items()) if message is not None},
            [name for name in entries("required").get("", ["the suite's own items"]) if name not in outcomes],
            self.rerun(),
        )
