"""The part of the plugin that gives the verdict. Under xdist only the controller has one."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from pytest_llmcontract.plugin.settings import clear_results, only_looking
from pytest_llmcontract.report import folder, terminal
from pytest_llmcontract.report.data import RunReport
from pytest_llmcontract.report.results import write_results
from pytest_llmcontract.report.summary import summary
from pytest_llmcontract.session.baseline_update import record_baseline
from pytest_llmcontract.session.suite_run import Services, SuiteRun
from pytest_llmcontract.support.text import printable
from pytest_llmcontract.values import Place, UserError

RUN = "run"
"""The ledger's name for what belongs to no one suite."""

_NO_SUITE = "--llm-contract found no suite. Name a *.suite.yaml file or its folder, or make one with: llmcontract init"
_ENDED_BY_ITSELF = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class Reporter:
    def __init__(
        self, config: pytest.Config, services: Callable[[], Services], open_suite: Callable[[Path], SuiteRun]
    ) -> None:
        self._config = config
        self._services = services
        self._open_suite = open_suite
        self._outcomes: dict[str, dict[str, str | None]] = {}
        self._problems: dict[str, None] = {}
        self._lines: list[terminal.Line] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        clear_results(self._config, self._config.option)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._problems[
                f"{report.nodeid} could not be collected: {report.longreprtext.strip().splitlines()[-1]}"
            ] = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when not in ("setup", "call", "teardown"):
            self._problems[f"a worker process died in {report.nodeid}"] = None
        elif hasattr(report, "llm_item"):
            suite, name = report.llm_item
            if getattr(report, "llm_silenced", False):
                self._problems[f"{report.nodeid} was skipped or xfailed. To leave it out, deselect it."] = None
            elif report.failed or (report.when == "call" and _has_result(report)):
                self._outcomes.setdefault(suite, {})[name] = report.longreprtext if report.failed else None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        services = self._services()
        paths = sorted(services.ledger.entries(RUN, "suite").values())
        if not paths and not self._problems and session.exitstatus in _ENDED_BY_ITSELF:
            self._problems[_NO_SUITE] = None
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif session.exitstatus not in _ENDED_BY_ITSELF and not (self._problems or session.testsfailed):
            self._problems["the run was interrupted"] = None
        if only_looking(self._config.option):
            self._lines = [(problem, "red") for problem in self._problems]
            return
        try:
            sound = self._finish(paths, services)
        except UserError as error:
            self._lines.append((str(error), "red"))
            sound = False
        if not sound and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _finish(self, paths: list[Path], services: Services) -> bool:
        """Writes the reports and the baselines, and says whether the run may end green."""
        records = []
        for path in paths:
            try:
                records.append(self._open_suite(path).record(self._outcomes.get(str(path), {})))
            except UserError as error:
                if not any(str(error).endswith(problem.partition("collected: ")[2]) for problem in self._problems):
                    self._problems[str(error)] = None
        settings = services.settings
        if records and settings.overrides.baseline and not any(record.suite.live_baselines for record in records):
            self._problems["--llm-baseline was given, but no gate has versus: baseline, so nothing was compared"] = None
        run = RunReport(records, list(self._problems))
        figures = summary(run)
        self._lines += terminal.lines(run, figures)
        write_results(settings.out, run, figures, services.root)
        self._lines.append((f"report: {Place(settings.out / folder.HTML)}", None))
        _append_to_step_summary(settings.out / folder.MARKDOWN)
        sound = not run.problems and not any(record.is_red for record in records)
        for record in records if settings.update_baseline else ():
            written, message = record_baseline(record, settings.reason, complete=not run.problems)
            self._lines.append((message, "green" if written else "red"))
            sound &= written
        return sound

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("llm-contract")
        for text, colour in self._lines:
            terminalreporter.line(printable(text), **({colour: True} if colour else {}))


def _has_result(report: pytest.TestReport) -> bool:
    """A skipped item has none, and neither has a check that someone's xfail marker has silenced."""
    return report.passed or (hasattr(report, "wasxfail") and report.llm_item[1].startswith("case["))


def _append_to_step_summary(markdown: Path) -> None:
    if target := os.getenv("GITHUB_STEP_SUMMARY"):
        try:
            with Path(target).open("ab") as file:
                file.write(b"\n" + markdown.read_bytes())
        except OSError as error:
            raise UserError(f"cannot append to GITHUB_STEP_SUMMARY: {error.strerror}") from None
