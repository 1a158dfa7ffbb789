"""Decides whether a run may become the baseline, and records it if so."""

from pytest_llmcontract.gates.baseline import (
    accuracy_fell,
    baseline_path,
    read_baseline,
    recorded_arms,
    write_baseline,
)
from pytest_llmcontract.report.data import SuiteReport
from pytest_llmcontract.support.text import some
from pytest_llmcontract.values import Place, UserError


def record_baseline(record: SuiteReport, reason: str | None, *, complete: bool) -> tuple[bool, str]:
    """Whether it was written, and what to tell the user."""
    suite = record.suite
    arms, path = recorded_arms(suite), Place(baseline_path(suite))
    whole = all(len(record.results[arm.name]) == len(suite.cases) * arm.decoding.samples for arm in arms)
    if not (complete and whole) or record.not_run:
        return False, f"{path} was not written: the run is not complete"
    if any(result.outcome == "error" and result.role != "excluded" for result in record.work.results):
        return False, f"{path} was not written: the run has errors"
    if not reason and (doubts := _doubts(record)):
        return (
            False,
            f"{path} was not written: {some(doubts)}. To record it anyway, say why with --llm-reason TEXT.",
        )
    write_baseline(suite, record.work.results, {arm.name: record.conditions(arm.name) for arm in arms}, reason)
    return True, f"{path} was written. Commit it, and the next run is compared with it."


def _doubts(record: SuiteReport) -> list[str]:
    excused = {f"gate[{name}]" for name, verdict in record.verdicts.items() if verdict.lacks_baseline}
    red = {f"gate[{name}]" for name, verdict in record.verdicts.items() if verdict.red}
    doubts = [f"{name} is red" for name in sorted({*record.failures, *red} - excused)]
    for arm in recorded_arms(record.suite):
        try:
            before = record.recorded.get(arm.name) or read_baseline(record.suite, arm)
        except UserError as error:
            return [*doubts, str(error)]
        if accuracy_fell(record.results[arm.name], before.results):
            doubts.append(f'accuracy fell in arm "{arm.name}"')
    return doubts
