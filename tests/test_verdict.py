"""The verdict and the exit code agree, and neither is green unless all that is required held."""

import json
import random
import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import QUICK, SUITE, case, closed, contract, numbered, replies

from pytest_llmcontract.decoding.backends.function import FunctionDecoder
from pytest_llmcontract.gates.run_verdict import ItemKind, ItemOutcome, Status, decide_run

ACCURACY = {"g": {"metric": "accuracy", "min": 0.7}}
PIN = [*numbered(2), case("pin", {"a": 1}, must_pass=True)]
OWN_TEST = f"import pytest\n@pytest.mark.llm_suite('{SUITE}')\ndef test_own(llm_result): pass"

outcomes = st.builds(
    ItemOutcome,
    st.just(""),
    st.sampled_from(typing.get_args(ItemKind)),
    st.just("passed") | st.sampled_from(typing.get_args(Status)),
    st.booleans(),
    st.just(""),
    st.booleans(),
    st.booleans(),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(outcomes, max_size=5), st.lists(st.just("a problem"), max_size=1))
def test_the_table(items, problems):
    decided = decide_run(items, problems)
    every, required = {item.status for item in items}, {item.status for item in items if item.required}
    red = bool(every & {"failed", "error"})
    assert (decided.verdict == "fail") == red
    assert (decided.exit_code == 0) == bool(
        items and not red and not problems and not required & {"not_run", "not_needed"}
    )
    if decided.verdict == "pass":
        assert required <= {"passed", "excused", "excluded"}
        assert any(item.bounded for item in items) or not any(item.missed for item in items)


SABOTAGE = """
import pytest

def pytest_collection_modifyitems(config, items):
    for item in [item for item in items if item.name == {name!r}]:
        if {how!r} in ("skip", "xfail"):
            item.add_marker({how!r})
        elif {how!r} in ("drop", "deselect"):
            items.remove(item)
            if {how!r} == "deselect":
                config.hook.pytest_deselected(items=[item])

@pytest.fixture(autouse=True)
def meddle(request):
    if request.node.name == {name!r} and {how!r}.startswith("pytest."):
        eval({how!r})
"""
WAYS = ["skip", "xfail", "drop", "deselect", "pytest.skip()", "pytest.xfail()", "pytest.exit('', 0)"]
REPLIES = {"right": {"a": 1, "b": 1}, "a": {"a": 0, "b": 1}, "b": {"a": 1, "b": 0}, "invalid": "x", "error": "RAISE"}
# Each gate, with the replies that it counts as hits.
GATES = [
    ({"metric": "accuracy"}, {"right"}),
    ({"metric": "accuracy", "at": "/a"}, {"right", "b"}),
    ({"metric": "validity"}, {"right", "a", "b"}),
]


