"""One run of any number of suites. The plugin, the commands and `run()` all work through it."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.gates.rules import check_gates
from pytest_llmcontract.gates.run_verdict import ItemOutcome
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.generation.generator import Generator, GetDecoder
from pytest_llmcontract.report.data import RunReport
from pytest_llmcontract.session.baseline_update import update_baseline
from pytest_llmcontract.session.checks import check
from pytest_llmcontract.session.extensions import Extensions
from pytest_llmcontract.session.settings import Settings
from pytest_llmcontract.session.shared_state import SharedRunState
from pytest_llmcontract.session.suite_run import Services, SuiteRun
from pytest_llmcontract.suite.suite import read_suite
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.values import UserError


class Run:
    def __init__(self, settings: Settings, extensions: Extensions, progress: Progress, state: SharedRunState) -> None:
        self.settings, self.state = settings, state
        self._extensions, self._progress = extensions, progress
        self._cache = GenerationCache(settings.cache)
        generator = Generator(self._cache, progress, settings.trace, state.lock)
        self._services = Services(settings, state, generator, GrammarChecker())
        self._suites: dict[Path, SuiteRun | UserError] = {}

    def open_suite(self, path: Path, *, checked: bool = True) -> SuiteRun:
        """`checked` is off for a process that only reports, which may not know every plugin's metrics."""
        if path not in self._suites:
            try:
                suite, metrics = read_suite(path, self.settings.overrides), self._extensions.metrics(path)
                if checked:
                    check_gates(suite, metrics)
                self._suites[path] = SuiteRun(suite, self._services, metrics)
            except UserError as error:
                self._suites[path] = error
        if isinstance(found := self._suites[path], UserError):
            raise found.with_traceback(None)
        return found

    def make_decoders(self, process: int | None = None) -> Decoders:
        return Decoders(self.settings.batch, self._progress, process, self._extensions.decoder, self.settings.cache)

    def run_whole(self, path: Path, decoders: GetDecoder, *, every_case: bool = False) -> RunReport:
        """Runs every item of one suite."""
        run = self.open_suite(path)
        run.plan(run.items, every_case=every_case)
        return self.conclude({run: {item.name: check(run, item, decoders) for item in run.items}})

    def conclude(self, ran: Mapping[SuiteRun, Mapping[str, ItemOutcome]], problems: Sequence[str] = ()) -> RunReport:
        """Records the baselines, if asked to. The report has the run's verdict."""
        problems = list(problems)
        if ran and self.settings.overrides.baseline and not any(run.suite.live_baselines for run in ran):
            problems.append("--llm-baseline was given, but no gate has versus: baseline, so nothing was compared")
        reports = []
        for run, outcomes in ran.items():
            report = run.report(outcomes)
            if self.settings.update_baseline:
                # The old baseline may need the judge.
                with closing(self.make_decoders()) as decoders:
                    update = update_baseline(run, report, decoders, complete=not problems)
                report = dataclasses.replace(report, outcomes=[*report.outcomes, update])
            reports.append(report)
        return RunReport(reports, problems)

    def close(self) -> None:
        self._cache.close()
        self._services.checker.close()
