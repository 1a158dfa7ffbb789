"""Decides a gate before all of its cases have run.

A gate with `confidence` follows Haybittle and Peto: an early look needs far stronger evidence than the last one, which
can then keep its own level. Any other gate is settled only when no remaining case could change it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from pytest_llmcontract.gates import bounds, estimates, intervals
from pytest_llmcontract.gates.gate_result import GateResult, by_slice, counted, decide, metric_of, worst_slice
from pytest_llmcontract.gates.metrics import Metric
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.support.text import plural
from pytest_llmcontract.values import Result

# It takes 95% to 99.9%.
_TRIES = 50

_Range = tuple[Fraction | float, Fraction | float]


@dataclass(frozen=True)
class Unseen:
    """The cases that a gate counts, and that have not run."""

    cases: Mapping[str, int]
    """How many, by slice. A gate with no `each` has one slice, with no name."""
    is_random: bool
    """Whether those that have run are a random sample, from which an interval says something of the rest."""


def decide_early(
    gate: GateConfig, results: Sequence[Result], others: Sequence[Result], obstacle: str | None, unseen: Unseen | None
) -> GateResult:
    """As `decide`. A red result is final unless it `is_open`."""
    own, other = counted(gate, results), counted(gate, others)
    if not (unseen and unseen.cases) or _is_spoilt(gate, own, other):
        return decide(gate, results, others, obstacle)
    if obstacle or not bounds.bounds(gate):
        found = decide(gate, results, others, obstacle)
        lacks_a_slice = bool(gate.each and unseen.cases.keys() - found.slices.keys())
        return dataclasses.replace(found, is_open=found.red or lacks_a_slice or None)
    whole = gate.model_copy(update={"each": None})
    if not gate.each:
        return _settle(whole, own, other, unseen.cases[""], is_random=unseen.is_random)
    mine, theirs = by_slice(gate, own), by_slice(gate, other)
    slices = {
        name: _settle(
            whole, mine.get(name, []), theirs.get(name, []), unseen.cases.get(name, 0), is_random=unseen.is_random
        )
        for name in sorted({*mine, *unseen.cases})
    }
    return worst_slice(gate, slices)


def _is_spoilt(gate: GateConfig, own: list[Result], other: list[Result]) -> bool:
    """Whether something is missing that no later case can make up for."""
    lacks = metric_of(gate).lacks
    unpaired = bool(gate.versus and {result.case for result in own} - {result.case for result in other})
    return unpaired or any(result.outcome == "error" or (lacks and lacks(result)) for result in own + other)


def _settle(gate: GateConfig, own: list[Result], other: list[Result], left: int, *, is_random: bool) -> GateResult:
    if not left:
        return decide(gate, own, other)
    look = bounds.for_one_of(_TRIES, gate) if is_random else gate
    found, seen = decide(look, own, other), len({result.case for result in own})
    verdict, why = "inconclusive", "the gate is not decided yet"
    if found.value is not None:
        ends = _final_values(metric_of(gate), gate, own, other, found, left)
        if ends and not bounds.within(gate, *_best_chance(gate, ends, found.n + left)):
            verdict, why = "fail", "it can no longer pass, whatever the remaining cases give"
        elif is_random and look.confidence:
            assert found.low is not None and found.high is not None
            if found.verdict == "pass" or not bounds.within(gate, found.high, found.low):
                verdict = "pass" if found.verdict == "pass" else "fail"
                side = "meets the bound" if verdict == "pass" else "is entirely on the failing side of the bound"
                why = (
                    f"its confidence interval {side}. "
                    f"Stopping early needs {100 * look.confidence:.6g}% confidence, so that is the interval shown"
                )
        elif is_random and ends and bounds.within(gate, *ends):
            verdict, why = "pass", "it passes, whatever the remaining cases give"
    return dataclasses.replace(
        found,
        verdict=verdict,  # type: ignore[arg-type]
        reason=f"after {seen:,} of {plural(seen + left, 'case')}, {why}.",
        is_open=verdict == "inconclusive" or None,
        cases_needed=None,
    )


def _final_values(
    metric: Metric, gate: GateConfig, own: list[Result], other: list[Result], found: GateResult, left: int
) -> _Range | None:
    """The least and the most that the value can come to. None where one case could move it without limit."""
    outputs = left * (1 + max(result.sample for result in own))

    def reach(tally: estimates.Tally) -> tuple[Fraction, Fraction]:
        size = sum(tally.by_case.values()) + outputs
        return Fraction(tally.total) / size, Fraction(tally.total + outputs) / size

    if metric.kind == "regressions":
        return found.lost or 0, (found.lost or 0) + left
    if metric.kind == "rate" and not gate.versus:
        return reach(estimates.tally(own, metric.scorer))
    if metric.kind == "rate" and metric.can_pair:
        mine, theirs = (estimates.case_scores(side, metric.scorer) for side in (own, other))
        change = sum(score - theirs[case] for case, score in mine.items())
        return Fraction(change - left) / (len(mine) + left), Fraction(change + left) / (len(mine) + left)
    if metric.kind == "discrimination" and not gate.versus:
        (low, high), (other_low, other_high) = map(reach, estimates.both_sides(own))
        return low + other_low - 1, high + other_high - 1
    return None


def _best_chance(gate: GateConfig, ends: _Range, cases: int) -> _Range:
    """The highest that the low end of the final interval can be, and the lowest that its high end can."""
    if not gate.confidence or metric_of(gate).kind != "rate":
        return ends[1], ends[0]

    def narrowest(value: Fraction | float) -> intervals.Interval:
        count, level = float(value) * cases, gate.confidence or intervals.DEFAULT_LEVEL
        if gate.versus:
            return intervals.tango(max(count, 0), max(-count, 0), cases, level)
        return intervals.wilson(count, cases, level)

    return narrowest(ends[1])[0], narrowest(ends[0])[1]
