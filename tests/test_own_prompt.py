"""The application's own prompt, from a file or a function."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from projects import SUITE, case, contract, numbered

from pytest_llmcontract import UserError, run

GATES = {"g": {"metric": "accuracy", "versus": "baseline", "min": -0.05}}
OBEDIENT = """
def reply(request):
    careful = "carefully" in request.messages[0]["content"]
    return '{"a": %s}' % (request.input["q"][1:] if careful else 0)
"""
APP = """
import pathlib
from pydantic import BaseModel

SYSTEM = (pathlib.Path(__file__).parent / "prompts" / "system.txt").read_text()

class Answer(BaseModel):
    a: int

def build(values):
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": values["q"]}]
"""
PROMPTS = {"file": {"system": {"file": "prompts/system.txt"}, "user": "{{ q }}"}, "code": {"code": "app.py:build"}}


def application(project, kind, cases=10, **keys):
    project.write("prompts/system.txt", "Count carefully.\n")
    project.write("app.py", APP)
    project.write("obedient.py", OBEDIENT)
    own = {"prompt": PROMPTS[kind], "output": {"pydantic": "app.py:Answer"}}
    return project.suite(numbered(cases), contract=own, model="python:obedient.py:reply", **keys)


def register(project):
    """In a process of its own, or this one would keep the application with the prompt that it read."""
    subprocess.run([Path(sys.executable).with_name("llmcontract"), "register", SUITE], check=True)


def messages(project, prompt, cases=None):
    suite = project.suite(cases, contract=contract(prompt=prompt)).load()
    return suite.tested.messages(suite.cases[0])


@pytest.mark.parametrize("kind", PROMPTS)
def test_an_edit_turns_the_baseline_gate_red_and_leaves_the_lock_valid(project, kind):
    application(project, kind, gates=GATES)
    register(project)
    project.run("--llm-update-baseline").assert_measured()
    assert project.run().assert_green().gate()["changed"] == []
    project.write("prompts/system.txt", "Count.\n")
    red = project.run("--llm-require-lock").assert_red("Changed since the baseline: prompt.")
    assert (red.suite["failures"], red.suite["registered"]) == (["gate[g]"], True)


def test_a_second_run_in_one_process_sees_the_edit(project):
    application(project, "code")
    assert run(SUITE).verdict == "pass"
    project.write("prompts/system.txt", "Count.\n")
    assert run(SUITE).verdict == "fail"


def test_another_set_of_cases_is_no_change_to_a_built_prompt(project):
    application(project, "code", gates=GATES).run("--llm-update-baseline").assert_measured()
    assert application(project, "code", 8, gates=GATES).run().assert_green().gate()["changed"] == []


@pytest.mark.parametrize("kind", PROMPTS)
def test_freeze_holds_the_prompt_however_it_is_made(project, kind):
    application(project, kind, freeze=["prompt"])
    register(project)
    project.write(
        SUITE,
        (project.path / SUITE)
        .read_text()
        .replace("cases:\n", f"cases:\n- {json.dumps(case('c77', {'a': 77}, must_pass=True))}\n"),
    )
    project.run().assert_green()
    project.write("prompts/system.txt", "Count very carefully.\n")
    project.run().assert_red("frozen candidate: prompt.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_a_template_as_people_save_it(project, encoding):
    project.write("user.j2", "Größe, señor:\r\n{{ q }}\r\n".encode(encoding))
    assert messages(project, {"user": {"file": "user.j2"}}) == [{"role": "user", "content": "Größe, señor:\nc0"}]


def test_a_function_may_return_the_user_turn_and_is_called_once_a_case(project):
    project.write(
        "app.py", "import itertools\nN = itertools.count()\nbuild = lambda v: f'{v.pop(\"q\")} {next(N)} {{{{ x }}}}'"
    )
    suite = project.suite(contract=contract(prompt={"code": "app.py:build"}), arms=["constrained", "free"]).load()
    for arm in suite.arms.values():
        assert arm.messages(suite.cases[1]) == [{"role": "user", "content": "c1 1 {{ x }}"}]
    assert suite.cases[1].input == {"q": "c1"}


def test_an_arm_may_use_the_other_kind_of_prompt(project):
    arms = {"new": {}, "old": {"prompt": {"user": "Old: {{ q }}"}}}
    suite = application(project, "code", arms=arms).load()
    assert [len(arm.messages(suite.cases[0])) for arm in suite.arms.values()] == [2, 1]


SLIPS = """
def constant(values): return "Hello"
def nothing(values): pass
def broken(values): return values["missing"]
async def later(values): return values["q"]
def leaky(values):
    turns = [("user", "c3"), ("assistant", "3"), ("user", values["q"])]
    return [{"role": role, "content": content} for role, content in turns]
"""


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ({"system": "SYSTEM", "user": "{{ q }}"}, "Write system: {file: SYSTEM}"),
        ({"system": "prompts/gone.txt", "user": "{{ q }}"}, "is the name of a file"),
        ({"user": {"file": "gone.txt"}}, 'there is no file "gone.txt"'),
        ({"system": {"file": "empty.txt"}, "user": "{{ q }}"}, "empty.txt: the prompt's file is empty"),
        ({"user": {"file": "bad.txt"}}, "bad.txt:2: not a valid template"),
        ({"user": {"file": "format.txt"}}, "Write {{ q }}"),
        ({"code": "app.py:constant", "system": "x"}, 'cannot be used with "system"'),
        ({"code": "app.py:constant"}, "builds the same prompt for every case"),
        ({"code": "app.py:nothing"}, "is not a prompt"),
        ({"code": "app.py:broken"}, "raised KeyError: 'missing'"),
        ({"code": "app.py:later"}, "is async"),
        ({"code": "app.py:leaky"}, 'case "c3" is also a few-shot example'),
    ],
)
def test_a_slip_is_named(project, prompt, cause):
    for name, text in {
        "SYSTEM": "x",
        "empty.txt": "\n",
        "bad.txt": "a\n{% if %}",
        "format.txt": "{q}",
        "app.py": SLIPS,
    }.items():
        project.write(name, text)
    with pytest.raises(UserError) as refusal:
        messages(project, prompt)
    assert cause in str(refusal.value)
