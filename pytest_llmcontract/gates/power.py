"""How much a suite of this size can tell."""

import bisect

from pytest_llmcontract.gates import intervals
from pytest_llmcontract.gates.bounds import holds
from pytest_llmcontract.gates.estimates import Estimate
from pytest_llmcontract.loading.config import GateConfig

MOST_CASES = 1_000_000


def cases_needed(gate: GateConfig, estimate: Estimate) -> int | None:
    """The fewest cases at which the same rates would pass. None if that is more than a million."""
    sizes = range(estimate.n, MOST_CASES + 1)
    index = bisect.bisect_left(sizes, True, key=lambda n: holds(gate, estimate, n / estimate.n))
    return sizes[index] if index < len(sizes) else None


def detectable_drop(gained: float, lost: float, n: float, level: float) -> float | None:
    """The smallest drop whose interval would lie below zero, with as many cases flipping both ways as now."""
    both_ways = min(gained, lost)
    drops = range(int(n - 2 * both_ways) + 1)
    index = bisect.bisect_left(drops, True, key=lambda d: intervals.tango(both_ways, both_ways + d, n, level)[1] < 0)
    return drops[index] / n if index < len(drops) else None
