"""Whether any result at all could pass a gate, and whether any could fail it."""

import itertools
from collections.abc import Sequence
from fractions import Fraction

from pytest_llmcontract.contract.operators import expected_at
from pytest_llmcontract.gates import bounds, estimates, power
from pytest_llmcontract.gates.estimates import Estimate
from pytest_llmcontract.gates.gate_result import metric_of
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.suite.arm import MEASURE_OF
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.text import plural
from pytest_llmcontract.values import Case, ItemCounts, Result

_VAST = Fraction(10**30)


def _scale(suite: Suite, gate: GateConfig, cases: Sequence[Case]) -> tuple[Fraction, Fraction]:
    kind = metric_of(gate).kind
    if kind == "regressions":
        return Fraction(0), Fraction(sum(case.graded for case in cases))
    if kind == "mean" or MEASURE_OF.get(gate.metric) == "latency":
        attempts = Fraction(1), Fraction(suite.arms[gate.arm or ""].attempts)
        known = dict.fromkeys(["mean_tokens", *MEASURE_OF], (Fraction(0), _VAST)) | {"mean_attempts": attempts}
        return (-_VAST, _VAST) if gate.versus else known.get(gate.metric, (-_VAST, _VAST))
    low, high = Fraction(-1 if kind == "discrimination" else 0), Fraction(1)
    return (low - high, high - low) if gate.versus else (low, high)


def _span(gate: GateConfig, low: Fraction, high: Fraction) -> str:
    subject = gate.metric + " with versus" * bool(gate.versus)
    return f"{subject} is at least {low}" if high == _VAST else f"{subject} lies between {low} and {high}"


def why_it_cannot_fail(suite: Suite, gate: GateConfig, cases: Sequence[Case]) -> str | None:
    """A bound may sit on the end of the scale beside one that does the work, as in `min: 0.8, max: 1`."""
    low, high = _scale(suite, gate, cases)
    limits = bounds.bounds(gate)
    idle = [key for key, limit in limits.items() if (limit < low if key in bounds.LOWER else limit > high)]
    for key in idle or (limits if bounds.within(gate, low, high) else ()):
        in_points = high <= 2 and abs(limits[key]) >= 1 and limits[key] != high
        cure = (
            f"If you mean {float(limits[key]):g}% or {float(limits[key]):g} points, write {float(limits[key] / 100):g}."
            if in_points
            else "Tighten the bound, or remove it to report the metric without a pass or fail."
        )
        return f"no result could fail {key}: {float(limits[key]):g}, since {_span(gate, low, high)}. {cure}"
    return None


def why_it_cannot_pass(suite: Suite, gate: GateConfig, cases: Sequence[Case]) -> str | None:
    limits, (low, high) = bounds.bounds(gate), _scale(suite, gate, cases)
    ends = sorted({low, high, *(limit for limit in limits.values() if low < limit < high)})
    if not any(
        bounds.within(gate, value, value) for value in [*ends, *((a + b) / 2 for a, b in itertools.pairwise(ends))]
    ):
        return _span(gate, low, high) if len(limits) == 1 else "no value meets all of its bounds at once"
    if not gate.confidence or not (best := _best_results(suite, gate, cases)):
        return None
    if any(bounds.holds(gate, each) for each in best):
        return None
    needed = min(filter(None, (power.cases_needed(gate, each) for each in best)), default=None)
    cure = (
        f"It takes at least {needed:,} cases."
        if needed
        else 'Remove "confidence" or loosen the bound: an interval can never prove a perfect score.'
    )
    size = plural(best[0].n, "case")
    if best[0].clusters:
        size += f" in {plural(best[0].clusters, 'cluster')}"
        cure = "Cases with the same input, or the same value of the cluster tag, count as one. Add independent cases."
    return f"even a perfect result on {size} is too little evidence at this confidence. {cure}"


def _best_results(suite: Suite, gate: GateConfig, cases: Sequence[Case]) -> list[Estimate]:
    """The outcomes that have the best chance: either end of the scale, and the middle of a band."""
    contract = suite.arms[gate.arm or ""].contract
    at, metric = gate.at or "", metric_of(gate)

    def every_item(case: Case) -> dict[str, ItemCounts]:
        expected = expected_at(case.expect, pointer.parse(at)) if case.graded and metric.parts else []
        return {at: ItemCounts(*[len(expected[0])] * 3)} if expected and isinstance(expected[0], list) else {}

    perfect = [
        Result(
            *(case.id, "", 0, "", "correct"),
            grounded=True,
            graded=case.graded,
            expect=case.expect,
            should_abstain=contract.form(case.input, case.place).should_abstain(case),
            cluster=suite.clusters.get(case.id),
            items=every_item(case),
        )
        for case in cases
    ]
    limits = bounds.bounds(gate).values()
    targets = [Fraction(1), Fraction(-1), *([(min(limits) + max(limits)) / 2] if len(limits) > 1 else [])]
    if gate.metric == "abstain_discrimination":
        should, others = estimates.both_sides(perfect)
        shares = [(target + 1) / 2 for target in targets] if should.by_case and others.by_case else []
        return [estimates.discrimination(share, should, share, others) for share in shares]
    counted = estimates.ratio_tally(perfect, metric) if metric.parts else estimates.tally(perfect, metric.scorer)
    if not counted.by_case:
        return []
    if gate.versus:
        return [estimates.paired(max(target, Fraction(0)), max(-target, Fraction(0)), counted) for target in targets]
    return [
        (estimates.ratio if metric.parts else estimates.rate)(max(target, Fraction(0)), counted) for target in targets
    ]
