"""Checks each case's expected answer against the contract, and keeps it as text for a grammar to try."""

import dataclasses
from collections.abc import Iterator

from pytest_llmcontract.contract import operators
from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.operators import answers
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.generation.gold import expects_an_output, gold_generation
from pytest_llmcontract.grading.grade import grade
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.support.text import nearest, unknown
from pytest_llmcontract.values import Case, Constraint, Json, UserError


def constraints_of(form: OutputForm) -> dict[str, Constraint]:
    """Each tool's arguments have a grammar of their own, under its name. Any other output has one."""
    if not form.tools:
        return {"": form.constraint}
    shown = {tool["function"]["name"]: tool["function"]["parameters"] for tool in form.tools.definitions}
    return {
        name: Constraint("schema", jsontext.dumps(schema), form.whitespace, jsontext.dumps(shown.get(name)))
        for name, schema in form.constraint.value.items()
    }


def nothing_required(constraint: Constraint) -> Constraint:
    return dataclasses.replace(constraint, source=jsontext.dumps(schemas.without_required(constraint.value)))


_LEFT_OUT = object()


class AnswerSheet:
    """The legal expected answers, as texts under the constraints that should take them."""

    def __init__(self, contract: Contract, *, has_gold: bool = True) -> None:
        self.contract = contract
        self._has_gold = has_gold
        self.texts: dict[Constraint, dict[str, Case]] = {}
        self.decoded_under: set[Constraint] = set()
        self._parts: dict[tuple[int, bool], dict[str, Constraint]] = {}
        self._validators: dict[int, Validator] = {}
        self._seen: dict[tuple[int, str], list[str]] = {}

    def add(self, case: Case) -> list[str]:
        """The case's faults."""
        form = self.contract.form(case.input, case.place)
        for constraint in self._constraints(form).values():
            self.decoded_under.add(constraint)
            self.texts.setdefault(constraint, {})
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
        result = grade(self.contract, case, gold_generation(self.contract, case), "gold", 0, lambda pair: True)
        if result.missed:
            yield f"the gold output (the case's reference answer) does not pass: {result.explain()}"
        elif form.offer_abstain or not result.abstained:
            self._keep(form, result.calls or result.text, case)

    def _expectation(self, form: OutputForm, case: Case) -> Iterator[str]:
        root = form.output.schema
        if faults := list(_key_faults(root, case.expect, schemas.at(root, ()), ())):
            yield from faults
            return
        for whole in answers(case.expect):
            if (answer := self._without_scored(whole)) is _LEFT_OUT:
                continue
            answer = self._as_listed(form, answer)
            problem = form.problem(answer)
            # An expectation may name only some fields. Then nothing is required of the others.
            if is_part := bool(problem) and self._names_some_fields(form, answer):
                problem = form.output.part_problem(answer) or form.fabrication(answer)
            problem = problem or form.output.misreading(answer)
            try:
                if problem:
                    raise NoCounterpart(problem + ". Quote it." * _needs_quotes(root, answer, schemas.at(root, ())))
                if form.offer_abstain or not form.abstains(answer):
                    self._keep(form, form.write(answer), case, is_part=is_part)
            except NoCounterpart as error:
                yield f"the expected answer breaks the contract: {error}"

    def _names_some_fields(self, form: OutputForm, answer: Json) -> bool:
        if id(form) not in self._validators:
            self._validators[id(form)] = Validator(form.output.schema)
        return isinstance(answer, dict | list) and self._validators[id(form)].problem(answer) is not None

    def _as_listed(self, form: OutputForm, answer: Json, at: Steps = ()) -> Json:
        """Under `casefold` or `strip`, the listed value that an expectation stands for."""
        if not self.contract.compare.rules:
            return answer
        if isinstance(answer, dict):
            return {key: self._as_listed(form, item, (*at, key)) for key, item in answer.items()}
        if isinstance(answer, list):
            return [self._as_listed(form, item, (*at, str(index))) for index, item in enumerate(answer)]
        listed = (member for node in schemas.at(form.output.schema, at) for member in schemas.members(node) or [])
        comparison = self.contract.comparison(form, loose=False)
        return next((member for member in listed if not comparison.mismatches(answer, member, at)), answer)

    def _without_scored(self, answer: Json, at: Steps = ()) -> Json:
        """What a field's own scorer is given need not be a value of that field."""
        compare = self.contract.compare
        if any(rule.score and pointer.matches(steps, at) for steps, rule in compare.rules.items()):
            return _LEFT_OUT
        if compare.scorers and isinstance(answer, dict):
            fields = {key: self._without_scored(item, (*at, key)) for key, item in answer.items()}
            return {key: item for key, item in fields.items() if item is not _LEFT_OUT}
        if compare.scorers and isinstance(answer, list):
            items = [self._without_scored(item, (*at, str(index))) for index, item in enumerate(answer)]
            return _LEFT_OUT if any(item is _LEFT_OUT for item in items) else items
        return answer

    def _constraints(self, form: OutputForm, *, is_part: bool = False) -> dict[str, Constraint]:
        if (key := (id(form), is_part)) not in self._parts:
            found = constraints_of(form)
            self._parts[key] = {name: nothing_required(each) for name, each in found.items()} if is_part else found
        return self._parts[key]

    def _keep(self, form: OutputForm, text: str, case: Case, *, is_part: bool = False) -> None:
        constraints, pieces = self._constraints(form, is_part=is_part), [("", text)]
        if form.tools:
            pieces = [
                (call["name"], jsontext.dumps(call["arguments"], form.whitespace)) for call in jsontext.loads(text)
            ]
        for name, piece in pieces:
            self.texts.setdefault(constraints[name], {}).setdefault(piece, case)


def _needs_quotes(root: Json, value: Json, nodes: list[schemas.Schema]) -> bool:
    """Whether a number or a boolean stands where only text is allowed, as when YAML has read 1.10."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return any(_needs_quotes(root, item, schemas.children(root, nodes, str(key))) for key, item in items)
    return not isinstance(value, str) and schemas.types(nodes) == {"string"}


def _key_faults(root: Json, expect: Json, nodes: list[schemas.Schema], at: Steps) -> Iterator[str]:
    """Keys that are misspelt, and required ones that are expected to be absent."""
    for option in operators.options(expect):
        if isinstance(option, list):
            for index, item in enumerate(option):
                yield from _key_faults(root, item, schemas.children(root, nodes, str(index)), (*at, str(index)))
        elif isinstance(option, dict) and not operators.is_absent(option):
            own = [node for node in nodes if not schemas.other_tags(node, option)]
            own = own if schemas.keys(own) else nodes
            is_union = any("anyOf" in node or "oneOf" in node for node in nodes)
            required = {key for node in own for key in node.get("required", [])}
            for key, item in option.items():
                inner, where = schemas.children(root, own, key), pointer.spell((*at, key))
                undeclared = not inner and key not in required and not any("patternProperties" in n for n in nodes)
                if undeclared and nearest(key, schemas.keys(own)):
                    yield f"{where}: " + unknown("field", key, schemas.keys(own))
                elif key in required and not is_union and any(map(operators.is_absent, operators.options(item))):
                    yield f"{where} is expected to be absent, but the contract requires it"
                else:
                    yield from _key_faults(root, item, inner, (*at, key))
