"""The figures that are no mean of scores, worked out exactly."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from fractions import Fraction

_BINS = 10

Forecast = tuple[float, bool]
"""An answer's probability, and whether it was right."""


def auroc(forecasts: Sequence[Forecast]) -> Fraction | None:
    """The share of pairs of a right and a wrong answer in which the right one is more probable. A tie counts half."""
    right, wrong = (sorted(p for p, is_right in forecasts if is_right == side) for side in (True, False))
    if not (right and wrong):
        return None
    return Fraction(sum(bisect_left(wrong, p) + bisect_right(wrong, p) for p in right), 2 * len(right) * len(wrong))


def calibration_error(forecasts: Sequence[Forecast]) -> Fraction | None:
    """The gap between mean probability and accuracy in each of ten equal bins, weighed by the bin's answers."""
    gaps = [Fraction(0)] * _BINS
    for probability, is_right in forecasts:
        exact = Fraction(repr(probability))
        gaps[min(int(exact * _BINS), _BINS - 1)] += exact - is_right
    return Fraction(sum(map(abs, gaps))) / len(forecasts) if forecasts else None


def percentile(values: Sequence[float], percent: int) -> Fraction | None:
    """The smallest of the values that at least this many percent of them do not exceed."""
    return Fraction(repr(sorted(values)[math.ceil(len(values) * percent / 100) - 1])) if values else None
