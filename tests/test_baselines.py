import json

import pytest
from projects import case, closed, contract, numbered, replies

GATES = {"g": {"metric": "accuracy", "versus": "baseline", "min": -0.02}}
UPDATE = "--llm-update-baseline"


@pytest.fixture
def baseline(project):
    project.suite(answers=replies(10, wrong=[9]), gates=GATES).run(UPDATE).assert_measured()
    return project.path / "s.baseline.jsonl"


def test_the_file_is_sorted_and_versioned(project, baseline):
    header, *rows = map(json.loads, baseline.read_text().splitlines())
    assert header["format"] == 2
    assert [row["case"] for row in rows] == sorted(f"c{n}" for n in range(10))
    assert rows[0].keys() == {"case", "arm", "sample", "input", "text", "valid", "prompt"}
    before = baseline.read_bytes()
    project.run(UPDATE).assert_green()
    assert baseline.read_bytes() == before


def test_a_regression_says_what_changed(project, baseline):
    project.suite(answers=replies(10, wrong=[1, 2, 9]), gates=GATES, contract=contract(prompt={"user": "Now: {{ q }}"}))
    project.run().assert_red("baseline 90.0%: -20.0 points", "lost 2, gained 0", "Changed since the baseline: prompt.")
    assert project.cli("verify", "llm-results") == 0


@pytest.mark.parametrize(
    ("answers", "arguments", "cause"),
    [
        (replies(10, wrong=[1, 9]), [], "--llm-reason"),
        (replies(10), ["-k", "c1 or gate", "--llm-reason=x"], "not complete"),
        (replies(10) | {"c2": "RAISE"}, ["--llm-reason=x"], "has errors"),
    ],
)
def test_a_red_or_partial_run_leaves_it_alone(project, baseline, answers, arguments, cause):
    before = baseline.read_bytes()
    project.script(answers)
    run = project.run(UPDATE, *arguments)
    assert run.code != 0 and cause in run.text
    assert baseline.read_bytes() == before


def test_an_interrupted_run_leaves_it_alone(project, baseline):
    before = baseline.read_bytes()
    project.write(
        "conftest.py", "def pytest_runtest_teardown(item):\n    if 'gate' in item.name: raise KeyboardInterrupt"
    )
    project.script(replies(10))
    project.run(UPDATE, "--llm-reason=x", apart=True).assert_red("interrupted")
    assert baseline.read_bytes() == before


def test_a_fall_needs_a_reason_even_within_the_gate(project, baseline):
    project.suite(answers=replies(10, wrong=[1, 9]), gates={"g": GATES["g"] | {"min": -0.5}})
    assert "accuracy fell" in project.run(UPDATE).text
    project.run(UPDATE, "--llm-reason=a smaller model").assert_green()
    assert '"reason": "a smaller model"' in baseline.read_text()


def test_a_loosened_exam_shows_no_gain(project, baseline):
    project.write("score.py", "score = lambda output, case: True")
    gate = project.suite(contract=contract(score="score.py:score"), gates=GATES).run().gate()
    assert (gate["value"], gate["gained"], gate["own"]) == (0, 0, 1)


@pytest.mark.parametrize("cases", [numbered(11), [*numbered(9), case("c9", {"a": 9}) | {"input": {"q": "new"}}]])
def test_a_baseline_that_lacks_a_case_is_never_green(project, baseline, cases):
    run = project.suite(cases, replies(11), gates=GATES).run().assert_red("the baseline lacks 1 case")
    assert run.gate()["verdict"] == "inconclusive"
    assert "was written" in project.run(UPDATE).text
    project.run().assert_green()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text.replace('"format": 2', '"format": 3'), "upgrade"),
        (lambda text: text[: text.rindex('{"case"')], "damaged"),
        (lambda text: "<<<<<<< HEAD\n" + text, "s.baseline.jsonl:1: not valid JSON"),
        (lambda text: "", "format"),
    ],
)
def test_a_damaged_baseline_is_red(project, baseline, edit, cause):
    baseline.write_text(edit(baseline.read_text()))
    project.run().assert_red(cause)


def test_it_still_reads_after_the_alignment_changes(project):
    cases, schema = [case("x", {"a": "1"}), case("y", {"a": "2"})], closed(a={"type": "string"})
    aligned = contract(schema, align={"/a": {"as": "integer", "key": "n"}})
    project.suite(cases, {"x": {"n": 1}, "y": {"a": "2"}}, contract=aligned, gates=GATES).run(UPDATE)
    run = project.suite(cases, {"x": {"a": "1"}, "y": {"a": "2"}}, contract=contract(schema), gates=GATES).run()
    assert (run.gate()["other"], run.gate()["gained_cases"]) == (0.5, ["y"])


