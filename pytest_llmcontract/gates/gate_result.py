"""Decides each gate. This is the only place where a threshold meets a result."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

from pytest_llmcontract.gates import bounds, estimates, intervals, metrics, power
from pytest_llmcontract.gates.estimates import Estimate
from pytest_llmcontract.gates.metrics import Exact, Metric
from pytest_llmcontract.grading.certainty import WHO_GIVES_IT
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.loading.tables import fold
from pytest_llmcontract.loading.tags import tag_values
from pytest_llmcontract.suite.arm import MEASURE_OF, baseline_arm
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.text import plural, some
from pytest_llmcontract.values import Case, Result, Tags

_RECORD = "Record one with --llm-update-baseline."
_SEVERITY = {"fail": 0, "inconclusive": 1, "pass": 2, "measured": 3}


@dataclass(frozen=True)
class GateResult:
    verdict: Literal["pass", "fail", "inconclusive", "measured"]
    value: float | None = None
    n: int = 0
    low: float | None = None
    high: float | None = None
    gained: int | None = None
    lost: int | None = None
    p: float | None = None
    reason: str | None = None
    own: float | None = None
    other: float | None = None
    """With `versus`, each side's value."""
    gained_cases: Sequence[str] = ()
    lost_cases: Sequence[str] = ()
    cases_needed: int | None = None
    detectable_drop: float | None = None
    lacks_baseline: bool = False
    """Whether a missing or partial baseline is the only thing against it."""
    clusters: int | None = None
    outputs: int | None = None
    """As in an Estimate."""
    obstacle: str | None = None
    """What kept the gate from being decided, if the results themselves do not show it."""
    is_open: bool | None = None
    """True where the run stopped early, and more cases could still have given this gate a verdict."""
    slice: str | None = None
    """With `each`, the figures above are the worst slice's."""
    slices: Mapping[str, "GateResult"] = field(default_factory=dict)

    @property
    def red(self) -> bool:
        return self.verdict in ("fail", "inconclusive")


def selects(gate: GateConfig, tags: Tags) -> bool:
    return not gate.where or all(
        set(wanted) & set(tags.get(name, ())) for name, wanted in tag_values(gate.where).items()
    )


def counted_cases(suite: Suite, gate: GateConfig) -> list[Case]:
    return [c for c in suite.cases if c.role == "counted" and (not gate.where or selects(gate, tag_values(c.tags)))]


def cases_by_slice(gate: GateConfig, cases: Iterable[Case]) -> dict[str, list[Case]]:
    """A gate with no `each` has one slice, with no name."""
    slices: dict[str, list[Case]] = {}
    for case in cases:
        for name in tag_values(case.tags).get(fold(gate.each), ()) if gate.each else [""]:
            slices.setdefault(name, []).append(case)
    return slices


def counted(gate: GateConfig, results: Sequence[Result], slice_name: str | None = None) -> list[Result]:
    chosen = [result for result in results if result.role == "counted" and selects(gate, result.tags)]
    return chosen if slice_name is None else by_slice(gate, chosen).get(slice_name, [])


def metric_of(gate: GateConfig) -> Metric:
    return metrics.metric_named(gate.metric, gate.at or "" if gate.metric == "macro_f1" else gate.at, gate.label)


def decide(
    gate: GateConfig, results: Sequence[Result], others: Sequence[Result] = (), obstacle: str | None = None
) -> GateResult:
    """`others` are the results of the arm or the baseline that `versus` names."""
    own, other = counted(gate, results), counted(gate, others)
    if obstacle and not any(result.outcome == "error" for result in own + other):
        return GateResult("inconclusive", reason=obstacle, obstacle=obstacle)
    if not (gate.each and (mine := by_slice(gate, own))):
        return _decide(gate, own, other)
    theirs = by_slice(gate, other)
    return worst_slice(gate, {name: _decide(gate, mine[name], theirs.get(name, [])) for name in sorted(mine)})


def worst_first(gate: GateConfig, slices: Mapping[str, GateResult]) -> list[str]:
    def rank(name: str) -> tuple[int, bool, bool, float]:
        verdict = slices[name]
        margin = bounds.margin(gate, verdict.value or 0)
        return _SEVERITY[verdict.verdict], bool(verdict.is_open), verdict.lacks_baseline, margin

    return sorted(slices, key=rank)


