"""Suites and contracts that take their keys from other files."""

import pytest
from projects import SUITE, contract, numbered, replies

from pytest_llmcontract import UserError

BASE = {
    "model": {"name": "python:../model.py:reply", "revision": "1"},
    "decoding": {"max_tokens": 9, "seed": 4},
    "arms": ["constrained", "free"],
    "gates": {"g": {"metric": "accuracy", "min": 0.5, "confidence": 0.9}, "v": {"metric": "validity", "min": 1}},
    "lock": "base.lock.json",
}


def extending(project, base=BASE, **keys):
    project.script(replies(10))
    project.write("shared/base.yaml", base)
    project.write(SUITE, {"extends": "shared/base.yaml", "contract": contract(), "cases": numbered(10)} | keys)
    return project


def test_keys_are_overridden_one_by_one_and_paths_follow_their_file(project):
    extending(project, decoding={"seed": 5}, gates={"g": {"min": 0.6}}, model={"timeout": 7})
    suite = project.load()
    assert (suite.tested.decoding.max_tokens, suite.tested.decoding.seed, suite.tested.model.timeout) == (9, 5, 7)
    run = project.run().assert_green()
    assert run.gate()["rule"] == {"metric": "accuracy", "min": 0.6, "confidence": 0.9, "arm": "constrained"}
    assert (list(run.suite["gates"]), list(run.suite["arms"])) == (["g", "v"], ["constrained", "free"])


@pytest.mark.parametrize(
    ("gates", "rules"),
    [
        (None, {"g": "accuracy", "v": "validity"}),
        ({"g": False}, {"v": "validity"}),
        ({"g": {"metric": "mean_tokens"}}, {"g": "mean_tokens", "v": "validity"}),
    ],
)
def test_a_gate_goes_only_when_that_is_said(project, gates, rules):
    found = extending(project, gates=gates).load().gates
    assert {name: gate.metric for name, gate in found.items()} == rules
    assert all(gate.confidence is None for gate in found.values() if gate.metric != "accuracy")


def test_a_file_that_names_every_arm_decides_which_is_tested(project):
    assert list(extending(project, arms={"retry": None}).load().arms) == ["constrained", "free", "retry"]
    assert list(extending(project, arms={"retry": None, "free": None, "constrained": False}).load().arms) == [
        "retry",
        "free",
    ]


def test_contracts_extend_too_and_a_schema_is_taken_whole(project):
    project.write("shared/system.txt", "Be brief.")
    project.write("shared/c.yaml", contract(prompt={"system": {"file": "system.txt"}, "user": "{{ q }}"}))
    project.write("app.py", "def build(values): return values['q'] + '!'")
    base = BASE | {"contract": "c.yaml"}

    def loaded(**own):
        suite = extending(project, base, contract=own).load()
        return [turn["content"] for turn in suite.tested.messages(suite.cases[0])], suite.tested.contract.output.schema

    assert loaded(prompt={"user": "Q: {{ q }}"})[0] == ["Be brief.", "Q: c0"]
    assert loaded(prompt={"code": "app.py:build"})[0] == ["c0!"]
    assert loaded(output={"schema": {"type": "object"}})[1] == {"type": "object"}
    assert loaded(extends="shared/c.yaml", output={"choices": ["a"]})[1]["enum"] == ["a"]


def test_an_edit_to_the_base_breaks_the_lock_of_each_suite(project):
    assert extending(project).cli("register", SUITE) == 0
    assert project.cli("add", SUITE, "--input", '{"q": "c77"}', "--expect", '{"a": 77}') == 0
    assert (project.path / "s.lock.json").exists() and project.lock_faults() == []
    project.write("shared/base.yaml", BASE | {"gates": {"v": BASE["gates"]["v"]}})
    assert project.lock_faults() == ['gate "g" was removed']


@pytest.mark.parametrize(
    ("base", "keys", "cause"),
    [
        ({"model": "x", "decoding": {"max_token": 1}}, {}, 'shared/base.yaml:3: decoding: unknown key "max_token"'),
        ({"extends": "../s.suite.yaml"}, {}, "these files extend each other"),
        ({"extends": "gone.yaml"}, {}, 'shared/base.yaml:1: there is no file "gone.yaml"'),
        ("", {}, "expected keys and values"),
        (BASE, {"extends": 3}, "extends takes the name of a file"),
        (BASE, {"gates": {"g": {"min": None}}}, "min has no value"),
        (BASE, {"gates": {"g": None}}, "expected keys and values"),
        (BASE, {"gates": {"gg": False}}, 'none to remove: unknown gate "gg". Did you mean "g"?'),
        (BASE, {"gates": {"gg": {"min": 0.9}}}, 'the key "metric" is missing'),
    ],
)
def test_a_fault_names_the_file_that_has_it(project, base, keys, cause):
    with pytest.raises(UserError) as refusal:
        extending(project, base, **keys).load()
    assert cause in str(refusal.value)


def test_an_inline_contract_may_take_its_output_from_a_file(project):
    project.write("base.yaml", contract())
    own = {"extends": "base.yaml", "prompt": {"user": "Say {{ q }}"}}
    suite = project.suite(contract=own, arms={"one": {}, "other": {"contract": own}}).load()
    assert [arm.messages(suite.cases[0])[0]["content"] for arm in suite.arms.values()] == ["Say c0"] * 2
