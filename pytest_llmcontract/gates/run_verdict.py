"""The run's verdict, and the exit code that follows from it. Nothing else decides either."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

ItemKind = Literal[
    "expectations", "round_trip", "judge", "registration", "case", "gate", "user_test", "baseline_update"
]
Status = Literal[
    "passed",
    "excused",  # A miss that a gate counts, a control arm's miss, or a known failure.
    "excluded",
    "not_needed",  # The verdict was sure without it.
    "first_baseline",  # A gate with nothing to compare with, in the run that records its baseline.
    "failed",
    "error",
    "deselected",  # Left out by the user's choice.
    "not_run",  # Left out for any other reason.
]
Verdict = Literal["pass", "measured", "fail", "incomplete"]


def case_name(case: str, arm: str) -> str:
    return f"case[{case}-{arm}]"


class ItemOutcome(NamedTuple):
    name: str
    kind: ItemKind
    status: Status
    required: bool = True
    message: str = ""
    bounded: bool = False
    """Whether it is a gate with a bound."""
    missed: bool = False
    """Whether it is a gate, and the arm under test has a miss among the counted cases."""

    @property
    def red(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def missing(self) -> bool:
        return self.required and self.status in ("deselected", "not_run")


@dataclass(frozen=True)
class RunVerdict:
    verdict: Verdict
    exit_code: Literal[0, 1]


def decide_run(outcomes: Sequence[ItemOutcome], problems: Sequence[str] = ()) -> RunVerdict:
    """`outcomes` must hold every required item. `problems` kept the run as a whole from being complete."""
    if any(outcome.red for outcome in outcomes):
        return RunVerdict("fail", 1)
    missing = [outcome for outcome in outcomes if outcome.missing]
    # Only a red gate makes a required item needless.
    lost = [outcome for outcome in outcomes if outcome.required and outcome.status in ("not_run", "not_needed")]
    if problems or not outcomes or lost:
        return RunVerdict("incomplete", 1)
    if missing:
        return RunVerdict("incomplete", 0)
    only_measured = any(each.missed for each in outcomes) and not any(each.bounded for each in outcomes)
    not_compared = any(outcome.status == "first_baseline" for outcome in outcomes)
    return RunVerdict("measured" if only_measured or not_compared else "pass", 0)