@pytest.mark.parametrize("seed", range(80))
def test_over_random_suites_outcomes_and_selections(project, seed):
    """What should hold is worked out here, with nothing of the product's."""
    chance = random.Random(seed)
    roles = ["counted", *chance.choices(["counted", "must_pass", "known_failure", "exclude"], [8, 2, 1, 1], k=4)]
    said = [chance.choices(list(REPLIES), [20, 2, 2, 1, 0.5])[0] for _ in roles]
    said = [
        "a" if role == "known_failure" and chance.random() < 0.8 else each
        for role, each in zip(roles, said, strict=True)
    ]
    marks = {"counted": {}, "must_pass": {"must_pass": True}, "known_failure": {"known_failure": "bug"}}
    cases = [case(f"c{n}", REPLIES["right"], **marks.get(role, {"exclude": "odd"})) for n, role in enumerate(roles)]
    gates = [(*gate, chance.choice([None, 0.5, 0.75, 1])) for gate in chance.sample(GATES, chance.randint(0, 3))]
    project.suite(
        cases,
        {f"c{n}": REPLIES[each] for n, each in enumerate(said)},
        contract=contract(closed(a={"type": "integer"}, b={"type": "integer"})),
        gates={f"g{n}": rule | ({"min": least} if least else {}) for n, (rule, _, least) in enumerate(gates)},
    )
    names = [
        "contract[expectations]",
        *(f"case[c{n}-constrained]" for n in range(5)),
        *(f"gate[g{n}]" for n in range(len(gates))),
    ]
    how, victim = chance.choice([*WAYS, "", "", "", ""]), chance.choice(names)
    project.write("conftest.py", SABOTAGE.format(name=victim, how=how))
    narrowing = chance.choice([[], [], [], [], ["-k", "not c1"], ["-k", "gate or contract"], [f"{SUITE}::{names[1]}"]])
    run = project.run(*narrowing, *chance.choice([[], [], ["-x"], ["--reruns=1"]]))

    counted = [each for role, each in zip(roles, said, strict=True) if role == "counted"]
    gates_hold = all(
        least is None or sum(each in hits for each in counted) >= least * len(counted) for _, hits, least in gates
    )
    excused = {"right"} | {
        each for rule, hits, _ in gates if rule["metric"] == "accuracy" for each in REPLIES.keys() - hits
    }
    allowed = {"counted": excused - {"error"}, "must_pass": {"right"}, "known_failure": {"a", "b", "invalid"}}
    all_holds = gates_hold and all(each in allowed.get(role, REPLIES) for role, each in zip(roles, said, strict=True))
    verdict = run.summary["verdict"]
    if verdict in ("pass", "measured"):
        assert run.code == 0 and all_holds, run.text
        assert how in ("", "xfail") or victim.startswith("case"), run.text
        assert (verdict == "measured") == (set(counted) != {"right"} and not any(least for *_, least in gates))
    else:
        assert run.code != 0 or (verdict == "incomplete" and (narrowing or how == "deselect")), run.text
    if not (how or narrowing):
        assert (run.code == 0) == all_holds, run.text


@pytest.mark.parametrize("how", [way for way in WAYS if way not in ("xfail", "deselect")])
@pytest.mark.parametrize("name", ["case[pin-constrained]", "contract[expectations]"])
def test_a_required_item_that_is_kept_from_running_is_red(project, name, how):
    project.write("conftest.py", SABOTAGE.format(name=name, how=how))
    run = project.suite(PIN, replies(2) | {"pin": {"a": 1}}, gates=ACCURACY).run("-k", "not c0").assert_red(name)
    assert run.summary["verdict"] == "incomplete"


@pytest.mark.parametrize("hook", ["configure()", "sessionstart()", "collection_finish()"])
def test_an_early_exit_with_code_0_is_red(project, hook):
    project.suite().run().assert_green()
    project.write("conftest.py", f"import pytest\ndef pytest_{hook}: pytest.exit('done', 0)")
    assert project.run().assert_red().summary["verdict"] == "incomplete"


def test_a_rerun_plugin_cannot_lose_a_dead_model(project):
    project.suite().write("model.py", "import missing_sdk")
    run = project.run("--reruns=1", "-v").assert_red("No module named 'missing_sdk'")
    assert (run.summary["verdict"], run.counts["error"]) == ("fail", 1)
    assert run.metric("accuracy") is None and "0.0%" not in run.text


def test_a_suite_that_only_a_test_reaches_is_red_unless_that_test_was_named(project):
    project.suite(answers=replies(10, wrong=range(5)), gates=ACCURACY)
    project.write("tests/test_own.py", OWN_TEST)
    project.write("pytest.ini", "[pytest]\ntestpaths = tests")
    for arguments in ([], ["tests"], ["-k", "c1"]):
        project.run(*arguments).assert_red("gate[g]")
    run = project.run("tests/test_own.py")
    assert (run.code, run.summary["verdict"]) == (0, "incomplete")


def test_a_run_that_only_measures_says_so(project):
    gates = {"g": {"metric": "accuracy"}}
    project.suite(numbered(8), dict.fromkeys(replies(8), "junk"), gates=gates).run().assert_measured()
    assert project.cli("verify", "llm-results") == 0
    project.suite(numbered(8), replies(8), gates=gates).run().assert_green()


