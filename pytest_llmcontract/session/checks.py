"""Gives each item its outcome."""

import traceback
from collections.abc import Callable, Sequence

from pytest_llmcontract.gates import bounds
from pytest_llmcontract.gates.excuses import covers_miss
from pytest_llmcontract.gates.run_verdict import ItemKind, ItemOutcome, Status
from pytest_llmcontract.generation.generator import GetDecoder
from pytest_llmcontract.report import phrases
from pytest_llmcontract.report.culprits import culprits
from pytest_llmcontract.report.folder import HTML
from pytest_llmcontract.session.items import Item, case_item, is_required
from pytest_llmcontract.session.round_trips import call_faults, round_trip_faults
from pytest_llmcontract.session.suite_run import SuiteRun
from pytest_llmcontract.support.text import clip, plural, some
from pytest_llmcontract.values import Case, Place, Result, UserError

_SHOWN_FAULTS = 20


def check(run: SuiteRun, item: Item, decoders: GetDecoder) -> ItemOutcome:
    try:
        outcome = _CHECKS[item.kind](run, item, decoders)
        return _unlocked_files(run, item) or outcome
    except UserError as error:
        return _outcome(item, "error", str(error))
    except Exception as bug:
        message = "This is a bug in pytest-llmcontract, not a problem with the model. Please report it.\n"
        return _once(run, item, repr(bug), "pytest-llmcontract crashed", message + traceback.format_exc())


def _outcome(item: Item, status: Status, message: str = "") -> ItemOutcome:
    return ItemOutcome(item.name, item.kind, status, message=message)


def _of_faults(item: Item, faults: Sequence[str]) -> ItemOutcome:
    more = [f"and {len(faults) - _SHOWN_FAULTS} more"] if len(faults) > _SHOWN_FAULTS else []
    return _outcome(item, "failed" if faults else "passed", "\n".join([*faults[:_SHOWN_FAULTS], *more]))


def _once(run: SuiteRun, item: Item, fault: str, briefly: str, message: str) -> ItemOutcome:
    """Of the items that meet one fault, the first errors, also if it is rerun. Hundreds would bury the message."""
    return _outcome(item, "error", message) if _is_first(run, item, fault) else _outcome(item, "not_run", briefly)


def _is_first(run: SuiteRun, item: Item, fault: str) -> bool:
    return run.services.first_to_report.setdefault(fault, (run.path, item.name)) == (run.path, item.name)


def _unlocked_files(run: SuiteRun, item: Item) -> ItemOutcome | None:
    """`registration` runs before any grading, so the item that first sees such a file errors in its place."""
    if not (run.unlocked_files and _is_first(run, item, f"unlocked files of {run.path}")):
        return None
    fault = f"grading read {some(sorted(run.unlocked_files))}, which the lock does not cover."
    cure = 'List it under lock_files in the suite, or list it there as "!FILE" if it does not affect any grade.'
    return _outcome(item, "error", f"{fault} {cure} Then: llmcontract register {Place(run.suite.path)} --reason TEXT")


def _registration(run: SuiteRun, item: Item, decoders: GetDecoder) -> ItemOutcome:
    command = f"llmcontract register {Place(run.suite.path)}"
    if not run.has_lock:
        return _outcome(item, "failed", f"the suite has no lock, and --llm-require-lock asks for one. Run: {command}")
    faults = run.registration().faults
    headline = (
        f"the suite no longer matches its lock. Undo the changes below, or accept them with: {command} --reason TEXT"
    )
    return _of_faults(item, [headline, *faults] if faults else [])


def unusable(run: SuiteRun, item: Item, case: Case, results: Sequence[Result]) -> ItemOutcome | None:
    """The item's outcome, if these results are nothing to test."""
    if case.role == "excluded":
        return _outcome(item, "excluded", f"excluded: {case.reason}")
    for error in (result for result in results if result.outcome == "error"):
        if model := run.log.failed_models.get((case.id, error.arm)):
            return _once(run, item, f"{model}: {error.reason}", "the model did not run", error.reason or "")
        rerun = run.rerun(case_item(case, error.arm).name)
        return _outcome(item, "error", f'{case.place}: case "{case.id}": {error.reason}\n  rerun: {rerun}')
    return None


