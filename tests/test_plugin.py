"""What pytest users see: items, selection, fixtures and exit codes."""

import subprocess
import sys

import pytest
from projects import SUITE, case, contract, numbered, replies

ACCURACY = {"g": {"metric": "accuracy", "min": 0.7}}


def test_items_have_the_documented_names(project):
    project.suite(numbered(1), arms=["constrained", "free"], gates=ACCURACY)
    run = project.run("--collect-only", "-q", "-m", "llm_contract")
    names = [line.removeprefix(f"{SUITE}::") for line in run.text.splitlines() if "::" in line]
    assert names == ["contract[expectations]", "case[c0-constrained]", "case[c0-free]", "gate[g]"]
    assert project.calls() == []
    assert not (project.path / "llm-results").exists()


def test_without_the_flag_nothing_is_collected_or_imported(project):
    project.suite()
    project.write(
        "test_a.py",
        """
        import sys

        def test_imports():
            ours = {name for name in sys.modules if name.startswith("pytest_llmcontract")}
            assert ours == {"pytest_llmcontract", "pytest_llmcontract.plugin", "pytest_llmcontract.plugin.hooks"}
            assert not {"pydantic", "yaml", "numpy", "jsonschema", "jinja2", "llama_cpp"} & set(sys.modules)
    """,
    )
    command = [part for part in project.command("-q") if part != "--llm-contract"]
    assert "1 passed in" in subprocess.run(command, capture_output=True, text=True).stdout


def test_a_miss_that_a_gate_counts_is_an_xfail(project):
    run = project.suite(answers=replies(10, wrong=[1, 2, 3]), gates=ACCURACY).run("-W", "error").assert_green()
    assert run.counts == {"passed": 9, "xfailed": 3}
    assert (run.gate()["value"], run.gate()["n"]) == (0.7, 10)


def test_a_red_gate_names_the_cases_and_pointers(project):
    run = project.suite(answers=replies(10, wrong=range(4)), gates=ACCURACY).run()
    run.assert_red("gate[g]  FAIL  accuracy 60.0% (6/10)", "needs >= 70.0%", "c3  /a  expected 3, got -1")
    assert run.summary["verdict"] == "fail"


@pytest.mark.parametrize(
    "gates",
    [
        {},
        {"g": {"metric": "validity", "min": 1}},
        {"g": {"metric": "accuracy", "arm": "free"}},
        {"g": {"metric": "accuracy", "where": {"kind": "other"}}},
    ],
)
def test_a_miss_that_no_gate_counts_fails(project, gates):
    cases = [*numbered(2), case("c2", {"a": 2}, tags={"kind": "other"})]
    run = project.suite(cases, replies(3, wrong=[1]), arms=["constrained", "free"], gates=gates).run()
    run.assert_red("/a  expected 1, got -1", f"rerun: pytest --llm-contract '{SUITE}::case[c1-constrained]'")
    assert (run.counts["failed"], run.counts["xfailed"]) == (1, 1)


def test_an_invalid_output_is_not_excused_by_a_gate_on_valid_ones(project):
    project.suite(answers=replies(10) | {"c1": "oops"}, gates={"g": {"metric": "correct_given_valid"}})
    project.run().assert_red('case "c1" is unparseable')


def test_an_invalid_ungraded_case_needs_a_validity_gate(project):
    cases = [*numbered(1), {"id": "u", "input": {"q": "u"}, "ungraded": True}]
    project.suite(cases, replies(1) | {"u": "oops"}, gates=ACCURACY).run().assert_red('case "u" is unparseable')
    project.suite(cases, gates=ACCURACY | {"v": {"metric": "validity", "min": 0.5}}).run().assert_green()


def test_a_case_run_without_its_gate_fails_and_is_decoded_alone(project):
    project.suite(answers=replies(10, wrong=[1]), gates=ACCURACY)
    project.run(f"{SUITE}::case[c1-constrained]").assert_red("No gate in this run")
    assert project.calls() == ["c1-constrained"]


def test_a_selection_is_incomplete_and_a_gate_still_counts_every_case(project):
    project.suite(answers=replies(10, wrong=[9]), gates=ACCURACY).run().assert_green()
    assert project.run("-k", "c1").summary["verdict"] == "incomplete"
    run = project.run("-k", "gate")
    assert (run.code, run.gate()["n"], run.gate()["value"]) == (0, 10, 0.9)


def test_last_failed_reruns_the_gate_on_all_cases(project):
    project.suite(answers=replies(10, wrong=range(4)), gates=ACCURACY).run().assert_red()
    run = project.run("--lf")
    assert (run.counts["failed"], run.counts.get("passed"), run.gate()["n"]) == (1, None, 10)
    project.script(replies(10))
    run = project.run("--lf", "-q")
    assert (run.code, run.counts["passed"], run.summary["verdict"]) == (0, 1, "incomplete")


def test_last_failed_does_not_forget_a_suite_that_it_skips(project):
    project.suite()
    project.write("t.suite.yaml", "cases: [")
    project.run("--continue-on-collection-errors").assert_red()
    project.write("t.suite.yaml", (project.path / SUITE).read_text())
    run = project.run("--lf")
    assert run.summary["verdict"] == ("pass" if run.counts["passed"] == 22 else "incomplete")


