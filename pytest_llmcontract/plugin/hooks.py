"""Hooks through which another package, or a conftest.py, adds a back end or a metric."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from pytest_llmcontract.values import Decoder, Model, Result


@pytest.hookspec(firstresult=True)
def pytest_llmcontract_decoder(model: "Model") -> "Decoder | None":
    """Return a decoder for a model that is yours, going by `model.backend`, or else None."""


@pytest.hookspec
def pytest_llmcontract_metrics() -> "Mapping[str, Callable[[Result], float | None]] | None":
    """Return metrics by name. Each scores one output, or returns None to leave it out. Gates take the mean."""