def worst_slice(gate: GateConfig, slices: Mapping[str, GateResult]) -> GateResult:
    worst = worst_first(gate, slices)[0]
    return dataclasses.replace(slices[worst], slice=worst, slices=slices)


def awaiting_baseline(result: GateResult) -> GateResult:
    """In the run that records the first baseline, a gate is not red for lacking one."""
    reason = "there is no baseline yet, and this run records one"
    return GateResult("measured", reason=reason, lacks_baseline=True) if result.lacks_baseline else result


def by_slice(gate: GateConfig, results: Sequence[Result]) -> dict[str, list[Result]]:
    slices: dict[str, list[Result]] = {}
    tag = fold(gate.each or "")
    for result in results:
        for name in result.tags.get(tag, ()):
            slices.setdefault(name, []).append(result)
    return slices


def _decide(gate: GateConfig, results: list[Result], others: list[Result]) -> GateResult:
    if errors := [result for result in results + others if result.outcome == "error"]:
        cause = (
            f'{plural(len(errors), "output")} ended in an error, such as case "{errors[0].case}": {errors[0].reason}'
        )
        return GateResult("inconclusive", reason=cause)
    if not results:
        return GateResult(
            "inconclusive",
            reason="nothing to count: there is no counted case" + (" with these tags" if gate.where else ""),
        )
    metric = metric_of(gate)
    if lack := _lack(gate, metric, results, others):
        return GateResult("inconclusive", reason=lack)
    if gate.versus is None:
        return _against_bounds(gate, estimates.estimate(metric, results, gate.at))
    if not others:
        cause = f"there is no baseline for these cases. {_RECORD}"
        return GateResult("inconclusive", reason=cause, lacks_baseline=True)
    present = {result.case for result in others}
    verdict = _compare(gate, metric, [result for result in results if result.case in present], others)
    if lacking := list(dict.fromkeys(result.case for result in results if result.case not in present)):
        cause = f"the baseline lacks {plural(len(lacking), 'case')}: {some(lacking)}. {_RECORD}"
        return dataclasses.replace(verdict, verdict="inconclusive", reason=cause, lacks_baseline=not verdict.red)
    return verdict


_WHO_GIVES = {
    "probability": WHO_GIVES_IT,
    "override": "Only a local model shows when the grammar overrides the token that it chose.",
    "latency": "Only the calls of a server or a function are timed, since a local model decodes in batches.",
    "cost": (
        "Cost needs price: {input: N, output: N} in the model's settings, "
        "and input and output token counts in each reply."
    ),
}


def _lack(gate: GateConfig, metric: Metric, results: list[Result], others: list[Result]) -> str | None:
    if not (metric.lacks and (lacking := list(filter(metric.lacks, results + others)))):
        return None
    measure, arm = MEASURE_OF[gate.metric], lacking[0].arm
    cure = _WHO_GIVES[measure]
    if arm.endswith(baseline_arm("")):
        again = "" if measure == "latency" else ", or record it again"
        cure = f"A recorded baseline may not include it. Run the old model now with --llm-baseline MODEL{again}."
    count = plural(sum(result.arm == arm for result in lacking), "output")
    return f'no {measure} was recorded for {count} of arm "{arm}", such as case "{lacking[0].case}". {cure}'


def _compare(gate: GateConfig, metric: Metric, results: list[Result], others: list[Result]) -> GateResult:
    own, other = (estimates.estimate(metric, side, gate.at) for side in (results, others))
    if own is None or other is None:
        return _against_bounds(gate, None, "" if own is None else f" in {gate.versus}")
    if not metric.can_pair:
        verdict = _against_bounds(gate, Estimate(own.value - other.value, own.n))
        return dataclasses.replace(verdict, own=float(own.value), other=float(other.value))
    changes, gain, loss, counted = (_ratio_changes if metric.parts else _rate_changes)(metric, results, others)
    gained = [case for case, change in changes.items() if change > 0]
    lost = [case for case, change in changes.items() if change < 0]
    is_count = metric.kind == "regressions"
    # p and the interval weigh the same gains and losses as the value does, so they cannot point the other way.
    evidence = float(gain * Fraction(counted.effective_n)), float(loss * Fraction(counted.effective_n))
    return dataclasses.replace(
        _against_bounds(
            gate, Estimate(Fraction(len(lost)), own.n) if is_count else estimates.paired(gain, loss, counted)
        ),
        own=float(own.value),
        other=float(other.value),
        gained=len(gained),
        lost=len(lost),
        gained_cases=gained,
        lost_cases=lost,
        p=intervals.mcnemar(*evidence),
        detectable_drop=power.detectable_drop(
            *evidence, counted.effective_n, gate.confidence or intervals.DEFAULT_LEVEL
        ),
    )