def test_exitfirst_decodes_little(project):
    project.suite(numbered(100), replies(100, wrong=[0])).run("-x", "-p", "no:cacheprovider").assert_red()
    assert len(project.calls()) == 16


def test_regression_and_excluded_cases_stay_out_of_the_rates(project):
    cases = [
        *numbered(2),
        case("pin", {"a": 1}, must_pass=True),
        case("bug", {"a": 1}, known_failure="not fixed"),
        case("odd", {"a": 1}, exclude="unclear"),
    ]
    answers = replies(2) | {"pin": {"a": 1}, "bug": {"a": 0}, "odd": {"a": 0}}
    run = project.suite(cases, answers, gates=ACCURACY).run().assert_green()
    assert (run.gate()["n"], len(run.rows)) == (2, 5)
    assert run.counts == {"passed": 5, "xfailed": 1, "skipped": 1}
    project.script(answers | {"pin": {"a": 0}})
    project.run().assert_red("It is marked must_pass")
    project.script(answers | {"bug": {"a": 1}})
    project.run().assert_red("passes now")


def test_must_pass_needs_every_sample(project):
    cases = [*numbered(1), case("pin", {"a": 1}, must_pass=True)]
    project.suite(cases, replies(1) | {"pin": [{"a": 1}, {"a": 1}, {"a": 0}]}, decoding={"samples": 3}, gates=ACCURACY)
    project.run().assert_red("in 1 of 3 samples")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cases": []}, "has no cases"),
        ({"gatse": {}}, 'unknown key "gatse". Did you mean "gates"?'),
        ({"gates": {"g": {"metric": "acuracy"}}}, 'gate "g": unknown metric "acuracy". Did you mean "accuracy"?'),
        ({"model": "missing.gguf"}, 'model "missing.gguf" not found'),
        ({"model": "python:model.py:replyy"}, 'Did you mean "reply"?'),
        ({"model": {"name": "a/b", "backend": "llamacpp"}}, 'Did you mean "llama.cpp"?'),
        ({"answers": replies(10) | {"c3": "RAISE"}}, "RuntimeError: the back end broke"),
        ({"gates": {"g": {"metric": "accuracy", "min": 0.5, "where": {"lang": "fr"}}}}, "nothing to count"),
    ],
)
def test_a_broken_run_is_red_and_replaces_the_last_pass(project, change, cause):
    project.suite(gates=ACCURACY).run().assert_green()
    project.suite(**{"gates": ACCURACY} | change).run().assert_red(cause)


def test_an_error_is_an_error_and_no_gate_passes_over_it(project):
    run = project.suite(answers=replies(10) | {"c3": "RAISE"}, gates={"g": {"metric": "accuracy"}}).run()
    assert (run.counts["error"], run.gate()["verdict"], run.metric("accuracy")) == (1, "inconclusive", 0.9)


def test_no_suite_is_an_error_even_beside_passing_tests(project):
    project.suite().run().assert_green()
    (project.path / SUITE).unlink()
    project.run().assert_red("found no suite")
    project.write("test_a.py", "def test_a(): pass")
    project.run().assert_red("found no suite")


