"""`llmcontract doctor`: what this machine has, and where each engine disagrees with a contract."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pytest_llmcontract.contract.contract import read_contract
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.contract.outputs import Output
from pytest_llmcontract.decoding import hardware
from pytest_llmcontract.decoding.engines import ENGINES
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.languages.drawing import some_values
from pytest_llmcontract.loading.documents import read_document
from pytest_llmcontract.models.file_hashes import model_home
from pytest_llmcontract.support import machine
from pytest_llmcontract.support.text import clip, plural
from pytest_llmcontract.values import Model

_DRAWN = 100
_SHOWN = 3


def diagnose(contract_path: Path | None) -> Iterator[str]:
    yield f"processor     {machine.processor()}, {plural(machine.cores(), 'core')}, {machine.memory() / 2**30:.0f} GiB"
    yield f"CUDA devices  {hardware.cuda_devices()}"
    for backend, package in {"llama.cpp": "llama-cpp-python", "transformers": "transformers"}.items():
        installed = backend == "llama.cpp" or hardware.has_transformers()
        state = f"{package} {machine.package_version(package)}, on {hardware.device(backend)}"
        yield f"{backend:<14}{state if installed else 'not installed (pytest-llmcontract[transformers])'}"
    yield f"default       {hardware.choose_backend(Model('a/checkpoint'))}"
    yield f"models        {model_home()}"
    for engine in ENGINES:
        yield f"{engine:<14}{machine.package_version(engine) or 'not installed'}"
    if contract_path:
        yield from _contract(contract_path.absolute())


def _contract(path: Path) -> Iterator[str]:
    document = read_document(path)
    contract = read_contract(document["contract"] if document["contract"].value else document)
    if not isinstance(contract.output, Output):
        yield "\nThe output differs by case. contract[expectations] checks each case's grammar."
        return
    form = contract.form({}, document.place)
    texts = _valid_texts(form)
    with closing(GrammarChecker()) as checker:
        for engine in filter(machine.package_version, ENGINES):
            check = checker.check(engine, form.constraint, texts)
            yield f"\n{engine}"
            if check.refusal:
                yield f"  refuses the contract: {check.refusal}"
                continue
            yield f"  unenforced: {', '.join(check.unenforced) or 'nothing'}"
            yield f"  blocked: {len(check.blocked)} of {plural(len(texts), 'valid value')} tried"
            for text in sorted(check.blocked, key=len)[:_SHOWN]:
                yield f"    {clip(text)}  stops at {clip(text[len(check.blocked[text]) :], 20)!r}"


def _valid_texts(form: OutputForm) -> list[str]:
    if form.constraint.kind == "choices":
        return list(form.constraint.value[:_DRAWN])
    if form.constraint.kind == "regex":
        drawn = some_values({"type": "string", "pattern": f"^(?:{form.constraint.source})$"}, _DRAWN)
        return [text for text in drawn if form.problem(text) is None]
    drawn = some_values(form.model_schema, _DRAWN) if form.output.is_json else []
    return list(
        {jsontext.dumps(schemas.in_schema_order(form.model_schema, value), form.whitespace): None for value in drawn}
    )
