"""The commands that change a suite: `register` and `add`."""

import shlex
from pathlib import Path

from pytest_llmcontract.gates.locks.lock_file import lock_path, write_lock
from pytest_llmcontract.gates.locks.registration import Registrar
from pytest_llmcontract.gates.rules import check_gates
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.documents import Node, parse_yaml, read_document
from pytest_llmcontract.loading.editing import with_case
from pytest_llmcontract.loading.extends import extended_suite
from pytest_llmcontract.plugin.project import project_of
from pytest_llmcontract.session.expectations import case_faults
from pytest_llmcontract.suite.overrides import Overrides
from pytest_llmcontract.suite.suite import Suite, suite_from
from pytest_llmcontract.support.files import write_text
from pytest_llmcontract.values import Json, Model, Place, UserError


def _suite(node: Node) -> Suite:
    """A suite may leave its model to --llm-model, and these commands need none."""
    return suite_from(
        node,
        Overrides(None if extended_suite(node)["model"].value else Model("(given at run time)", backend="unknown")),
    )


def register_suite(path: Path, reason: str | None) -> str:
    path = path.absolute()
    document = read_document(path)
    with project_of(path) as project:
        suite, metrics = _suite(document), project.extensions.metrics(path)
        check_gates(suite, metrics)
        return Registrar(suite, metrics, project.options.root).register(reason)


def add_case(path: Path, values: str, expect: str, identifier: str | None, known_failure: str | None) -> str:
    path = path.absolute()
    case: Json = {"id": identifier} if identifier is not None else {}
    case |= {"input": _argument("--input", values), "expect": _argument("--expect", expect)}
    case |= {"must_pass": True} if known_failure is None else {"known_failure": known_failure}
    if not read_document(path)["cases"].value:
        raise UserError(f"{path}: this file has no cases to add to (inherited cases do not count)")
    text = with_case(path, case)
    with project_of(path) as project:
        try:
            suite = _suite(parse_yaml(text.removeprefix("\ufeff"), path))
            added = suite.cases[-1]
            if added.role == "counted":
                raise UserError("--known-failure needs a reason: say why the case fails")
            for fault in case_faults(suite.tested.contract, added):
                raise UserError(fault)
            lock = Registrar(suite, {}, project.options.root).with_case(added)
        except UserError as error:
            raise UserError(f"the case was not added: {error}") from None
    write_text(path, text)
    if lock:
        write_lock(lock_path(suite), lock)
    item = shlex.quote(f"{Place(path)}::case[{added.id}-{suite.tested.name}]")
    return f'added case "{added.id}" at {added.place}\nrun it: pytest --llm-contract {item}'


def _argument(option: str, text: str) -> Json:
    try:
        return jsontext.loads(text)
    except ValueError as error:
        raise UserError(f"""{option} is not valid JSON: {error}. Text needs its own quotes: '"text"'""") from None
