"""What a reader should know about a run, apart from its figures."""

from collections.abc import Mapping, Sequence

from pytest_llmcontract.gates.locks.registration import Registration
from pytest_llmcontract.generation.generator import GenerationLog
from pytest_llmcontract.report.breakdown import ungraded_fields
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.text import plural, some


def notes(
    suite: Suite, log: GenerationLog, unenforced: Mapping[str, Sequence[str]], registration: Registration | None
) -> list[str]:
    found = sorted(log.notes)
    for engine, keywords in unenforced.items():
        found.append(f"{engine} does not enforce {some(keywords, 20)}. Outputs are still judged by the whole schema.")
    forms = [form for arm in suite.arms.values() for form in arm.contract.forms]
    if narrowed := sorted({at for form in forms if form.alignment for at in form.alignment.narrowed}):
        found.append(
            f'align narrows {some(narrowed, 20)} to canonical spellings, so "007", "-0" and "1.50" cannot be produced'
        )
    if ungraded := ungraded_fields(suite):
        found.append(f"no case grades {some(ungraded, 20)}")
    if waiting := sum(not case.reviewed for case in suite.cases):
        found.append(f"{plural(waiting, 'drafted case')} of {len(suite.cases):,} not graded until reviewed is true")
    if suite.judge and not suite.judge.checks:
        found.append(
            "nothing measures the judge's own errors. Give it pairs with a known answer: judge: {checks: FILE}"
        )
    if registration and (count := registration.unregistered_cases):
        found.append(
            f"the lock does not hold {plural(count, 'regression case')} yet, so it would not notice their removal. "
            "Run llmcontract register, which needs no reason for that."
        )
    for amendment in registration.amendments if registration else ():
        found.append(
            f"the exam was amended on {amendment['date']}: {amendment['reason']} ({some(amendment['changes'], 3)})"
        )
    return found
