"""The tests that a suite turns into."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import pytest

from pytest_llmcontract.gates.rules import covers_miss
from pytest_llmcontract.plugin.settings import only_looking
from pytest_llmcontract.report import phrases
from pytest_llmcontract.report.folder import HTML
from pytest_llmcontract.session.round_trips import round_trip_faults
from pytest_llmcontract.session.suite_run import CaseArm, GetDecoder, SuiteRun
from pytest_llmcontract.support.text import clip, plural, printable
from pytest_llmcontract.values import Case, Place, Result, UserError

_SHOWN_FAULTS = 20


def fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(printable(message), pytrace=False) from None


@contextmanager
def as_message() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        fail(str(error))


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
    def __init__(self, *, name: str, suite_run: SuiteRun, place: Place, **rest: Any) -> None:
        self.suite_run = suite_run
        self._place = place
        function = _uses_decoders if isinstance(self, CaseItem | GateItem) else _uses_nothing
        super().__init__(name=name, callobj=function, **rest)

    def outputs(self) -> Sequence[CaseArm]:
        return ()

    def prepare(self, decoders: GetDecoder) -> None:
        """A failure here is an error of the test, and no result of the model's."""

    def faults(self) -> Sequence[str]:
        raise NotImplementedError

    def setup(self) -> None:
        super().setup()
        if not only_looking(self.config.option):
            decoders: Any = self.funcargs.get("llm_decoders")
            with as_message():
                self.prepare(decoders)

    def runtest(self) -> None:
        with as_message():
            faults = self.faults()
        if len(faults) > _SHOWN_FAULTS:
            faults = [*faults[:_SHOWN_FAULTS], f"and {len(faults) - _SHOWN_FAULTS} more"]
        if faults:
            fail("\n".join(faults))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        # pytest's own would read the source of every frame, even for an xfail.
        return str(excinfo.value) if isinstance(excinfo.value, pytest.fail.Exception) else super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, (self._place.line or 1) - 1 if self._place.file == self.path else 0, self.name


class ExpectationsItem(SuiteItem):
    def faults(self) -> Sequence[str]:
        return list(self.suite_run.expectations().faults)


class RoundTripItem(SuiteItem):
    def faults(self) -> Sequence[str]:
        return round_trip_faults(self.suite_run.suite)


class RegistrationItem(SuiteItem):
    def faults(self) -> Sequence[str]:
        faults = list(self.suite_run.registration().faults)
        cure = f"llmcontract register {Place(self.path)} --reason TEXT"
        return (
            [f"the exam is not the registered one. Undo the change, or own it with: {cure}", *faults] if faults else []
        )


def check_for_errors(suite_run: SuiteRun, case: Case, results: Sequence[Result], item: str) -> None:
    if case.role == "excluded":
        pytest.skip(printable(f"excluded: {case.reason}"))
    for result in results:
        if result.outcome != "error":
            continue
        if result.reason in suite_run.work.model_faults:
            # One test has errored with this already, so the run is red. Hundreds more would bury the message.
            if result.reason in suite_run.services.reported_faults:
                pytest.skip("the model did not run")
            suite_run.services.reported_faults.add(result.reason)
            fail(result.reason)
        fail(f'{case.place}: case "{case.id}": {result.reason}\n  rerun: {suite_run.rerun(item)}')


class CaseItem(SuiteItem):
    def __init__(self, *, case: Case, arm: str, **rest: Any) -> None:
        self.case, self.arm = case, arm
        self._results: list[Result] = []
        super().__init__(name=f"case[{case.id}-{arm}]", place=case.place, **rest)

    def outputs(self) -> Sequence[CaseArm]:
        return [(self.case.id, self.arm)]

    def prepare(self, decoders: GetDecoder) -> None:
        self._results = self.suite_run.results(self.outputs(), decoders)
        check_for_errors(self.suite_run, self.case, self._results, self.name)

    def faults(self) -> Sequence[str]:
        case, misses = self.case, [result for result in self._results if result.missed]
        tested = self.arm == self.suite_run.suite.tested.name
        if not misses:
            fixed = f'{case.place}: case "{case.id}" passes now. Replace its known_failure with "must_pass: true".'
            return [fixed] if tested and case.role == "known_failure" else []
        if not tested or (
            case.role == "counted" and all(covers_miss(self.suite_run.selected_gates, m) for m in misses)
        ):
            pytest.xfail(printable(clip(misses[0].explain())))
        if case.role == "known_failure":
            pytest.xfail(printable(clip(f"known failure: {case.reason}")))
        first = misses[0]
        samples = f" in {len(misses)} of {plural(len(self._results), 'sample')}" if len(self._results) > 1 else ""
        why = "It must pass." if case.role == "must_pass" else "No gate in this run answers for it."
        details = [
            *phrases.miss_lines(first)[:10],
            f"output: {clip(first.text, 500)}",
            phrases.override_line(first),
        ]
        lines = [f'{case.place}: case "{case.id}" is {first.outcome}{samples}. {why}', *filter(None, details)]
        return ["\n  ".join([*lines, f"rerun: {self.suite_run.rerun(self.name)}"])]


class GateItem(SuiteItem):
    def __init__(self, *, gate_name: str, suite_run: SuiteRun, **rest: Any) -> None:
        self._gate_name, self.gate = gate_name, suite_run.suite.gates[gate_name]
        super().__init__(
            name=f"gate[{gate_name}]",
            suite_run=suite_run,
            place=suite_run.suite.node["gates"][gate_name].place,
            **rest,
        )

    def outputs(self) -> Sequence[CaseArm]:
        return self.suite_run.outputs_of(self.gate)

    def prepare(self, decoders: GetDecoder) -> None:
        self._verdict, self._record = self.suite_run.verdict(self._gate_name, decoders)

    def faults(self) -> Sequence[str]:
        verdict, record, name = self._verdict, self._record, self._gate_name
        figures = {
            key: getattr(verdict, key) for key in ("verdict", "value", "n", "low", "high", "gained", "lost", "p")
        }
        self.user_properties += [(key, value) for key, value in figures.items() if value is not None]
        self.user_properties.append(("figures", printable(phrases.gate_figures(self.gate, verdict))))
        if not verdict.red:
            return []
        message = phrases.gate_failure(record, name, verdict, str(Place(self.suite_run.services.settings.out / HTML)))
        first = next((result for result in phrases.culprits(record, name, verdict)), None)
        rerun = first and verdict.value is not None and self.suite_run.rerun(f"case[{first.case}-{first.arm}]")
        return [message + (f"\n  rerun one: {rerun}" if rerun else "")]


@dataclass(frozen=True)
class ResultParam:
    """The parameter of the `llm_result` fixture."""

    suite_run: SuiteRun
    case: Case
    arm: str
    sample: int

    def result(self, decoders: GetDecoder) -> Result:
        with as_message():
            result = self.suite_run.results([(self.case.id, self.arm)], decoders)[self.sample]
        check_for_errors(self.suite_run, self.case, [result], f"case[{self.case.id}-{self.arm}]")
        return result
