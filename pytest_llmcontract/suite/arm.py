"""An arm: one way of getting outputs for a suite's cases."""

from dataclasses import dataclass

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.loading.config import ArmConfig, Decoding, Mode
from pytest_llmcontract.values import Case, Message, Model

BASELINE = "baseline"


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

    def messages(self, case: Case) -> list[Message]:
        return self.contract.messages(case.input, case.place)


def baseline_arm(name: str) -> str:
    """The name under which the baseline's outputs for an arm are kept."""
    return f"{name}@{BASELINE}"
