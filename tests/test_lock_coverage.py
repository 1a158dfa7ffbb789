"""A lock covers all the code and data that grade, and nothing else."""

import json
import sys

import pytest
from projects import SUITE, case, contract, numbered, replies

from pytest_llmcontract.gates.locks.registration import Registrar

FILES = {
    "pytest.ini": "[pytest]\npythonpath = .",
    "evals/score.py": """
        import json, pathlib
        from shop import match, plugins
        from shop.rules import RULES

        HERE = pathlib.Path(__file__).parent
        SYNONYMS = json.loads((HERE / "synonyms.json").read_text())
        PROMPT = (HERE / "prompt.txt").read_text()

        def score(output, case):
            '''Compares.'''
            from shop.late import late
            reply = output["a"]
            if match.same(reply, case.expect["a"]):
                return True
            extra = json.loads((HERE / "extra" / f"{case.id}.json").read_text())
            return reply in SYNONYMS + extra or late(reply) or any(rule(reply) for rule in RULES)

        def reply(request):
            return PROMPT
    """,
    "evals/synonyms.json": "[\n]",
    "evals/prompt.txt": "Be right.",
    **{f"evals/extra/c{n}.json": "[]" for n in range(25)},
    "shop/__init__.py": "",
    "shop/match.py": "from .deep import *\ndef same(a, b): return norm(a) == norm(b)\ndef other(): return 1",
    "shop/deep.py": "LIMITS = {}\nLIMITS['top'] = 99\ndef norm(a): return min(a, LIMITS['top'])",
    "shop/late.py": "def late(a): return False",
    "shop/rules.py": "RULES = []\ndef rule(function):\n    RULES.append(function)\n    return function",
    "shop/plugins.py": "from shop.rules import rule\n@rule\ndef never(a): return False",
    "shop/models.py": """
        import functools
        from pydantic import BaseModel, field_validator
        from shop.checks import small

        class Answer(BaseModel):
            a: int

            @field_validator("a")
            @classmethod
            def check(cls, a):
                return small(a)

        @functools.cache
        def handler(answer: Answer):
            return "served"

        if __name__ == "__main__":
            print(Answer)
    """,
    "shop/checks.py": "def small(a):\n    assert a < 500\n    return a",
    "conftest.py": """
        import pytest

        def quality(result): return 0.5

        @pytest.hookimpl
        def pytest_llmcontract_metrics():
            return {"quality": quality, "spare": lambda result: 7}

        @pytest.fixture
        def unrelated(): return "fixture"
    """,
}


@pytest.fixture
def registered(project):
    for name, text in FILES.items():
        project.write(name, text)
    rules = contract(output={"pydantic": "shop.models:Answer"}, score="evals/score.py:score")
    gates = {"g": {"metric": "accuracy", "min": 0.5}, "q": {"metric": "quality", "min": 0.1}}
    project.suite(numbered(25), replies(25, wrong=[3]), contract=rules, gates=gates)
    modules = dict(sys.modules)
    assert project.cli("register", SUITE) == 0
    # As a new process would, the run imports the project's modules again.
    for name in sys.modules.keys() - modules.keys():
        del sys.modules[name]
    return project


def after(project, name, old, new, *arguments):
    text = (project.path / name).read_text()
    assert old in text
    (project.path / name).write_bytes(text.replace(old, new).encode())
    return project.run(*arguments)


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("shop/match.py", "norm(a) == norm(b)", "True", "scorer was edited, in shop/match.py:same"),
        ("shop/deep.py", "min(", "max(0, ", "scorer was edited, in shop/deep.py:norm"),
        ("shop/deep.py", "= 99", "= -100", "scorer was edited, in shop/deep.py"),
        ("shop/late.py", "False", "True", "scorer was edited, in shop/late.py:late"),
        ("shop/plugins.py", "False", "True", "scorer was edited, in shop/plugins.py:never"),
        ("evals/synonyms.json", "[", "[-1", "data files: evals/synonyms.json was edited"),
        ("evals/extra/c24.json", "[", "[-1", "data files: evals/extra/c24.json was edited"),
        ("shop/checks.py", "500", "5000", 'output class "Answer": code was edited, in shop/checks.py:small'),
        (
            "conftest.py",
            "import pytest",
            "import pytest, shop.deep; shop.deep.LIMITS['top'] = 0",
            "in conftest.py, conftest.py:shop",
        ),
        ("conftest.py", "0.5", "1", 'metric "quality": code was edited, in conftest.py:quality'),
    ],
)
def test_an_edit_to_what_grades_is_named(registered, name, old, new, named):
    run = after(registered, name, old, new, "-k", "registration").assert_red(named)
    assert [line for line in run.text.splitlines() if " was " in line and not line.endswith(named)] == []


