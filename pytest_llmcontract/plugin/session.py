"""The part of the plugin that collects and runs items. Under xdist each worker has one."""

import os
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.decoding.hardware import cuda_devices
from pytest_llmcontract.gates.metrics import METRICS
from pytest_llmcontract.gates.rules import check_gates
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.plugin import fixtures, items
from pytest_llmcontract.plugin.collector import SuiteFile
from pytest_llmcontract.plugin.reporter import RUN, Reporter
from pytest_llmcontract.plugin.settings import read_settings
from pytest_llmcontract.session.batch import Measure, Runner
from pytest_llmcontract.session.shared_state import SharedRunState
from pytest_llmcontract.session.suite_run import CaseArm, Services, SuiteRun
from pytest_llmcontract.suite.suite import SUFFIXES, read_suite
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.text import printable, unknown
from pytest_llmcontract.values import UserError

_CASES_PER_CHUNK = 512
_CASES_PER_CHUNK_WITH_MAXFAIL = 16
_LEDGER = "llmcontract_ledger"


def register(config: pytest.Config) -> None:
    session = Session(config)
    config.pluginmanager.register(session, "llmcontract-session")
    config.stash[fixtures.MAKE_DECODERS] = session.make_decoders
    config.pluginmanager.register(fixtures, "llmcontract-fixtures")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(
            Reporter(config, lambda: session.services, session.open_suite), "llmcontract-reporter"
        )


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = read_settings(config)
        self._worker: dict[str, Any] = getattr(config, "workerinput", {})
        self._suite_runs: dict[Path, SuiteRun] = {}
        self._measures: dict[str, Measure] = {}
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)
        # pytest does not capture at this moment, so this copy leads to the real terminal.
        self._progress = Progress(self._cleanup.enter_context(os.fdopen(os.dup(2), "w", errors="replace")))

    @cached_property
    def _shared_folder(self) -> Path | None:
        if self._config.pluginmanager.hasplugin("dsession"):
            return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="llmcontract-")))
        return Path(self._worker[_LEDGER]) if self._worker else None

    @cached_property
    def services(self) -> Services:
        settings, ledger = self._settings, SharedRunState(self._shared_folder)
        store = self._cleanup.enter_context(closing(GenerationCache(settings.cache)))
        runner = Runner(store, self._progress, settings.trace, self._measures, ledger.lock)
        checker = self._cleanup.enter_context(closing(GrammarChecker()))
        return Services(settings, ledger, runner, checker, self._config.rootpath, self._config.invocation_params.dir)

    def open_suite(self, path: Path) -> SuiteRun:
        if path not in self._suite_runs:
            for metrics in self._config.hook.pytest_llmcontract_metrics():
                for name in metrics.keys() & METRICS.keys():
                    raise UserError(f'a plugin adds the metric "{name}", which is built in')
                self._measures.update(metrics)
            suite = read_suite(path, self._settings.overrides)
            # The controller of an xdist run collects nothing, so it has not seen every conftest.py.
            if not self._config.pluginmanager.hasplugin("dsession"):
                check_gates(suite, self._measures)
            self._suite_runs[path] = SuiteRun(suite, self.services)
        return self._suite_runs[path]

    def make_decoders(self) -> Decoders:
        process = int(self._worker["workerid"].removeprefix("gw")) if self._worker else None
        outside = self._config.hook.pytest_llmcontract_decoder
        return Decoders(self._settings.batch, self._progress, process, lambda model: outside(model=model))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_LEDGER] = str(self._shared_folder)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> SuiteFile | None:
        if file_path.name.endswith(SUFFIXES):
            return SuiteFile.from_parent(parent, path=file_path, open_suite=self.open_suite)
        return None

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        # Noted before it is read, since --lf may skip the file, and the verdict must not forget it.
        if isinstance(collector, SuiteFile):
            self._note_suite(collector.path)

    def _note_suite(self, path: Path) -> None:
        self.services.ledger.once(RUN, "suite", str(path), lambda: path)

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
            suite_run = self.open_suite(next(filter(Path.exists, places), places[0]))
            suite = suite_run.suite
            if (arm := marker.kwargs.get("arm") or suite.tested.name) not in suite.arms:
                raise UserError("llm_suite: " + unknown("arm", arm, suite.arms))
        self._note_suite(suite.path)
        samples = range(suite.arms[arm].decoding.samples)
        picks = [items.ResultParam(suite_run, case, arm, sample) for case in suite.cases for sample in samples]
        names = [f"{pick.case.id}-{arm}" + (f"-{pick.sample}" if len(samples) > 1 else "") for pick in picks]
        marked = [
            pytest.param(pick, id=name, marks=pytest.mark.llm_contract) for pick, name in zip(picks, names, strict=True)
        ]
        metafunc.parametrize("llm_result", marked, indirect=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        wanted: dict[SuiteRun, set[CaseArm]] = {}
        for item in session.items:
            if isinstance(item, items.SuiteItem):
                wanted.setdefault(item.suite_run, set()).update(item.outputs())
            elif pick := _pick_of(item):
                wanted.setdefault(pick.suite_run, set()).add((pick.case.id, pick.arm))
            if isinstance(item, items.GateItem):
                item.suite_run.selected_gates.append(item.gate)
        gpus = min(cuda_devices(), self._worker["workercount"]) if self._worker else 1
        for suite_run, outputs in wanted.items():
            size = _CASES_PER_CHUNK_WITH_MAXFAIL if self._config.option.maxfail else _CASES_PER_CHUNK
            suite_run.plan(outputs, min(size, -(-len(suite_run.suite.cases) // max(1, gpus))))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Attributes of a report travel from an xdist worker to the controller.
        if isinstance(item, items.SuiteItem):
            vars(report)["llm_item"] = [str(item.suite_run.suite.path), item.name]
            failed = call.excinfo and not call.excinfo.errisinstance((pytest.skip.Exception, pytest.xfail.Exception))
            # A marker must not hide a failure, nor skip a gate that misses were xfailed for.
            vars(report)["llm_silenced"] = report.skipped and bool(failed or isinstance(item, items.GateItem))
        elif pick := _pick_of(item):
            vars(report)["llm_item"] = [str(pick.suite_run.suite.path), printable(item.nodeid)]
        return report


def _pick_of(item: pytest.Item) -> items.ResultParam | None:
    pick = item.callspec.params.get("llm_result") if hasattr(item, "callspec") else None
    return pick if isinstance(pick, items.ResultParam) else None
