"""A case's reference output, written as a model would write it."""

from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.operators import answers
from pytest_llmcontract.values import Case, Generation


def expects_an_output(contract: Contract, case: Case) -> bool:
    """Whether `expect` describes the output itself, and not a result or a scorer's notes."""
    if not case.graded or contract.score:
        return False
    return not contract.execute or bool(contract.form(case.input, case.place).should_abstain(case))


def gold_generation(contract: Contract, case: Case) -> Generation:
    form = contract.form(case.input, case.place)
    if case.gold is None and not expects_an_output(contract, case):
        return Generation(error=f'{case.place}: case "{case.id}" has no gold output')
    try:
        text = form.write(answers(case.expect)[0] if case.gold is None else case.gold)
        return Generation(text, probability=1.0 if contract.below else None)
    except NoCounterpart as error:
        return Generation(error=f'{case.place}: align cannot convert the gold output of case "{case.id}": {error}')
