"""`llmcontract doctor`: what this machine has, and where each engine disagrees with a contract."""

import itertools
import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pytest_llmcontract.contract.contract import Contract, read_contract
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.decoding import hardware
from pytest_llmcontract.decoding.backends import BACKENDS, choose_backend
from pytest_llmcontract.decoding.engines import ENGINES
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.drawing import some_values
from pytest_llmcontract.loading.documents import Node, read_document
from pytest_llmcontract.loading.extends import extended_suite
from pytest_llmcontract.models.file_hashes import model_home
from pytest_llmcontract.plugin.project import project_of
from pytest_llmcontract.session.answer_sheet import constraints_of
from pytest_llmcontract.suite.cases import gather_cases
from pytest_llmcontract.support import machine
from pytest_llmcontract.support.text import clip, plural, some
from pytest_llmcontract.values import Constraint, Model

_DRAWN = 100
_SHOWN = 3


def diagnose(contract_path: Path | None) -> Iterator[str]:
    yield f"processor     {machine.processor()}, {plural(machine.cores(), 'core')}, {machine.memory() / 2**30:.0f} GiB"
    yield f"CUDA devices  {hardware.cuda_devices()}"
    for name, backend in BACKENDS.items():
        if backend.is_local and backend.is_installed:
            package = backend.packages[0]
            yield f"{name:<14}{package} {machine.package_version(package)}, on {hardware.device(name)}"
        elif not backend.is_installed:
            yield f"{name:<14}not installed. Run: {backend.install_command}"
    yield f"default       {choose_backend(Model('a/checkpoint'))}"
    yield f"models        {model_home()}"
    for engine in ENGINES:
        yield f"{engine:<14}{machine.package_version(engine) or 'not installed'}"
    if contract_path:
        with project_of(contract_path):
            yield from _contract(contract_path.absolute())


def _contract(path: Path) -> Iterator[str]:
    document = read_document(path)
    suite = extended_suite(document)
    contract = read_contract(suite["contract"] if suite["contract"].value else document)
    if not contract.fixed_output:
        yield (
            "\nThe output's format differs by case, so it is not checked here. "
            "The test contract[expectations] checks each case's grammar."
        )
        return
    form = contract.form({}, document.place)
    yield from _unseen_descriptions(contract, form, suite["cases"])
    parts = [(name, each, _valid_texts(form, each)) for name, each in constraints_of(form).items()]
    with closing(GrammarChecker()) as checker:
        for engine, (name, constraint, texts) in itertools.product(filter(machine.package_version, ENGINES), parts):
            check = checker.check(engine, constraint, texts)
            yield f"\n{engine}" + f", on the tool {name}" * bool(name)
            if check.refusal:
                yield f"  cannot compile the contract: {check.refusal}"
                continue
            yield f"  schema keywords that it does not enforce: {', '.join(check.unenforced) or 'none'}"
            yield f"  wrongly blocked: {len(check.blocked)} of {plural(len(texts), 'valid value')} tried"
            for text in sorted(check.blocked, key=len)[:_SHOWN]:
                yield f"    {clip(text)}  stops at {clip(text[len(check.blocked[text]) :], 20)!r}"


def _unseen_descriptions(contract: Contract, form: OutputForm, cases: Node) -> Iterator[str]:
    """A grammar takes only the shape from a schema. What a field means must reach the model by the prompt."""
    prompt = contract.prompt
    if form.tools or "schema" in prompt.inputs or not prompt.parts:
        return
    described = {
        pointer.spell(at): text
        for at, nodes in schemas.places(form.output.schema)[1:]
        for text in [node["description"] for node in nodes if node.get("description")][:1]
    }
    said = list(jsontext.strings_in([node.value for node in prompt.parts.values()]))
    if prompt.code and described:
        if not (listed := gather_cases(cases, contract, prompt.inputs)):
            yield (
                "\nTo see whether the model is shown the fields' descriptions, "
                "run doctor on a suite that uses this contract."
            )
            return
        said = [message["content"] for message in contract.messages(listed[0].input, listed[0].place)]
    words = " ".join(" ".join(said).split())
    spellings = {at: (text, json.dumps(text)[1:-1], jsontext.dumps(text)[1:-1]) for at, text in described.items()}
    if unseen := [at for at in described if not any(" ".join(each.split()) in words for each in spellings[at])]:
        cure = "Put the class's JSON Schema into the prompt" if prompt.code else "Put {{ schema }} into the prompt"
        yield (
            f"\nThe descriptions of {some(unseen, 10)} are not in the prompt, so the model never sees them, "
            f"unless a hosted provider shows it the schema. A grammar only enforces the structure. {cure}."
        )


def _valid_texts(form: OutputForm, constraint: Constraint) -> list[str]:
    if form.tools:
        ordered = (schemas.in_schema_order(constraint.value, each) for each in some_values(constraint.value, _DRAWN))
        return list({jsontext.dumps(value, form.whitespace): None for value in ordered})
    drawn = form.output.examples(form.model_schema, _DRAWN)
    return list({form.output.write(value, form.model_schema, form.whitespace): None for value in drawn})
