"""What other packages and conftest.py files add to a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_llmcontract.grading.grader import PluginMetric
from pytest_llmcontract.values import Decoder, Model


@dataclass(frozen=True)
class Extensions:
    metrics: Callable[[Path], Mapping[str, PluginMetric]] = lambda suite: {}
    """The metrics for a suite file."""
    decoder: Callable[[Model], Decoder | None] = lambda model: None
