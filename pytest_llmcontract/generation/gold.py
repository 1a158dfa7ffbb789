"""A case's reference output, written as a model would write it."""

from pytest_llmcontract.contract import compare
from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.values import Case, Generation, Json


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
        return Generation(form.write(answers(case.expect)[0] if case.gold is None else case.gold))
    except NoCounterpart as error:
        return Generation(error=f'{case.place}: the gold output of case "{case.id}" has no aligned form: {error}')


def answers(expect: Json) -> list[Json]:
    """Plain values that between them use each alternative of an expectation. The first uses the first of each."""
    if len(options := compare.options(expect)) > 1 or options[0] is not expect:
        return [answer for option in options for answer in answers(option)]
    if compare.is_absent(expect) or not isinstance(expect, dict | list):
        return [expect]
    inner = {key: answers(item) for key, item in (expect.items() if isinstance(expect, dict) else enumerate(expect))}
    first = {key: alternatives[0] for key, alternatives in inner.items()}
    variants = [first] + [first | {key: other} for key, alternatives in inner.items() for other in alternatives[1:]]
    if isinstance(expect, list):
        return [list(variant.values()) for variant in variants]
    return [{key: item for key, item in variant.items() if not compare.is_absent(item)} for variant in variants]