def _case(run: SuiteRun, item: Item, decoders: GetDecoder) -> ItemOutcome:
    case = item.case
    assert case
    results = run.results([(case.id, item.arm)], decoders)
    if outcome := unusable(run, item, case, results):
        return outcome
    if not results:
        assert run.stop
        why = f"not needed: {phrases.why_it_stopped(run.stop)}"
        return ItemOutcome(item.name, item.kind, "not_needed", is_required(item, run.suite), why)
    misses, is_tested = [result for result in results if result.missed], item.arm == run.suite.tested.name
    if not misses and is_tested and case.role == "known_failure":
        cure = 'Replace its known_failure with "must_pass: true".'
        return _outcome(item, "failed", f'{case.place}: case "{case.id}" passes now. {cure}')
    if not misses:
        return _outcome(item, "passed")
    if not is_tested or (case.role == "counted" and all(covers_miss(run.excusing_gates, miss) for miss in misses)):
        return _outcome(item, "excused", clip(misses[0].explain()))
    if case.role == "known_failure":
        return _outcome(item, "excused", clip(f"known failure: {case.reason}"))
    first = next((miss for miss in misses if not covers_miss(run.excusing_gates, miss)), misses[0])
    samples = f" in {len(misses)} of {plural(len(results), 'sample')}" if len(results) > 1 else ""
    cure = f"Add {'an accuracy' if case.graded else 'a validity'} gate to allow some misses."
    why = (
        "It is marked must_pass, so any miss fails the test."
        if case.role == "must_pass"
        else f"No gate in this run counts this miss, so it fails the test. {cure}"
    )
    details = [*phrases.miss_lines(first)[:10], f"output: {clip(first.text, 500)}", phrases.override_line(first)]
    lines = [f'{case.place}: case "{case.id}" is {first.outcome}{samples}. {why}', *filter(None, details)]
    return _outcome(item, "failed", "\n  ".join([*lines, f"rerun: {run.rerun(item.name)}"]))


def _gate(run: SuiteRun, item: Item, decoders: GetDecoder) -> ItemOutcome:
    gate = run.suite.gates[item.gate]
    result, report = run.gate(item.gate, decoders)
    missed = any(each.missed for each in report.results[run.suite.tested.name])
    passed = ItemOutcome(item.name, item.kind, "passed", bounded=bool(bounds.bounds(gate)), missed=missed)
    if result.is_open:
        assert run.stop and run.stop.red_gate
        return _outcome(item, "not_needed", f"not decided: {phrases.why_it_stopped(run.stop)}")
    if not result.red:
        return (
            passed._replace(status="first_baseline", message=result.reason or "") if result.lacks_baseline else passed
        )
    against = culprits(report, item.gate, result)
    message = phrases.gate_failure(report, item.gate, result, against, str(Place(run.settings.out / HTML)))
    for first in against[:1]:
        message += f"\n  rerun one: {run.rerun(case_item(run.suite.by_id[first.case], first.arm).name)}"
    return passed._replace(status="failed", message=message)


def _round_trip(run: SuiteRun, item: Item, decoders: GetDecoder) -> ItemOutcome:
    return _of_faults(
        item, [*round_trip_faults(run.suite), *call_faults(run.suite, decoders, run.services.generator.cache)]
    )


def _judge(run: SuiteRun, item: Item, decoders: GetDecoder) -> ItemOutcome:
    assert run.suite.judge
    most, faults = run.suite.judge.max_error, []
    for errors in (each for each in run.judge_errors(decoders) if not each.holds(most)):
        faults.append(
            f"{phrases.judge_line(errors)}. That is more than max_error ({most:g}) allows, "
            "so its grades cannot be trusted."
        )
        for check in [*errors.accepted[:5], *errors.refused[:5]]:
            said = "refused" if check.answer else "accepted"
            faults.append(f"  {check.place}: {said} {clip(check.pair.actual, 60)} for {clip(check.pair.expected, 60)}")
    return _of_faults(item, faults)


_CHECKS: dict[ItemKind, Callable[[SuiteRun, Item, GetDecoder], ItemOutcome]] = {
    "expectations": lambda run, item, _: _of_faults(item, list(run.expectations().faults)),
    "round_trip": _round_trip,
    "judge": _judge,
    "registration": _registration,
    "case": _case,
    "gate": _gate,
}
