"""Which outputs count against a gate."""

from collections.abc import Sequence

from pytest_llmcontract.gates import bounds, gate_result
from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.report.data import SuiteReport
from pytest_llmcontract.values import Result

_LOWER_IS_BETTER = {"truncation_rate", "fabrication_rate", "false_abstain_rate", "override_rate", "label_rate"}
_LOWER_IS_BETTER |= {"calibration_error", "latency_p50", "latency_p95", "mean_cost", "mean_tokens", "mean_attempts"}


def culprits(report: SuiteReport, name: str, verdict: GateResult) -> list[Result]:
    """One output from each case that counts against the gate, or against its worst slice."""
    gate = report.suite.gates[name]
    results = gate_result.counted(gate, report.decided_on(gate.arm or ""), verdict.slice)
    return list({result.case: result for result in reversed(counting_against(gate, results, verdict))}.values())[::-1]


def counting_against(gate: GateConfig, results: Sequence[Result], verdict: GateResult) -> list[Result]:
    """The outputs that pull the gate's value towards its nearest bound, the worst first."""
    if (value := verdict.value) is None:
        return []
    metric, limits = gate_result.metric_of(gate), bounds.bounds(gate)
    nearest = min(limits, key=lambda key: (value - limits[key]) * (1 if key in bounds.LOWER else -1), default=None)
    if gate.metric in ("regressions", "auroc"):
        high_is_bad = gate.metric == "auroc"
    else:
        high_is_bad = nearest not in bounds.LOWER if nearest else gate.metric in _LOWER_IS_BETTER
    scored = [(score, result) for result in results if (score := metric.scorer(result)) is not None]
    scored.sort(key=lambda pair: pair[0], reverse=high_is_bad)
    if verdict.p is not None:
        flipped = set(verdict.gained_cases if high_is_bad else verdict.lost_cases)
        scored = [pair for pair in scored if pair[1].case in flipped]
    if metric.kind == "mean" or gate.metric.startswith("latency"):
        # Each score is in the metric's own unit.
        level = verdict.other if verdict.other is not None else limits[nearest] if nearest else value
        return [result for score, result in scored if score != level and (score > level) == high_is_bad]
    return [result for score, result in scored if bool(score) == high_is_bad]