def test_edits_to_all_else_are_free(registered):
    for name, old, new in [
        ("evals/score.py", "return PROMPT", "return PROMPT * 2"),
        ("evals/score.py", "Compares.", "Compares two."),
        ("evals/score.py", "import json,", "import os, json,"),
        ("evals/prompt.txt", "right", "brief"),
        ("evals/synonyms.json", "\n", "\r\n"),
        ("shop/match.py", "return 1", "return 22"),
        ("shop/models.py", "served", "changed"),
        ("shop/models.py", "print(Answer)", "print(Answer, 1)"),
        ("conftest.py", "result: 7", "result: 88"),
    ]:
        (registered.path / name).write_bytes((registered.path / name).read_text().replace(old, new).encode())
    after(registered, "conftest.py", '"fixture"', '"other"').assert_green()


def test_a_file_that_only_a_run_shows_to_be_read(project):
    project.write("rare.txt", "yes")
    project.write(
        "score.py",
        "import pathlib\nscore = lambda out, case: out['a'] != -1 or pathlib.Path('rare.txt').read_text() == 'yes'",
    )
    keys = {"contract": contract(score="score.py:score")}
    project.suite(answers=replies(10, wrong=[1]), **keys).cli("register", SUITE)
    assert not project.run().assert_red("grading read rare.txt, which the lock does not cover").suite["registered"]
    project.suite(lock_files=["*.txt"], lock="s.lock.json", **keys).cli("register", SUITE, "--reason=it grades")
    project.run().assert_green()
    after(project, "rare.txt", "yes", "no", "-k", "registration").assert_red("rare.txt was edited")


def test_a_scorers_own_log_and_hidden_files_are_not_frozen(project, capsys):
    project.write(".env", "A=1")
    project.write(
        "score.py",
        """
        def score(output, case):
            open(".env").close()
            with open("log", "a") as log:
                log.write("x")
            with open("log") as log:
                return bool(log.read())
        """,
    )
    project.suite(contract=contract(score="score.py:score")).cli("register", SUITE)
    assert "outside the project: .env." in capsys.readouterr().out
    assert "data files" not in json.loads((project.path / "s.lock.json").read_text())["exam"]
    project.run().assert_green()


def test_the_project_may_be_an_installed_package_in_ci(project, monkeypatch):
    project.write(
        "evals/score.py",
        "def score(output, case):\n    if not output:\n        import installed_app\n        return installed_app.OK",
    )
    for folder in ("checkout", "site-packages"):
        project.write(f"{folder}/installed_app/__init__.py", "OK = True")
    suite = project.suite(contract=contract(score="evals/score.py:score")).load()
    monkeypatch.syspath_prepend(project.path / "checkout")
    Registrar(suite, {}, project.path).register(None)
    monkeypatch.syspath_prepend(project.path / "site-packages")
    assert not project.lock_faults()
    project.write("site-packages/installed_app/__init__.py", "OK = 1")
    assert project.lock_faults() == ["contract: scorer was edited, in installed_app/__init__.py:OK"]


def test_a_regression_case_cannot_be_dropped_silently(project):
    project.suite(numbered(2), replies(2) | {"bug": {"a": 0}}).cli("register", SUITE)
    without = (project.path / SUITE).read_text()
    project.cli("add", SUITE, "--id=bug", '--input={"q": "x"}', '--expect={"a": 1}', "--known-failure=not fixed")
    project.run().assert_green()
    project.script(replies(2) | {"bug": {"a": 1}})
    after(project, SUITE, '"known_failure": "not fixed"', '"must_pass": true').assert_green()
    project.write(SUITE, without)
    assert project.lock_faults() == ['case "bug" was removed']


def test_a_regression_case_added_by_hand_is_pointed_out(project):
    project.suite(numbered(2)).cli("register", SUITE)
    run = project.suite([*numbered(2), case("c2", {"a": 2}, must_pass=True)]).run().assert_green()
    assert "does not include 1 regression case" in run.text
    assert project.cli("register", SUITE) == 0
    assert project.suite(numbered(2)).lock_faults() == ['case "c2" was removed']


def test_the_commands_refuse_a_metric_that_no_plugin_gives(project, capsys):
    assert project.suite(gates={"g": {"metric": "shine", "min": 1}}).cli("register", SUITE) == 1
    assert 'unknown metric "shine"' in capsys.readouterr().err
