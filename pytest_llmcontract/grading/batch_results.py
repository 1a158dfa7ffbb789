"""What grading some cases gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_llmcontract.values import Json, Result


@dataclass
class BatchResults:
    """Results, and what it took to get them."""

    results: list[Result] = field(default_factory=list)
    generated: int = 0
    cached: int = 0
    decoders: dict[str, Mapping[str, Json]] = field(default_factory=dict)
    """By arm, what its decoder says of itself."""
    notes: set[str] = field(default_factory=set)
    model_faults: set[str] = field(default_factory=set)
    """The errors that are a whole model's, and no one case's."""

    def add(self, other: "BatchResults") -> None:
        self.results += other.results
        self.generated += other.generated
        self.cached += other.cached
        self.decoders |= other.decoders
        self.notes |= other.notes
        self.model_faults |= other.model_faults
