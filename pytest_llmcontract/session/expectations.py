"""Checks the exam itself: each expected answer is legal, and each arm's grammar can produce it."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pytest_llmcontract.contract import compare
from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.decoding.backends import backend_of
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.generation.gold import answers, expects_an_output, gold_generation
from pytest_llmcontract.grading.grade import grade
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.text import clip, nearest, unknown
from pytest_llmcontract.values import Case, Constraint, Json, UserError

_UNDECLARED_KEYS = ". The grammar offers only declared keys, unless the schema has additionalProperties: true."
_AT_A_KEY = re.compile(r'[\s,{]*"?[^"]*"\s*:')


@dataclass
class ExpectationCheck:
    faults: dict[str, None] = field(default_factory=dict)
    """In order, each once."""
    unenforced: dict[str, list[str]] = field(default_factory=dict)
    """By engine."""


def check_expectations(suite: Suite, checker: GrammarChecker) -> ExpectationCheck:
    findings = ExpectationCheck()
    cases = [case for case in suite.cases if case.role != "excluded"]
    for contract in {id(arm.contract): arm.contract for arm in suite.arms.values()}.values():
        # A gold output is written for one contract. A control arm may ask for another form.
        writers = [suite.tested, *(arm for arm in suite.arms.values() if arm.mode == "gold")]
        sheet = _AnswerSheet(contract, has_gold=any(arm.contract.output is contract.output for arm in writers))
        for case in cases:
            findings.faults |= {f'{case.place}: case "{case.id}": {fault}': None for fault in sheet.add(case)}
        arms = [arm for arm in suite.arms.values() if arm.contract is contract and arm.mode == "constrained"]
        for engine, decodes in dict(sorted(map(_engine_of, arms))).items():
            _check_grammars(sheet, engine, checker, findings, decodes=decodes)
    return findings


def case_faults(contract: Contract, case: Case) -> list[str]:
    """How the case's expected answer breaks the contract. No grammar is asked."""
    return _AnswerSheet(contract).add(case)


def _engine_of(arm: Arm) -> tuple[str, bool]:
    """The engine to ask, and whether it is the one that decodes. A server or a function has its own."""
    backend = backend_of(arm.model) if arm.model else None
    own = backend.engine if backend else None
    return arm.engine or own or "llguidance", own is not None


def _check_grammars(
    sheet: "_AnswerSheet", engine: str, checker: GrammarChecker, findings: ExpectationCheck, *, decodes: bool
) -> None:
    for constraint, texts in sheet.texts.items():
        check = checker.check(engine, constraint, list(texts), respell=True)
        if constraint in sheet.decoded_under:
            named = [*findings.unenforced.get(engine, []), *check.unenforced]
            findings.unenforced |= {engine: list(dict.fromkeys(named))} if named else {}
            if check.refusal and decodes:
                findings.faults[
                    f"{sheet.contract.node['output'].place}: the grammar does not compile. {check.refusal}"
                ] = None
        blocked = check.blocked
        # An expectation may leave out what only the grammar requires, such as a union's tag.
        if blocked and constraint.contract_source:
            blocked = checker.check(engine, _nothing_required(constraint), list(blocked), respell=True).blocked
        for text in blocked:
            case, rest = texts[text], text[len(check.blocked[text]) :]
            findings.faults[
                f'{case.place}: case "{case.id}": the grammar cannot produce the expected answer, so the model is '
                f"not to blame. {engine} stops at {clip(rest, 40)!r} in {clip(text)}"
                + _UNDECLARED_KEYS
                * bool(constraint.contract_source and _AT_A_KEY.match(rest))
            ] = None


def _nothing_required(constraint: Constraint) -> Constraint:
    return dataclasses.replace(constraint, source=jsontext.dumps(schemas.without_required(constraint.value)))


