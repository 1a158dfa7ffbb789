"""Gives each generation its one outcome."""

import copy
import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.comparison.compare import Comparison, JudgeLookup
from pytest_llmcontract.contract.comparison.settings import checked_score
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.operators import answers
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.grading import lenient
from pytest_llmcontract.grading.certainty import NO_PROBABILITY, caller_probabilities, probability_at
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.loading.tags import tag_values
from pytest_llmcontract.values import Case, Generation, Invalid, ItemCounts, Json, Mismatch, Result, UserError

ResultFields = dict[str, Any]
"""Some of a Result's fields."""


@dataclass(frozen=True)
class _Grading:
    """One output's contract and case."""

    contract: Contract
    form: OutputForm
    case: Case
    verdicts: JudgeLookup
    arrays: Collection[str]
    uses_threshold: bool = True

    @property
    def comparison(self) -> Comparison:
        return self.contract.comparison(self.form).with_judge(self.verdicts)

    def count_items(self, expect: Json, answer: Json) -> dict[str, ItemCounts]:
        counts = {at: self.comparison.count_items(expect, answer, pointer.parse(at)) for at in self.arrays}
        return {at: each for at, each in counts.items() if each}


class JudgeFailed(UserError):
    """The judge gave no verdict, which says nothing of the output."""


def grade(
    contract: Contract,
    case: Case,
    generation: Generation,
    arm: str,
    sample: int,
    verdicts: JudgeLookup = lambda pair: False,
    arrays: Collection[str] = (),
) -> Result:
    """`arrays` are the pointers at which items are counted."""
    form = contract.form(case.input, case.place)
    grading = _Grading(contract, form, case, verdicts, arrays if case.graded else ())
    result = _graded(grading, generation, arm, sample)
    if not result.withheld:
        return result
    whole = _graded(dataclasses.replace(grading, uses_threshold=False), generation, arm, sample)
    return dataclasses.replace(result, without_threshold=whole)


def _graded(grading: _Grading, generation: Generation, arm: str, sample: int) -> Result:
    case, form = grading.case, grading.form
    answer_text = generation.text if generation.calls is None else generation.calls
    try:
        if generation.error is not None:
            raise UserError(generation.error)
        fields = _strictly(grading, generation, answer_text)
        fields |= _leniently(grading, generation, answer_text, fields)
    except UserError as error:
        fields = {"outcome": "error", "reason": str(error)}
    if grading.arrays and "items" not in fields:
        fields["items"] = grading.count_items(case.expect, None)
    return Result(
        case.id,
        arm,
        sample,
        generation.text or (answer_text if answer_text != "[]" else ""),
        tokens=generation.tokens,
        thinking=generation.thinking,
        trace=generation.trace,
        probability=generation.probability,
        overridden=generation.overridden,
        seconds=generation.seconds,
        prompt_tokens=generation.prompt_tokens,
        cost=generation.cost,
        role=case.role,
        graded=case.graded,
        expect=case.expect,
        should_abstain=form.should_abstain(case),
        tags=tag_values(case.tags),
        **fields,
    )


def _strictly(grading: _Grading, generation: Generation, text: str) -> ResultFields:
    if generation.truncated:
        return {"outcome": "truncated", "reason": "the reply reached max_tokens"}
    form, fields = grading.form, ResultFields()
    try:
        if generation.unreadable is not None:
            raise ValueError(generation.unreadable)
        written = form.output.parse(text, form.model_schema)
        fields = {"calls": jsontext.dumps(written)} if form.output.has_calls else {}
        value = form.to_caller(written)
    except NoCounterpart as error:
        return fields | {"outcome": "invalid", "reason": str(error)}
    except ValueError as error:
        return {"outcome": "unparseable", "reason": str(error)}
    fields |= {"value": value, "probabilities": caller_probabilities(form, generation, written)}
    judged = _outcome(grading, value)
    if (
        grading.uses_threshold
        and form.abstain
        and form.abstain.below
        and "answer" in judged
        and not judged["abstained"]
    ):
        probability = probability_at(form.abstain.at, value, generation.probability, fields["probabilities"])
        if probability is None:
            raise UserError(NO_PROBABILITY)
        if probability < form.abstain.below:
            abstention = pointer.replaced(value, form.abstain.at, form.abstain.value)
            fields |= {"value": abstention, "withheld": judged["outcome"]}
            judged = _outcome(grading, abstention, withheld=True)
    return fields | judged


