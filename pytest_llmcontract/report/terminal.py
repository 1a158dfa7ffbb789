"""The lines that end a run in the terminal."""

from collections.abc import Iterator

from pytest_llmcontract.report import phrases
from pytest_llmcontract.report.data import RunReport, SuiteReport
from pytest_llmcontract.suite.arm import BASELINE
from pytest_llmcontract.support.text import plural, some
from pytest_llmcontract.values import Json

Line = tuple[str, str | None]
"""Text, and its colour."""

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "red", "incomplete": "yellow"}
_WIDTH = 120


def lines(run: RunReport, summary: Json) -> Iterator[Line]:
    for record, figures in zip(run.suites, summary["suites"], strict=True):
        yield f"{record.path}  {phrases.run_line(record)}", "bold"
        yield from ((f"  {line}", None) for line in _table(phrases.metric_table(figures)))
        yield from _verdicts(record)
        yield "", None
    yield from ((problem, "red") for problem in run.problems)
    yield f"verdict: {run.verdict.upper()}", _COLOURS[run.verdict]


def _verdicts(record: SuiteReport) -> Iterator[Line]:
    for name, gate in record.suite.gates.items():
        if verdict := record.verdicts.get(name):
            yield f"  {phrases.gate_line(name, gate, verdict)}", _COLOURS.get(verdict.verdict)
            if verdict.red or gate.versus == BASELINE:
                yield from ((f"    {remark}", None) for remark in phrases.gate_remarks(record, name, verdict))
    if failed := [name for name in record.failures if not name.startswith("gate[")]:
        yield f"  failed: {some(failed)}", "red"
    if record.not_run:
        yield (
            f"  {plural(len(record.not_run), 'item')} that the verdict needs did not run: {some(record.not_run, 3)}",
            "yellow",
        )
    yield from ((f"  note: {note}", None) for note in record.notes)


def _table(rows: list[list[str]]) -> Iterator[str]:
    """Arms that do not fit side by side go into a table below."""
    if len(rows) < 2:
        return
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    per_table = max(1, (_WIDTH - widths[0]) // max(widths[1:]))
    for first in range(1, len(widths), per_table):
        columns = [0, *range(first, min(first + per_table, len(widths)))]
        yield from ("".join(row[column].ljust(widths[column]) for column in columns).rstrip() for row in rows)
