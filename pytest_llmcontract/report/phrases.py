"""The sentences and figures that all reports share."""

from collections.abc import Sequence
from decimal import Decimal

from pytest_llmcontract.gates import bounds, gate_result, intervals
from pytest_llmcontract.gates.baseline import Baseline
from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.gates.judge_errors import JudgeErrors
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.report.data import EarlyStop, RunReport, SuiteReport
from pytest_llmcontract.report.summary import SuiteSummary
from pytest_llmcontract.suite.arm import BASELINE, MEASURE_OF
from pytest_llmcontract.support.text import clip, plural, some
from pytest_llmcontract.values import Result

_PLAIN_NUMBERS = ("mean", "regressions", "discrimination", "f1", "statistic")
_PARTS = {"precision": "items", "recall": "items", "f1": "items", "field_accuracy": "fields"}
UNITS = {"latency_p50": " s", "latency_p95": " s"}


def is_share(gate: GateConfig) -> bool:
    return gate_result.metric_of(gate).kind not in _PLAIN_NUMBERS


def figure(value: float, *, share: bool, signed: bool = False) -> str:
    sign = "+" if signed else ""
    if share:
        return f"{100 * value:{sign}.1f}"
    return sign * (value > 0) + significant(value) if 0 < abs(value) < 0.01 else f"{round(value, 3):{sign}g}"


def significant(value: float) -> str:
    """Three digits, and never an exponent."""
    return f"{Decimal(f'{value:.3g}'):,f}"


