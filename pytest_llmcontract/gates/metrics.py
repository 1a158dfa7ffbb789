"""What each metric counts."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from pytest_llmcontract.contract import compare
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.values import Result

Exact = int | Fraction
Scorer = Callable[[Result], Exact | None]
"""An output's score, or None if the metric does not count that output."""


@dataclass(frozen=True)
class Metric:
    scorer: Scorer
    kind: Literal["rate", "mean", "discrimination", "f1", "regressions"] = "rate"
    fixed_denominator: bool = True
    """Whether the cases alone decide what is counted, so that two arms pair up."""
    needs: Literal["abstain", "registries", "ground", "score"] | None = None

    def can_count(self, contract: Contract) -> bool:
        has = {"abstain": contract.abstain, "registries": contract.registries, "score": contract.score, None: True}
        return any(each.ground for each in contract.registries) if self.needs == "ground" else bool(has[self.needs])


def _accuracy(result: Result) -> bool | None:
    return result.correct if result.graded else None


def answered(result: Result) -> bool | None:
    return result.valid and not result.abstained if result.should_abstain is False else None


def abstained_rightly(result: Result) -> bool | None:
    return result.abstained if result.should_abstain else None


METRICS = {
    "parse_rate": Metric(lambda r: r.valid or r.outcome == "invalid"),
    "validity": Metric(lambda r: r.valid),
    "truncation_rate": Metric(lambda r: r.outcome == "truncated"),
    "accuracy": Metric(_accuracy),
    "correct_given_valid": Metric(lambda r: _accuracy(r) if r.valid else None, fixed_denominator=False),
    "recoverable_accuracy": Metric(lambda r: r.recoverable if r.graded else None),
    "macro_f1": Metric(_accuracy, "f1"),
    "fabrication_rate": Metric(lambda r: r.fabricated, needs="registries"),
    "grounded_rate": Metric(lambda r: r.grounded, fixed_denominator=False, needs="ground"),
    "abstain_recall": Metric(abstained_rightly, needs="abstain"),
    "false_abstain_rate": Metric(lambda r: r.abstained if r.should_abstain is False else None, needs="abstain"),
    "abstain_discrimination": Metric(
        lambda r: abstained_rightly(r) if r.should_abstain else answered(r), "discrimination", needs="abstain"
    ),
    "answered_accuracy": Metric(
        lambda r: _accuracy(r) if r.valid and not r.abstained else None, fixed_denominator=False
    ),
    "label_rate": Metric(lambda r: r.label is not None, needs="score"),
    "mean_attempts": Metric(lambda r: r.attempts, "mean"),
    "mean_tokens": Metric(lambda r: r.tokens, "mean"),
    "regressions": Metric(_accuracy, "regressions"),
}


def metric_named(name: str, at: str | None = None, label: str | None = None) -> Metric:
    """A name that is not built in is a plugin's metric: the mean of the scores that the results carry."""
    if name not in METRICS:
        return Metric(lambda r: None if (s := r.measures.get(name)) is None else Fraction(repr(s)), "mean")
    if name == "label_rate":
        return Metric(lambda r: r.label == label, needs="score")
    return METRICS[name] if at is None else Metric(_field_accuracy(pointer.parse(at)), METRICS[name].kind)


def _field_accuracy(steps: pointer.Steps) -> Scorer:
    def score(result: Result) -> bool | None:
        if not result.graded or not compare.expected_at(result.expect, steps):
            return None
        return result.valid and not any(pointer.overlaps(steps, pointer.parse(m.pointer)) for m in result.mismatches)

    return score
