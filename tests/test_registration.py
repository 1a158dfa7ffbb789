import copy
import json

import pytest
import yaml
from projects import SUITE, case, closed, contract, numbered, replies

SCORER = "from helper import close\n\ndef score(output, case):\n    return close(output['a'], case.expect['a'])\n"
EXAM = {
    "contract": contract(
        output={"schema": "schema.json"}, score="score.py:score", registries={"/a": {"file": "ids.txt"}}
    ),
    "model": "python:model.py:reply",
    "arms": {"constrained": {}, "control": {"mode": "retry", "attempts": 3}, "spare": {"mode": "free"}},
    "cases": numbered(4, tags={"lang": "en"}),
    "gates": {"g": {"metric": "accuracy", "min": 0.8}, "v": {"metric": "accuracy", "versus": "control", "min": 0}},
}


@pytest.fixture
def registered(project):
    project.write("schema.json", json.dumps(closed(a={"type": "integer"})))
    project.write("score.py", SCORER)
    project.write("helper.py", "def close(a, b): return a == b")
    project.write("ids.txt", "0\n1\n2\n3\n")
    assert project.suite(**EXAM).cli("register", SUITE) == 0
    return project


def faults_after(project, edit):
    suite = copy.deepcopy(EXAM) | {"lock": "s.lock.json"}
    edit(suite, project)
    project.write(SUITE, suite)
    return "; ".join(project.lock_faults())


def test_a_registered_suite_passes(registered):
    assert "lock: s.lock.json" in (registered.path / SUITE).read_text()
    assert registered.run().assert_green().suite["registered"]


CHANGES = {
    'gate "g": min changed from 0.8 to 0.5': lambda s, p: s["gates"]["g"].update(min=0.5),
    'gate "g" was removed': lambda s, p: s["gates"].pop("g"),
    'case "c3" was removed': lambda s, p: s["cases"].pop(),
    'case "new" was added': lambda s, p: s["cases"].append(case("new", {"a": 1})),
    'case "c0": expect was edited': lambda s, p: s["cases"][0].update(expect={"a": 1}),
    'case "c0": input was edited': lambda s, p: s["cases"][0].update(input={"q": "easier"}),
    'case "c0": tags was edited': lambda s, p: s["cases"][0].update(tags={"lang": "es"}),
    'to "excluded"': lambda s, p: s["cases"][0].update(exclude="too hard"),
    'to "known_failure"': lambda s, p: s["cases"][0].update(known_failure="too hard"),
    "scorer was edited": lambda s, p: p.write("score.py", SCORER.replace("return", "return True or")),
    "contract: scorer": lambda s, p: p.write("helper.py", "def close(a, b): return True"),
    "output schema was edited": lambda s, p: p.write("schema.json", json.dumps(closed(a={}))),
    'registry "/a" was edited': lambda s, p: p.write("ids.txt", "0\n1\n2\n3\n4"),
    "compare was added": lambda s, p: s["contract"].update(compare={"/a": {"tolerance": 9}}),
    'control arm "control": attempts changed from 3 to 1': lambda s, p: s["arms"]["control"].update(attempts=1),
    'control arm "control": model was added': lambda s, p: s["arms"]["control"].update(model="a/worse"),
    "decoding.max_tokens changed from nothing to 1": lambda s, p: (
        s.update(decoding={"max_tokens": 1}),
        s["arms"]["constrained"].update(decoding={"max_tokens": 256}),
    ),
    'mode changed from "constrained" to "gold"': lambda s, p: s["arms"]["constrained"].update(mode="gold"),
    "s.lock.json is missing": lambda s, p: (p.path / "s.lock.json").unlink(),
    "edited by hand": lambda s, p: p.write("s.lock.json", (p.path / "s.lock.json").read_text().replace("0.8", "0.5")),
}


@pytest.mark.parametrize("named", CHANGES)
def test_a_change_to_the_exam_is_named(registered, named):
    assert named in faults_after(registered, CHANGES[named])
    registered.run("-k", "registration").assert_red(named)


