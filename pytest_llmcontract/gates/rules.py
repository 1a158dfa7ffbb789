"""Refuses, before anything is decoded, the gates that make no sense. Also says which misses a gate answers for."""

from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

from pytest_llmcontract.gates import bounds, metrics, power
from pytest_llmcontract.gates.gate_result import metric_of, selects
from pytest_llmcontract.gates.metrics import METRICS, Estimate
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.loading.tables import fold
from pytest_llmcontract.suite.cases import tag_values
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.text import plural, unknown
from pytest_llmcontract.values import Case, Result

_ON_EVERY_GRADED_OUTPUT = ("accuracy", "recoverable_accuracy", "macro_f1", "regressions")
_ON_VALID_OUTPUTS = ("correct_given_valid", "answered_accuracy")
_NEEDS = {
    "abstain": "abstain",
    "registries": "registries",
    "ground": "a registry with ground",
    "score": "score",
}


def counted_cases(suite: Suite, gate: GateConfig) -> list[Case]:
    return [c for c in suite.cases if c.role == "counted" and (not gate.where or selects(gate, tag_values(c.tags)))]


def check_gates(suite: Suite, outside_metrics: Collection[str] = ()) -> None:
    for name, gate in suite.gates.items():
        node = suite.node["gates"][name]
        if gate.metric not in METRICS and gate.metric not in outside_metrics:
            raise node["metric"].error(
                f'gate "{name}": ' + unknown("metric", gate.metric, [*METRICS, *outside_metrics])
            )
        for fault in _faults(suite, gate):
            raise node.error(f'gate "{name}": {fault}')


def _faults(suite: Suite, gate: GateConfig) -> Iterator[str]:
    yield from _option_faults(gate)
    metric = metric_of(gate)
    for arm in filter(None, map(suite.arms.get, [gate.arm or "", gate.versus or ""])):
        contract = arm.contract
        has = {"ground": any(registry.ground for registry in contract.registries), None: True}
        if not has.get(metric.needs, getattr(contract, str(metric.needs), None)):
            yield f"{gate.metric} has nothing to count: it needs {_NEEDS[str(metric.needs)]} in the contract"
        if contract.score and (gate.at or metric.kind == "f1"):
            yield "a scorer grades whole outputs, so there are no fields to count"
    if gate.metric == "correct_given_valid" and bounds.bounds(gate) and not _has_floor(suite, gate):
        yield (
            "a bound on correct_given_valid needs one on validity or accuracy beside it: "
            "one right output among 99 broken ones would score 1"
        )
    slices: dict[str, list[Case]] = {}
    for case in counted_cases(suite, gate):
        names = tag_values(case.tags).get(fold(gate.each)) if gate.each else [""]
        if not names:
            yield f'case "{case.id}" ({case.place}) has no tag "{gate.each}"'
        for name in names or ():
            slices.setdefault(name, []).append(case)
    for name, cases in slices.items():
        if cause := _why_it_cannot_pass(suite, gate, cases):
            where = f' where {gate.each} is "{name}"' if gate.each else ""
            yield f"no result could pass it{where}: {cause}"


def _option_faults(gate: GateConfig) -> Iterator[str]:
    if gate.at is not None:
        if gate.metric not in ("accuracy", "macro_f1"):
            yield "only accuracy and macro_f1 take at"
        try:
            if "*" in pointer.parse(gate.at) and gate.metric == "macro_f1":
                yield "macro_f1 needs one field, so at cannot have a *"
        except ValueError as error:
            yield str(error)
    if (gate.label is None) == (gate.metric == "label_rate"):
        yield "label_rate takes label: NAME, and no other metric does"
    if gate.metric == "regressions" and not gate.versus:
        yield "regressions needs versus: an arm, or baseline"
    metric = metric_of(gate)
    paired_rate = metric.kind == "rate" and metric.fixed_denominator
    if gate.confidence and not (paired_rate if gate.versus else metric.kind in ("rate", "discrimination")):
        what = gate.metric + (" with versus" if gate.versus else "")
        yield f"{what} has no interval that is known to cover, so it takes no confidence"


