"""summary.json, and the rows of outputs.jsonl from which it can be worked out again."""

import dataclasses
import json
import typing
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NotRequired, TypedDict

from pytest_llmcontract.gates import estimates, metrics
from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.gates.locks.exam import gate_rule
from pytest_llmcontract.gates.locks.lock_file import Amendment
from pytest_llmcontract.gates.run_verdict import Verdict
from pytest_llmcontract.generation.generator import GenerationLog
from pytest_llmcontract.report.data import RunReport, SuiteReport
from pytest_llmcontract.report.folder import FORMAT
from pytest_llmcontract.report.tool_calls import ToolFigures, tool_figures
from pytest_llmcontract.suite.arm import BASELINE, MEASURE_OF, Arm
from pytest_llmcontract.suite.suite import ITEM_METRICS, Suite
from pytest_llmcontract.values import VALID_OUTCOMES, ItemCounts, Json, Mismatch, Outcome, Result

_FIXED_KEYS = ("case", "arm", "sample", "text", "value", "outcome", "abstained", "label")
_BLANK = Result("", "", 0, "", "error")
_OPTIONAL = [
    (f.name, getattr(_BLANK, f.name))
    for f in dataclasses.fields(Result)
    if f.name not in (*_FIXED_KEYS, "without_threshold")
]
_NEED_AN_ARGUMENT = ("macro_f1", "label_rate", "regressions", *ITEM_METRICS)


class MetricFigures(TypedDict):
    value: float | None
    n: int
    low: float | None
    high: float | None


class ArmFigures(TypedDict):
    outcomes: dict[Outcome, int]
    metrics: dict[str, MetricFigures]
    labels: dict[str, MetricFigures]


class ArmSummary(ArmFigures):
    conditions: dict[str, Json]
    tools: NotRequired[ToolFigures]


class JudgeSummary(TypedDict):
    model: str
    work: dict[str, int]
    checks: list[dict[str, Json]]
    """For each question, the wrong pairs and how many it accepted, and the right ones and how many it refused."""


class SuiteSummary(TypedDict):
    path: str
    verdict: Verdict
    registered: bool
    amendments: list[Amendment]
    work: dict[str, int]
    arms: dict[str, ArmSummary]
    gates: dict[str, dict[str, Json]]
    """The fields of each GateResult, with the gate's `rule`."""
    failures: list[str]
    not_run: list[str]
    notes: list[str]
    judge: NotRequired[JudgeSummary]
    cases: NotRequired[dict[str, int]]
    """Where the run could stop early: the `total`, and how many were `used` and `not_needed`."""


class Summary(TypedDict):
    format: int
    verdict: Verdict
    problems: list[str]
    suites: list[SuiteSummary]


def summary(run: RunReport) -> Summary:
    suites = [_suite(report) for report in run.suites]
    return {"format": FORMAT, "verdict": run.verdict, "problems": list(run.problems), "suites": suites}


def _suite(report: SuiteReport) -> SuiteSummary:
    suite, registration = report.suite, report.registration
    arms: dict[str, ArmSummary] = {
        name: {
            "conditions": report.conditions(name),
            **arm_figures(  # type: ignore[typeddict-item]
                report.decided_on(name), _metric_names(report, arm)
            ),
        }
        for name, arm in suite.arms.items()
    }
    for name, arm in suite.arms.items():
        if arm.contract.has_tools and not (arm.contract.score or arm.contract.execute):
            arms[name]["tools"] = tool_figures(
                [result for result in report.decided_on(name) if result.role == "counted"]
            )
    gates = {}
    for name, gate in suite.gates.items():
        if name in report.gates:
            gates[name] = gate_figures(report.gates[name]) | {"rule": gate_rule(gate)}
            if gate.versus == BASELINE:
                gates[name]["changed"] = report.changed_since_baseline(gate.arm or "")
    figures: SuiteSummary = {
        "path": report.path,
        "verdict": report.verdict,
        "registered": report.is_registered,
        "amendments": list(registration.amendments) if registration else [],
        "work": _work(report.log),
        "arms": arms,
        "gates": gates,
        "failures": [outcome.name for outcome in report.failures],
        "not_run": [outcome.name for outcome in report.not_run],
        "notes": list(report.notes),
    }
    if report.stop or suite.config.stop_early:
        figures["cases"] = report.cases
    if suite.judge:
        checks = [
            vars(each) | {"accepted": len(each.accepted), "refused": len(each.refused)} for each in report.judge_errors
        ]
        figures["judge"] = {"model": suite.judge.model.name, "work": _work(report.judging), "checks": checks}
    return figures


