"""The options of a run, however it was started."""

import dataclasses
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_llmcontract.suite.overrides import Overrides
from pytest_llmcontract.values import Model, UserError

_PLAIN_ADDRESS = re.compile(r"https?://[^/@?#]+(/[a-z]{1,10}\d?)*/?")


@dataclass(frozen=True)
class Options:
    """By name, such as `no-cache`. What is given goes before the ini file."""

    given: Mapping[str, Any]
    ini: Mapping[str, Any]
    here: Path
    root: Path

    def get(self, name: str) -> Any:
        # Such as --llm-model "$CANDIDATE" with the variable unset, which would test the suite's own model.
        if self.given.get(name) == "" and name != "reason":
            raise UserError(f"--llm-{name} is empty")
        return self.given.get(name) or self.ini.get(name) or None

    def overridden(self, given: Mapping[str, Any]) -> "Options":
        return dataclasses.replace(self, given={**self.given, **given})

    def base(self, name: str) -> Path:
        """The folder that a path in this option starts from."""
        return self.root if self.get(name) and not self.given.get(name) else self.here

    def path(self, name: str) -> Path | None:
        return self.base(name) / Path(self.get(name)).expanduser() if self.get(name) else None

    @property
    def out(self) -> Path:
        return self.path("out") or self.here / "llm-results"


@dataclass(frozen=True)
class Settings:
    overrides: Overrides
    here: Path
    root: Path
    out: Path
    cache: Path | None
    batch: int | None
    trace: bool
    require_lock: bool
    update_baseline: bool
    reason: str | None
    command: str
    """How to run pytest on the same model again."""
    candidates: int = 1
    """How many models are being tried on the same gates, of which any that passes may be shipped."""


def read_settings(options: Options) -> Settings:
    batch = options.get("batch")
    if batch and not (batch.isdecimal() and int(batch) > 0):
        raise UserError(f'--llm-batch takes a whole number above 0, not "{batch}"')
    model, baseline = (options.get(n) and Model(options.get(n), options.base(n)) for n in ("model", "baseline"))
    repeated = {name: options.given.get(name) for name in ("model", "backend", "url", "cache")}
    # An address may hold a password or a key, so the command that is printed has a variable in its place.
    arguments = [
        f"--llm-{name}=" + ('"$URL"' if name == "url" and not _PLAIN_ADDRESS.fullmatch(value) else shlex.quote(value))
        for name, value in repeated.items()
        if value
    ]
    return Settings(
        Overrides(model, options.get("backend"), options.get("url"), baseline),
        options.here,
        options.root,
        options.out,
        None if options.get("no-cache") else options.path("cache") or options.root / ".llm-cache",
        int(batch) if batch else None,
        bool(options.get("trace")),
        bool(options.get("require-lock")),
        bool(options.get("update-baseline")),
        (options.get("reason") or "").strip() or None,
        " ".join(["pytest", "--llm-contract", *arguments]),
    )
