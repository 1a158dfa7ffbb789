"""One suite within one run. It decodes, grades and decides on first need, and each thing once in all processes."""

import dataclasses
import os
import shlex
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import TracebackType

from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.gates import bounds, obstacles
from pytest_llmcontract.gates.baseline import Baseline, read_baseline
from pytest_llmcontract.gates.early import decide_early
from pytest_llmcontract.gates.gate_result import GateResult, awaiting_baseline, counted_cases
from pytest_llmcontract.gates.judge_errors import JudgeErrors, measure_judge
from pytest_llmcontract.gates.locks.lock_file import is_registered
from pytest_llmcontract.gates.locks.registration import Registrar, Registration
from pytest_llmcontract.gates.run_verdict import ItemOutcome
from pytest_llmcontract.generation.generator import CaseArm, GenerationLog, Generator, GetDecoder
from pytest_llmcontract.grading.certainty import NO_PROBABILITY
from pytest_llmcontract.grading.grader import Grader, PluginMetric
from pytest_llmcontract.grading.judge import AskJudge, Judge
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.report.data import EarlyStop, SuiteReport
from pytest_llmcontract.report.notes import notes
from pytest_llmcontract.session.batch import BatchResults, run_batch
from pytest_llmcontract.session.expectations import CachedChecker, ExpectationCheck, check_expectations
from pytest_llmcontract.session.items import Item, is_required, items_of
from pytest_llmcontract.session.schedule import Schedule
from pytest_llmcontract.session.settings import Settings
from pytest_llmcontract.session.shared_state import Key, SharedRunState
from pytest_llmcontract.session.stopping import Stopper
from pytest_llmcontract.suite.arm import BASELINE
from pytest_llmcontract.suite.suite import Suite, other_side
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Result

CASES_PER_BATCH = 512

_BATCH = Key[BatchResults]("batch")
_BASELINE = Key[Baseline]("baseline")
_GATE = Key[GateResult]("gate")
_REGISTRATION = Key[Registration]("registration")
_EXPECTATIONS = Key[ExpectationCheck]("expectations")
_JUDGE_ERRORS = Key[list[JudgeErrors]]("judge errors")
_JUDGING = Key[GenerationLog]("judging")
_LOOK = Key[EarlyStop | None]("look")
_DESELECTED = Key[frozenset[str]]("deselected")