_Changes = tuple[dict[str, Exact], Fraction, Fraction, estimates.Tally]
"""Each case's change, the shares that were gained and lost, and what was counted."""


def _rate_changes(metric: Metric, results: list[Result], others: list[Result]) -> _Changes:
    mine, theirs = (estimates.case_scores(side, metric.scorer) for side in (results, others))
    changes = {case: score - theirs[case] for case, score in mine.items()}
    by_cluster: dict[str, Exact] = {}
    for case, cluster in {result.case: estimates.cluster_of(result) for result in results}.items():
        by_cluster[cluster] = by_cluster.get(cluster, 0) + changes.get(case, 0)
    gain, loss = (Fraction(sum(max(sign * net, 0) for net in by_cluster.values())) / len(mine) for sign in (1, -1))
    return changes, gain, loss, estimates.tally(results, metric.scorer)


def _ratio_changes(metric: Metric, results: list[Result], others: list[Result]) -> _Changes:
    mine, theirs = (estimates.part_sums(side, metric, estimates.case_of) for side in (results, others))
    # A case with nothing to count has nothing wrong.
    changes: dict[str, Exact] = {
        case: Fraction(*mine.get(case, (1, 1))) - Fraction(*theirs.get(case, (1, 1))) for case in {**mine, **theirs}
    }
    gain, loss, sizes = estimates.ratio_changes(
        *(estimates.part_sums(side, metric, estimates.cluster_of) for side in (results, others))
    )
    # One side's precision may rest on a few items, however many the other has.
    tallies = [
        estimates.Tally(0, dict.fromkeys(changes, 1), sizes),
        *(estimates.ratio_tally(side, metric) for side in (results, others)),
    ]
    return changes, gain, loss, min(tallies, key=lambda tally: round(tally.effective_n, 9))


_EMPTY = {
    "precision": "no output has any item in that array",
    "recall": "no case expects any item in that array",
    "f1": "no case expects any item in that array, and no output has one",
    "correct_given_valid": "no graded case has a valid output",
    "answered_accuracy": "no graded case has a valid output that does not abstain",
    "auroc": "it needs a right answer and a wrong one, among the outputs that did not abstain",
    "calibration_error": "no graded case has a valid output that does not abstain",
    "grounded_rate": "no output has an ID that is in the registry",
    "abstain_recall": "no case that should abstain",
    "false_abstain_rate": "no graded case that should not abstain",
    "abstain_discrimination": "it needs cases that should abstain, and cases that should not",
    "mean_tokens": "the back end does not count tokens",
}


def _against_bounds(gate: GateConfig, estimate: Estimate | None, where: str = "") -> GateResult:
    if estimate is None:
        cause = _EMPTY.get(gate.metric, f"no case grades {gate.at}" if gate.at else "no graded case")
        return GateResult("inconclusive", reason=f"nothing to count{where}: {cause}")
    low, high = estimate.interval(gate.confidence or intervals.DEFAULT_LEVEL) or (None, None)
    figures = GateResult(
        "measured", float(estimate.value), estimate.n, low, high, clusters=estimate.clusters, outputs=estimate.outputs
    )
    if not bounds.bounds(gate):
        return figures
    if not bounds.within(gate, estimate.value, estimate.value):
        return dataclasses.replace(figures, verdict="fail")
    if bounds.holds(gate, estimate):
        return dataclasses.replace(figures, verdict="pass")
    needed = power.cases_needed(gate, estimate)
    alike = ", in clusters of these sizes," * bool(estimate.clusters)
    cure = f"About {plural(needed, 'case')}{alike} would decide it" if needed else "No number of cases would decide it"
    wider = bounds.deciding_interval(gate, estimate)
    how = (
        "by the exact method"
        if isinstance(gate, bounds.AppliedGate) and gate.tries > 1
        else "with a continuity correction"
    )
    which = f", which is [{wider[0]:.3f}, {wider[1]:.3f}] {how}," * (wider != (low, high))
    cause = (
        f"the value meets the bound, but its confidence interval{which} does not, so the result could be luck. "
        f"{cure}, if the rates stay the same."
    )
    return dataclasses.replace(figures, verdict="inconclusive", reason=cause, cases_needed=needed)
