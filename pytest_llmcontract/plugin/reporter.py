"""The part of the plugin that gathers the outcomes and reports the verdict. Under xdist only the controller has one."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from pytest_llmcontract.gates.locks.lock_file import lock_path
from pytest_llmcontract.gates.run_verdict import ItemOutcome
from pytest_llmcontract.plugin import EXIT_CODE
from pytest_llmcontract.plugin.options import clear_results, only_looking
from pytest_llmcontract.plugin.unused_locks import unused_locks
from pytest_llmcontract.report import folder, terminal
from pytest_llmcontract.report.results import write_results
from pytest_llmcontract.report.summary import summary
from pytest_llmcontract.session.run import Run
from pytest_llmcontract.session.shared_state import Key
from pytest_llmcontract.suite.suite import SUFFIXES
from pytest_llmcontract.support.text import printable
from pytest_llmcontract.values import Place, UserError

SUITES = Key[Path]("suite")

_NO_SUITE = "--llm-contract found no suite. Name a *.suite.yaml file or its folder, or make one with: llmcontract init"
_ENDED_BY_ITSELF = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class Reporter:
    def __init__(self, config: pytest.Config, run: Callable[[], Run]) -> None:
        self._config, self._run = config, run
        self._outcomes: dict[str, dict[str, ItemOutcome]] = {}
        self._problems: dict[Path | str, str] = {}
        """By the file or the test that each is about."""
        self._stopped = False
        self._lines: list[terminal.Line] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        clear_results(self._config, self._config.option)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            text = report.longreprtext.strip()
            # A suite's error is all message, and a Python file's ends a traceback.
            cause = text if report.fspath.endswith(tuple(SUFFIXES)) else text.splitlines()[-1]
            self._problems[self._config.rootpath / report.fspath] = f"{report.nodeid} did not load: {cause}"
        elif report.skipped:
            # As when a conftest.py skips its whole folder.
            skipped = self._config.rootpath / report.fspath
            for path in (path for suffix in SUFFIXES for path in skipped.rglob(f"*{suffix}")):
                self._problems[path] = f"{Place(path)} was skipped with its folder. To leave it out, pass --ignore."

    def pytest_keyboard_interrupt(self) -> None:
        self._stopped = True  # Also by pytest.exit(), which may give any exit code.

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # pytest-rerunfailures gives this outcome to a failure that it will try again.
        if str(report.outcome) == "rerun":
            return
        if report.when not in ("setup", "call", "teardown"):
            self._problems[report.nodeid] = f"a worker process died in {report.nodeid}"
        elif hasattr(report, "llm_outcomes"):
            suite, *listed = report.llm_outcomes
            outcomes, known = list(map(ItemOutcome._make, listed)), self._outcomes.setdefault(suite, {})
            known |= {each.name: each for each in outcomes if not (each.name in known and known[each.name].red)}
            if not report.failed and (red := next((each for each in outcomes if each.red), None)):
                self._lines.append((f"{report.nodeid} was skipped or xfailed, but it failed: {red.message}", "red"))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        run = self._run()
        paths = sorted(run.state.entries(SUITES, None).values())
        stopped = self._stopped or session.exitstatus not in _ENDED_BY_ITSELF
        if stopped and not (self._problems or session.testsfailed):
            self._problems[""] = "the run was interrupted"
        elif not (paths or self._problems or stopped):
            self._problems[""] = _NO_SUITE
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        if only_looking(self._config.option):
            self._lines = [(problem, "red") for problem in self._problems.values()]
            return
        try:
            self._config.stash[EXIT_CODE] = self._finish(run, paths)
        except UserError as error:
            self._lines.append((str(error), "red"))

    def _finish(self, run: Run, paths: list[Path]) -> int:
        ran = {}
        for path in paths:
            try:
                ran[run.open_suite(path, checked=False)] = self._outcomes.get(str(path), {})
            except UserError as error:
                self._problems.setdefault(path, str(error))
        problems = list(self._problems.values())
        # --lf passes over whole folders.
        if not (problems or getattr(self._config.option, "lf", False)):
            locks = [lock_path(each.suite) for each in ran]
            problems += unused_locks(self._config, locks, require_lock=run.settings.require_lock)
        report = run.conclude(ran, problems)
        figures, out = summary(report), run.settings.out
        self._lines += terminal.lines(report, figures, verbose=self._config.get_verbosity() > 0)
        write_results(out, report, figures, run.settings.root)
        self._lines.append((f"report: {Place(out / folder.HTML)}", None))
        _append_to_step_summary(out / folder.MARKDOWN)
        return report.decision.exit_code

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("llm-contract")
        for text, colour in self._lines:
            terminalreporter.line(printable(text), **({colour: True} if colour else {}))


def _append_to_step_summary(markdown: Path) -> None:
    if target := os.getenv("GITHUB_STEP_SUMMARY"):
        try:
            with Path(target).open("ab") as file:
                file.write(b"\n" + markdown.read_bytes())
        except OSError as error:
            raise UserError(f"cannot append to GITHUB_STEP_SUMMARY: {error.strerror}") from None