@dataclass(frozen=True)
class Services:
    """What the suites of a run share."""

    settings: Settings
    state: SharedRunState
    generator: Generator
    checker: GrammarChecker
    first_to_report: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each fault that many items meet, the suite and the item that report it."""


class SuiteRun:
    def __init__(self, suite: Suite, services: Services, metrics: Mapping[str, PluginMetric]) -> None:
        self.services, self.settings = services, services.settings
        self._registrar = Registrar(suite, metrics, self.settings.root)
        # The lock is checked against the gates as they are written.
        if (candidates := self.settings.candidates) > 1:
            gates = {name: bounds.for_one_of(candidates, gate) for name, gate in suite.gates.items()}
            suite = dataclasses.replace(suite, gates=gates)
        self.suite = suite
        self.has_lock = is_registered(suite)
        self.items = items_of(suite, needs_lock=self.has_lock or self.settings.require_lock)
        self.excusing_gates: list[GateConfig] = []
        self.log = GenerationLog()
        self.unlocked_files: set[str] = set()
        self.gate_results: dict[str, GateResult] = {}
        self._state, self._file = services.state, suite.path
        named = {gate.metric: metrics[gate.metric] for gate in suite.gates.values() if gate.metric in metrics}
        self._grader = Grader(named, suite.clusters, suite.counted_arrays)
        self._schedule = Schedule(suite, CASES_PER_BATCH)
        self._stopper: Stopper | None = None
        self.stop: EarlyStop | None = None
        self._decoded = 0
        """Where the run may stop early, how many batches it has been through."""
        self._crashes: dict[int, tuple[Exception, TracebackType | None]] = {}
        self._results: dict[CaseArm, list[Result]] = {}

    def plan(
        self,
        selected: Sequence[Item],
        *,
        deselected: Collection[str] = (),
        elsewhere: Sequence[Item] = (),
        outputs: Iterable[CaseArm] = (),
        cases_per_batch: int = CASES_PER_BATCH,
        stop_when_red: bool = False,
        every_case: bool = False,
    ) -> None:
        """Every process of a run comes to the same batches, and each batch is decoded by one of them.

        `deselected` names the items that were left out on purpose. Those `elsewhere` are run by another shard, so
        their gates still excuse misses. `outputs` are wanted besides those that the items need.
        `stop_when_red` is pytest's -x, and `every_case` turns the suite's `stop_early` off.
        """
        self._state.once(_DESELECTED, self._file, lambda: frozenset(deselected))
        self.excusing_gates = [self.suite.gates[item.gate] for item in [*selected, *elsewhere] if item.kind == "gate"]
        gates = [item.gate for item in selected if item.kind == "gate"]
        cases, kept = {(item.case.id, item.arm) for item in selected if item.case}, frozenset(outputs)
        wanted = cases.union(kept, *(self._outputs_of(self.suite.gates[name]) for name in gates))
        left_out = set(deselected) - {item.name for item in elsewhere}
        if any(item.case and item.name in left_out for item in self.items):
            kept |= cases
        may_stop = not self.settings.update_baseline and any(bounds.bounds(self.suite.gates[name]) for name in gates)
        is_random = self.suite.config.stop_early and not every_case
        if may_stop and (is_random or stop_when_red):
            self._stopper = Stopper(self.suite, gates, kept, is_random)
        self._schedule = Schedule(self.suite, cases_per_batch)
        self._schedule.fill(wanted, may_stop=bool(self._stopper), is_random=is_random)

    def _outputs_of(self, gate: GateConfig) -> list[CaseArm]:
        arms = [arm for arm in (gate.arm, other_side(gate)) if arm and arm in self.suite.every_arm]
        return [(case.id, arm) for case in counted_cases(self.suite, gate) for arm in arms]

    def results(self, outputs: Iterable[CaseArm], decoders: GetDecoder) -> list[Result]:
        """There are none for an output that an early stop has made needless."""
        found: list[Result] = []
        for output in outputs:
            while output not in self._results and output in self._schedule.batch_of:
                if self._stopper and not self.stop:
                    self._advance(self._stopper, decoders)
                else:
                    self._decode(self._schedule.batch_of[output], decoders)
            found += self._results.get(output, ())
        return found

    def _advance(self, stopper: Stopper, decoders: GetDecoder) -> None:
        """Decodes the next batch in order, and stops there if the gates allow it."""
        index, schedule = self._decoded, self._schedule
        self._decode(index, decoders)

        def look() -> EarlyStop | None:
            used = frozenset(case for batch in schedule.batches[: index + 1] for case, _ in batch)
            so_far = stopper.so_far(used)
            results = {name: self._decide(name, so_far, decoders)[0] for name in stopper.gates}
            recorded = {name: self._recorded(self.suite.gates[name], decoders) for name in stopper.gates}
            return stopper.stop(
                so_far, results, recorded, (each for batch in schedule.batches[index + 1 :] for each in batch)
            )

        if index in schedule.looks and (stop := self._state.once(_LOOK, self._file, look, str(index))):
            self.stop, still_wanted = stop, set(schedule.cut(index)) - stop.not_needed
            schedule.add([case.id for case in self.suite.cases], still_wanted)
        self._decoded += 1

    def _decode(self, index: int, decoders: GetDecoder) -> None:
        if index in self._crashes:
            error, trace = self._crashes[index]
            raise error.with_traceback(trace)
        suite = self.suite
        batches = self._schedule.batches
        wanted = [(suite.by_id[case], suite.every_arm[arm]) for case, arm in batches[index]]
        part = f", part {index + 1} of {'at most ' * bool(self._stopper)}{len(batches)}" if len(batches) > 1 else ""

        def run() -> BatchResults:
            batch = run_batch(
                wanted,
                self.services.generator,
                self._grader,
                decoders,
                f"decoding {suite.path.name}{part}",
                self._ask_judge(decoders),
            )
            if judge := self._judge:
                unjudged = (result for result in batch.results if result.reason in judge.model_faults)
                batch.log.failed_models |= {(result.case, result.arm): judge.model.name for result in unjudged}
            for result in (result for result in batch.results if result.reason == NO_PROBABILITY):
                model = suite.every_arm[result.arm].model
                batch.log.failed_models[result.case, result.arm] = model.name if model else result.arm
            batch.unlocked_files = self._registrar.unlocked_files()
            return batch

        try:
            batch = self._state.once(_BATCH, self._file, run, str(index))
        except Exception as crash:
            # Or each of the batch's items would decode it all again.
            self._crashes[index] = crash, crash.__traceback__
            raise
        self.log.add(batch.log)
        self.unlocked_files.update(batch.unlocked_files)
        for result in sorted(batch.results, key=lambda result: result.sample):
            self._results.setdefault((result.case, result.arm), []).append(result)

    def gate(self, name: str, decoders: GetDecoder) -> tuple[GateResult, SuiteReport]:
        """The gate's result, and enough of the run to explain it."""
        self.results(self._outputs_of(self.suite.gates[name]), decoders)
        result, report = self._decide(name, self.stop, decoders)
        self.gate_results[name] = self._state.once(_GATE, self._file, lambda: result, name)
        return self.gate_results[name], report

    def _decide(self, name: str, stop: EarlyStop | None, decoders: GetDecoder) -> tuple[GateResult, SuiteReport]:
        """On what has been decoded."""
        gate = self.suite.gates[name]
        arm, recorded = gate.arm or "", self._recorded(gate, decoders)
        fresh = [result for output in self._outputs_of(gate) for result in self._results.get(output, ())]
        report = SuiteReport(self.suite, self.path, fresh, self.log, {arm: recorded} if recorded else {}, stop=stop)
        own, others = report.decided_on(arm), report.decided_on(other_side(gate) or "")
        unseen = stop.unseen[name] if stop else None
        obstacle = obstacles.find(
            self.suite, gate, own, others, recorded or Baseline(), self.log, partial(self._possible_labels, arm), unseen
        )
        result = decide_early(gate, own, others, obstacle, unseen)
        is_first = self.settings.update_baseline and recorded and not recorded.exists
        return awaiting_baseline(result) if is_first else result, report

    def _recorded(self, gate: GateConfig, decoders: GetDecoder) -> Baseline | None:
        is_recorded = gate.versus == BASELINE and gate.arm not in self.suite.live_baselines
        return self.baseline(gate.arm or "", decoders) if is_recorded else None

    def _possible_labels(self, arm: str) -> set[str]:
        """A scorer takes a label from its own code, from the case, or from a value that the schema lists."""
        contract = self.suite.arms[arm].contract
        code = self._registrar.code.of(contract.score) if contract.score else None
        values = [[case.expect, case.tags, case.input] for case in self.suite.cases]
        return {
            *(code.strings() if code else ()),
            *jsontext.strings_in([values, [f.output.schema for f in contract.forms]]),
        }

    def baseline(self, arm: str, decoders: GetDecoder) -> Baseline:
        read = partial(read_baseline, self.suite, self.suite.arms[arm], self._grader, self._ask_judge(decoders))
        return self._state.once(_BASELINE, self._file, read, arm)

    def judge_errors(self, decoders: GetDecoder) -> list[JudgeErrors]:
        settings, ask = self.suite.judge, self._ask_judge(decoders)
        assert settings and ask
        return self._state.once(_JUDGE_ERRORS, self._file, lambda: measure_judge(settings, ask))

    @cached_property
    def _judge(self) -> Judge | None:
        if (judge := self.suite.judge) is None:
            return None
        model = judge.model
        # An edited function is another judge, even under the old revision.
        if model.revision and (code := judge.code) and (source := self._registrar.code.of(code)):
            model = dataclasses.replace(model, revision=f"{model.revision} {digest(source.hashes())[:16]}")
        return Judge(model, self.services.generator, self._note_judging)

    def _ask_judge(self, decoders: GetDecoder) -> AskJudge | None:
        return partial(self._judge.ask, decoders=decoders) if self._judge else None

    def _note_judging(self, log: GenerationLog) -> None:
        self._state.once(_JUDGING, self._file, lambda: log, uuid.uuid4().hex)

    def registration(self) -> Registration:
        return self._state.once(_REGISTRATION, self._file, self._registrar.check)

    def expectations(self) -> ExpectationCheck:
        checker = CachedChecker(self.services.checker, self.services.generator.cache)
        return self._state.once(_EXPECTATIONS, self._file, lambda: check_expectations(self.suite, checker))

    @cached_property
    def path(self) -> str:
        path, root = self._file, self.settings.root
        return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()

    def rerun(self, item: str = "") -> str:
        target = os.path.relpath(self._file, self.settings.here) + (f"::{item}" if item else "")
        return f"{self.settings.command} {shlex.quote(target)}"

    def report(self, ran: Mapping[str, ItemOutcome]) -> SuiteReport:
        """What all the processes have done. `ran` has the outcome of each item that came to one."""
        state, file = self._state, self._file
        batches, log = state.entries(_BATCH, file).values(), GenerationLog()
        for batch in batches:
            log.add(batch.log)
        outcomes = {name: outcome for name, outcome in ran.items() if outcome.status != "not_run"}
        registration = state.entries(_REGISTRATION, file).get("")
        deselected = state.entries(_DESELECTED, file).get("", frozenset())
        for item in self.items:
            if item.name not in outcomes and is_required(item, self.suite):
                outcomes[item.name] = ItemOutcome(
                    item.name, item.kind, "deselected" if item.name in deselected else "not_run"
                )
        if registration and any(batch.unlocked_files for batch in batches):
            registration = dataclasses.replace(registration, faults=["grading read files that the lock does not cover"])
        expectations = state.entries(_EXPECTATIONS, file).get("")
        judging = GenerationLog()
        for each in state.entries(_JUDGING, file).values():
            judging.add(each)
        log.notes |= {f"the judge: {note}" for note in judging.notes - log.notes}
        return SuiteReport(
            self.suite,
            self.path,
            [result for batch in batches for result in batch.results],
            log,
            state.entries(_BASELINE, file),
            state.entries(_GATE, file),
            list(outcomes.values()),
            self.has_lock,
            registration,
            self._registrar.digest(),
            notes(self.suite, log, expectations.unenforced if expectations else {}, registration),
            self.rerun(),
            judging,
            state.entries(_JUDGE_ERRORS, file).get("", ()),
            next(filter(None, state.entries(_LOOK, file).values()), None),
        )
