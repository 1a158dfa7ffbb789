"""Shows a suite's items to pytest. Their outcomes are decided in `session`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import pytest

from pytest_llmcontract.gates.run_verdict import ItemOutcome
from pytest_llmcontract.generation.generator import GetDecoder
from pytest_llmcontract.plugin import groups
from pytest_llmcontract.plugin.options import only_looking
from pytest_llmcontract.report import phrases
from pytest_llmcontract.session.checks import check, unusable
from pytest_llmcontract.session.items import Item
from pytest_llmcontract.session.suite_run import SuiteRun
from pytest_llmcontract.support.text import printable
from pytest_llmcontract.values import Case, Result, UserError

_FIGURES = ("verdict", "value", "n", "low", "high", "gained", "lost", "p")


def fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(printable(message), pytrace=False) from None


@contextmanager
def as_message() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        fail(str(error))


def _show(outcome: ItemOutcome) -> None:
    if outcome.red:
        fail(outcome.message)
    if outcome.status == "excused":
        pytest.xfail(printable(outcome.message))
    if outcome.status != "passed":
        pytest.skip(printable(outcome.message))


def _uses_decoders(llm_decoders: GetDecoder) -> None:
    """An item gets the fixtures that its function names."""


def _uses_nothing() -> None:
    """An item gets only the fixtures that are autouse."""


class _Named(pytest.Item):
    def __init__(self, name: str, parent: pytest.Collector, **rest: Any) -> None:
        # From 9.2, pytest holds "[...]" apart from a name only if it parses the ID itself, as --lf does.
        rest["nodeid"] = f"{parent.nodeid}::{name}"
        super().__init__(name, parent, **rest)


class SuiteItem(pytest.Function, _Named):
    def __init__(self, *, members: Sequence[Item], suite_run: SuiteRun, **rest: Any) -> None:
        self.members, self.suite_run = members, suite_run
        self.item = members[0]
        self.outcomes: Sequence[ItemOutcome] = ()
        """Set once pytest has been shown them, whatever a marker or a plugin then makes of it."""
        self._decodes = self.item.kind in ("case", "gate", "judge", "round_trip")
        super().__init__(callobj=_uses_decoders if self._decodes else _uses_nothing, **rest)

    def setup(self) -> None:
        super().setup()
        if self._decodes and not only_looking(self.config.option):
            self._pending = self._check()
            # pytest calls a failure during set-up an error, which is what these are.
            if groups.overall(self._pending).status in ("error", "not_run", "excluded", "not_needed"):
                self._conclude(self._pending)

    def runtest(self) -> None:
        outcomes = self._pending if self._decodes else self._check()
        if self.item.kind == "gate":
            result = self.suite_run.gate_results[self.item.gate]
            self.user_properties += [
                (key, getattr(result, key)) for key in _FIGURES if getattr(result, key) is not None
            ]
            gate = self.suite_run.suite.gates[self.item.gate]
            self.user_properties.append(("figures", printable(phrases.gate_figures(gate, result))))
        self._conclude(outcomes)

    def _check(self) -> list[ItemOutcome]:
        decoders: Any = self.funcargs.get("llm_decoders")
        outcomes = []
        for member in self.members:
            outcomes.append(check(self.suite_run, member, decoders))
            if outcomes[-1].red and self.config.option.maxfail == 1:
                break
        if len(self.members) > 1:
            groups.settle_memory()
        return outcomes

    def _conclude(self, outcomes: Sequence[ItemOutcome]) -> None:
        self.outcomes = outcomes
        _show(groups.overall(outcomes))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        # pytest's own would read the source of every frame, even for an xfail.
        return str(excinfo.value) if isinstance(excinfo.value, pytest.fail.Exception) else super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        place = self.item.place
        return self.path, (place.line or 1) - 1 if place.file == self.path else 0, self.name


@dataclass(frozen=True)
class ResultParam:
    """The parameter of the `llm_result` fixture."""

    suite_run: SuiteRun
    case: Case
    arm: str
    sample: int

    def result(self, test: str, decoders: GetDecoder) -> Result:
        with as_message():
            result = self.suite_run.results([(self.case.id, self.arm)], decoders)[self.sample]
        if outcome := unusable(self.suite_run, Item(test, "user_test", self.case.place), self.case, [result]):
            _show(outcome)
        return result


def result_param(item: pytest.Item) -> ResultParam | None:
    param = item.callspec.params.get("llm_result") if hasattr(item, "callspec") else None
    return param if isinstance(param, ResultParam) else None