FREE = {
    "model": lambda s, p: s.update(model="another/model"),
    "prompt": lambda s, p: s["contract"].update(prompt={"system": "Be right.", "user": "Q: {{ q }}"}),
    "decoding": lambda s, p: s.update(decoding={"temperature": 0.5}),
    "alignment": lambda s, p: s["contract"].update(align={"/a": {"key": "n"}}),
    "order": lambda s, p: (s["cases"].reverse(), p.write("ids.txt", "3\r\n2\r\n1\r\n0")),
    "regression case": lambda s, p: s["cases"].append(case("pin", {"a": 1}, must_pass=True)),
    "unnamed arm": lambda s, p: s["arms"].pop("spare"),
    "scorer's layout": lambda s, p: p.write(
        "score.py", ("# Exact.\n" + SCORER.replace("'", '"')).replace("\n", "\r\n").encode()
    ),
}


@pytest.mark.parametrize("change", FREE)
def test_the_candidate_is_free(registered, change):
    assert faults_after(registered, FREE[change]) == ""


def test_layout_and_line_ends_change_nothing(registered):
    suite = yaml.safe_load((registered.path / SUITE).read_text())
    text = yaml.safe_dump(suite, default_flow_style=True, sort_keys=True, width=30).replace("0.8", "0.80")
    registered.write(SUITE, text.replace("\n", "\r\n").encode("utf-8-sig"))
    registered.write("s.lock.json", (registered.path / "s.lock.json").read_bytes().replace(b"\n", b"\r\n"))
    assert not registered.lock_faults()


def test_taking_out_the_lock_key_does_not_unregister(registered):
    registered.suite(**EXAM | {"gates": {}}).run().assert_red('gate "g" was removed')


def test_a_frozen_model_cannot_be_swapped_on_the_command_line(project):
    project.suite(freeze=["model"]).cli("register", SUITE)
    project.run().assert_green()
    project.write("other.py", "from model import reply")
    project.run("--llm-model=python:other.py:reply").assert_red("frozen candidate: model was edited")


def test_an_amendment_needs_a_reason_and_is_reported(registered, capsys):
    faults_after(registered, CHANGES['gate "g" was removed'])
    assert registered.cli("register", SUITE) == 1
    assert "--reason" in capsys.readouterr().err
    assert registered.cli("register", SUITE, "--reason", "it measured nothing") == 0
    run = registered.run().assert_green()
    assert run.suite["amendments"][0]["changes"] == ['gate "g" was removed']
    assert all(
        "it measured nothing" in (registered.path / "llm-results" / name).read_text()
        for name in ("summary.md", "report.html")
    )


@pytest.fixture
def two_suites(project):
    """s.suite.yaml is registered and red. The other passes."""
    project.suite(answers=replies(10, wrong=[1]))
    good = {"contract": contract(), "model": "python:../model.py:reply", "cases": numbered(1)}
    project.write("tests/good.suite.yaml", good)
    project.write("other.lock.json", "{}")
    assert project.cli("register", SUITE) == project.cli("register", "tests/good.suite.yaml") == 0
    return project


def test_a_registered_suite_cannot_be_renamed_out_of_the_run(two_suites):
    (two_suites.path / SUITE).rename(two_suites.path / "s.yaml")
    for arguments in ([], ["."], ["-k", "case or contract or registration"]):
        two_suites.run(*arguments).assert_red("s.lock.json is the lock of a suite that did not run")
    two_suites.run("tests").assert_green()
    (two_suites.path / "s.lock.json").unlink()
    two_suites.run().assert_green()


def test_nor_be_left_outside_testpaths_where_locks_are_required(two_suites):
    two_suites.write("pytest.ini", "[pytest]\ntestpaths = tests")
    two_suites.run("--llm-require-lock").assert_red("s.lock.json is the lock of a suite that did not run")
    for arguments in ([], ["--llm-require-lock", "tests"], ["--llm-require-lock", f"--ignore={SUITE}"]):
        two_suites.run(*arguments).assert_green()
