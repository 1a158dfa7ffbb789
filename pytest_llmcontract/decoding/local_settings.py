"""The settings of a model that runs on this machine. They are sent to its worker process."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.values import Json, Reasoning


@dataclass(frozen=True)
class LocalSettings:
    source: Source
    adapter: Source | None = None
    dtype: str | None = None
    template_args: Mapping[str, Json] = field(default_factory=dict)
    reasoning: Reasoning | None = None
