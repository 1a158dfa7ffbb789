"""Runs a suite from Python, with no pytest session."""

import html
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from types import ModuleType

from pytest_llmcontract.decoding.backends import FUNCTION_PREFIX
from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.gates.run_verdict import Verdict
from pytest_llmcontract.plugin.project import project_of
from pytest_llmcontract.report import phrases, terminal
from pytest_llmcontract.report.data import RunReport
from pytest_llmcontract.report.folder import mark_incomplete
from pytest_llmcontract.report.metric_table import metric_table
from pytest_llmcontract.report.results import write_results
from pytest_llmcontract.report.summary import Summary, as_row, summary
from pytest_llmcontract.session.run import Run
from pytest_llmcontract.session.settings import read_settings
from pytest_llmcontract.session.shared_state import SharedRunState
from pytest_llmcontract.support.import_scope import reloading_edits
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.text import printable
from pytest_llmcontract.values import Json, Request, Result

StrPath = str | os.PathLike[str]
Function = Callable[[Request], object]

# A model is named by text, so a function that is passed in is put where a name can reach it.
_GIVEN = "given_to_run"


class Report:
    """What `run` found."""

    def __init__(self, run: RunReport) -> None:
        self._run, (self._suite,) = run, run.suites
        self.verdict: Verdict = run.verdict
        self.summary: Summary = summary(run)
        self.gates: Mapping[str, GateResult] = self._suite.gates
        self.failures: Mapping[str, str] = {outcome.name: outcome.message for outcome in self._suite.failures}
        self.results: Sequence[Result] = [each for arm in self._suite.suite.arms for each in self._suite.results[arm]]

    def rows(self) -> list[dict[str, Json]]:
        """One for each result, with its case's input, for a data frame."""
        return [as_row(result, self._suite.suite) for result in self.results]

    def __repr__(self) -> str:
        return printable("\n".join(text for text, _ in terminal.lines(self._run, self.summary, verbose=True)))

    def _repr_html_(self) -> str:
        rules = self._suite.suite.gates
        gates = [[name, each.verdict, phrases.gate_figures(rules[name], each)] for name, each in self.gates.items()]
        failures = [[name, "fail", message] for name, message in self.failures.items()]
        tables = [
            [
                ["", "verdict", ""],
                [self._suite.path, self.verdict, phrases.run_line(self._suite)],
                *gates,
                *failures[:20],
            ],
            metric_table(self.summary["suites"][0]["arms"]),
        ]
        return "".join(
            f"<table>{_row('th', head)}{''.join(_row('td', row) for row in rows)}</table>" for head, *rows in tables
        )


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _named(model: StrPath | Function | None) -> StrPath | None:
    if not callable(model):
        return model
    functions = vars(sys.modules.setdefault(_GIVEN, ModuleType(_GIVEN)))
    name = re.sub(r"\W", "", getattr(model, "__name__", type(model).__name__))
    while functions.setdefault(name, model) is not model:
        name += "_"
    return f"{FUNCTION_PREFIX}{_GIVEN}:{name}"


def run(
    suite: StrPath,
    *,
    model: StrPath | Function | None = None,
    backend: str | None = None,
    url: str | None = None,
    baseline: StrPath | Function | None = None,
    update_baseline: bool = False,
    reason: str | None = None,
    require_lock: bool = False,
    out: StrPath | None = None,
    cache: StrPath | None = None,
    no_cache: bool = False,
    batch: int | None = None,
    trace: bool = False,
) -> Report:
    """Runs one suite as `pytest --llm-contract` does. Each keyword is the `--llm-` option of that name."""
    sys.modules.pop(_GIVEN, None)
    values = {"model": _named(model), "backend": backend, "url": url, "baseline": _named(baseline), "reason": reason}
    values |= {"out": out, "cache": cache, "batch": None if batch is None else str(batch)}
    switches = {"update-baseline": update_baseline, "require-lock": require_lock, "no-cache": no_cache, "trace": trace}
    given = {name: os.fspath(value) for name, value in values.items() if value is not None}
    path = Path(suite).absolute()
    with reloading_edits(), project_of(path) as project:
        options = project.options.overridden(given | {name: True for name, on in switches.items() if on})
        mark_incomplete(options.out)
        settings = read_settings(options)
        whole = Run(settings, project.extensions, Progress(sys.stderr), SharedRunState())
        with closing(whole), closing(whole.make_decoders()) as decoders:
            concluded = whole.run_whole(path, decoders)
    report = Report(concluded)
    write_results(settings.out, concluded, report.summary, settings.root)
    return report
