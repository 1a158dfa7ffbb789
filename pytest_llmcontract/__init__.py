"""Gate a model, a quantisation or a prompt on what its structured outputs get right."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_llmcontract.api import Report, run
    from pytest_llmcontract.values import (
        Case,
        Constraint,
        Decoder,
        Generation,
        Invalid,
        Mismatch,
        Model,
        Request,
        Result,
        Score,
        UserError,
    )

__all__ = [
    "Case",
    "Constraint",
    "Decoder",
    "Generation",
    "Invalid",
    "Mismatch",
    "Model",
    "Report",
    "Request",
    "Result",
    "Score",
    "UserError",
    "run",
]


def __getattr__(name: str) -> object:
    # Every pytest run imports this package, so even the dataclasses wait for their first use.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(f"{__name__}.{'api' if name in ('Report', 'run') else 'values'}"), name)
