"""`run()`: the same core, with no pytest session."""

import asyncio
import json
import subprocess
import sys

import pytest
from projects import SUITE, numbered, replies

import pytest_llmcontract

GATES = {"g": {"metric": "accuracy", "min": 0.7}, "size": {"metric": "size", "max": 99}}
CONFTEST = "def pytest_llmcontract_metrics(): return {'size': lambda result: len(result.text)}"


@pytest.mark.parametrize(("wrong", "verdict"), [([1], "pass"), (range(4), "fail")])
def test_it_gives_the_plugins_summary(project, wrong, verdict):
    project.write("conftest.py", CONFTEST)
    project.write("pytest.ini", "[pytest]")
    by_pytest = project.suite(answers=replies(10, wrong), arms=["constrained", "free"], gates=GATES).run()
    report = pytest_llmcontract.run(SUITE)
    assert (report.verdict, report.gates["g"].value) == (verdict, 1 - len(wrong) / 10)
    assert json.loads(json.dumps(report.summary)) == by_pytest.summary
    assert (len(report.results), report.rows()[1]["input"]) == (20, {"q": "c1"})
    assert project.cli("verify", "llm-results") == 0


def test_it_takes_the_commands_options_and_the_ini_file(project):
    project.suite(model="nowhere.gguf").write("pytest.ini", "[pytest]\nllm_require_lock = true")
    report = pytest_llmcontract.run(SUITE, model="python:model.py:reply", out="elsewhere")
    assert (report.verdict, list(report.failures)) == ("fail", ["registration"])
    assert (project.path / "elsewhere" / "report.html").exists()
    with pytest.raises(pytest_llmcontract.UserError, match="missing.suite.yaml: cannot read"):
        pytest_llmcontract.run("missing.suite.yaml")


def test_an_async_model_inside_a_running_loop(project):
    project.write("app.py", "async def reply(request): return '<b>' if request.case_id == 'c1' else '{\"a\": 0}'")
    project.suite(numbered(2), model="python:app.py:reply")

    async def cell():
        return pytest_llmcontract.run(SUITE)

    report = asyncio.run(cell())
    assert [result.outcome for result in report.results] == ["correct", "unparseable"]
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()


def test_the_core_imports_no_pytest():
    script = "import sys; from pytest_llmcontract.session import checks, run; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_second_run_sees_an_edit_to_a_helper(project):
    project.write("app.py", "from answers import reply")
    project.suite(numbered(1), model="python:app.py:reply")
    for text, verdict in (('{"a": 0}', "pass"), ('{"a": 100}', "fail")):
        project.write("answers.py", f"reply = lambda request: {text!r}")
        assert pytest_llmcontract.run(SUITE).verdict == verdict


def test_a_function_may_be_passed_as_the_model_and_as_the_baseline(project):
    project.suite(numbered(2), gates={"g": {"metric": "accuracy", "versus": "baseline", "min": 0}})
    models = [lambda request, wrong=wrong: json.dumps({"a": int(request.case_id[1:]) + wrong}) for wrong in (0, 1)]
    assert pytest_llmcontract.run(SUITE, model=models[0], baseline=models[1]).gates["g"].value == 1
    assert pytest_llmcontract.run(SUITE, model=models[1], baseline=models[0]).verdict == "fail"
    assert pytest_llmcontract.run(SUITE, model=models[0], baseline=models[0]).gates["g"].verdict == "inconclusive"


NOTEBOOK = f"""
import asyncio, pytest_llmcontract

async def model(request):
    await asyncio.sleep(0.01)
    return '{{"a": %s}}' % request.case_id[1:].replace("3", "0")

await asyncio.sleep(0)
by_name = pytest_llmcontract.run("{SUITE}", model="python:__main__:model")
report = pytest_llmcontract.run("{SUITE}", model=model)
assert asyncio.get_running_loop() and by_name.results == report.results
report
"""


def test_it_shows_a_table_in_a_real_jupyter_kernel(project):
    project.suite(gates={"g": GATES["g"]})
    script = (
        "import json, sys; from jupyter_client.manager import run_kernel\n"
        "with run_kernel() as kernel:\n"
        "    kernel.execute_interactive(sys.argv[1], timeout=90, output_hook=lambda m: print(json.dumps(m['content'])))"
    )
    done = subprocess.run([sys.executable, "-c", script, NOTEBOOK], capture_output=True, text=True, timeout=180)
    shown = [content["data"] for content in map(json.loads, done.stdout.splitlines()) if "data" in content]
    assert shown, done.stdout + done.stderr
    assert "<td>g</td><td>pass</td><td>accuracy 90.0% (9/10)" in shown[0]["text/html"]
