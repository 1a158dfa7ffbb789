"""A gate's thresholds, compared exactly: 7 of 10 meets `min: 0.7`."""

import operator
from collections.abc import Callable
from fractions import Fraction

from pytest_llmcontract.gates.estimates import Estimate
from pytest_llmcontract.gates.intervals import Interval
from pytest_llmcontract.loading.config import GateConfig

SIGNS = {"min": ">=", "above": ">", "max": "<=", "below": "<"}
LOWER = ("min", "above")
_TESTS: dict[str, Callable[[Fraction | float, Fraction], bool]] = {
    "min": operator.ge,
    "above": operator.gt,
    "max": operator.le,
    "below": operator.lt,
}


class AppliedGate(GateConfig):
    """A gate as a run decides it, and as summary.json records it."""

    tries: int = 1
    """How many chances to pass its confidence has been raised for."""


def bounds(gate: GateConfig) -> dict[str, Fraction]:
    return {key: Fraction(repr(float(value))) for key in SIGNS if (value := getattr(gate, key)) is not None}


def within(gate: GateConfig, low: Fraction | float, high: Fraction | float) -> bool:
    return all(_TESTS[key](low if key in LOWER else high, limit) for key, limit in bounds(gate).items())


def holds(gate: GateConfig, estimate: Estimate, times: float = 1) -> bool:
    """Whether the gate passes: on the interval if it asks for confidence, and otherwise on the value."""
    if gate.confidence is None:
        return within(gate, estimate.value, estimate.value)
    return within(gate, *deciding_interval(gate, estimate, times))


def deciding_interval(gate: GateConfig, estimate: Estimate, times: float = 1) -> Interval:
    assert estimate.interval_at and gate.confidence
    low, high = (estimate.cautious_at or estimate.interval_at)(gate.confidence, times)
    if estimate.exact_at and isinstance(gate, AppliedGate) and gate.tries > 1:
        exact_low, exact_high = estimate.exact_at(gate.confidence, times)
        return min(low, exact_low), max(high, exact_high)
    return low, high


def margin(gate: GateConfig, value: float) -> float:
    """How far inside its nearest threshold a value is."""
    return min(
        (float(value - limit) * (1 if key in LOWER else -1) for key, limit in bounds(gate).items()),
        default=value,
    )


def for_one_of(tries: int, gate: GateConfig) -> GateConfig:
    """Bonferroni's correction: so many tries together pass by luck no more often than one alone would."""
    if gate.confidence is None:
        return gate
    raised = {"confidence": min(round(1 - (1 - gate.confidence) / tries, 12), 1 - 1e-12), "tries": tries}
    return AppliedGate.model_validate(gate.given() | raised)
