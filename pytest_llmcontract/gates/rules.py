"""Refuses, before anything is decoded, the gates that make no sense."""

from collections.abc import Collection, Iterator

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.fields import check_field
from pytest_llmcontract.gates import bounds
from pytest_llmcontract.gates.attainable import why_it_cannot_fail, why_it_cannot_pass
from pytest_llmcontract.gates.gate_result import cases_by_slice, counted_cases, metric_of
from pytest_llmcontract.gates.metrics import METRICS
from pytest_llmcontract.languages import pointer, schemas
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.loading.tables import fold
from pytest_llmcontract.loading.tags import tag_values
from pytest_llmcontract.suite.suite import ITEM_METRICS, Suite
from pytest_llmcontract.support.text import unknown

_TAKE_AT = ("accuracy", "macro_f1", "field_accuracy", "auroc", "calibration_error", *ITEM_METRICS)
_NEEDS = {
    "abstain": "abstain",
    "registries": "registries or tools",
    "ground": 'a registry with a "ground" key',
    "score": "score",
    "fields": 'outputs to be compared field by field, with no "score" function',
}


def check_gates(suite: Suite, outside_metrics: Collection[str] = ()) -> None:
    examined = {suite.tested.name, *(arm for gate in suite.gates.values() for arm in (gate.arm, gate.versus))}
    with_model = {name for name, arm in suite.arms.items() if arm.model}
    if with_model and not with_model & examined:
        raise suite.node["arms"].error(
            "the first arm is the one under test, but a gold arm has no model to test. List an arm with a model first."
        )
    for name, gate in suite.gates.items():
        node = suite.node["gates"][name]
        if gate.metric not in METRICS and gate.metric not in outside_metrics:
            raise node["metric"].error(
                f'gate "{name}": ' + unknown("metric", gate.metric, [*METRICS, *outside_metrics])
            )
        for fault in _faults(suite, gate):
            raise node.error(f'gate "{name}": {fault}')


def _faults(suite: Suite, gate: GateConfig) -> Iterator[str]:
    yield from _option_faults(gate)
    metric = metric_of(gate)
    for arm in filter(None, map(suite.arms.get, [gate.arm or "", gate.versus or ""])):
        contract = arm.contract
        if not metric.can_count(contract):
            yield f"{gate.metric} has nothing to count: it needs {_NEEDS[str(metric.needs)]} in the contract"
        if contract.score and (gate.at or metric.kind == "f1"):
            yield 'the contract\'s "score" function grades the whole output, so this gate has no single fields to count'
        if gate.metric in ITEM_METRICS:
            yield from _array_faults(contract, gate)
    if gate.metric == "override_rate" and suite.arms[gate.arm or ""].mode != "constrained":
        yield "override_rate has nothing to count: only a constrained arm has a grammar"
    if gate.metric == "correct_given_valid" and bounds.bounds(gate) and not _has_floor(suite, gate):
        yield (
            "a bound on correct_given_valid also needs a gate with a minimum on validity or accuracy. "
            "It ignores invalid outputs, so one right output among 99 invalid ones would score 1"
        )
    yield from _where_faults(suite, gate)
    counted = counted_cases(suite, gate)
    for case in (case for case in counted if gate.each and not tag_values(case.tags).get(fold(gate.each))):
        yield f'case "{case.id}" ({case.place}) has no tag "{gate.each}"'
    slices = cases_by_slice(gate, counted)
    for name, cases in slices.items():
        if cause := why_it_cannot_pass(suite, gate, cases):
            where = f' where {gate.each} is "{name}"' if gate.each else ""
            yield f"no result could pass it{where}: {cause}"
    if cause := why_it_cannot_fail(suite, gate, max(slices.values(), key=len)):
        yield cause


def _array_faults(contract: Contract, gate: GateConfig) -> Iterator[str]:
    steps = pointer.parse(gate.at or "")
    if "*" in steps:
        yield f'{gate.metric} counts the items of one array, so "at" cannot have a *'
    if contract.execute:
        return
    if contract.fixed_output:
        try:
            check_field(contract.fixed_output.schema, steps)
        except ValueError as error:
            yield str(error)
    kinds = [schemas.types(schemas.at(form.output.schema, steps)) for form in contract.forms]
    if all(each and "array" not in each for each in kinds):
        yield f'{gate.metric} needs "at" to point to an array, and {gate.at or "the whole output"} is not one'


def _where_faults(suite: Suite, gate: GateConfig) -> Iterator[str]:
    tags = [tag_values(case.tags) for case in suite.cases if case.role == "counted"] if gate.where else []
    for tag, written in gate.where.items():
        wanted = tag_values({tag: written}).get(fold(tag))
        found = sorted({value for each in tags for value in each.get(fold(tag), ())})
        if not wanted:
            yield f'where: the tag "{tag}" has no value'
        if not found:
            yield "where: nothing to count: " + unknown("tag", tag, sorted({name for each in tags for name in each}))
        for value in wanted or ():
            if value not in found:
                yield f'where: nothing to count for the tag "{tag}": ' + unknown("value", value, found)
            for twin in found:
                if twin not in (wanted or ()) and twin.strip().casefold() == value.strip().casefold():
                    yield (
                        f'where: some cases have {tag} "{twin}", which does not match "{value}". '
                        "Spell them the same, or list both."
                    )
    if not counted_cases(suite, gate):
        yield "nothing to count: no counted case" + " has all of these tags" * bool(gate.where)


def _option_faults(gate: GateConfig) -> Iterator[str]:
    if gate.at is not None:
        if gate.metric not in _TAKE_AT:
            yield f'"at" works only with {", ".join(_TAKE_AT[:-1])} and {_TAKE_AT[-1]}'
        try:
            if "*" in pointer.parse(gate.at) and gate.metric == "macro_f1":
                yield 'macro_f1 needs one field, so "at" cannot have a *'
        except ValueError as error:
            yield str(error)
    if (gate.label is None) == (gate.metric == "label_rate"):
        yield 'label_rate needs "label: NAME", and no other metric accepts a label'
    if gate.metric == "regressions" and not gate.versus:
        yield 'regressions needs "versus", set to the name of an arm or to baseline'
    metric = metric_of(gate)
    is_paired = metric.can_pair and metric.kind != "regressions"
    if gate.confidence and not (is_paired if gate.versus else metric.kind in ("rate", "ratio", "discrimination")):
        what = gate.metric + (" with versus" if gate.versus else "")
        yield f'there is no reliable confidence interval for {what}. Remove "confidence".'


def _has_floor(suite: Suite, gate: GateConfig) -> bool:
    return any(
        other.metric in ("validity", "accuracy")
        and other.arm == gate.arm
        and all(gate.where.get(tag) == wanted for tag, wanted in other.where.items())
        and bounds.bounds(other).keys() & set(bounds.LOWER)
        for other in suite.gates.values()
    )
