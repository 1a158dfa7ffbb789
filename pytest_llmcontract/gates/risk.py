"""Chooses `abstain.below` so that few of the answers that remain are wrong. The method is Learn-then-Test.

Thresholds are tested from the highest down, each by an exact binomial test of "more than `risk` of the answers are
wrong". The error rate that the confidence allows is shared among a few starting points. A test that succeeds hands its
share on to the next one, and one that fails loses it. So one wrong answer near the top does not end the search, and
trying many thresholds does not make a false promise likelier.
"""

import bisect
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_llmcontract.gates.estimates import cluster_of
from pytest_llmcontract.gates.metrics import gave_an_answer
from pytest_llmcontract.grading.certainty import probability_at
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.values import Result

# Fixed before any data is seen. They are finer near 1, where a model's probabilities crowd, and near 0, for long texts.
_ENDS = [(digit, power) for power in range(3, 8) for digit in range(1, 10)]
THRESHOLDS = sorted(
    {
        *(percent / 100 for percent in range(101)),
        *(round(1 - digit / 10**power, power) for digit, power in _ENDS),
        *(digit / 10**power for digit, power in _ENDS),
    },
    reverse=True,
)
# Each further start takes this many times the answers.
_GROWTH = 2
_MOST_STARTS = 4
# The rest is kept in hand, since the starts follow the sample, and clusters are allowed for only roughly.
_SPENT = 0.8
_MOST_CASES = 1_000_000


@dataclass(frozen=True)
class Point:
    """What one threshold leaves."""

    below: float
    answers: int
    wrong: int
    effective: float
    """How many independent answers they are worth, where samples or clusters tie some together."""
    outputs: int

    @property
    def risk(self) -> float:
        return self.wrong / self.answers

    @property
    def coverage(self) -> float:
        return self.answers / self.outputs


def has_an_answer(result: Result) -> bool:
    """Whether the model gave one, even if today's threshold withholds it."""
    return bool(result.withheld) or gave_an_answer(result)


def risk_curve(results: Sequence[Result], at: Steps) -> list[Point]:
    """From the highest threshold that leaves an answer, down to 0. Empty if an answer has no probability."""
    graded = [result for result in results if result.role == "counted" and result.graded]
    answers: list[tuple[float, bool, str]] = []
    for result in filter(has_an_answer, graded):
        if (probability := probability_at(at, result.value, result.probability, result.probabilities)) is None:
            return []
        answers.append((probability, (result.withheld or result.outcome) != "correct", cluster_of(result)))
    answers.sort()
    points: list[Point] = []
    sizes: Counter[str] = Counter()
    taken = wrong = squares = 0
    for below in THRESHOLDS:
        while answers and answers[-1][0] >= below:
            _, is_wrong, cluster = answers.pop()
            taken, wrong, squares = taken + 1, wrong + is_wrong, squares + 2 * sizes[cluster] + 1
            sizes[cluster] += 1
        if taken:
            points.append(Point(below, taken, wrong, taken**2 / squares, len(graded)))
    return points


def lowest_safe(curve: Sequence[Point], risk: float, confidence: float, times: float = 1) -> Point | None:
    """None if no threshold can be promised. `times` pretends that there are that many times the cases."""
    from scipy.special import betainc

    allowed = _SPENT * (1 - confidence)
    starts = _starts([point.effective * times for point in curve], risk, allowed)
    found, level = None, 0.0
    for index, point in enumerate(curve):
        level += starts.count(index) * allowed / len(starts) if starts else 0
        size = point.effective * times
        wrong = point.risk * size
        # The binomial tail, which the beta function carries over to fractions of cases.
        if level and point.risk < risk and betainc(size - wrong, wrong + 1, 1 - risk) <= level:
            found = point
        else:
            level = 0
    return found


def _starts(sizes: Sequence[float], risk: float, allowed: float) -> list[int]:
    """They follow from the numbers of answers alone, and never from which answers are wrong."""
    most = max(sizes, default=0)
    for count in range(_MOST_STARTS, 0, -1):
        # With fewer answers than this, a test fails even if all are right.
        fewest = math.log(allowed / count) / math.log1p(-risk)
        if fewest * _GROWTH ** (count - 1) <= most:
            wanted = [fewest * (most / fewest) ** (step / count) for step in range(count)]
            return [next(n for n, size in enumerate(sizes) if size >= min(each, most)) for each in wanted]
    return []


def cases_needed(curve: Sequence[Point], cases: int, risk: float, confidence: float) -> int | None:
    """About how many cases would give a threshold, at the same rates. None if no number up to a million would."""
    sizes = range(cases + 1, _MOST_CASES + 1)
    index = bisect.bisect_left(sizes, True, key=lambda n: lowest_safe(curve, risk, confidence, n / cases) is not None)
    return sizes[index] if index < len(sizes) else None
