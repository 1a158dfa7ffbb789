"""`stop_early` and -x: what is decoded, what is reported, and what must never be skipped."""

import json

import pytest
from projects import SUITE, case, closed, contract, numbered, replies

import pytest_llmcontract

SURE = {"metric": "accuracy", "min": 0.8, "confidence": 0.95}
PAIRED = {"metric": "accuracy", "versus": "baseline", "min": -0.05, "confidence": 0.95}


def early(project, count=400, wrong=(), gates=None, cases=None, **keys):
    project.write("cases.jsonl", "".join(json.dumps(each) + "\n" for each in cases or numbered(count)))
    return project.suite(
        "cases.jsonl", replies(count, wrong), gates=gates or {"g": SURE}, **{"stop_early": True} | keys
    )


def used(project):
    return {call.partition("-")[0] for call in project.calls()}


def test_a_plain_pass_stops_and_the_rest_are_not_needed(project):
    run = early(project).run("-rs").assert_green()
    assert run.suite["cases"] == {"total": 400, "used": 64, "not_needed": 336} and len(used(project)) == 64
    assert run.counts == {"passed": 66, "skipped": 336} and "not needed: every gate was settled" in run.text
    assert "64 of 400 cases used" in run.text and "Stopping early needs 99.9% confidence" in run.text
    assert (len(run.rows), run.gate()["n"]) == (64, 64) and project.cli("verify", "llm-results") == 0
    assert pytest_llmcontract.run(SUITE).summary == run.summary


def test_verify_finds_a_sample_that_settles_nothing(project, capsys):
    early(project).run().assert_green()
    manifest = project.path / "llm-results" / "manifest.json"
    edited = json.loads(manifest.read_text())
    del edited["suites"][0]["stop"]["used"][20:]
    manifest.write_text(json.dumps(edited))
    assert project.cli("verify", "llm-results") == 1 and "the summary says pass" in capsys.readouterr().err


def test_the_order_of_the_file_changes_nothing(project):
    hard = range(240, 400)
    run = early(project, wrong=hard).run().assert_red("gate[g]  FAIL", "gate[g] could no longer pass")
    first = used(project)
    early(project, wrong=hard, cases=numbered(400)[::-1]).run()
    assert used(project) == first and len(first) < 200 and project.cli("verify", "llm-results") == 0
    assert run.counts["failed"] == 1


def test_a_close_call_takes_every_case_and_is_decided_as_usual(project):
    wrong = range(0, 400, 7)
    whole = early(project, wrong=wrong, stop_early=False).run().assert_green()
    run = early(project, wrong=wrong).run().assert_green()
    assert run.suite["cases"]["used"] == 400 and run.gate() == whole.gate()


@pytest.mark.parametrize(
    ("gate", "wrong", "verdict", "fewest", "most"),
    [
        ({"metric": "accuracy", "min": 0.5}, (), "pass", 200, 224),
        ({"metric": "accuracy", "min": 1}, (), "pass", 400, 400),
        ({"metric": "accuracy", "min": 0.9}, range(200), "fail", 64, 128),
        ({"metric": "regressions", "versus": "free", "max": 0}, (), "pass", 400, 400),
        ({"metric": "accuracy", "versus": "free", "min": -0.5}, (), "pass", 200, 224),
        ({"metric": "mean_attempts", "below": 2, "arm": "retry"}, (), "pass", 400, 400),
    ],
)
def test_without_confidence_a_gate_waits_until_nothing_can_change_it(project, gate, wrong, verdict, fewest, most):
    gates = {"g": gate, "all": {"metric": "accuracy"}}
    run = early(project, wrong=wrong, gates=gates, arms=["constrained", "free", "retry"]).run()
    assert run.gate()["verdict"] == verdict and fewest <= run.suite["cases"]["used"] <= most
    assert project.cli("verify", "llm-results") == 0


def test_a_gate_that_is_still_open_when_another_is_red_does_not_pass(project):
    gates = {"valid": {"metric": "validity", "min": 1}, "g": SURE}
    run = (
        early(project, wrong=range(300), gates=gates).run("-rs").assert_red("not decided: gate[g] could no longer pass")
    )
    assert run.gate("valid")["verdict"] == "inconclusive" and run.suite["failures"] == ["gate[g]"]
    assert project.run("-k", "not gate[g]").gate("valid")["n"] == 400


def tagged(rare):
    return [case(f"c{n}", {"a": n}, tags={"kind": "rare" if n in rare else "common"}) for n in range(400)]


def test_each_slice_has_to_be_settled(project):
    rare = range(30)
    run = early(project, wrong=rare[:9], cases=tagged(rare), gates={"g": SURE | {"each": "kind"}}).run()
    assert run.assert_red("kind=rare").gate()["slices"]["common"]["verdict"] == "pass"
    assert project.cli("verify", "llm-results") == 0
    run = early(project, cases=tagged(range(200)), gates={"g": SURE | {"each": "kind"}}).run().assert_green()
    assert 100 < run.suite["cases"]["used"] < 200


def test_a_slice_that_has_not_come_up_yet_keeps_the_run_going(project):
    early(project).run()
    unseen = min({f"c{n}" for n in range(400)} - used(project))
    number = int(unseen[1:])
    gates = {"g": {"metric": "accuracy", "min": 0.1, "each": "kind"}}
    early(project, wrong=[number], cases=tagged([number]), gates=gates).run().assert_red("kind=rare")
    gates = {"g": SURE, "shown": {"metric": "accuracy", "each": "kind"}}
    assert early(project, wrong=[number], cases=tagged([number]), gates=gates).run().gate("shown")["slice"] == "rare"


