"""`add`, `verify`, `schema` and `doctor`."""

import hashlib
import json
import re
from pathlib import Path

import jsonschema
import pytest
from projects import SUITE, closed, contract, replies

from pytest_llmcontract.decoding import backends
from pytest_llmcontract.loading.documents import read_document

HEAD = """\
# Owned by the support team.
contract: {prompt: {user: "{{ q }}"}, output: {schema: {properties: {a: {type: integer}}}}}
model: {name: "python:model.py:reply", revision: 1}
"""
TAIL = "# The gates.\ngates:\n  g: {metric: accuracy, min: 0.5}  # agreed\n"
LAYOUTS = [
    "cases:\n  - cases.csv  # exported\n",
    "cases:\n- id: c0  # exported\n  expect: {a: 0}\n  input:\n    q: |\n      two\n      lines\n\n",
    "cases: [cases.csv]  # exported\n",
    "cases: cases.csv  # exported\n",
    "cases:\n  file: cases.csv  # exported\n  decimal: ','\n",
]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_add_keeps_the_file_and_the_lock_and_costs_one_generation(project, layout, ending):
    project.script(replies(1) | {"prod": {"a": 7}})
    project.write("cases.csv", "id,q,expect.a\nc0,x,0")
    suite = project.write(SUITE, (HEAD + layout + TAIL).replace("\n", ending).encode())
    project.cli("register", SUITE)
    project.run().assert_green()
    project.calls()
    text = 'NO: #1 "é" \x7f\n🦔'
    assert project.cli("add", SUITE, "--input", json.dumps({"q": text}), "--expect", '{"a": 7}', "--id", "prod") == 0
    assert suite.read_bytes().count(b"# ") == 4 and suite.read_bytes().count(b"\n") == suite.read_bytes().count(
        ending.encode()
    )
    assert (project.load().cases[-1].input, project.load().cases[-1].role) == ({"q": text}, "must_pass")
    assert project.run().assert_green().suite["registered"]
    assert project.calls() == ["prod-constrained"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input", "{q}", "--expect", "1"], "--input is not valid JSON"),
        (["--input", '{"p": 1}', "--expect", '{"a": 1}'], 'unknown input "q"'),
        (["--input", '{"q": 1}', "--expect", '{"a": "x"}'], "breaks the contract"),
        (["--input", '{"q": 1}', "--expect", '{"a": 1}', "--id", "c1"], "duplicate case"),
    ],
)
def test_add_refuses_a_bad_case_and_changes_nothing(project, capsys, arguments, cause):
    before = (project.suite().path / SUITE).read_bytes()
    assert project.cli("add", SUITE, *arguments) == 1
    assert cause in capsys.readouterr().err
    assert (project.path / SUITE).read_bytes() == before


def test_init_overwrites_nothing(project):
    mine = project.write("suites/first.suite.yaml", "mine")
    assert project.cli("init") == 1
    assert mine.read_text() == "mine" and not (project.path / "contracts").exists()


EDITS = {
    "the outputs give": ("outputs.jsonl", lambda text: text.replace('"wrong"', '"correct"', 1)),
    "is missing an output for c0": ("outputs.jsonl", lambda text: text.partition("\n")[2]),
    "has an extra output": ("outputs.jsonl", lambda text: text + text.partition("\n")[0]),
    "the summary has 0.9": ("summary.json", lambda text: text.replace("0.6,", "0.9,")),
    "says pass": ("summary.json", lambda text: text.replace('"fail"', '"pass"', 1)),
}


@pytest.mark.parametrize("cause", EDITS)
def test_verify_catches_an_edit_even_when_the_hash_is_mended(project, capsys, cause):
    project.suite(answers=replies(10, wrong=range(4)), gates={"g": {"metric": "accuracy", "min": 0.7}}).run()
    assert project.cli("verify", "llm-results") == 0
    name, edit = EDITS[cause]
    file, manifest = (project.path / "llm-results" / each for each in (name, "manifest.json"))
    old = hashlib.sha256(file.read_bytes()).hexdigest()
    file.write_text(edit(file.read_text()))
    assert project.cli("verify", "llm-results") == 1
    assert f"{name} has changed" in capsys.readouterr().err
    manifest.write_text(manifest.read_text().replace(old, hashlib.sha256(file.read_bytes()).hexdigest()))
    assert project.cli("verify", "llm-results") == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["contract", "suite"])
def test_the_editor_schemas_take_the_shipped_files_and_refuse_a_typo(project, capsys, kind):
    project.cli("schema", kind)
    validator = jsonschema.Draft202012Validator(json.loads(capsys.readouterr().out))
    files = list((Path(__file__).parents[1] / f"{kind}s").rglob(f"*.{kind}.yaml"))
    assert files
    for file in files:
        validator.validate(read_document(file).value)
    assert not validator.is_valid(read_document(files[0]).value | {"typo": 1})
    assert validator.is_valid({"extends": "base.yaml"}) and not validator.is_valid({})


def test_doctor_names_what_each_engine_misses(project, capsys):
    schema = closed(
        tags={"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True}, note={"type": "string", "maxLength": 9}
    )
    assert project.cli("doctor", project.write("c.contract.yaml", contract(schema))) == 0
    _, llguidance, xgrammar = capsys.readouterr().out.split("\n\n")
    for report in (llguidance, xgrammar):
        assert "does not enforce: /properties/tags/uniqueItems" in report and "valid values tried" in report


def test_init_says_what_to_install_if_no_local_back_end_is_there(project, capsys, monkeypatch):
    monkeypatch.setattr(backends, "package_version", lambda name: None)
    assert project.cli("init") == 0
    assert re.search(r'pip install .*\[llama\]"', capsys.readouterr().out)