class _AnswerSheet:
    """The legal expected answers, as texts under the constraints that should take them."""

    def __init__(self, contract: Contract, *, has_gold: bool = True) -> None:
        self.contract = contract
        self._has_gold = has_gold
        self.texts: dict[Constraint, dict[str, Case]] = {}
        self.decoded_under: set[Constraint] = set()
        self._partial: dict[int, tuple[Callable[[Json], str | None], Constraint]] = {}
        self._validators: dict[int, Validator] = {}
        self._seen: dict[tuple[int, str], list[str]] = {}

    def add(self, case: Case) -> list[str]:
        """The case's faults."""
        form = self.contract.form(case.input, case.place)
        self.decoded_under.add(form.constraint)
        self.texts.setdefault(form.constraint, {})
        try:
            faults = list(self._gold(form, case)) if self._has_gold and case.gold is not None else []
            if expects_an_output(self.contract, case):
                if (key := (id(form), jsontext.dumps(case.expect))) not in self._seen:
                    self._seen[key] = list(self._expectation(form, case))
                faults += self._seen[key]
        except UserError as error:
            return [str(error)]
        return faults

    def _gold(self, form: OutputForm, case: Case) -> Iterator[str]:
        result = grade(self.contract, case, gold_generation(self.contract, case), "gold", 0)
        if result.missed:
            yield f"the gold output is not right: {result.explain()}"
        elif form.offer_abstain or not result.abstained:
            self.texts[form.constraint].setdefault(result.text, case)

    def _expectation(self, form: OutputForm, case: Case) -> Iterator[str]:
        root = form.output.schema
        if faults := list(_key_faults(root, case.expect, schemas.at(root, ()), ())):
            yield from faults
            return
        for answer in (self._as_listed(form, each) for each in answers(case.expect)):
            constraint, problem = form.constraint, form.problem(answer)
            # An expectation may name only some fields. Then nothing is required of the others.
            if problem and self._names_some_fields(form, answer):
                partial_problem, constraint = self._for_parts(form)
                problem = partial_problem(answer) or form.fabrication(answer)
            try:
                if problem:
                    raise NoCounterpart(problem + ". Quote it." * _needs_quotes(root, answer, schemas.at(root, ())))
                if form.offer_abstain or not form.abstains(answer):
                    self.texts.setdefault(constraint, {}).setdefault(form.write(answer), case)
            except NoCounterpart as error:
                yield f"the expected answer breaks the contract: {error}"

    def _names_some_fields(self, form: OutputForm, answer: Json) -> bool:
        if id(form) not in self._validators:
            self._validators[id(form)] = Validator(form.output.schema)
        return isinstance(answer, dict | list) and self._validators[id(form)].problem(answer) is not None

    def _as_listed(self, form: OutputForm, answer: Json, at: Steps = ()) -> Json:
        """Under `casefold` or `strip`, the listed value that an expectation stands for."""
        comparison = self.contract.comparison
        if not comparison.rules:
            return answer
        if isinstance(answer, dict):
            return {key: self._as_listed(form, item, (*at, key)) for key, item in answer.items()}
        if isinstance(answer, list):
            return [self._as_listed(form, item, (*at, str(index))) for index, item in enumerate(answer)]
        listed = (member for node in schemas.at(form.output.schema, at) for member in schemas.members(node) or [])
        return next((member for member in listed if not comparison.mismatches(answer, member, at)), answer)

    def _for_parts(self, form: OutputForm) -> tuple[Callable[[Json], str | None], Constraint]:
        if id(form) not in self._partial:
            relaxed = _nothing_required(form.constraint)
            validator = Validator(schemas.without_required(form.output.schema))
            self._partial[id(form)] = validator.problem, relaxed
        return self._partial[id(form)]


def _needs_quotes(root: Json, value: Json, nodes: list[schemas.Schema]) -> bool:
    """Whether a number or a boolean stands where only text is allowed, as when YAML has read 1.10."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return any(_needs_quotes(root, item, schemas.children(root, nodes, str(key))) for key, item in items)
    return not isinstance(value, str) and schemas.types(nodes) == {"string"}


def _key_faults(root: Json, expect: Json, nodes: list[schemas.Schema], at: Steps) -> Iterator[str]:
    """Keys that are misspelt, and required ones that are expected to be absent."""
    for option in compare.options(expect):
        if isinstance(option, list):
            for index, item in enumerate(option):
                yield from _key_faults(root, item, schemas.children(root, nodes, str(index)), (*at, str(index)))
        elif isinstance(option, dict) and not compare.is_absent(option):
            is_union = any("anyOf" in node or "oneOf" in node for node in nodes)
            required = {key for node in nodes for key in node.get("required", [])}
            for key, item in option.items():
                inner, where = schemas.children(root, nodes, key), pointer.spell((*at, key))
                undeclared = not inner and key not in required and not any("patternProperties" in n for n in nodes)
                if undeclared and nearest(key, schemas.keys(nodes)):
                    yield f"{where}: " + unknown("field", key, schemas.keys(nodes))
                elif key in required and not is_union and any(map(compare.is_absent, compare.options(item))):
                    yield f"{where} is expected to be absent, but the contract requires it"
                else:
                    yield from _key_faults(root, item, inner, (*at, key))
