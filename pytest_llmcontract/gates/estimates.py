"""A metric's value over some results, and its interval.

The value pools all the outputs that the metric counts. The interval takes all outputs of one cluster as a single
piece of evidence. A case that shares no cluster is a cluster of its own, with all its samples.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from operator import attrgetter, mul

from pytest_llmcontract.contract import operators
from pytest_llmcontract.gates import intervals
from pytest_llmcontract.gates.metrics import Exact, Metric, Scorer, abstained_rightly, answered
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.values import Result

IntervalAt = Callable[[float, float], intervals.Interval]
"""The interval at a level, were there this many times as many cases, with the same rates."""


@dataclass(frozen=True)
class Estimate:
    value: Fraction
    n: int
    """The cases counted."""
    interval_at: IntervalAt | None = None
    cautious_at: IntervalAt | None = None
    """A wider one to decide by, where the usual one lets too many through."""
    clusters: int | None = None
    """Given where there are fewer clusters than cases."""
    outputs: int | None = None
    """Given where cases count with different numbers of samples. For a ratio, the items or fields counted."""
    exact_at: IntervalAt | None = None
    """For a rate, one that also holds at the very high levels that a correction for many tries leads to."""

    def interval(self, level: float = intervals.DEFAULT_LEVEL) -> intervals.Interval | None:
        return self.interval_at(level, 1) if self.interval_at else None


def kish(sizes: Collection[int]) -> float:
    """Kish's effective sample size: the number of clusters if they are equal, and fewer if some weigh more."""
    return sum(sizes) ** 2 / sum(map(mul, sizes, sizes)) if sizes else 0


@dataclass(frozen=True)
class Tally:
    total: Exact
    by_case: Mapping[str, int]
    by_cluster: Mapping[str, int]
    """How many outputs were counted in each."""

    @property
    def mean(self) -> Fraction:
        return Fraction(self.total) / sum(self.by_case.values())

    @cached_property
    def effective_n(self) -> float:
        return kish(self.by_cluster.values())

    @cached_property
    def correction(self) -> float:
        """A continuity correction for unequal clusters, where one large cluster can move the value by a long step.

        It is half of that step, counted in effective cases, and fades to nothing as the sizes become equal.
        """
        sizes, n = self.by_cluster.values(), self.effective_n
        return 0.5 * max(sizes) / sum(sizes) * n * math.sqrt(max(0.0, 1 - n / len(sizes)))

    @property
    def clusters(self) -> int | None:
        return len(self.by_cluster) if len(self.by_cluster) < len(self.by_case) else None


def tally(results: Sequence[Result], scorer: Scorer) -> Tally:
    scores = list(map(scorer, results))
    counted = [result for result, score in zip(results, scores, strict=True) if score is not None]
    by_case = Counter([result.case for result in counted])
    clustered = any(map(attrgetter("cluster"), counted))
    by_cluster = Counter(map(cluster_of, counted)) if clustered else by_case
    return Tally(sum(filter(None, scores)), by_case, by_cluster)


def part_sums(results: Iterable[Result], metric: Metric, group: Callable[[Result], str]) -> dict[str, tuple[int, int]]:
    """For each case or cluster that has any, a ratio's right parts and all its parts."""
    assert metric.parts
    sums: dict[str, tuple[int, int]] = {}
    for result in results:
        if (parts := metric.parts(result)) and parts[1]:
            right, total = sums.get(name := group(result), (0, 0))
            sums[name] = right + parts[0], total + parts[1]
    return sums


def case_of(result: Result) -> str:
    return result.case


def cluster_of(result: Result) -> str:
    return result.cluster or result.case


def ratio_tally(results: Sequence[Result], metric: Metric) -> Tally:
    """A case's items may all stand or fall together, so it counts as a cluster of that size."""
    cases = part_sums(results, metric, case_of)
    clusters = part_sums(results, metric, cluster_of) if any(map(attrgetter("cluster"), results)) else cases
    sizes = [{name: total for name, (_, total) in sums.items()} for sums in (cases, clusters)]
    return Tally(sum(right for right, _ in cases.values()), *sizes)


def ratio_changes(
    own: Mapping[str, tuple[int, int]], other: Mapping[str, tuple[int, int]]
) -> tuple[Fraction, Fraction, dict[str, int]]:
    """The difference of two ratios as what clusters gained and lost, with each cluster's size.

    Each cluster's share is its influence on the difference (the delta method). Where both sides count the same parts,
    that is just its change in right ones.
    """
    (right, total), (other_right, other_total) = (map(sum, zip(*side.values(), strict=True)) for side in (own, other))
    # Whole numbers over one denominator, so that the two shares differ by exactly the difference.
    scale, difference = (total * other_total) ** 2 * (total + other_total), right * other_total - other_right * total
    gained = lost = 0
    sizes = {}
    for name in {**own, **other}:
        (hits, size), (other_hits, other_size) = own.get(name, (0, 0)), other.get(name, (0, 0))
        influence = (hits * total - right * size) * other_total**2 - (
            other_hits * other_total - other_right * other_size
        ) * total**2
        sizes[name] = size + other_size
        share = influence * (total + other_total) + difference * total * other_total * sizes[name]
        gained, lost = gained + max(share, 0), lost + max(-share, 0)
    spare = max(0, gained + lost - scale)
    return Fraction(2 * gained - spare, 2 * scale), Fraction(2 * lost - spare, 2 * scale), sizes


