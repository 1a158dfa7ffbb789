"""What `llmcontract compare` knows of each candidate, and which one it recommends."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.gates.run_verdict import Verdict


@dataclass(frozen=True)
class Candidate:
    name: str
    verdict: Verdict
    problems: Sequence[str] = ()
    """Why it did not pass."""
    did_run: bool = True
    accuracy: GateResult | None = None
    difference: GateResult | None = None
    """Its accuracy less the first candidate's, on the same cases."""
    latency: float | None = None
    """The median, in seconds."""
    tokens_per_second: float | None = None
    weight_bytes: int | None = None
    peak_memory: int | None = None
    cost: float | None = None
    """The mean for one output."""
    work: dict[str, int] = field(default_factory=dict)
    results: str | None = None
    """The folder of its own results, from that of the comparison."""

    @property
    def expense(self) -> tuple[int, float] | None:
        """A local model has no charge for a call, so those come first, by their size."""
        if self.cost is not None:
            return 1, self.cost
        return None if self.weight_bytes is None else (0, self.weight_bytes)


def cheapest_passing(candidates: Sequence[Candidate]) -> Candidate | None:
    """Of equals, the first. One whose expense is not known comes last."""
    passing = (candidate for candidate in candidates if candidate.verdict == "pass")
    return min(passing, key=lambda candidate: candidate.expense or (2, 0), default=None)
