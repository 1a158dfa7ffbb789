"""The lines that end a run in the terminal."""

from collections.abc import Iterator

from pytest_llmcontract.report import phrases
from pytest_llmcontract.report.data import RunReport, SuiteReport
from pytest_llmcontract.report.metric_table import metric_table
from pytest_llmcontract.report.summary import Summary
from pytest_llmcontract.suite.arm import BASELINE
from pytest_llmcontract.support.text import some

Line = tuple[str, str | None]
"""Text, and its colour."""

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "red", "incomplete": "yellow", "measured": "yellow"}
_WIDTH = 120
_SHOWN_ERRORS = 5


def lines(run: RunReport, summary: Summary, *, verbose: bool) -> Iterator[Line]:
    yield phrases.verdict_line(run), "red" if run.decision.exit_code else _COLOURS[run.verdict]
    yield from ((line, "red") for problem in run.problems for line in problem.splitlines())
    for report, figures in zip(run.suites, summary["suites"], strict=True):
        yield "", None
        yield f"{report.path}  {phrases.run_line(report)}", "bold"
        yield from ((f"  {line}", "red") for line in phrases.error_lines(report)[:_SHOWN_ERRORS])
        yield from _gates(report, verbose=verbose)
        if report.verdict == "measured" != run.verdict:
            yield "  the verdict of this suite is MEASURED", "yellow"
        yield from _other_checks(report)
        if verbose:
            details = [*_table(metric_table(figures["arms"])), *phrases.detail_lines(report, figures)]
            yield from ((f"  {line}", None) for line in details)
    yield "", None


def _gates(report: SuiteReport, *, verbose: bool) -> Iterator[Line]:
    for name, gate, verdict in report.decided_gates:
        yield (
            f"  {phrases.gate_line(name, gate, verdict)}",
            None if verdict.verdict == "measured" else _COLOURS[verdict.verdict],
        )
        if verbose or verdict.red or verdict.reason or gate.versus == BASELINE:
            remarks = [
                *phrases.gate_remarks(report, name, verdict),
                *(phrases.power_lines(verdict) if verbose else ()),
                *phrases.other_red_slices(report, name, verdict),
            ]
            yield from ((f"    {remark}", None) for remark in remarks)


def _other_checks(report: SuiteReport) -> Iterator[Line]:
    if failed := [outcome.name for outcome in report.own_failures if outcome.kind not in ("gate", "baseline_update")]:
        yield f"  failed: {some(failed)}", "red"
    for outcome in (outcome for outcome in report.outcomes if outcome.kind == "baseline_update"):
        yield f"  {outcome.message}", "green" if outcome.status == "passed" else "red"
    if line := phrases.stop_line(report):
        yield f"  {line}", None
    if report.not_run:
        yield f"  {phrases.not_run_line(report)}", "yellow"
    yield from ((f"  note: {note}", None) for note in report.notes)


def _table(rows: list[list[str]]) -> Iterator[str]:
    """Arms that do not fit side by side go into a table below."""
    if len(rows) < 2:
        return
    widths = _widths(rows)
    per_table = max(1, (_WIDTH - widths[0]) // max(widths[1:]))
    for first in range(1, len(widths), per_table):
        yield from aligned([[row[0], *row[first : first + per_table]] for row in rows])


def aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = _widths(rows)
    return ("".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _widths(rows: list[list[str]]) -> list[int]:
    return [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