def _outcome(grading: _Grading, value: Json, *, withheld: bool = False) -> ResultFields:
    """A value that is `withheld` is the application's own abstention, and so needs no check."""
    contract, form, case, answer = grading.contract, grading.form, grading.case, value
    try:
        if not withheld and (problem := form.problem(value)):
            raise Invalid(problem)
        abstained = withheld or form.abstains(value)
        if contract.execute and not abstained:
            answer = contract.execute.call(copy.deepcopy(value), copy.deepcopy(case.input), timeout=contract.timeout)
            answer = _as_json(answer, contract.execute.reference)
        fields: ResultFields = {"abstained": abstained, "answer": answer}
        if not case.graded:
            return fields | {"outcome": "ungraded"}
        fields |= _score(contract, case, answer) if contract.score else _compare(grading, answer)
    except Invalid as invalid:
        return {"outcome": "invalid", "reason": str(invalid) or "the contract's code raised Invalid"}
    if contract.score or fields["outcome"] != "correct" or form.abstain is None:
        return fields
    where, refusal = pointer.spell(form.abstain.at), jsontext.show(form.abstain.value)
    # A case that names other fields only must not be passed by a refusal.
    if abstained and form.should_abstain(case) is False:
        return fields | {"outcome": "wrong", "mismatches": (Mismatch(where, "an answer", refusal),)}
    # Nor does the application take what is merely like the abstention for it.
    if not abstained and form.should_abstain(case):
        strictly = contract.comparison(form, loose=False)
        for at, found in pointer.find(fields["answer"], form.abstain.at):
            if mismatches := strictly.mismatches(form.abstain.value, found, at):
                return fields | {"outcome": "wrong", "mismatches": mismatches}
    return fields


def _as_json(answer: object, reference: str) -> Json:
    try:
        return jsontext.from_python(answer)
    except ValueError as error:
        raise UserError(f"the result of {reference} cannot be compared with expect: {error}") from None


def _compare(grading: _Grading, written: Json) -> ResultFields:
    contract, output = grading.contract, grading.form.output
    expect, answer, whole = grading.case.expect, written, written
    if not contract.execute:
        expect, answer, whole = output.expectation_as_read(expect), output.as_compared(written), output.as_read(written)
    mismatches = grading.comparison.mismatches(expect, answer)
    # A validator that sees several fields may mend the output. It may also scale it or flip its sign, and then the
    # expectation would have to change too. So its result counts only if it would leave the expectation alone.
    if (
        mismatches
        and not jsontext.same(answer, whole)
        and all(output.keeps(each, written) for each in answers(grading.case.expect))
    ):
        mended = grading.comparison.mismatches(expect, whole)
        answer, mismatches = (whole, mended) if len(mended) < len(mismatches) else (answer, mismatches)
    return {
        "outcome": "wrong" if mismatches else "correct",
        "mismatches": mismatches,
        "answer": written if answer is written or jsontext.same(answer, written) else answer,
        "items": grading.count_items(expect, answer),
    }


def _score(contract: Contract, case: Case, answer: Json) -> ResultFields:
    assert contract.score
    own = dataclasses.replace(case, input=copy.deepcopy(case.input), expect=copy.deepcopy(case.expect))
    score = checked_score(contract.score.call(copy.deepcopy(answer), own, timeout=contract.timeout), contract.score)
    if score.correct:
        return {"outcome": "correct", "label": score.label}
    label = f' with the label "{score.label}"' if score.label else ""
    reason = (
        f"the scorer marked {jsontext.show(answer)} wrong{label}, where the case expects {jsontext.show(case.expect)}"
    )
    return {"outcome": "wrong", "label": score.label, "reason": reason}


def _leniently(grading: _Grading, generation: Generation, text: str, strict: ResultFields) -> ResultFields:
    form, recoverable = grading.form, strict["outcome"] == "correct"
    if "answer" in strict:
        values = [strict["value"]]
    else:
        values = lenient.read(form, text)
        is_new = values and not ("value" in strict and jsontext.same(values[0], strict["value"]))
        if is_new and grading.case.graded and not generation.truncated:
            try:
                recoverable = _outcome(grading, values[0])["outcome"] == "correct"
            except JudgeFailed:
                raise
            except UserError:
                recoverable = False
    if not (form.registries or form.output.has_calls):
        return {"recoverable": recoverable}
    found = values if "answer" in strict else values + lenient.fragments(form, text)
    return {
        "recoverable": recoverable,
        "fabricated": any(map(form.fabrication, found)),
        "grounded": _grounded(grading, values[0]) if values else None,
    }


def _grounded(grading: _Grading, value: Json) -> bool | None:
    """None for an output with no real ID."""
    checks = [
        any(not grading.comparison.mismatches(expected, found, at) for at, found in pointer.find(value, steps))
        for registry in grading.form.registries
        for place, identifier in registry.ids_in(value)
        if identifier in registry.rows
        for steps, expected in registry.grounding(place, identifier)
    ]
    return all(checks) if checks else None
