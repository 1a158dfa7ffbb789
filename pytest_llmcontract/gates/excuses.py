"""Which misses the gates count, so that they need not fail a test of their own."""

import dataclasses
from collections.abc import Sequence

from pytest_llmcontract.gates.gate_result import metric_of, selects
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.loading.tags import tag_values
from pytest_llmcontract.values import Case, Result

_ON_EVERY_OUTPUT = ("accuracy", "macro_f1", "regressions", "field_accuracy", "precision", "recall", "f1")
# These leave an invalid output out, or forgive it, so that takes a validity gate beside them.
_ON_VALID_OUTPUTS = ("correct_given_valid", "answered_accuracy", "recoverable_accuracy")


def covers_miss(gates: Sequence[GateConfig], miss: Result) -> bool:
    """Whether one of these gates scores this output as a miss."""
    counting = [gate for gate in gates if gate.arm == miss.arm and selects(gate, miss.tags)]
    has_coverage = any(gate.metric == "coverage" for gate in counting)
    has_validity = has_coverage or any(gate.metric == "validity" for gate in counting)
    if has_coverage and miss.abstained:
        return True
    if not miss.graded:
        return has_validity
    if not miss.valid and any(gate.metric in _ON_VALID_OUTPUTS for gate in counting) and has_validity:
        return True
    metrics = _ON_EVERY_OUTPUT + (_ON_VALID_OUTPUTS if miss.valid else ())
    return any(gate.metric in metrics and metric_of(gate).scorer(miss) == 0 for gate in counting)


def covers_every_miss(gates: Sequence[GateConfig], case: Case, arm: str) -> bool:
    invalid = Result(case.id, arm, 0, "", "invalid", graded=case.graded, expect=case.expect, tags=tag_values(case.tags))
    if not covers_miss(gates, invalid):
        return False
    # With no field named as wrong, this stands for a miss in any field that no gate has as its `at`.
    return all(
        covers_miss(gates, dataclasses.replace(invalid, outcome="wrong", abstained=each)) for each in (True, False)
    )