def test_a_broken_conftest_leaves_no_pass(project):
    project.suite().run().assert_green()
    project.write("conftest.py", "import nothing_of_the_kind")
    assert project.run().summary["verdict"] == "incomplete"


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--llm-model=", "--llm-model is empty"),
        ("--llm-baseline=a/b", "nothing was compared"),
        ("--llm-url=http://127.0.0.1:9", "would be ignored"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(project, option, cause):
    project.suite().run(option).assert_red(cause)


@pytest.mark.parametrize("marker", ["skip", "xfail"])
def test_a_silenced_gate_excuses_nothing(project, marker):
    project.write(
        "conftest.py",
        f"""
        def pytest_collection_modifyitems(items):
            items[-1].add_marker("{marker}")
    """,
    )
    project.suite(answers=replies(10, wrong=range(9)), gates=ACCURACY).run().assert_red()


def test_a_gate_that_skips_itself_while_running_excuses_nothing(project):
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def skip_gates(request):
            if "gate" in request.node.name:
                pytest.skip("no gates today")
    """,
    )
    project.suite(answers=replies(10, wrong=range(9)), gates=ACCURACY).run().assert_red()


def test_options_are_ini_keys_too(project):
    project.suite(model="nowhere.gguf")
    project.write("pytest.ini", "[pytest]\nllm_contract = true\nllm_model = python:model.py:reply\nllm_out = out")
    assert project.pytester.runpytest_inprocess().ret == 0
    assert (project.path / "out" / "report.html").exists()


def test_fixtures_wrap_items_and_a_conftest_can_replace_the_decoders(project):
    project.write(
        "conftest.py",
        """
        import pytest
        from pytest_llmcontract import Generation

        @pytest.fixture(scope="module", autouse=True)
        def answer():
            return '{"a": 0}'

        @pytest.fixture
        def llm_decoders(answer):
            class Fixed:
                describe = dict
                def cache_key(self, request): return None
                def generate(self, requests): return [(n, Generation(answer)) for n in range(len(requests))]
            return lambda model: Fixed()
    """,
    )
    run = project.suite(numbered(2), model="not/used", gates={"g": {"metric": "accuracy"}}).run().assert_measured()
    assert run.outcomes == ["correct", "wrong"]


def test_hooks_add_a_back_end_and_a_metric(project):
    project.write(
        "conftest.py",
        """
        from pytest_llmcontract import Generation

        class Half:
            describe = dict
            def cache_key(self, request): return None
            def generate(self, requests):
                return [(n, Generation('{"a": 0}')) for n, r in enumerate(requests) if r.case_id != "c1"]

        def pytest_llmcontract_decoder(model):
            return Half() if model.backend == "half" else None

        def pytest_llmcontract_metrics():
            return {"length": lambda result: len(result.text)}
    """,
    )
    keys = {"model": {"name": "x", "backend": "half"}, "gates": {"g": {"metric": "length", "max": 8}}}
    assert project.suite(numbered(1), **keys).run().assert_green().gate()["value"] == 8
    assert project.cli("verify", "llm-results") == 0
    project.suite(numbered(2), **keys).run().assert_red("gave no answer")


def test_a_users_own_test_gets_each_result(project):
    project.suite(numbered(3), replies(3, wrong=[2]), gates={"g": {"metric": "accuracy"}})
    project.write(
        "test_own.py",
        f"""
        import pytest

        @pytest.mark.llm_suite("{SUITE}")
        def test_positive(llm_result):
            assert llm_result.value["a"] >= 0
    """,
    )
    run = project.run().assert_red("test_positive[c2-constrained]")
    assert (run.counts["failed"], len(project.calls())) == (1, 3)
    project.pytester.runpytest_inprocess().assert_outcomes(skipped=1)


def test_a_request_never_holds_the_expected_answer(project):
    project.write("echo.py", "def reply(request): return repr(request)")
    cases = [case("c", "SECRET", gold="SECRET", tags={"t": "SECRET"})]
    run = project.suite(cases, model="python:echo.py:reply", contract=contract(output={"regex": "(?s).*"})).run()
    assert "case_id='c'" in run.rows[0]["text"] and "SECRET" not in run.rows[0]["text"]


def test_an_async_model_runs_concurrently_and_a_hung_call_is_an_error(project):
    project.write(
        "app.py",
        """
        import asyncio

        barrier = asyncio.Barrier(3)

        async def reply(request):
            await (asyncio.sleep(60) if request.case_id == "c3" else barrier.wait())
            return '{"a": %s}' % request.case_id[1:]
    """,
    )
    run = project.suite(numbered(4), model={"name": "python:app.py:reply", "timeout": 0.5}).run()
    assert run.assert_red("did not return within 0.5 s").outcomes == ["correct"] * 3 + ["error"]


def _figures(run):
    return run.code, run.summary["verdict"], run.suite["arms"], run.suite["gates"], run.untimed_rows, run.counts


def test_xdist_gives_the_serial_run_and_decodes_each_output_once(project):
    model = {"name": "python:model.py:reply", "revision": 1}
    gates = ACCURACY | {"v": {"metric": "accuracy", "versus": "free", "min": 0}}
    answers = replies(30) | replies(30, wrong=[3], arm="constrained")
    project.suite(numbered(30), answers, model=model, arms=["constrained", "free"], gates=gates)
    serial = project.run("--llm-no-cache", apart=True).assert_red("gate[v]  FAIL")
    project.calls()
    for generated in (60, 0):
        spread = project.run("-n", "2", apart=True)
        assert _figures(spread) == _figures(serial)
        assert (len(project.calls()), spread.suite["work"]) == (
            generated,
            {"generated": generated, "cached": 60 - generated},
        )


def test_a_killed_xdist_worker_ends_red(project):
    project.write(
        "conftest.py",
        """
        import os

        def pytest_runtest_call(item):
            if item.name == "case[c3-constrained]":
                os.kill(os.getpid(), 9)
    """,
    )
    project.suite(gates=ACCURACY).run("-n", "2", apart=True).assert_red("a worker process died")


def test_xdist_with_no_suite_is_an_error(project):
    project.write("test_a.py", "def test_a(): pass")
    project.run("-n", "2", apart=True).assert_red("found no suite")


def test_the_command_is_installed():
    command = [sys.executable.rpartition("/")[0] + "/llmcontract", "doctor"]
    assert "llama.cpp" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", ["case[pin-constrained]", "registration"])
def test_an_xfail_marker_cannot_hide_a_failure(project, name):
    project.write(
        "conftest.py", f"def pytest_itemcollected(item):\n    if item.name == '{name}': item.add_marker('xfail')"
    )
    cases = [*numbered(2), case("pin", {"a": 1}, must_pass=True)]
    answers, keys = ({"pin": {"a": 1}}, {"lock": "gone.json"}) if name == "registration" else ({"pin": {"a": 0}}, {})
    project.suite(cases, replies(2) | answers, gates=ACCURACY, **keys).run().assert_red(
        f"{name} was skipped or xfailed"
    )
