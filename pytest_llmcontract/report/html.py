"""report.html: one file that works offline. The page builds itself from data, and sets all text as text."""

import importlib.util
import io
import json
from functools import cache
from importlib import resources
from itertools import chain
from pathlib import Path

from pytest_llmcontract.contract.messages import as_text
from pytest_llmcontract.gates import bounds
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.report import breakdown, phrases
from pytest_llmcontract.report.data import RunReport, SuiteReport
from pytest_llmcontract.report.summary import SuiteSummary, Summary
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.values import Case, Json, Result

_COMPACT = json.JSONEncoder(separators=(",", ":"))


def render(run: RunReport, summary: Summary) -> bytes:
    suites = [_suite(report, figures) for report, figures in zip(run.suites, summary["suites"], strict=True)]
    return page(
        run.verdict, {"verdict": run.verdict, "problems": run.problems, "suites": suites}, "cases.js", "main.js"
    )


def page(verdict: str, data: Json, *scripts: str) -> bytes:
    def read(name: str) -> str:
        return (resources.files(__package__) / "page" / name).read_text("utf-8")

    parts = {"style": read("style.css"), "scripts": "\n".join(map(read, ("elements.js", "charts.js", *scripts)))}
    before, after = (
        half.format(verdict=verdict, plotly=_plotly(), **parts) for half in read("page.html").split("{data}")
    )
    # With no "<" left in it, nothing in the data can end its element.
    # Joined as text, it would take several bytes a character, since Plotly's source is not all ASCII.
    file = io.BytesIO()
    file.write(before.encode())
    file.writelines(piece.replace("<", "\\u003c").encode() for piece in _COMPACT.iterencode(data))
    file.write(after.encode())
    return file.getvalue()


@cache
def _plotly() -> str:
    """The library's own bundle, read without the second that importing its Python side takes."""
    spec = importlib.util.find_spec("plotly")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")


def _suite(report: SuiteReport, figures: SuiteSummary) -> Json:
    suite = report.suite
    places = breakdown.graded_fields(suite)
    arms = []
    for name, arm in suite.arms.items():
        counted = [result for result in report.decided_on(name) if result.role == "counted"]
        arms.append(
            {
                "name": name,
                "outcomes": figures["arms"][name]["outcomes"],
                "conditions": figures["arms"][name]["conditions"],
                "baseline": report.baseline_conditions(name),
                "slices": breakdown.slices(counted),
                "fields": breakdown.fields(counted, places),
                "abstention": arm.contract.can_abstain and breakdown.abstention(counted),
                "risk": breakdown.risk_and_coverage(counted, arm.contract.abstain),
                "tools": figures["arms"][name].get("tools"),
            }
        )
    return {
        "path": report.path,
        "line": phrases.run_line(report),
        "gates": [_gate(report, name) for name in suite.gates if name in report.gates],
        "failures": {
            each.name: each.message for each in report.failures if each.kind != "gate" or each.status == "error"
        },
        "stop": phrases.stop_line(report),
        "notRun": [outcome.name for outcome in report.not_run],
        "verdict": report.verdict,
        "notes": [*map(phrases.judge_line, report.judge_errors), *phrases.machine_lines(report), *report.notes],
        "metrics": phrases.metric_table(figures),
        "arms": arms,
        **_cases(report),
    }


def _gate(report: SuiteReport, name: str) -> Json:
    gate, verdict = report.suite.gates[name], report.gates[name]
    points = verdict.slices or {"": verdict}
    return {
        "name": name,
        "verdict": verdict.verdict,
        "figures": phrases.gate_figures(gate, verdict),
        "remarks": phrases.gate_remarks(report, name, verdict),
        "share": phrases.is_share(gate),
        "paired": bool(gate.versus),
        "bounds": {key: float(limit) for key, limit in bounds.bounds(gate).items()},
        "points": [[key, v.verdict, v.value, v.low, v.high] for key, v in points.items() if v.value is not None],
        "gained": list({case: None for v in points.values() for case in v.gained_cases}),
        "lost": list({case: None for v in points.values() for case in v.lost_cases}),
        "against": [result.case for result in phrases.culprits(report, name, verdict)] if verdict.red else [],
    }


def _cases(report: SuiteReport) -> Json:
    """Each distinct message is held once, since prompts are mostly the same."""
    messages: dict[tuple[str, str], int] = {}
    offers: dict[int, str] = {}

    def prompt(arm: Arm, case: Case) -> list[int]:
        turns = [(message["role"], as_text(message)) for message in arm.messages(case)]
        if tools := arm.contract.form(case.input, case.place).tools:
            if id(tools) not in offers:
                offers[id(tools)] = "\n".join(map(jsontext.dumps, tools.definitions))
            turns.insert(0, ("tools", offers[id(tools)]))
        return [messages.setdefault(turn, len(messages)) for turn in turns]

    suite, by_case = report.suite, dict[str, list[Result]]()
    spared = report.stop.not_needed if report.stop else ()
    for result in chain.from_iterable(report.results.values()):
        if (result.case, suite.tested.name) not in spared:
            by_case.setdefault(result.case, []).append(result)
    cases = []
    for name, results in by_case.items():
        case, arms = suite.by_id[name], (suite.arms.get(result.arm) for result in results if not result.sample)
        shown = {
            "id": name,
            "input": jsontext.dumps(case.input),
            "expect": jsontext.dumps(case.expect) if case.graded else None,
            "outputs": list(map(_output, results)),
            "tags": results[0].tags,
            "role": case.role,
            "reason": case.reason,
            "prompts": {arm.name: prompt(arm, case) for arm in arms if arm and arm.model},
        }
        # As text, a case takes a fifth of the memory.
        cases.append(_COMPACT.encode(shown))
    return {"cases": cases, "messages": list(messages), "rerun": report.rerun}


def _output(result: Result) -> Json:
    optional = {
        "sample": result.sample,
        "abstained": result.abstained,
        "label": result.label,
        "reason": result.reason,
        "mismatches": [[m.pointer, m.expected, m.actual] for m in result.mismatches],
        "thinking": result.thinking,
        "calls": result.calls not in (result.text, "[]") and result.calls,
        "trace": result.trace,
        "attempts": result.attempts > 1 and result.attempts,
        "measures": phrases.measures(result),
    }
    return {"arm": result.arm, "outcome": result.outcome, "text": result.text} | {
        k: v for k, v in optional.items() if v
    }
