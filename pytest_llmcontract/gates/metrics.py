"""What each metric counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from pytest_llmcontract.contract import operators
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.gates import statistics
from pytest_llmcontract.gates.statistics import Forecast
from pytest_llmcontract.grading.certainty import probability_at
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.values import ItemCounts, Result

Exact = int | Fraction
Scorer = Callable[[Result], Exact | None]
"""An output's score, or None if the metric does not count that output."""
Parts = Callable[[Result], tuple[int, int] | None]
"""How many of an output's items or fields are right, and how many there are."""


@dataclass(frozen=True)
class Metric:
    scorer: Scorer
    kind: Literal["rate", "ratio", "mean", "discrimination", "f1", "regressions", "statistic"] = "rate"
    fixed_denominator: bool = True
    """Whether the cases alone decide what is counted, so that two arms pair up."""
    needs: Literal["abstain", "registries", "ground", "score", "fields"] | None = None
    parts: Parts | None = None
    """For a ratio. Its `scorer` only says whether all of an output's parts were right."""
    statistic: Callable[[Sequence[Result]], Fraction | None] | None = None
    """Of the outputs that `scorer` counts. The score then only says how much each is to blame for a bad value."""
    lacks: Callable[[Result], bool] | None = None
    """Whether an output is without what the metric needs. Left out, it could be the one that would fail the gate."""

    @property
    def can_pair(self) -> bool:
        """Whether a difference between two arms has an interval."""
        return self.kind == "ratio" or (self.kind in ("rate", "regressions") and self.fixed_denominator)

    def can_count(self, contract: Contract) -> bool:
        return self.needs is None or bool(_HAS[self.needs](contract))


_HAS: dict[str, Callable[[Contract], object]] = {
    "abstain": lambda contract: contract.can_abstain,
    "registries": lambda contract: contract.registries or contract.has_tools,
    "ground": lambda contract: any(each.ground for each in contract.registries),
    "score": lambda contract: contract.score,
    "fields": lambda contract: not contract.score,
}


def _ratio(parts: Parts) -> Metric:
    def is_whole(result: Result) -> bool | None:
        found = parts(result)
        return found[0] == found[1] if found and found[1] else None

    return Metric(is_whole, "ratio", needs="fields", parts=parts)


_OF_ITEMS: dict[str, Callable[[ItemCounts], tuple[int, int]]] = {
    "precision": lambda items: (items.matched, items.found),
    "recall": lambda items: (items.matched, items.expected),
    "f1": lambda items: (2 * items.matched, items.expected + items.found),
}


def _of_items(name: str, at: str) -> Metric:
    count = _OF_ITEMS[name]
    return _ratio(lambda r: count(r.items[at]) if at in r.items else None)


def _of_fields(steps: pointer.Steps) -> Metric:
    def parts(result: Result) -> tuple[int, int] | None:
        places = operators.graded_places(result.expect, split_alternatives=False) if result.graded else ()
        if not (fields := {place for place in places if pointer.overlaps(steps, place)}):
            return None
        if not result.mismatches:
            return len(fields) * result.valid, len(fields)
        wrong = [place for m in result.mismatches if pointer.overlaps(steps, place := pointer.parse(m.pointer))]
        right = sum(not any(pointer.overlaps(field, place) for place in wrong) for field in fields)
        # Such as a key that `exact` forbids, or a refusal. Left out, a wrong output could score 1.
        unnamed = {place for place in wrong if not any(pointer.overlaps(field, place) for field in fields)}
        return right, len(fields) + len(unnamed)

    return _ratio(parts)


def _accuracy(result: Result) -> bool | None:
    return result.correct if result.graded else None


def answered(result: Result) -> bool | None:
    return result.valid and not result.abstained if result.should_abstain is False else None


def abstained_rightly(result: Result) -> bool | None:
    return result.abstained if result.should_abstain else None


def gave_an_answer(result: Result) -> bool:
    return result.valid and not result.abstained


def _exact(number: float | None) -> Fraction | None:
    return None if number is None else Fraction(repr(number))