def case_scores(results: Iterable[Result], scorer: Scorer) -> dict[str, Exact]:
    """With several samples, a case's score is their mean."""
    samples: dict[str, list[Exact]] = {}
    for result in results:
        if (score := scorer(result)) is not None:
            samples.setdefault(result.case, []).append(score)
    return {case: +own[0] if len(own) == 1 else Fraction(sum(own)) / len(own) for case, own in samples.items()}


def rate(value: Fraction, counted: Tally, least_correction: float = 0) -> Estimate:
    size = counted.effective_n

    def interval(level: float, times: float, correction: float = 0) -> intervals.Interval:
        n = size * times
        hits = float(value) * n
        return intervals.wilson(hits - correction, n, level)[0], intervals.wilson(hits + correction, n, level)[1]

    correction = max(least_correction, counted.correction)
    cautious = partial(interval, correction=correction) if correction else None

    def exact(level: float, times: float) -> intervals.Interval:
        return intervals.clopper_pearson(float(value) * size * times, size * times, level)

    return dataclasses.replace(_mean(value, counted), interval_at=interval, cautious_at=cautious, exact_at=exact)


def ratio(value: Fraction, counted: Tally) -> Estimate:
    # Uncorrected, it passes up to 5% of the candidates that are exactly at the threshold, on 50 cases.
    return dataclasses.replace(rate(value, counted, 0.5), outputs=sum(counted.by_case.values()))


def paired(gained: Exact, lost: Exact, counted: Tally) -> Estimate:
    """`gained` and `lost` are shares of all the cases."""
    size = counted.effective_n

    def interval(level: float, times: float, correction: float = 0) -> intervals.Interval:
        n = size * times
        low, high = intervals.tango(float(gained) * n, float(lost) * n, n, level)
        return low - correction / n, high + correction / n

    cautious = partial(interval, correction=counted.correction) if counted.correction else None
    return Estimate(Fraction(gained - lost), len(counted.by_case), interval, cautious, counted.clusters)


def discrimination(recall: Fraction, should: Tally, answering: Fraction, others: Tally) -> Estimate:
    one, other = should.by_cluster, others.by_cluster
    # A cluster that holds both kinds of case may lift both rates at once. This is the most that it can.
    overlap = sum(size * other.get(name, 0) for name, size in one.items())
    correlation = -overlap / math.hypot(*one.values()) / math.hypot(*other.values())
    sizes = should.effective_n, others.effective_n

    def interval(level: float, times: float, correction: float = 0) -> intervals.Interval:
        n, other_n = (size * times for size in sizes)
        counts = float(recall) * n, n, float(1 - answering) * other_n, other_n
        return intervals.newcombe(*counts, level, correction, correlation)

    cases, clusters = len(should.by_case) + len(others.by_case), len({*one, *other})
    # Uncorrected, it passes up to 7% of the candidates that are exactly at the threshold, on 50 cases.
    cautious = partial(interval, correction=max(0.5, should.correction, others.correction))
    return Estimate(recall + answering - 1, cases, interval, cautious, clusters if clusters < cases else None)


def estimate(metric: Metric, results: Sequence[Result], at: str | None = None) -> Estimate | None:
    """None where there is nothing to count, as when the model did not run."""
    if all(result.outcome == "error" for result in results):
        return None
    if metric.lacks and any(map(metric.lacks, results)):
        return None
    if metric.statistic:
        taken = [result for result in results if metric.scorer(result) is not None]
        value = metric.statistic(taken)
        return None if value is None else Estimate(value, len({result.case for result in taken}))
    if metric.kind == "f1":
        return _macro_f1(metric, results, pointer.parse(at or ""))
    if metric.kind == "ratio":
        counted = ratio_tally(results, metric)
        if not counted.by_case:
            return None
        return ratio(counted.mean, counted)
    if metric.kind == "discrimination":
        should, others = both_sides(results)
        return discrimination(should.mean, should, others.mean, others) if should.by_case and others.by_case else None
    if not (counted := tally(results, metric.scorer)).by_case:
        return None
    return (_mean if metric.kind == "mean" else rate)(counted.mean, counted)


def both_sides(results: Sequence[Result]) -> tuple[Tally, Tally]:
    """The cases that should abstain, and those that should answer."""
    return tally(results, abstained_rightly), tally(results, answered)


def _mean(value: Fraction, counted: Tally) -> Estimate:
    sizes = counted.by_case.values()
    return Estimate(value, len(sizes), clusters=counted.clusters, outputs=sum(sizes) if len(set(sizes)) > 1 else None)


def classes(result: Result, steps: pointer.Steps, *, right: bool) -> tuple[str, str | None]:
    """The expected class and the predicted one. An output that is not valid predicts none."""
    options = [
        "(absent)" if operators.is_absent(o) else jsontext.dumps(o) for o in operators.expected_at(result.expect, steps)
    ] or ["(absent)"]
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