def size(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{significant(count / 1e6)} MB"


def subject(gate: GateConfig) -> str:
    where = ", ".join(f"{tag}={value}" for tag, value in gate.where.items())
    return " ".join(filter(None, [gate.metric, gate.at and f"at {gate.at}", gate.label, where and f"where {where}"]))


def gate_figures(gate: GateConfig, verdict: GateResult) -> str:
    share = is_share(gate)
    signed = bool(gate.versus) and gate.metric != "regressions"
    text = subject(gate) + (f" for {gate.each}={verdict.slice}" if verdict.slice is not None else "")
    if verdict.value is None:
        return text
    if signed and verdict.own is not None and verdict.other is not None:
        other = figure(verdict.other, share=share) + ("%" if share else "")
        text += f" {_level(gate, verdict.own, verdict)}, {gate.versus} {other}:"
        text += f" {figure(verdict.value, share=share, signed=True)}{' points' * share}"
    else:
        text += f" {_level(gate, verdict.value, verdict)}" + (f" against {gate.versus}" if gate.versus else "")
    if verdict.low is not None and verdict.high is not None:
        text += (
            f" [{figure(verdict.low, share=share, signed=signed)}, {figure(verdict.high, share=share, signed=signed)}]"
        )
    unit = "%" if share and not signed else ""
    limits = [f"{bounds.SIGNS[key]} {_limit(float(limit), share)}{unit}" for key, limit in bounds.bounds(gate).items()]
    confidence = f" at {100 * gate.confidence:g}% confidence" if gate.confidence else ""
    return text + (f", needs {' and '.join(limits)}{confidence}" if limits else "")


def _limit(value: float, share: bool) -> str:
    return str(round(100 * value, 8)) if share else f"{Decimal(f'{value:g}'):f}"


def _level(gate: GateConfig, value: float, verdict: GateResult) -> str:
    total, share = verdict.outputs or verdict.n, is_share(gate)
    count = f"{round(value * total, 2):g}/{total}" + f" {_PARTS.get(gate.metric, 'outputs')}" * bool(verdict.outputs)
    if gate.metric in _PARTS:
        cases = plural(verdict.n, "case")
        count = f"{count} of {cases}" if verdict.outputs and gate.metric != "f1" else cases
    if MEASURE_OF.get(gate.metric) == "probability":
        return f"{figure(value, share=False)} ({plural(verdict.n, 'answered case')})"
    count += f", in {plural(verdict.clusters, 'cluster')}" if verdict.clusters else ""
    return (
        f"{figure(value, share=share)}% ({count})" if share else figure(value, share=share) + UNITS.get(gate.metric, "")
    )


def gate_line(name: str, gate: GateConfig, verdict: GateResult) -> str:
    return f"gate[{name}]  {verdict.verdict.upper()}  {gate_figures(gate, verdict)}"


def gate_remarks(report: SuiteReport, name: str, verdict: GateResult) -> list[str]:
    gate = report.suite.gates[name]
    remarks = list(filter(None, [reason(report, verdict)]))
    paired = [] if verdict.p is None else [f"lost {verdict.lost}, gained {verdict.gained} (p = {_p(verdict.p)})."]
    changed = report.changed_since_baseline(gate.arm or "") if gate.versus == BASELINE else None
    if changed is not None:
        paired.append(f"Changed since the baseline: {', '.join(changed) or 'no recorded setting'}.")
    remarks += [" ".join(paired)] if paired else []
    recorded = report.recorded.get(gate.arm or "", Baseline()) if gate.versus == BASELINE else Baseline()
    if recorded.reason:
        remarks.append(f"The baseline was recorded with this reason: {clip(recorded.reason, 300)}")
    if departed := recorded.departed:
        have = "has" if len(departed) == 1 else "have"
        remarks.append(f"{plural(len(departed), 'case')} of the baseline {have} left the suite: {some(departed)}.")
    return remarks


def reason(report: SuiteReport, verdict: GateResult) -> str | None:
    """Without the words of an error that many outputs share, since each report gives those once."""
    start, _, error = (verdict.reason or "").partition('": ')
    return f'{start}"' if error and error in report.shared_errors else verdict.reason


def power_lines(verdict: GateResult) -> list[str]:
    drop = verdict.detectable_drop
    size = f"a drop of {100 * drop:.1f} points or more" if drop else "no drop, however large"
    line = (
        f"With {plural(verdict.n, 'case')}, this suite can detect {size}."
        + " A smaller one could be chance." * bool(drop)
    )
    return [] if verdict.p is None else [line]


def other_red_slices(report: SuiteReport, name: str, verdict: GateResult) -> list[str]:
    gate, slices = report.suite.gates[name], verdict.slices
    red = [key for key in gate_result.worst_first(gate, slices) if slices[key].red and key != verdict.slice]
    lines = [f"also {gate.each}={key}: {reason(report, slices[key]) or gate_figures(gate, slices[key])}" for key in red]
    return lines[:5] + [f"and {plural(len(lines) - 5, 'more red slice')}"] * (len(lines) > 5)


def error_lines(report: SuiteReport) -> list[str]:
    return [
        f"{plural(sum(map(len, by_arm.values())), 'output')} of {some(by_arm)} ended in this error: {error}"
        for error, by_arm in report.shared_errors.items()
    ]


def _p(p: float) -> str:
    return f"{p:.4f}" if p >= 1e-4 else f"{p:.1e}"


def measures(result: Result) -> str:
    fields = sorted(
        ((p, at) for at, p in result.probabilities.items() if at), key=lambda pair: (pair[0], -len(pair[1]))
    )
    parts = [
        result.probability is not None and f"probability {result.probability:.3g}",
        *(f"{at} {probability:.3g}" for probability, at in fields[:5]),
        result.withheld and f"under the threshold, and {result.withheld} without it",
        result.overridden and "the grammar overrode the model",
        result.seconds is not None and f"{result.seconds:.3f} s",
        result.cost is not None and f"cost {significant(result.cost)}",
    ]
    return "; ".join(part for part in parts if part)


def miss_lines(result: Result, at: str | None = None) -> Sequence[str]:
    """With `at`, only the mistakes there."""
    steps = pointer.parse(at or "")
    mismatches = [each for each in result.mismatches if pointer.overlaps(steps, pointer.parse(each.pointer))]
    if result.outcome == "wrong" and mismatches:
        why = " (abstain.below made the model's answer an abstention)" * bool(result.withheld)
        return [f"{mismatch}{why}" for mismatch in mismatches]
    return [result.explain() if result.missed else f"{result.outcome}: {clip(result.text)}"]


def gate_failure(
    report: SuiteReport, name: str, verdict: GateResult, against: Sequence[Result], page: str, shown: int = 5
) -> str:
    lines = [*gate_remarks(report, name, verdict), *power_lines(verdict), *other_red_slices(report, name, verdict)]
    for result in against[:shown]:
        measured = f"  ({measures(result)})" if report.suite.gates[name].metric in MEASURE_OF else ""
        lines += [f"{result.case}  {line}{measured}" for line in miss_lines(result, report.suite.gates[name].at)[:3]]
    lines += [f"{len(against) - shown} more in {page}"] if len(against) > shown else []
    return "\n  ".join([gate_line(name, report.suite.gates[name], verdict), *lines])


def override_line(result: Result) -> str | None:
    """Where the grammar first overrode the model, if there is a trace."""
    if not result.trace or (index := result.trace["first_override"]) is None:
        return None
    steps = result.trace["steps"]
    before = "".join(step["token"] for step in steps[:index])[-40:]
    taken, wanted = steps[index]["token"], steps[index]["wanted"]
    return f"the grammar first overrode the model after {before!r}: {taken!r} for {wanted!r}"


def run_line(report: SuiteReport) -> str:
    conditions = report.conditions(report.suite.tested.name)
    where = ", ".join(filter(None, map(conditions.get, ("backend", "device"))))
    model = f"{conditions['model'] or 'gold outputs'}" + (f" on {where}" if where else "")
    work = f"{report.log.generated:,} generated, {report.log.cached:,} cached"
    if judge := report.suite.judge:
        work += f"; judge {judge.model.name}: {report.judging.generated:,} asked, {report.judging.cached:,} cached"
    if report.stop or report.suite.config.stop_early:
        work += "; {used:,} of {total:,} cases used".format(**report.cases)
    return f"{model}: {work}; {_registered(report)}"


def stop_line(report: SuiteReport) -> str | None:
    if not (report.stop and (spared := report.cases["not_needed"])):
        return None
    sample = "a random sample" if report.suite.config.stop_early else "the first cases only, not a random sample"
    return (
        f"stopped early, since {why_it_stopped(report.stop)}: {plural(spared, 'case')} not needed. "
        f"The figures are of {sample}."
    )


def why_it_stopped(stop: EarlyStop) -> str:
    return f"gate[{stop.red_gate}] could no longer pass" if stop.red_gate else "every gate was settled"


def _registered(report: SuiteReport) -> str:
    if not report.has_lock:
        return "not registered"
    if report.registration is None:
        return "registration not checked"
    return "registered" if report.is_registered else "does not match its lock"


def not_run_line(report: SuiteReport) -> str:
    """Names first the items that the user did not leave out, since those make the run red."""
    lost = [outcome.name for outcome in report.not_run if outcome.status == "not_run"]
    names = lost or [outcome.name for outcome in report.not_run]
    line = f"{plural(len(names), 'test')} that the verdict needs did not run: {some(names, 3)}"
    advice = (
        ". Either the run ended early, or pytest skipped them, or it did not collect the suite's file. "
        "To leave a test out on purpose, deselect it with -k."
    )
    return line + advice * (bool(lost) and not report.failures)


def verdict_line(run: RunReport) -> str:
    return f"verdict: {run.verdict.upper()}" + (f" ({why})" if (why := why_measured(run)) else "")


def why_measured(run: RunReport) -> str | None:
    if run.verdict != "measured":
        return None
    if any(outcome.status == "first_baseline" for report in run.suites for outcome in report.outcomes):
        return "the first baseline was recorded, and nothing was compared with it"
    return "some outputs missed, and no gate has a bound"


def judge_line(errors: JudgeErrors) -> str:
    def share(count: int, total: int) -> str:
        low, high = intervals.wilson(count, total) if total else (0, 1)
        return f"{count} of {total}" + (f" ({count / total:.1%} [{100 * low:.1f}, {100 * high:.1f}])" if total else "")

    return (
        f'on "{clip(errors.question, 60)}" the judge accepts {share(len(errors.accepted), errors.wrong_pairs)} wrong '
        f"pairs, and refuses {share(len(errors.refused), errors.right_pairs)} right ones"
    )


def machine_lines(report: SuiteReport) -> list[str]:
    return [
        f"{model.name}: {size(work.weight_bytes)} of weights, "
        + f"{size(work.peak_memory)} of memory at the peak, " * bool(work.peak_memory)
        + f"{significant(work.tokens_per_second)} tokens a second"
        for model, work in report.local_work.items()
    ]


def detail_lines(report: SuiteReport, figures: SuiteSummary) -> list[str]:
    """How the judge did, what local models took, and the commonest faults in tool calls."""
    lines = [*map(judge_line, report.judge_errors), *machine_lines(report)]
    if tools := figures["arms"][report.suite.tested.name].get("tools"):
        mixed_up = (each for each in tools["taken"] if each["called"] != each["expected"])
        faults = {
            "wrong tools": ["expected {expected}, got {called} ({times})".format(**each) for each in mixed_up],
            "wrong arguments": [
                "{argument} of {tool} ({wrong} of {calls})".format(**each) for each in tools["arguments"]
            ],
        }
        lines += [f"{title}: {some(listed, 4, '; ')}" for title, listed in faults.items() if listed]
    return lines