def test_a_live_baseline(project):
    project.write("old.py", "reply = lambda request: '{\"a\": %s}' % request.case_id[1:]")
    run = project.suite(answers=replies(10, wrong=[4]), gates=GATES).run("--llm-baseline=python:old.py:reply")
    assert run.assert_red("Changed since the baseline: model.").gate()["lost_cases"] == ["c4"]
    assert len(run.rows) == 10 and project.cli("verify", "llm-results") == 0


def test_a_format_1_file_opens(project):
    lines = [
        {"format": 1, "outputs": 2, "reason": None, "arms": {"constrained": {"backend": "python"}}},
        {"case": "c0", "arm": "constrained", "sample": 0, "input": "41ac7e4ca4bf", "text": '{"a": 0}', "tokens": 6},
        {
            "case": "c1",
            "arm": "constrained",
            "sample": 0,
            "input": "15edea27a1f3",
            "text": '{"a": 1}',
            "truncated": True,
        },
    ]
    project.write("s.baseline.jsonl", "\n".join(map(json.dumps, lines)))
    assert project.suite(numbered(2), gates=GATES).run().assert_green().gate()["gained_cases"] == ["c1"]


def test_a_first_baseline_is_not_recorded_past_anything_red(project):
    gates = GATES | {"floor": {"metric": "accuracy", "min": 0.95}}
    project.suite(answers=replies(10, wrong=[9]), gates=gates).run(UPDATE).assert_red(
        "was not written: gate[floor] did not pass"
    )
    project.suite(answers=dict.fromkeys(replies(10), "junk"), gates=GATES).run(UPDATE).assert_red("no output of arm")
    assert not (project.path / "s.baseline.jsonl").exists()


def test_the_run_that_records_it_verifies(project, baseline):
    assert project.cli("verify", "llm-results") == 0


def test_outputs_that_todays_contract_refuses_cannot_be_compared(project, baseline):
    stricter = contract(closed(a={"type": "integer", "minimum": 0}))
    run = project.suite(answers=replies(10), contract=stricter, gates=GATES).run()
    assert run.assert_red("1 invalid output", "valid when recorded").gate()["verdict"] == "inconclusive"
    assert project.cli("verify", "llm-results") == 0
    project.suite(contract=stricter).run(UPDATE).assert_red("cannot be compared", "--llm-reason")
    project.run(UPDATE, "--llm-reason=a stricter contract").assert_green()


def test_an_output_that_was_invalid_all_along_is_a_plain_miss(project):
    project.suite(answers=replies(10) | {"c1": {"a": "x"}}, gates=GATES).run(UPDATE)
    assert project.suite(answers=replies(10, wrong=[1]), gates=GATES).run().assert_green().gate()["other"] == 0.9


def test_a_baseline_with_no_case_in_common_is_replaced_only_with_a_reason(project, baseline):
    cases = [each | {"input": {"q": f"new {each['id']}"}} for each in numbered(10)]
    project.suite(cases, gates=GATES).run(UPDATE).assert_red("has no valid output to compare", "--llm-reason")


def test_cases_that_have_left_are_counted(project, baseline):
    assert (
        "3 cases of the baseline have left the suite: c7, c8, c9." in project.suite(numbered(7), gates=GATES).run().text
    )


def test_aligned_outputs_and_plugin_metrics_read_back_as_they_were_graded(project):
    project.write(
        "conftest.py", "def pytest_llmcontract_metrics(): return {'size': lambda r: len(r.text + (r.thinking or ''))}"
    )
    aligned = contract(closed(long_name={"type": "string"}), align={"/long_name": {"as": "integer", "key": "n"}})
    answers = {"x": 'Hmm.</think>{"n":   1}', "y": 'Sure: {"n": 1}', "z": {"long_name": "1"}}
    gates = {name: {"metric": name, "versus": "baseline"} for name in ("size", "recoverable_accuracy", "accuracy")}
    model = {"name": "python:model.py:reply", "reasoning": {}}
    cases = [case(name, {"long_name": "1"}) for name in answers]
    project.suite(cases, answers, contract=aligned, gates=gates, model=model).run(UPDATE)
    run = project.run()
    again = (project.path / "llm-results" / "baseline-outputs.jsonl").read_text().splitlines()
    assert [json.loads(line) | {"arm": "constrained"} for line in again] == run.untimed_rows
    assert [gate["value"] for gate in run.suite["gates"].values()] == [0, 0, 0]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        *((name, "compared with itself") for name in ("model.py:reply", "./model.py:reply", "dead.py:alias")),
        ("dead.py:reply", "any model would beat it"),
    ],
)
def test_a_live_baseline_that_proves_nothing(project, model, cause):
    project.write("dead.py", "from model import reply as alias\nreply = lambda request: ''")
    assert (
        project.suite(gates=GATES).run(f"--llm-baseline=python:{model}").assert_red(cause).gate()["verdict"]
        == "inconclusive"
    )
