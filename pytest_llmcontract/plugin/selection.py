"""Tells each suite which of its items will run, and which were left out on purpose."""

import inspect
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from pytest_llmcontract.generation.generator import CaseArm
from pytest_llmcontract.plugin.items import SuiteItem, result_param
from pytest_llmcontract.session.items import Item
from pytest_llmcontract.session.suite_run import SuiteRun


@dataclass
class _Chosen:
    selected: list[Item] = field(default_factory=list)
    deselected: list[Item] = field(default_factory=list)
    by_plugin: list[Item] = field(default_factory=list)
    outputs: set[CaseArm] = field(default_factory=set)
    """What the user's own tests need."""
    test_files: set[Path] = field(default_factory=set)
    """Where those tests are."""


class Selection:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._chosen: dict[SuiteRun, _Chosen] = defaultdict(_Chosen)

    def deselect(self, items: Sequence[pytest.Item]) -> None:
        by_plugin = not _called_by_pytest()
        for item in items:
            if isinstance(item, SuiteItem):
                chosen = self._chosen[item.suite_run]
                chosen.deselected += item.members
                chosen.by_plugin += item.members if by_plugin else ()

    def select(self, items: Sequence[pytest.Item]) -> None:
        for item in items:
            if isinstance(item, SuiteItem):
                self._chosen[item.suite_run].selected += item.members
            elif param := result_param(item):
                self._chosen[param.suite_run].outputs.add((param.case.id, param.arm))
                self._chosen[param.suite_run].test_files.add(item.path)

    def plan(self, run: SuiteRun, cases_per_batch: int, *, collected: bool) -> None:
        """`collected` is whether pytest came to the suite's own file, and not only to tests that use it."""
        chosen = self._chosen[run]
        left_out = run.items if self._drops_silently(run, chosen, collected=collected) else chosen.deselected
        run.plan(
            chosen.selected,
            deselected={item.name for item in left_out} - {item.name for item in chosen.selected},
            elsewhere=chosen.by_plugin,
            outputs=chosen.outputs,
            cases_per_batch=cases_per_batch,
            stop_when_red=self._config.option.maxfail == 1,
        )

    def _drops_silently(self, run: SuiteRun, chosen: _Chosen, *, collected: bool) -> bool:
        """Node IDs and --lf narrow a run without deselecting anything."""
        if getattr(self._config.option, "lf", False):
            return True
        if collected:
            return run.suite.path.resolve() in self._named(with_id=True)
        return {path.resolve() for path in chosen.test_files} <= set(self._named(with_id=False))

    def _named(self, *, with_id: bool) -> Collection[Path]:
        config = self._config
        arguments = config.args if config.args_source == pytest.Config.ArgsSource.ARGS else []
        parts = [str(argument).partition("::") for argument in arguments]
        return [(config.invocation_params.dir / path).resolve() for path, _, name in parts if name or not with_id]


def _called_by_pytest() -> bool:
    """Whether -k, -m or --deselect is deselecting. pytest does not say, and a plugin that shards uses the same hook."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("pytest_llmcontract.", "pluggy.")):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("_pytest.")
