"""Gathers a suite's cases from inline entries, files and code."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from pytest_llmcontract.contract import operators
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.cells import is_reason
from pytest_llmcontract.loading.config import CaseConfig, CaseFileConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.entries import generated_entries, names_code, read_entries
from pytest_llmcontract.loading.tables import TABLE_SUFFIXES
from pytest_llmcontract.suite.case_table import refuse_misspelt_key, table_cases
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Case, Json, Role

MAX_CASES = 200_000


def read_cases(node: Node, contract: Contract, inputs: frozenset[str]) -> list[Case]:
    cases = gather_cases(node, contract, inputs)
    if all(case.role == "excluded" for case in cases):
        raise node.error("the suite has no cases" + (" that are not excluded" if cases else ""))
    return cases


def gather_cases(node: Node, contract: Contract, inputs: frozenset[str]) -> list[Case]:
    entries = node.one_or_many()
    _check_room(node, 0, len(entries))
    cases: dict[str, Case] = {}
    for entry in entries if node.value else ():
        before = len(cases)
        for record in _records(entry, contract, inputs, partial(_check_room, entry, before)):
            case = read_case(record, contract)
            if twin := cases.get(case.id):
                what = f'the ID "{case.id}"' if record["id"].value is not None else "this input"
                raise record.error(f"duplicate case: {what} is also at {twin.place}")
            cases[case.id] = case
        if len(cases) == before:
            raise entry.error(f"there are no cases in {jsontext.show(entry.value)}")
    return list(cases.values())


def _check_room(entry: Node, before: int, more: int) -> None:
    if before + more > MAX_CASES:
        raise entry.error(f"the suite is over the limit of {MAX_CASES:,} cases")


def _records(
    entry: Node, contract: Contract, inputs: frozenset[str], check_room: Callable[[int], None]
) -> Iterator[Node]:
    """They are counted before any is read as a case, which is the slow part."""
    if isinstance(entry.value, str) and names_code(entry.value):
        check_room(len(records := generated_entries(entry, MAX_CASES + 1)))
        yield from records
    elif isinstance(entry.value, str) or (isinstance(entry.value, dict) and "file" in entry.value):
        settings = (
            CaseFileConfig(file=entry.value) if isinstance(entry.value, str) else read_config(CaseFileConfig, entry)
        )
        path = entry.file(settings.file)
        if path.suffix.lower() in TABLE_SUFFIXES:
            yield from table_cases(path, settings, contract, inputs, check_room)
        else:
            checked: set[str] = set()
            check_room(len(records := list(islice(read_entries(path), MAX_CASES + 1))))
            yield from (_renamed(record, settings, inputs, checked) for record in records)
    else:
        check_room(1)
        yield entry


def _renamed(record: Node, settings: CaseFileConfig, inputs: frozenset[str], checked: set[str]) -> Node:
    """A record with its own names, read as a table's row is: each key that is not a case's is an input."""
    if not settings.columns or not isinstance(record.value, dict):
        return record
    for theirs in settings.columns.keys() - record.value.keys():
        if settings.columns[theirs].partition(".")[0] == "expect":
            raise record.error("columns: " + unknown("key", theirs, record.value))
    case: Json = {"input": {}}
    for name, value in record.value.items():
        steps = re.sub(r"^tag\.", "tags.", settings.columns.get(name, str(name))).split(".")
        is_input = steps == ["reviewed"] and "reviewed" in inputs
        if is_input or steps[0] not in CaseConfig.model_fields or (steps == ["input"] and not isinstance(value, dict)):
            steps = ["input", ".".join(steps)]
            if name not in settings.columns and name not in checked:
                refuse_misspelt_key(name, inputs, record.place)
                checked.add(name)
        inside = case
        for step in steps[:-1]:
            inside = inside.setdefault(step, {})
        inside[steps[-1]] = value
    return Node(case, record.place)


def input_digest(values: Json) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def read_case(node: Node, contract: Contract) -> Case:
    config = read_config(CaseConfig, node)
    identifier = input_digest(config.input) if config.id is None else jsontext.spelling(config.id)
    if isinstance(config.id, dict | list) or not identifier.isprintable() or not identifier.strip():
        raise node["id"].error("an ID must be one line of text")
    role, reason = _role(config, node)
    if not config.reviewed and role in ("must_pass", "known_failure"):
        raise node.error(
            f'case "{identifier}" has must_pass or known_failure, but would check nothing until reviewed is true'
        )
    graded = bool(config.reviewed) and "expect" in config.model_fields_set
    if config.reviewed and graded == config.ungraded and (graded or role != "excluded"):
        has = "both expect and" if graded else "neither expect nor"
        raise node.error(f'case "{identifier}" has {has} "ungraded: true"')
    expect = _expectation(config, contract, identifier, node) if graded else None
    for name, value in config.tags.items():
        if any(isinstance(each, dict | list) for each in (value if isinstance(value, list) else [value])):
            raise node["tags"][name].error(f'the tag "{name}" should be one value, or a list of them')
    return Case(
        identifier,
        config.input,
        expect,
        graded,
        config.tags,
        config.gold,
        role,
        reason,
        node.place,
        bool(config.reviewed),
    )


def _role(config: CaseConfig, node: Node) -> tuple[Role, str | None]:
    roles: dict[Role, str | None] = {"must_pass": None} if config.must_pass else {}
    reasons: dict[Role, str] = {"known_failure": "known_failure", "excluded": "exclude"}
    for role, key in reasons.items():
        reason = getattr(config, key)
        if reason is True:
            raise node[key].error(f"{key} needs a reason as its value, not true")
        if reason and is_reason(reason):
            roles[role] = reason
    if len(roles) > 1:
        raise node.error("a case takes at most one of must_pass, known_failure and exclude")
    return next(iter(roles.items()), ("counted", None))


def _expectation(config: CaseConfig, contract: Contract, identifier: str, node: Node) -> Json:
    form = contract.form(config.input, node.place)
    try:
        operators.check_operators(config.expect)
        if not contract.score and contract.comparison(form).matches_everything(config.expect):
            raise ValueError(
                'every output would match this "expect". '
                'Give it at least one field, or replace it with "ungraded: true".'
            )
    except ValueError as error:
        raise node["expect"].error(f'case "{identifier}": {error}') from None
    return config.expect if contract.score or contract.execute else form.output.with_schema_keys(config.expect)
