"""The part of the plugin that collects and runs items. Under xdist each worker has one."""

import os
import tempfile
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from pytest_llmcontract.decoding.hardware import cuda_devices
from pytest_llmcontract.gates.run_verdict import ItemOutcome
from pytest_llmcontract.plugin import fixtures, items
from pytest_llmcontract.plugin.collector import SuiteFile
from pytest_llmcontract.plugin.options import as_usage_error, extensions_of, options_of
from pytest_llmcontract.plugin.reporter import SUITES, Reporter
from pytest_llmcontract.plugin.selection import Selection
from pytest_llmcontract.session.run import Run
from pytest_llmcontract.session.settings import read_settings
from pytest_llmcontract.session.shared_state import SharedRunState
from pytest_llmcontract.session.suite_run import CASES_PER_BATCH
from pytest_llmcontract.suite.suite import SUFFIXES
from pytest_llmcontract.support import file_access
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.text import printable, unknown
from pytest_llmcontract.values import UserError

_CASES_PER_BATCH_WITH_MAXFAIL = 16
_SHARED_FOLDER = "llmcontract_folder"


def register(config: pytest.Config) -> None:
    file_access.start()
    session = Session(config)
    config.pluginmanager.register(session, "llmcontract-session")
    config.stash[fixtures.MAKE_DECODERS] = lambda: session.run.make_decoders(session.process)
    config.pluginmanager.register(fixtures, "llmcontract-fixtures")
    if session.process is None:
        config.pluginmanager.register(Reporter(config, lambda: session.run), "llmcontract-reporter")


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        with as_usage_error():
            self._settings = read_settings(options_of(config, config.option))
        self._worker: dict[str, Any] = getattr(config, "workerinput", {})
        self.process = int(self._worker["workerid"].removeprefix("gw")) if self._worker else None
        self._selection = Selection(config)
        self._suites: dict[Path, bool] = {}
        """Whether pytest came to each one's own file."""
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)
        # pytest does not capture at this moment, so this copy leads to the real terminal.
        self._progress = Progress(self._cleanup.enter_context(os.fdopen(os.dup(2), "w", errors="replace")))

    @cached_property
    def _shared_folder(self) -> Path | None:
        if self._config.pluginmanager.hasplugin("dsession"):
            return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="llmcontract-")))
        return Path(self._worker[_SHARED_FOLDER]) if self._worker else None

    @cached_property
    def run(self) -> Run:
        run = Run(self._settings, extensions_of(self._config), self._progress, SharedRunState(self._shared_folder))
        return self._cleanup.enter_context(closing(run))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_SHARED_FOLDER] = str(self._shared_folder)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> SuiteFile | None:
        if file_path.name.endswith(SUFFIXES):
            return SuiteFile.from_parent(parent, path=file_path, open_suite=self.run.open_suite)
        return None

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        # Noted before it is read, since --lf may skip the file, and the verdict must not forget it.
        if isinstance(collector, SuiteFile):
            self._note_suite(collector.path)
            self._suites[collector.path] = True

    def _note_suite(self, path: Path) -> None:
        self._suites.setdefault(path, False)
        self.run.state.once(SUITES, None, lambda: path, str(path))

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker("llm_suite")
        if marker is None or "llm_result" not in metafunc.fixturenames:
            return
        with items.as_message():
            if len(marker.args) != 1:
                raise UserError('llm_suite takes one file: @pytest.mark.llm_suite("FILE")')
            places = [
                (folder / marker.args[0]).resolve()
                for folder in (metafunc.definition.path.parent, self._config.rootpath)
            ]
            suite_run = self.run.open_suite(next(filter(Path.exists, places), places[0]))
            suite = suite_run.suite
            if (arm := marker.kwargs.get("arm") or suite.tested.name) not in suite.arms:
                raise UserError("llm_suite: " + unknown("arm", arm, suite.arms))
        self._note_suite(suite.path)
        samples = range(suite.arms[arm].decoding.samples)
        params = [items.ResultParam(suite_run, case, arm, sample) for case in suite.cases for sample in samples]
        names = [f"{param.case.id}-{arm}" + (f"-{param.sample}" if len(samples) > 1 else "") for param in params]
        marked = [
            pytest.param(param, id=name, marks=pytest.mark.llm_contract)
            for param, name in zip(params, names, strict=True)
        ]
        metafunc.parametrize("llm_result", marked, indirect=True)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._selection.deselect(items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._selection.select(session.items)
        gpus = max(1, min(cuda_devices(), self._worker["workercount"])) if self._worker else 1
        most = _CASES_PER_BATCH_WITH_MAXFAIL if self._config.option.maxfail else CASES_PER_BATCH
        for path, collected in self._suites.items():
            with suppress(UserError):  # The reporter names a suite that does not load.
                run = self.run.open_suite(path)
                self._selection.plan(run, min(most, -(-len(run.suite.cases) // gpus)), collected=collected)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, items.SuiteItem):
            run, outcomes, item.outcomes = item.suite_run, item.outcomes, ()
            if report.failed and not any(outcome.red for outcome in outcomes):
                outcomes = [ItemOutcome(item.name, item.item.kind, "error", message=report.longreprtext)]
        elif (param := items.result_param(item)) and report.failed:
            name = printable(item.nodeid)
            run, outcomes = param.suite_run, [ItemOutcome(name, "user_test", "failed", message=report.longreprtext)]
        else:
            return report
        # Attributes of a report travel from an xdist worker to the controller.
        if outcomes:
            vars(report)["llm_outcomes"] = [str(run.suite.path), *map(tuple, outcomes)]
        return report
