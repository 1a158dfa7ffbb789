"""Gives each generation its one outcome."""

import copy
import dataclasses
from contextlib import suppress
from typing import Any

from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.grading import lenient
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.suite.cases import tag_values
from pytest_llmcontract.values import Case, Generation, Invalid, Json, Mismatch, Result, Score, UserError

ResultFields = dict[str, Any]
"""Some of a Result's fields."""


def grade(contract: Contract, case: Case, generation: Generation, arm: str, sample: int) -> Result:
    form = contract.form(case.input, case.place)
    try:
        if generation.error is not None:
            raise UserError(generation.error)
        fields = _strictly(contract, form, case, generation)
        fields |= _leniently(contract, form, case, generation, fields)
    except UserError as error:
        fields = {"outcome": "error", "reason": str(error)}
    return Result(
        case.id,
        arm,
        sample,
        generation.text,
        tokens=generation.tokens,
        thinking=generation.thinking,
        trace=generation.trace,
        role=case.role,
        graded=case.graded,
        expect=case.expect,
        should_abstain=form.should_abstain(case),
        tags=tag_values(case.tags),
        **fields,
    )


def _strictly(contract: Contract, form: OutputForm, case: Case, generation: Generation) -> ResultFields:
    if generation.truncated:
        return {"outcome": "truncated", "reason": "the reply reached max_tokens"}
    try:
        value = form.read(generation.text)
    except NoCounterpart as error:
        return {"outcome": "invalid", "reason": str(error)}
    except ValueError as error:
        return {"outcome": "unparseable", "reason": f"not JSON: {error}"}
    return {"value": value} | _judge(contract, form, case, value)


def _judge(contract: Contract, form: OutputForm, case: Case, value: Json) -> ResultFields:
    abstained, answer = form.abstains(value), value
    try:
        if problem := form.problem(value):
            raise Invalid(problem)
        if contract.execute and not abstained:
            answer = contract.execute.call(copy.deepcopy(value), copy.deepcopy(case.input), timeout=contract.timeout)
            answer = _as_json(answer, contract.execute.reference)
        fields: ResultFields = {"abstained": abstained, "answer": answer}
        if not case.graded:
            return fields | {"outcome": "ungraded"}
        fields |= _score(contract, case, answer) if contract.score else _compare(contract, case, answer)
    except Invalid as invalid:
        return {"outcome": "invalid", "reason": str(invalid) or "the contract's code raised Invalid"}
    # A case that names other fields only must not be passed by a refusal.
    if abstained and not contract.score and fields["outcome"] == "correct" and form.should_abstain(case) is False:
        assert form.abstain
        refusal = Mismatch(pointer.spell(form.abstain.at), "an answer", jsontext.show(form.abstain.value))
        return fields | {"outcome": "wrong", "mismatches": (refusal,)}
    return fields


def _as_json(answer: object, reference: str) -> Json:
    try:
        return jsontext.from_python(answer)
    except ValueError as error:
        raise UserError(f"the result of {reference} cannot be compared with expect: {error}") from None


def _compare(contract: Contract, case: Case, answer: Json) -> ResultFields:
    mismatches = contract.comparison.mismatches(case.expect, answer)
    return {"outcome": "wrong" if mismatches else "correct", "mismatches": mismatches}


def _score(contract: Contract, case: Case, answer: Json) -> ResultFields:
    assert contract.score
    own = dataclasses.replace(case, input=copy.deepcopy(case.input), expect=copy.deepcopy(case.expect))
    returned = contract.score.call(copy.deepcopy(answer), own, timeout=contract.timeout)
    score = returned if isinstance(returned, Score) else Score(returned)
    # Truthiness would read "no", 0.1 or a forgotten `await` as correct. NumPy's bool has the same name.
    if type(score.correct).__name__ != "bool" or not isinstance(score.label, str | None):
        raise UserError(f"{contract.score.reference} returned {returned!r:.80}, not a bool or a Score")
    if score.correct:
        return {"outcome": "correct", "label": score.label}
    label = f' as "{score.label}"' if score.label else ""
    reason = f"the scorer refused {jsontext.show(answer)}{label}, for the expectation {jsontext.show(case.expect)}"
    return {"outcome": "wrong", "label": score.label, "reason": reason}


def _leniently(
    contract: Contract, form: OutputForm, case: Case, generation: Generation, strict: ResultFields
) -> ResultFields:
    recoverable = strict["outcome"] == "correct"
    if "answer" in strict:
        values = [strict["value"]]
    else:
        values = lenient.read(form, generation.text)
        is_new = values and not ("value" in strict and jsontext.same(values[0], strict["value"]))
        if is_new and case.graded and not generation.truncated:
            with suppress(UserError):
                recoverable = _judge(contract, form, case, values[0])["outcome"] == "correct"
    if not form.registries:
        return {"recoverable": recoverable}
    found = values if "answer" in strict else values + lenient.fragments(form, generation.text)
    return {
        "recoverable": recoverable,
        "fabricated": any(map(form.fabrication, found)),
        "grounded": _grounded(contract, form, values[0]) if values else None,
    }


def _grounded(contract: Contract, form: OutputForm, value: Json) -> bool | None:
    """None for an output with no real ID."""
    checks = [
        any(not contract.comparison.mismatches(expected, found, at) for at, found in pointer.find(value, steps))
        for registry in form.registries
        for place, identifier in registry.ids_in(value)
        if identifier in registry.rows
        for steps, expected in registry.grounding(place, identifier)
    ]
    return all(checks) if checks else None