def _has_floor(suite: Suite, gate: GateConfig) -> bool:
    return any(
        other.metric in ("validity", "accuracy")
        and other.arm == gate.arm
        and all(gate.where.get(tag) == wanted for tag, wanted in other.where.items())
        and bounds.bounds(other).keys() & set(bounds.LOWER)
        for other in suite.gates.values()
    )


def _why_it_cannot_pass(suite: Suite, gate: GateConfig, cases: list[Case]) -> str | None:
    limits, metric = bounds.bounds(gate), metric_of(gate)
    arm = suite.arms[gate.arm or ""]
    low, high = Fraction(0), Fraction(len(cases) if metric.kind == "regressions" else 1)
    if metric.kind == "mean":
        low, high = (Fraction(1), Fraction(arm.attempts)) if gate.metric == "mean_attempts" else (-_VAST, _VAST)
    if metric.kind == "discrimination":
        low = Fraction(-1)
    if gate.versus and metric.kind != "regressions":
        low, high = (-_VAST, _VAST) if metric.kind == "mean" else (low - high, high - low)
    ends = sorted({low, high, *(limit for limit in limits.values() if low < limit < high)})
    candidates = ends + [(a + b) / 2 for a, b in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
    if not any(bounds.within(gate, value, value) for value in candidates):
        span = f"{gate.metric} lies between {float(low):g} and {float(high):g}"
        return span if len(limits) == 1 else "its bounds leave no room"
    if not gate.confidence or not (best := _best_results(suite, gate, cases)):
        return None
    if any(bounds.holds(gate, each) for each in best):
        return None
    needed = min(filter(None, (power.cases_needed(gate, each) for each in best)), default=None)
    cure = (
        f"It takes at least {needed:,}."
        if needed
        else "Drop confidence, or move the threshold off the end of the scale."
    )
    return f"at this confidence, even a perfect result on {plural(best[0].n, 'case')} falls short. {cure}"


_VAST = Fraction(10**30)


def _best_results(suite: Suite, gate: GateConfig, cases: Sequence[Case]) -> list[Estimate]:
    """The outcomes that have the best chance: either end of the scale, and the middle of a band."""
    contract, scorer = suite.arms[gate.arm or ""].contract, metric_of(gate).scorer
    perfect = [
        Result(
            case.id,
            "",
            0,
            "",
            "correct",
            grounded=True,
            graded=case.graded,
            expect=case.expect,
            should_abstain=abstains,
        )
        for case in cases
        for abstains in [contract.form(case.input, case.place).should_abstain(case)]
    ]
    n, should = (
        sum(scorer(result) is not None for result in perfect),
        sum(bool(r.should_abstain) for r in perfect),
    )
    limits = bounds.bounds(gate).values()
    targets = [Fraction(1), Fraction(-1), *([(min(limits) + max(limits)) / 2] if len(limits) > 1 else [])]
    if gate.metric == "abstain_discrimination":
        shares = [(target + 1) / 2 for target in targets] if 0 < should < n else []
        return [metrics.discrimination(s * should, should, s * (n - should), n - should) for s in shares]
    if gate.versus:
        return [metrics.paired(max(t, Fraction(0)) * n, max(-t, Fraction(0)) * n, n) for t in targets if n]
    return [metrics.rate(max(target, Fraction(0)) * n, n) for target in targets if n]


def covers_miss(gates: Sequence[GateConfig], result: Result) -> bool:
    """Whether these gates count this miss, so that it need not fail a test of its own."""
    counting = [gate for gate in gates if gate.arm == result.arm and selects(gate, result.tags)]
    has_validity = any(gate.metric == "validity" for gate in counting)
    if not result.graded:
        return has_validity
    for gate in counting:
        if gate.metric in _ON_EVERY_GRADED_OUTPUT + _ON_VALID_OUTPUTS and metric_of(gate).scorer(result) is not None:
            return True
    return not result.valid and has_validity and any(gate.metric in _ON_VALID_OUTPUTS for gate in counting)