def _work(log: GenerationLog) -> dict[str, int]:
    return {"generated": log.generated, "cached": log.cached}


def _metric_names(report: SuiteReport, arm: Arm) -> list[str]:
    names = [name for name, m in metrics.METRICS.items() if name not in _NEED_AN_ARGUMENT and m.can_count(arm.contract)]
    # These differ from run to run, or with what the cache happens to hold. So they are given where they are of use.
    wanted = {"override", "cost", *arm.needs}
    wanted |= {"latency"} if report.conditions(arm.name).get("backend") in ("server", "hosted") else set()
    return [name for name in names if name not in MEASURE_OF or MEASURE_OF[name] in wanted]


def arm_figures(results: Sequence[Result], names: Iterable[str]) -> ArmFigures:
    counted = [result for result in results if result.role == "counted"]
    outside = sorted({name for result in counted for name in result.measures})
    outcomes = Counter(result.outcome for result in counted)
    labels = Counter(result.label for result in counted if result.label is not None)
    # A label's figures follow from its count alone, and a scorer may give thousands of labels.
    by_count = {count: label for label, count in labels.items()}
    entries = {count: _entry(metrics.metric_named("label_rate", label=by_count[count]), counted) for count in by_count}
    return {
        "outcomes": {outcome: outcomes[outcome] for outcome in typing.get_args(Outcome)},
        "metrics": {name: _entry(metrics.metric_named(name), counted) for name in dict.fromkeys([*names, *outside])},
        "labels": {label: entries[labels[label]] for label in sorted(labels)},
    }


def _entry(metric: metrics.Metric, results: Sequence[Result]) -> MetricFigures:
    estimate = estimates.estimate(metric, results)
    low, high = (estimate.interval() if estimate else None) or (None, None)
    return {
        "value": float(estimate.value) if estimate else None,
        "n": estimate.n if estimate else 0,
        "low": low,
        "high": high,
    }


def gate_figures(verdict: GateResult) -> Json:
    return json.loads(json.dumps(dataclasses.asdict(verdict)))


def rows(run: RunReport, *, of_baselines: bool) -> Iterator[str]:
    for report in run.suites:
        for arm, results in report.results.items():
            if (arm not in report.suite.arms) == of_baselines:
                yield from (
                    json.dumps({"suite": report.path} | as_row(result, report.suite)) + "\n" for result in results
                )


def as_row(result: Result, suite: Suite) -> dict[str, Json]:
    row = {key: getattr(result, key) for key in _FIXED_KEYS} | {"input": suite.by_id[result.case].input}
    row |= {key: value for key, default in _OPTIONAL if (value := getattr(result, key)) != default}
    if result.mismatches:
        row["mismatches"] = [
            {"pointer": m.pointer, "expected": m.expected, "actual": m.actual} for m in result.mismatches
        ]
    if result.items:
        row["items"] = {at: counts._asdict() for at, counts in result.items.items()}
    if result.valid and result.answer is result.value:
        row.pop("answer", None)
    elif result.valid:
        row["answer"] = result.answer
    return row


def from_row(row: dict[str, Json]) -> Result:
    fields = {key: value for key, value in row.items() if key not in ("suite", "input")}
    fields["items"] = {at: ItemCounts(**counts) for at, counts in row.get("items", {}).items()}
    fields["mismatches"] = tuple(Mismatch(**each) for each in row.get("mismatches", ()))
    if row["outcome"] in VALID_OUTCOMES:
        fields.setdefault("answer", row["value"])
    return Result(**fields)
