"""What a reader should know about a run, apart from its figures."""

from collections.abc import Mapping, Sequence

from pytest_llmcontract.gates.locks.registration import Registration
from pytest_llmcontract.generation.generator import GenerationLog
from pytest_llmcontract.report.graded_fields import ungraded_fields
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.text import plural, some


def notes(
    suite: Suite, log: GenerationLog, unenforced: Mapping[str, Sequence[str]], registration: Registration | None
) -> list[str]:
    found = sorted(log.notes)
    for engine, keywords in unenforced.items():
        found.append(
            f"{engine} does not enforce {some(keywords, 20)}. Outputs are still validated against the whole schema."
        )
    forms = [form for arm in suite.arms.values() for form in arm.contract.forms]
    if narrowed := sorted({at for form in forms if form.alignment for at in form.alignment.narrowed}):
        found.append(
            f"align limits {some(narrowed, 20)} to standard spellings, "
            'so the model cannot produce strings such as "007", "-0" or "1.50"'
        )
    if ungraded := ungraded_fields(suite):
        found.append(f"no case has an expected value for {some(ungraded, 20)}, so mistakes there are not counted")
    if waiting := sum(not case.reviewed for case in suite.cases):
        found.append(
            f"{plural(waiting, 'drafted case')} of {len(suite.cases):,} not graded: check each, "
            "and set reviewed to true"
        )
    if suite.judge and not suite.judge.checks:
        found.append(
            "nothing measures how often the judge is wrong. "
            "Give it pairs of values whose right verdict you know, with judge: {checks: FILE}"
        )
    if registration and (count := registration.unregistered_cases):
        found.append(
            f"the lock does not include {plural(count, 'regression case')} yet, so removing one would go unnoticed. "
            "Run llmcontract register, which needs no --reason for this."
        )
    for amendment in registration.amendments if registration else ():
        found.append(
            f"the lock was amended on {amendment['date']}: {amendment['reason']} ({some(amendment['changes'], 3)})"
        )
    return found
