"""The tests that a suite turns into."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import pytest

from pytest_llmcontract.gates.rules import answers_for
from pytest_llmcontract.plugin.settings import only_looking
from pytest_llmcontract.plugin.sitting import GetDecoder, Output, Sitting
from pytest_llmcontract.report import phrases
from pytest_llmcontract.report.folder import HTML
from pytest_llmcontract.run.round_trips import round_trip_faults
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
    def __init__(self, *, name: str, sitting: Sitting, place: Place, **rest: Any) -> None:
        self.sitting = sitting
        self._place = place
        function = _uses_decoders if isinstance(self, CaseItem | GateItem) else _uses_nothing
        super().__init__(name=name, callobj=function, **rest)

    def outputs(self) -> Sequence[Output]:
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
        return list(self.sitting.expectations().faults)


class RoundTripItem(SuiteItem):
    def faults(self) -> Sequence[str]:
        return round_trip_faults(self.sitting.suite)


class RegistrationItem(SuiteItem):
    def faults(self) -> Sequence[str]:
        faults = list(self.sitting.registration().faults)
        cure = f"llmcontract register {Place(self.path)} --reason TEXT"
        return (
            [f"the exam is not the registered one. Undo the change, or own it with: {cure}", *faults] if faults else []
        )


def check_for_errors(sitting: Sitting, case: Case, results: Sequence[Result], item: str) -> None:
    if case.role == "excluded":
        pytest.skip(printable(f"excluded: {case.reason}"))
    for result in results:
        if result.outcome != "error":
            continue
        if result.reason in sitting.work.model_faults:
            # One test has errored with this already, so the run is red. Hundreds more would bury the message.
            if result.reason in sitting.services.reported_faults:
                pytest.skip("the model did not run")
            sitting.services.reported_faults.add(result.reason)
            fail(result.reason)
        fail(f'{case.place}: case "{case.id}": {result.reason}\n  rerun: {sitting.rerun(item)}')


class CaseItem(SuiteItem):
    def __init__(self, *, case: Case, arm: str, **rest: Any) -> None:
        self.case, self.arm = case, arm
        self._results: list[Result] = []
        super().__init__(name=f"case[{case.id}-{arm}]", place=case.place, **rest)

    def outputs(self) -> Sequence[Output]:
        return [(self.case.id, self.arm)]

    def prepare(self, decoders: GetDecoder) -> None:
        self._results = self.sitting.results(self.outputs(), decoders)
        check_for_errors(self.sitting, self.case, self._results, self.name)

    def faults(self) -> Sequence[str]:
        case, misses = self.case, [result for result in self._results if result.missed]
        tested = self.arm == self.sitting.suite.tested.name
        if not misses:
            fixed = f'{case.place}: case "{case.id}" passes now. Replace its known_failure with "must_pass: true".'
            return [fixed] if tested and case.role == "known_failure" else []
        if not tested or (case.role == "counted" and all(answers_for(self.sitting.selected_gates, m) for m in misses)):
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
        return ["\n  ".join([*lines, f"rerun: {self.sitting.rerun(self.name)}"])]


class GateItem(SuiteItem):
    def __init__(self, *, gate_name: str, sitting: Sitting, **rest: Any) -> None:
        self._gate_name, self.gate = gate_name, sitting.suite.gates[gate_name]
        super().__init__(
            name=f"gate[{gate_name}]",
            sitting=sitting,
            place=sitting.suite.node["gates"][gate_name].place,
            **rest,
        )

    def outputs(self) -> Sequence[Output]:
        return self.sitting.outputs_of(self.gate)

    def prepare(self, decoders: GetDecoder) -> None:
        self._verdict, self._record = self.sitting.verdict(self._gate_name, decoders)

    def faults(self) -> Sequence[str]:
        verdict, record, name = self._verdict, self._record, self._gate_name
        figures = {
            key: getattr(verdict, key) for key in ("verdict", "value", "n", "low", "high", "gained", "lost", "p")
        }
        self.user_properties += [(key, value) for key, value in figures.items() if value is not None]
        self.user_properties.append(("figures", printable(phrases.gate_figures(self.gate, verdict))))
        if not verdict.red:
            return []
        message = phrases.gate_failure(record, name, verdict, str(Place(self.sitting.services.settings.out / HTML)))
        first = next((result for result in phrases.culprits(record, name, verdict)), None)
        rerun = first and verdict.value is not None and self.sitting.rerun(f"case[{first.case}-{first.arm}]")
        return [message + (f"\n  rerun one: {rerun}" if rerun else "")]


@dataclass(frozen=True)
class Pick:
    """The parameter of the `llm_result` fixture."""

    sitting: Sitting
    case: Case
    arm: str
    sample: int

    def result(self, decoders: GetDecoder) -> Result:
        with as_message():
            result = self.sitting.results([(self.case.id, self.arm)], decoders)[self.sample]
        check_for_errors(self.sitting, self.case, [result], f"case[{self.case.id}-{self.arm}]")
        return result
