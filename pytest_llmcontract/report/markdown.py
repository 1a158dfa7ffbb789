"""summary.md, for a pull request. All text from users and models goes inside code spans, where nothing is markup."""

import re
from collections.abc import Iterator, Sequence

from pytest_llmcontract.report import phrases
from pytest_llmcontract.report.data import RunReport, SuiteReport
from pytest_llmcontract.report.metric_table import metric_table
from pytest_llmcontract.report.summary import SuiteSummary, Summary
from pytest_llmcontract.support.text import clip, printable, some

# GitHub takes 65,536 characters in a comment.
_MOST_CHARACTERS = 60_000
_SHOWN = 10
_MARKS = {"pass": "✅", "fail": "❌", "inconclusive": "❌", "measured": "📏", "incomplete": "⚠️"}


def render(run: RunReport, summary: Summary) -> str:
    blocks = [
        f"## {_MARKS[run.verdict]} LLM contract: {run.verdict}",
        *(f"❌ **Did not run:** {code(each)}" for each in run.problems),
    ]
    pairs = zip(run.suites, summary["suites"], strict=True)
    for report, figures in sorted(pairs, key=lambda pair: not pair[0].failures):
        blocks += _suite(report, figures)
    kept, size = [], 0
    for block in blocks:
        if (size := size + len(block) + 2) > _MOST_CHARACTERS:
            kept.append("The rest is in `report.html`.")
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _suite(report: SuiteReport, figures: SuiteSummary) -> Iterator[str]:
    yield f"### {_MARKS[report.verdict]} {code(report.path)}"
    yield code(phrases.run_line(report))
    yield from (f"**Error:** {code(line)}" for line in phrases.error_lines(report)[:_SHOWN])
    if gates := report.decided_gates:
        rows = [[cell(n), f"{_MARKS[v.verdict]} {v.verdict}", cell(phrases.gate_figures(g, v))] for n, g, v in gates]
        yield table([["Gate", "Verdict", "Figures"], *rows])
        yield from (code(f"{n}: {v.reason}") for n, _, v in gates if v.verdict == "pass" and v.reason)
    for failure in sorted(report.own_failures, key=lambda outcome: outcome.kind != "gate")[:_SHOWN]:
        yield f"**Failed:** {code(failure.name)}\n\n" + "\n".join(
            f"- {code(line)}" for line in failure.message.splitlines()[:20] if line.strip()
        )
    if len(report.own_failures) > _SHOWN:
        yield f"{len(report.own_failures) - _SHOWN:,} more failures are in `report.html`."
    if line := phrases.stop_line(report):
        yield code(line)
    if report.not_run:
        yield f"**Did not run:** {code(some(outcome.name for outcome in report.not_run))}"
    if len(rows := metric_table(figures["arms"])) > 1:
        header = ["Metric", *map(cell, rows[0][1:])]
        yield table([header, *([cell(name), *cells] for name, *cells in rows[1:])])
    yield from map(code, phrases.detail_lines(report, figures))
    yield from (f"Note: {code(note)}" for note in report.notes)


def code(text: str) -> str:
    line = printable(clip(text.strip(), 400))
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line or ' '}`"


def cell(text: str) -> str:
    # A table is split at pipes before its code spans are read, and a backslash before one would undo the escape.
    return re.sub(r"(\\*)\|", lambda found: found[1] * 2 + "\\|", code(text))


def table(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
