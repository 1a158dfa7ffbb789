"""What a local model's worker tells its parent, so that we know which request crashed the worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from pytest_llmcontract.values import Generation


@dataclass(frozen=True)
class Compiling:
    index: int
    """The first request that needs this grammar."""


@dataclass(frozen=True)
class Step:
    entered: Sequence[int]
    ended: Mapping[int, Generation]


Event: TypeAlias = Compiling | Step
