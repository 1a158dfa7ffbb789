"""Decides whether a run may become the baseline, and records it if so."""

from collections.abc import Iterator

from pytest_llmcontract.gates.baseline import accuracy_fell, baseline_path, recorded_arms, write_baseline
from pytest_llmcontract.gates.run_verdict import ItemOutcome
from pytest_llmcontract.generation.generator import GetDecoder
from pytest_llmcontract.report.data import SuiteReport
from pytest_llmcontract.session.suite_run import SuiteRun
from pytest_llmcontract.support.text import plural, some
from pytest_llmcontract.values import Place, UserError


def update_baseline(run: SuiteRun, report: SuiteReport, decoders: GetDecoder, *, complete: bool) -> ItemOutcome:
    suite, path = report.suite, Place(baseline_path(report.suite))
    try:
        _refuse_unfit(run, report, decoders, complete=complete)
        conditions = {arm.name: report.conditions(arm.name) for arm in recorded_arms(suite)}
        write_baseline(suite, report.fresh, conditions, run.settings.reason)
    except UserError as error:
        # A run that was cut short is incomplete already, and this adds nothing to that.
        return ItemOutcome(
            "baseline",
            "baseline_update",
            "failed" if complete else "not_run",
            message=f"{path} was not written: {error}",
        )
    return ItemOutcome(
        "baseline",
        "baseline_update",
        "passed",
        message=f"{path} was written. Commit it: later runs are compared with it.",
    )


def _refuse_unfit(run: SuiteRun, report: SuiteReport, decoders: GetDecoder, *, complete: bool) -> None:
    suite = report.suite
    whole = all(
        len(report.results[arm.name]) == len(suite.cases) * arm.decoding.samples for arm in recorded_arms(suite)
    )
    if any(result.outcome == "error" and result.role != "excluded" for result in report.fresh):
        raise UserError("the run has errors")
    if not (complete and whole) or report.not_run:
        raise UserError("the run is not complete")
    if not run.settings.reason and (doubts := list(_doubts(run, report, decoders))):
        raise UserError(f"{some(doubts)}. To record it anyway, say why with --llm-reason TEXT.")


def _doubts(run: SuiteRun, report: SuiteReport, decoders: GetDecoder) -> Iterator[str]:
    waiting = {item.name for item in run.items if item.gate in report.gates and report.gates[item.gate].lacks_baseline}
    yield from (f"{outcome.name} did not pass" for outcome in report.failures if outcome.name not in waiting)
    for arm in recorded_arms(report.suite):
        try:
            before = run.baseline(arm.name, decoders)
        except UserError as error:
            yield str(error)
            return
        if not any(result.valid for result in report.results[arm.name]):
            yield f'no output of arm "{arm.name}" is valid'
        if lost := len(before.outdated) + sum(result.outcome == "error" for result in before.results):
            yield f"{plural(lost, 'output')} of the old baseline cannot be compared under the current contract"
        elif (
            before.exists
            and (before.conditions or arm is report.suite.tested)
            and not any(r.valid for r in before.results)
        ):
            yield f'the old baseline has no valid output to compare arm "{arm.name}" with'
        elif accuracy_fell(report.results[arm.name], before.at_best(report.results[arm.name])):
            yield f'accuracy fell in arm "{arm.name}"'
