"""What each metric counts. The case is the unit: with several samples, its score is their mean."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Literal

from pytest_llmcontract.contract import compare
from pytest_llmcontract.gates import intervals
from pytest_llmcontract.languages import jsontext, pointer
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


def _accuracy(result: Result) -> bool | None:
    return result.correct if result.graded else None


def _answered(result: Result) -> bool | None:
    return result.valid and not result.abstained if result.should_abstain is False else None


def _abstain_recall(result: Result) -> bool | None:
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
    "abstain_recall": Metric(_abstain_recall, needs="abstain"),
    "false_abstain_rate": Metric(lambda r: r.abstained if r.should_abstain is False else None, needs="abstain"),
    "abstain_discrimination": Metric(
        lambda r: _abstain_recall(r) if r.should_abstain else _answered(r), "discrimination", needs="abstain"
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


def case_scores(results: Iterable[Result], scorer: Scorer) -> dict[str, Exact]:
    samples: dict[str, list[Exact]] = {}
    for result in results:
        if (score := scorer(result)) is not None:
            samples.setdefault(result.case, []).append(score)
    return {case: +own[0] if len(own) == 1 else Fraction(sum(own)) / len(own) for case, own in samples.items()}


@dataclass(frozen=True)
class Estimate:
    value: Fraction
    n: int
    interval_at: Callable[[float, float], intervals.Interval] | None = None
    """The interval at a level, were there this many times as many cases, with the same rates."""
    cautious_at: Callable[[float, float], intervals.Interval] | None = None
    """A wider one to decide by, where the usual one lets too many through."""

    def interval(self, level: float = intervals.DEFAULT_LEVEL) -> intervals.Interval | None:
        return self.interval_at(level, 1) if self.interval_at else None


def rate(count: Exact, n: int) -> Estimate:
    return Estimate(
        Fraction(count) / n, n, lambda level, times: intervals.wilson(float(count) * times, n * times, level)
    )


def paired(gained: Exact, lost: Exact, n: int) -> Estimate:
    def interval(level: float, times: float) -> intervals.Interval:
        return intervals.tango(float(gained) * times, float(lost) * times, n * times, level)

    return Estimate(Fraction(gained - lost) / n, n, interval)


def discrimination(abstained: Exact, should: int, answered: Exact, others: int) -> Estimate:
    def interval(level: float, times: float, correction: float = 0) -> intervals.Interval:
        counts = (float(abstained), should, float(others - answered), others)
        hits, n, misses, other_n = (count * times for count in counts)
        return intervals.newcombe(hits, n, misses, other_n, level, correction)

    # Uncorrected, it passes up to 7% of the candidates that are exactly at the threshold, on 50 cases.
    value = Fraction(abstained) / should + Fraction(answered) / others - 1
    return Estimate(value, should + others, interval, partial(interval, correction=0.5))


def estimate(metric: Metric, results: Sequence[Result], at: str | None = None) -> Estimate | None:
    """None where there is nothing to count."""
    if metric.kind == "f1":
        return _macro_f1(metric, results, pointer.parse(at or ""))
    if metric.kind == "discrimination":
        should, others = case_scores(results, _abstain_recall), case_scores(results, _answered)
        if not (should and others):
            return None
        return discrimination(sum(should.values()), len(should), sum(others.values()), len(others))
    scores = case_scores(results, metric.scorer)
    if not scores:
        return None
    total = sum(scores.values())
    return Estimate(Fraction(total) / len(scores), len(scores)) if metric.kind == "mean" else rate(total, len(scores))


def classes(result: Result, steps: pointer.Steps, *, right: bool) -> tuple[str, str | None]:
    """The expected class and the predicted one. An output that is not valid predicts none."""
    options = [
        "(absent)" if compare.is_absent(o) else jsontext.dumps(o) for o in compare.expected_at(result.expect, steps)
    ]
    found = next((jsontext.dumps(value) for _, value in pointer.find(result.answer, steps)), "(absent)")
    if right:
        return (found, found) if found in options else (options[0], options[0])
    return options[0], found if result.valid else None


def _macro_f1(metric: Metric, results: Sequence[Result], steps: pointer.Steps) -> Estimate | None:
    counted = [(result, right) for result in results if (right := metric.scorer(result)) is not None]
    if not counted:
        return None
    pairs = [classes(result, steps, right=bool(right)) for result, right in counted]
    hits = Counter(expected for (expected, _), (_, right) in zip(pairs, counted, strict=True) if right)
    mentions = Counter(name for pair in pairs for name in pair if name is not None)
    mean = sum(Fraction(2 * hits[name], count) for name, count in mentions.items()) / len(mentions)
    return Estimate(Fraction(mean), len({result.case for result, _ in counted}))
