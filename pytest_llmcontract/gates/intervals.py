"""Two-sided score intervals. Counts may be fractions, since a case with several samples scores its mean.

SciPy's Wilson interval takes whole counts only, and it has neither Tango's nor Newcombe's.
"""

import math
from statistics import NormalDist

Interval = tuple[float, float]

DEFAULT_LEVEL = 0.95


def _z(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def wilson(count: float, n: float, level: float = DEFAULT_LEVEL) -> Interval:
    z = _z(level)
    centre = count + z * z / 2
    spread = z * math.sqrt(max(0.0, count * (n - count) / n) + z * z / 4)
    return (
        0.0 if count <= 0 else (centre - spread) / (n + z * z),
        1.0 if count >= n else (centre + spread) / (n + z * z),
    )


def newcombe(
    count: float,
    n: float,
    other_count: float,
    other_n: float,
    level: float = DEFAULT_LEVEL,
    correction: float = 0,
    correlation: float = 0,
) -> Interval:
    """For the first rate less the other. A `correction` of 0.5 is the one for continuity."""

    def combined(one: float, other: float) -> float:
        return math.sqrt(one * one + other * other - 2 * correlation * one * other)

    def reach(hits: float, size: float) -> Interval:
        rate = hits / size
        return rate - wilson(hits - correction, size, level)[0], wilson(hits + correction, size, level)[1] - rate

    (down, up), (other_down, other_up) = reach(count, n), reach(other_count, other_n)
    difference = count / n - other_count / other_n
    return difference - combined(down, other_up), difference + combined(up, other_down)


def tango(gained: float, lost: float, n: float, level: float = DEFAULT_LEVEL) -> Interval:
    """For (gained - lost) / n, on the same cases."""
    return _tango_low(gained, lost, n, _z(level)), -_tango_low(lost, gained, n, _z(level))


def _tango_low(gained: float, lost: float, n: float, z: float) -> float:
    from scipy.optimize import brentq

    def excess(difference: float) -> float:
        # The likeliest share of lost cases, were `difference` the truth.
        linear = (2 * n - gained + lost) * difference - gained - lost
        lost_share = (math.sqrt(max(0.0, linear**2 + 8 * n * lost * difference * (1 - difference))) - linear) / (4 * n)
        variance = n * (2 * lost_share + difference * (1 - difference))
        return gained - lost - n * difference - z * math.sqrt(max(0.0, variance))

    # At the estimate itself the variance can be zero, which would be a false root.
    start = (gained - lost) / n - 1e-10
    return -1.0 if start <= -1 else float(brentq(excess, -1, start, xtol=1e-12))


def mcnemar(gained: float, lost: float) -> float:
    """The exact two-sided p. The beta function carries the binomial tail over to fractions of cases."""
    from scipy.special import betainc

    return min(1.0, 2 * float(betainc(max(gained, lost), min(gained, lost) + 1, 0.5))) if gained + lost else 1.0


def clopper_pearson(count: float, n: float, level: float) -> Interval:
    """The exact interval. At very high levels, Wilson's is too narrow on the side that faces 0 or 1."""
    from scipy.special import betaincinv

    tail = (1 - level) / 2
    return (
        0.0 if count <= 0 else float(betaincinv(count, n - count + 1, tail)),
        1.0 if count >= n else float(betaincinv(count + 1, n - count, 1 - tail)),
    )