def test_a_case_that_no_gate_counts_still_runs(project):
    gates = {"g": SURE | {"where": {"kind": "common"}}}
    run = early(project, wrong=[399], cases=tagged(range(380, 400)), gates=gates).run().assert_red('"c399" is wrong')
    assert run.gate()["verdict"] == "pass" and run.suite["cases"]["used"] < 120
    assert run.suite["arms"]["constrained"]["metrics"]["accuracy"]["n"] == 64
    assert project.cli("verify", "llm-results") == 0


@pytest.mark.parametrize("wrong", [[399], range(400)])
def test_regression_cases_always_run(project, wrong):
    cases = [*numbered(399), case("c399", {"a": 399}, must_pass=True)]
    early(project, wrong=wrong, cases=cases).run().assert_red('"c399" is wrong. It is marked must_pass')


def test_a_users_own_test_gets_every_result(project):
    project.write(
        "test_own.py",
        f'import pytest\n@pytest.mark.llm_suite("{SUITE}")\ndef test_it(llm_result):\n    assert llm_result.correct',
    )
    run = early(project, 150).run().assert_green()
    assert run.gate()["n"] == len(used(project)) == 150 and "skipped" not in run.counts


def test_a_gate_counts_every_result_that_the_run_holds(project):
    early(project).run()
    seen = used(project)
    later = [n for n in range(400) if f"c{n}" not in seen]
    # No gate counts a miss in another field, so every case has to run.
    early(project, wrong=later[:100], gates={"g": SURE | {"at": "/a"}}).run().assert_red("gate[g]  FAIL")
    project.calls()
    early(project).run("-k", f"c{later[0]}- or gate")
    assert f"c{later[0]}" in used(project)


def test_a_cluster_is_taken_whole_with_all_its_samples(project):
    cases = [case(f"c{n}", {"a": n}, tags={"doc": n // 5}) for n in range(600)]
    run = early(project, 600, cases=cases, cluster="doc", decoding={"samples": 2}).run().assert_green()
    numbers = {int(each[1:]) for each in used(project)}
    assert len(numbers) == 5 * len({n // 5 for n in numbers}) == 5 * run.gate()["clusters"] == len(run.rows) / 2
    assert 240 <= len(numbers) < 400


def test_a_large_cluster_outside_the_sample_is_waited_for(project):
    def suite(large):
        cases = [case(f"c{n}", {"a": n}, tags={"doc": "large" if n in large else n}) for n in range(400)]
        return early(project, wrong=large, cases=cases, cluster="doc", gates={"g": SURE | {"min": 0.55}})

    for first in (0, 100, 200):
        suite(range(first, first + 100)).run().assert_red("gate[g]  INCONCLUSIVE")


def test_discrimination_stops_too(project):
    keys = contract(closed(a={"type": "integer"}), abstain={"at": "/a", "value": 0})
    cases = [case(f"c{n}", {"a": n % 2}) for n in range(400)]
    gates = {"g": {"metric": "abstain_discrimination", "min": 0.5, "confidence": 0.95}, "all": {"metric": "accuracy"}}
    early(project, cases=cases, gates=gates, contract=keys).script({f"c{n}": {"a": n % 2} for n in range(400)})
    assert project.run().assert_green().suite["cases"]["used"] < 130
    project.script({f"c{n}": {"a": 0} for n in range(400)})
    assert project.run().assert_red("gate[g]  FAIL").suite["cases"]["used"] < 130


def test_a_baseline_is_recorded_whole_and_a_gap_in_it_is_found_outside_the_sample(project):
    early(project, gates={"g": PAIRED}).run("--llm-update-baseline").assert_measured()
    assert len(used(project)) == 400
    run = project.run().assert_green()
    assert run.gate()["n"] == run.suite["cases"]["used"] == 224 and project.cli("verify", "llm-results") == 0
    unseen = min({f"c{n}" for n in range(400)} - used(project))
    cases = [each | {"input": {"q": "edited"}} if each["id"] == unseen else each for each in numbered(400)]
    early(project, cases=cases, gates={"g": PAIRED}).run().assert_red(f"the baseline lacks 1 case: {unseen}")


def test_a_model_that_fails_stops_the_run_red(project):
    early(project).script(dict.fromkeys(replies(400), "RAISE"))
    assert project.run().assert_red("the back end broke").suite["cases"]["used"] == 64


def test_the_setting_is_part_of_the_locked_exam(project):
    early(project, stop_early=False).cli("register", SUITE)
    assert "stop_early" in str(early(project).lock_faults())


def test_xdist_stops_where_one_process_does(project):
    early(project, wrong=range(0, 400, 20))
    serial, calls = project.run(), project.calls()
    spread = project.run("-n2", apart=True).assert_green()
    assert (spread.summary, spread.counts, sorted(project.calls())) == (serial.summary, serial.counts, sorted(calls))


@pytest.mark.parametrize(
    ("gate", "decoded"),
    [({"metric": "accuracy", "min": 0.9}, 48), (SURE | {"min": 0.9}, 32), ({"metric": "accuracy", "min": 0.85}, 400)],
)
def test_under_x_any_suite_stops_once_a_gate_can_no_longer_pass(project, gate, decoded):
    gates = {"valid": {"metric": "validity", "min": 1}, "g": gate}
    run = early(project, wrong=range(60), gates=gates, stop_early=False).run("-x")
    assert len(used(project)) == decoded
    if decoded < 400:
        run.assert_red("gate[g]  FAIL", "it can no longer pass")
    else:
        run.assert_green()
