"""The options of a run, from the command line or else the ini file."""

import argparse
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_llmcontract.plugin import key
from pytest_llmcontract.report.folder import mark_incomplete
from pytest_llmcontract.suite.overrides import Overrides
from pytest_llmcontract.values import Model, UserError

_ONLY_LOOKING = ["collectonly", "help", "version", "markers", "showfixtures", "show_fixtures_per_test"]
_ONLY_LOOKING += ["setuponly", "setupplan"]


class _Options:
    def __init__(self, config: pytest.Config, options: argparse.Namespace) -> None:
        self._config, self._options = config, options

    def get(self, name: str) -> Any:
        given = getattr(self._options, key(name))
        # Such as --llm-model "$CANDIDATE" with the variable unset, which would test the suite's own model.
        if given == "" and name != "reason":
            raise pytest.UsageError(f"--llm-{name} is empty")
        return given or self._config.getini(key(name)) or None

    def base(self, name: str) -> Path:
        """The folder that a path in this option starts from."""
        from_ini = not getattr(self._options, key(name)) and self.get(name)
        return self._config.rootpath if from_ini else self._config.invocation_params.dir

    def path(self, name: str) -> Path | None:
        return self.base(name) / Path(self.get(name)).expanduser() if self.get(name) else None

    @property
    def out(self) -> Path:
        return self.path("out") or self._config.invocation_params.dir / "llm-results"


def only_looking(options: argparse.Namespace) -> bool:
    return any(getattr(options, name, False) for name in _ONLY_LOOKING)


def clear_results(config: pytest.Config, options: argparse.Namespace) -> None:
    if not only_looking(options):
        try:
            mark_incomplete(_Options(config, options).out)
        except UserError as error:
            raise pytest.UsageError(str(error)) from None


@dataclass(frozen=True)
class Settings:
    overrides: Overrides
    out: Path
    cache: Path | None
    batch: int | None
    trace: bool
    update_baseline: bool
    reason: str | None
    command: str
    """How to run pytest on the same model again."""


def read_settings(config: pytest.Config) -> Settings:
    options = _Options(config, config.option)
    batch = options.get("batch")
    if batch and not (batch.isdecimal() and int(batch) > 0):
        raise pytest.UsageError(f'--llm-batch takes a whole number above 0, not "{batch}"')
    model, baseline = (options.get(n) and Model(options.get(n), options.base(n)) for n in ("model", "baseline"))
    repeated = {name: getattr(config.option, key(name)) for name in ("model", "backend", "url", "cache")}
    # An address may hold a password, so the command that is printed has a variable in its place.
    arguments = [
        f"--llm-{name}=" + ('"$URL"' if name == "url" and set(value) & set("@?") else shlex.quote(value))
        for name, value in repeated.items()
        if value
    ]
    return Settings(
        Overrides(model, options.get("backend"), options.get("url"), baseline),
        options.out,
        None if options.get("no-cache") else options.path("cache") or config.rootpath / ".llm-cache",
        int(batch) if batch else None,
        bool(options.get("trace")),
        bool(options.get("update-baseline")),
        (options.get("reason") or "").strip() or None,
        " ".join(["pytest", "--llm-contract", *arguments]),
    )
