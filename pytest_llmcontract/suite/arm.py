"""An arm: one way of getting outputs for a suite's cases."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.loading.config import ArmConfig, Decoding, Mode
from pytest_llmcontract.values import Case, Message, Model

BASELINE = "baseline"


Measure = Literal["probability", "override", "latency", "cost"]
"""What not every generation has."""
MEASURE_OF: dict[str, Measure] = {
    "auroc": "probability",
    "calibration_error": "probability",
    "override_rate": "override",
    "latency_p50": "latency",
    "latency_p95": "latency",
    "mean_cost": "cost",
}
"""By the metric that needs it."""


@dataclass(frozen=True)
class Arm:
    name: str
    mode: Mode
    contract: Contract
    model: Model | None
    decoding: Decoding
    engine: str | None
    attempts: int
    written: ArmConfig
    """The keys that the arm itself gives. It inherits the rest."""
    needs: frozenset[Measure] = frozenset()

    def needing(self, *measures: Measure) -> "Arm":
        return dataclasses.replace(self, needs=self.needs.union(measures))

    def messages(self, case: Case) -> list[Message]:
        return self.contract.messages(case.input, case.place)


def baseline_arm(name: str) -> str:
    """The name under which the baseline's outputs for an arm are kept."""
    return f"{name}@{BASELINE}"
