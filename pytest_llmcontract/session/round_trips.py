"""Runs the round-trip tests of a suite: on each distinct alignment, and on each local model's tool calls."""

import dataclasses

from pytest_llmcontract.contract.alignment.round_trip import round_trip_fault
from pytest_llmcontract.contract.operators import answers
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.decoding.backends import backend_of
from pytest_llmcontract.generation.arms import first_attempts
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.generation.generator import GetDecoder
from pytest_llmcontract.generation.gold import expects_an_output
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Case, Generation, Json

_EXAMPLES = 100
_FEWEST_EXAMPLES = 10
_CALL_EXAMPLES = 40
_MOST_TOOL_LISTS = 12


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


def call_faults(suite: Suite, decoders: GetDecoder, cache: GenerationCache) -> list[str]:
    """Drawn calls, written by a local model's own template, must pass its grammar and parse back unchanged."""
    found: dict[object, tuple[Arm, Case]] = {}
    for arm in suite.every_arm.values():
        backend = arm.model and backend_of(arm.model)
        for case in suite.cases if backend and backend.is_local and arm.contract.has_tools else ():
            form = arm.contract.form(case.input, case.place)
            if form.tools:
                found.setdefault((arm.model, arm.engine, form.constraint.digest), (arm, case))
    # A format is the model's and not one list's, so where each case has its own list, some stand for all.
    chosen = list(found.values())[:: -(-len(found) // _MOST_TOOL_LISTS) or 1]
    examples = max(_FEWEST_EXAMPLES, _CALL_EXAMPLES // max(1, len(chosen)))
    return [
        f'{arm.contract.node["output"].place}: arm "{arm.name}": {fault}'
        for arm, case in chosen
        for fault in _call_faults(arm, case, examples, decoders, cache)
    ]


def _call_faults(arm: Arm, case: Case, examples: int, decoders: GetDecoder, cache: GenerationCache) -> list[str]:
    assert arm.model
    decoder, form = decoders(arm.model), arm.contract.form(case.input, case.place)
    # A plugin may have put a decoder of its own in the local one's place.
    if (round_trip := getattr(decoder, "tool_round_trip", None)) is None:
        return []
    request = first_attempts(case, arm)[0].request(trace=False)
    request = dataclasses.replace(request, messages=[], constraint=form.constraint, temperature=0)
    key = digest(["round trip", decoder.cache_key(request), examples])
    if cache.get(key):
        return []
    if not (drawn := form.output.examples(form.model_schema, examples)):
        return [f'no test call could be generated from the schemas of the tools in case "{case.id}"']
    faults: list[str] = round_trip(request, drawn)
    if not faults:
        cache.put(key, Generation())
    return faults