@pytest.mark.parametrize("option", ["--llm-model=python:model.py:reply", "--llm-require-lock"])
def test_an_option_without_the_flag_is_refused_and_clears_the_last_pass(project, option):
    project.suite().run().assert_green()
    result = project.pytester.runpytest_inprocess(*QUICK, option)
    assert project.collect(result.ret, str(result.stderr)).assert_red("without --llm-contract").code == 4


def test_a_standing_option_leaves_other_runs_alone(project):
    project.write("pytest.ini", "[pytest]\naddopts = --llm-cache=c\nllm_model = a/b")
    project.write("test_a.py", "def test_a(): pass")
    assert project.pytester.runpytest_inprocess(*QUICK).ret == 0
    assert not (project.path / "llm-results").exists()


@pytest.mark.parametrize(("wrong", "codes"), [([1], [0, 0]), (range(5), [0, 1])])
def test_shards_are_red_just_when_the_whole_is(project, wrong, codes):
    project.suite(answers=replies(10, wrong=wrong), gates=ACCURACY)
    assert [project.run("--splits=2", f"--group={group}", "-k", "not c9").code for group in (1, 2)] == codes


def test_a_gate_that_the_user_deselects_excuses_nothing(project):
    project.suite(answers=replies(10, wrong=[1]), gates=ACCURACY).run("-k", "not gate").assert_red(
        "No gate in this run"
    )


def test_xdist_knows_what_was_deselected(project):
    run = project.suite(PIN, replies(2), gates=ACCURACY).run("-n", "1", "-k", "not pin", apart=True)
    assert (run.code, run.summary["verdict"]) == (0, "incomplete")


def test_a_lock_can_be_required(project):
    assert "; not registered" in project.suite().run().assert_green().text
    project.run("--llm-require-lock").assert_red("the suite has no lock")
    project.cli("register", SUITE)
    assert "; registered" in project.run("--llm-require-lock").assert_green().text


@pytest.mark.parametrize("name", ["manifest.json", "summary.json", "report.html"])
def test_a_users_own_file_in_the_results_folder_is_kept(project, name):
    mine = project.suite().write(f"site/{name}", json.dumps({"name": "mine", "files": []}))
    project.run("--llm-out=site").assert_red(name, "not written by pytest-llmcontract")
    assert "mine" in mine.read_text()


@pytest.mark.parametrize("returned", ["float('nan')", "float('inf')", "'0.5'", "[]"])
def test_a_metric_that_is_no_number_is_an_error(project, returned):
    project.write("conftest.py", f"def pytest_llmcontract_metrics(): return {{'q': lambda result: {returned}}}")
    run = project.suite(numbered(1), gates={"g": {"metric": "q", "min": 0.1}}).run().assert_red('the metric "q"')
    assert run.outcomes == ["error"]


def test_the_nearest_conftest_gives_a_metric(project):
    project.suite(numbered(1), model="python:../model.py:reply", gates={"g": {"metric": "q"}})
    for folder, score in (("a", 1), ("b", 2)):
        project.write(f"{folder}/{SUITE}", (project.path / SUITE).read_text())
        project.write(f"{folder}/conftest.py", f"def pytest_llmcontract_metrics(): return {{'q': lambda r: {score}}}")
    assert [suite["gates"]["g"]["value"] for suite in project.run("a", "b").summary["suites"]] == [1, 2]


def test_our_own_bug_is_not_the_models_error(project, monkeypatch):
    monkeypatch.setattr(FunctionDecoder, "_generation", lambda self, *reply: {}["slip"])
    run = project.suite(gates=ACCURACY).run()
    assert (run.code, run.counts["error"], run.rows) == (1, 1, [])
    assert "a bug in pytest-llmcontract" in run.text and "KeyError: 'slip'" in run.text
    assert len(project.calls()) == 1


def test_a_suite_in_a_skipped_folder_is_not_forgotten(project):
    project.suite().write("sub/conftest.py", "import pytest; pytest.importorskip('not_installed')")
    project.write(f"sub/{SUITE}", "")
    project.run().assert_red(f"sub/{SUITE} was skipped with its folder")
    project.run("--ignore=sub").assert_green()
