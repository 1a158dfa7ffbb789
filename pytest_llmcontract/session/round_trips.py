"""Runs the round-trip test on each distinct alignment of a suite."""

from pytest_llmcontract.contract.alignment.round_trip import round_trip_fault
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.generation.gold import answers, expects_an_output
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.values import Json

_EXAMPLES = 100
_FEWEST_EXAMPLES = 10


def round_trip_faults(suite: Suite) -> list[str]:
    found: dict[tuple[str, str], tuple[OutputForm, str, list[Json]]] = {}
    for arm in suite.arms.values():
        contract = arm.contract
        for case in suite.cases if contract.align.value else ():
            form = contract.form(case.input, case.place)
            key = (form.constraint.digest, repr(contract.align.value))
            values = found.setdefault(key, (form, f'{contract.align.place}: arm "{arm.name}"', []))[2]
            if case.role != "excluded" and expects_an_output(contract, case):
                values += [value for value in answers(case.expect) if form.offer_abstain or not form.abstains(value)]
    # A schema for each case shares one budget.
    examples = max(_FEWEST_EXAMPLES, min(_EXAMPLES, 4 * _EXAMPLES // max(1, len(found))))
    faults = (
        (where, form.alignment and round_trip_fault(form.alignment, values, examples))
        for form, where, values in found.values()
    )
    return [f"{where}: {fault}" for where, fault in faults if fault]