def _of_forecasts(statistic: Callable[[Sequence[Forecast]], Fraction | None], at: str | None = None) -> Metric:
    steps = pointer.parse(at or "")
    accuracy = _accuracy_at(steps) if at else _accuracy

    def is_right(result: Result) -> bool | None:
        return accuracy(result) if gave_an_answer(result) else None

    def probability(result: Result) -> float | None:
        return probability_at(steps, result.value, result.probability, result.probabilities)

    return Metric(
        lambda r: None if (right := is_right(r)) is None else 0 if right else _exact(probability(r)),
        "statistic",
        statistic=lambda results: statistic([(probability(r) or 0, bool(is_right(r))) for r in results]),
        lacks=lambda r: probability(r) is None and is_right(r) is not None,
    )


def _latency(percent: int) -> Metric:
    return Metric(
        lambda r: _exact(r.seconds),
        "statistic",
        statistic=lambda results: statistics.percentile([r.seconds or 0 for r in results], percent),
        lacks=lambda r: r.seconds is None,
    )


_OF_FORECASTS = {"auroc": statistics.auroc, "calibration_error": statistics.calibration_error}

METRICS = {
    "parse_rate": Metric(lambda r: r.valid or r.outcome == "invalid"),
    "validity": Metric(lambda r: r.valid),
    "truncation_rate": Metric(lambda r: r.outcome == "truncated"),
    "accuracy": Metric(_accuracy),
    "correct_given_valid": Metric(lambda r: _accuracy(r) if r.valid else None, fixed_denominator=False),
    "recoverable_accuracy": Metric(lambda r: r.recoverable if r.graded else None),
    "macro_f1": Metric(_accuracy, "f1"),
    "field_accuracy": _of_fields(()),
    **{name: _of_items(name, "") for name in _OF_ITEMS},
    "fabrication_rate": Metric(lambda r: r.fabricated, needs="registries"),
    "grounded_rate": Metric(lambda r: r.grounded, fixed_denominator=False, needs="ground"),
    "abstain_recall": Metric(abstained_rightly, needs="abstain"),
    "false_abstain_rate": Metric(lambda r: r.abstained if r.should_abstain is False else None, needs="abstain"),
    "abstain_discrimination": Metric(
        lambda r: abstained_rightly(r) if r.should_abstain else answered(r), "discrimination", needs="abstain"
    ),
    "answered_accuracy": Metric(lambda r: _accuracy(r) if gave_an_answer(r) else None, fixed_denominator=False),
    "coverage": Metric(gave_an_answer),
    **{name: _of_forecasts(statistic) for name, statistic in _OF_FORECASTS.items()},
    "override_rate": Metric(lambda r: bool(r.overridden), lacks=lambda r: r.overridden is None),
    "latency_p50": _latency(50),
    "latency_p95": _latency(95),
    "mean_cost": Metric(lambda r: _exact(r.cost), "mean", lacks=lambda r: r.cost is None),
    "label_rate": Metric(lambda r: r.label is not None, needs="score"),
    "mean_attempts": Metric(lambda r: r.attempts, "mean"),
    "mean_tokens": Metric(lambda r: r.tokens, "mean"),
    "regressions": Metric(_accuracy, "regressions"),
}


def metric_named(name: str, at: str | None = None, label: str | None = None) -> Metric:
    """A name that is not built in is a plugin's metric: the mean of the scores that the results carry."""
    if name not in METRICS:
        return Metric(lambda r: _exact(r.measures.get(name)), "mean")
    if name == "label_rate":
        return Metric(lambda r: r.label == label, needs="score")
    if name in _OF_ITEMS:
        return _of_items(name, at or "")
    if name in _OF_FORECASTS:
        return _of_forecasts(_OF_FORECASTS[name], at)
    if name == "field_accuracy":
        return _of_fields(pointer.parse(at or ""))
    return METRICS[name] if at is None else Metric(_accuracy_at(pointer.parse(at)), METRICS[name].kind)


def _accuracy_at(steps: pointer.Steps) -> Callable[[Result], bool | None]:
    def score(result: Result) -> bool | None:
        if not (
            result.graded
            and (operators.expected_at(result.expect, steps) or operators.expects_no_item(result.expect, steps))
        ):
            return None
        return result.valid and not any(pointer.overlaps(steps, pointer.parse(m.pointer)) for m in result.mismatches)

    return score
