"""`llmcontract doctor`: what this machine has, and where each engine disagrees with a contract."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pytest_llmcontract.contract.contract import read_contract
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.decoding import hardware
from pytest_llmcontract.decoding.backends import BACKENDS, choose_backend
from pytest_llmcontract.decoding.engines import ENGINES
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.loading.documents import read_document
from pytest_llmcontract.models.file_hashes import model_home
from pytest_llmcontract.plugin.project import project_of
from pytest_llmcontract.support import machine
from pytest_llmcontract.support.text import clip, plural
from pytest_llmcontract.values import Model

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
    contract = read_contract(document["contract"] if document["contract"].value else document)
    if not contract.fixed_output:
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
    drawn = form.output.examples(form.model_schema, _DRAWN)
    return list({form.output.write(value, form.model_schema, form.whitespace): None for value in drawn})
