"""What pytest's command line, ini file and hooks give a run."""

import argparse
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from pytest_llmcontract.gates.metrics import METRICS
from pytest_llmcontract.grading.grader import PluginMetric
from pytest_llmcontract.plugin import SWITCHES, VALUES, key
from pytest_llmcontract.report.folder import holds_a_verdict, mark_incomplete
from pytest_llmcontract.session.extensions import Extensions
from pytest_llmcontract.session.settings import Options
from pytest_llmcontract.support.usercode import guarded
from pytest_llmcontract.values import UserError

_ONLY_LOOKING = ["collectonly", "help", "version", "markers", "showfixtures", "show_fixtures_per_test"]
_ONLY_LOOKING += ["setuponly", "setupplan", "cacheshow"]


def options_of(config: pytest.Config, given: argparse.Namespace) -> Options:
    names = [*SWITCHES, *VALUES]
    return Options(
        {name: getattr(given, key(name)) for name in names},
        {name: config.getini(key(name)) for name in names},
        config.invocation_params.dir,
        config.rootpath,
    )


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise pytest.UsageError(str(error)) from None


def only_looking(options: argparse.Namespace) -> bool:
    return any(getattr(options, name, False) for name in _ONLY_LOOKING)


def clear_results(config: pytest.Config, options: argparse.Namespace) -> None:
    if not only_looking(options):
        with as_usage_error():
            mark_incomplete(options_of(config, options).out)


def refuse_idle_options(config: pytest.Config, given: Sequence[str]) -> None:
    """Those in the ini file's addopts are there for every run, so they may go unused."""
    standing = {argument.partition("=")[0] for argument in config.getini("addopts")}
    idle = [f"--llm-{name}" for name in given if f"--llm-{name}" not in standing]
    if idle and not config.option.help:
        with suppress(UserError):
            if not only_looking(config.option) and holds_a_verdict(out := options_of(config, config.option).out):
                mark_incomplete(out)
        raise pytest.UsageError(f"{idle[0]} does nothing without --llm-contract, so no suite would run. Add it.")


def extensions_of(config: pytest.Config) -> Extensions:
    def metrics(suite: Path) -> dict[str, PluginMetric]:
        def nearness(hook: object) -> int:
            file = Path(inspect.getfile(inspect.unwrap(hook)))  # type: ignore[arg-type]
            return len(file.parts) if suite.is_relative_to(file.parent) else 0

        # Where two give one name, the conftest.py nearest above the suite wins, as it does for a fixture.
        hooks = sorted((each.function for each in config.hook.pytest_llmcontract_metrics.get_hookimpls()), key=nearness)
        found: dict[str, PluginMetric] = {}
        for hook in hooks:
            with guarded("pytest_llmcontract_metrics", None):
                found |= {name: PluginMetric(score, hook) for name, score in dict(hook() or {}).items()}  # type: ignore[call-overload]
        for name in found.keys() & METRICS.keys():
            raise UserError(f'a plugin adds the metric "{name}", but a built-in metric has that name. Rename it.')
        return found

    return Extensions(metrics, lambda model: config.hook.pytest_llmcontract_decoder(model=model))
