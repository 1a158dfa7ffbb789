"""Thresholds, slices and paired statistics, through real suites."""

import pytest
from projects import case, closed, contract, numbered, replies

from pytest_llmcontract.gates.rules import check_gates
from pytest_llmcontract.values import UserError


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [
        ({"min": 0.7}, "pass"),
        ({"max": 0.7}, "pass"),
        ({"above": 0.7}, "fail"),
        ({"below": 0.7}, "fail"),
        ({"min": 0.7000001}, "fail"),
        ({}, "measured"),
        ({"min": 0.3, "confidence": 0.95}, "pass"),
        ({"min": 0.6, "confidence": 0.95}, "inconclusive"),
        ({"max": 0.8, "confidence": 0.95}, "inconclusive"),
        ({"min": 0.71, "confidence": 0.95}, "fail"),
    ],
)
def test_seven_of_ten(project, bounds, verdict):
    run = project.suite(answers=replies(10, wrong=range(3)), gates={"g": {"metric": "accuracy"} | bounds}).run()
    assert (run.gate()["verdict"], run.code) == (verdict, int(verdict in ("fail", "inconclusive")))


def paired(project, gained, lost, n=49, **gate):
    answers = replies(n, wrong=range(gained, gained + lost)) | replies(n, wrong=range(gained), arm="free")
    gates = {"g": {"metric": "accuracy", "versus": "free"} | gate}
    return project.suite(numbered(n), answers, arms=["constrained", "free"], gates=gates).run()


@pytest.mark.parametrize(
    ("gained", "lost", "figures", "verdict"),
    [
        (8, 1, [0.1429, 0.0286, 0.2750, 0.0391], "pass"),
        (10, 3, [0.1429, -0.0015, 0.2907, 0.0923], "inconclusive"),
        (0, 9, [-0.1837, -0.3136, -0.0976, 0.0039], "fail"),
        (0, 0, [0, -0.0727, 0.0727, 1], "fail"),
    ],
)
def test_the_reference_values(project, gained, lost, figures, verdict):
    gate = paired(project, gained, lost, above=0, confidence=0.95).gate()
    assert [round(gate[key], 4) for key in ("value", "low", "high", "p")] == figures
    assert (gate["verdict"], gate["gained"], gate["lost"]) == (verdict, gained, lost)
    assert gate["lost_cases"] == [f"c{n}" for n in range(gained, gained + lost)]


@pytest.mark.parametrize(("margin", "needed"), [(-0.05, 73), (-0.02, 189)])
def test_the_cases_that_identical_arms_need(project, margin, needed):
    paired(project, 0, 0, min=margin, confidence=0.95).assert_red(f"About {needed} cases", "a drop of 8.2 points")
    paired(project, 0, 0, n=needed, min=margin, confidence=0.95).assert_green()


def test_regressions_are_not_offset_by_gains(project):
    run = paired(project, 5, 2, metric="regressions", max=1)
    assert run.assert_red("c5  /a  expected 5, got -1").gate()["value"] == 2


def test_each_arm_keeps_its_own_denominator(project):
    answers = replies(4, wrong=[0]) | {"c0/free": "oops", "c1/free": "oops"}
    gates = {"g": {"metric": "correct_given_valid", "versus": "free"}}
    assert project.suite(numbered(4), answers, arms=["constrained", "free"], gates=gates).run().gate()["value"] == -0.25


def test_the_case_is_the_unit_under_samples(project):
    answers = {f"c{n}": [{"a": n}] * 3 + [{"a": -1}] for n in range(10)}
    gate = project.suite(answers=answers, decoding={"samples": 4}, gates={"g": {"metric": "accuracy"}}).run().gate()
    assert (gate["value"], gate["n"], round(gate["low"], 3)) == (0.75, 10, 0.442)


def test_every_slice_must_hold(project):
    cases = [case(f"c{n}", {"a": n}, tags={"lang": ["es", "short"] if n < 2 else "en"}) for n in range(10)]
    run = project.suite(
        cases, replies(10, wrong=[0]), gates={"g": {"metric": "accuracy", "each": "lang", "min": 0.8}}
    ).run()
    run.assert_red("for lang=es 50.0% (1/2)", "also lang=short")
    assert run.gate()["slices"]["en"]["verdict"] == "pass"


def test_field_accuracy_and_macro_f1(project):
    truth, said = "xxxyyz", "xxyyz?"
    cases = [case(f"c{n}", {"k": label, "a": n}) for n, label in enumerate(truth)] + [case("other", {"a": 0})]
    answers = {f"c{n}": {"k": label, "a": -1} for n, label in enumerate(said)} | {"other": {"k": "x", "a": 0}}
    gates = {"g": {"metric": "accuracy", "at": "/k"}, "f": {"metric": "macro_f1", "at": "/k"}}
    run = project.suite(cases, answers, contract=contract(closed(k={"enum": list("xyz")}, a={})), gates=gates).run()
    assert (run.gate()["value"], run.gate()["n"]) == (0.5, 6)
    assert run.gate("f")["value"] == pytest.approx((4 / 5 + 2 / 4 + 0) / 3)


@pytest.mark.parametrize(
    ("gate", "cause"),
    [
        ({"min": 80}, "no result could pass it"),
        ({"above": 1}, "no result could pass it"),
        ({"min": 0.8, "max": 0.7}, "no room"),
        ({"min": 0.9, "confidence": 0.95}, "It takes at least 35"),
        ({"min": 1, "confidence": 0.95}, "Drop confidence"),
        ({"metric": "truncation_rate", "max": 0.05, "confidence": 0.95}, "It takes at least 73"),
        ({"metric": "correct_given_valid", "min": 0.8}, "one right output among 99"),
        ({"metric": "fabrication_rate", "max": 0}, "needs registries"),
        ({"metric": "regressions", "max": 0}, "needs versus"),
        ({"metric": "macro_f1", "at": "/a", "min": 0.5, "confidence": 0.95}, "takes no confidence"),
        ({"each": "lang"}, 'has no tag "lang"'),
        ({"versus": "fre"}, "unknown arm"),
        ({"min": None}, "min has no value"),
        ({"mni": 1}, 'Did you mean "min"'),
        ({"min": "80%"}, "valid number"),
    ],
)
def test_a_gate_that_makes_no_sense_is_refused_at_collection(project, gate, cause):
    with pytest.raises(UserError, match=rf"s.suite.yaml:\d+: .*{cause}"):
        check_gates(project.suite(gates={"g": {"metric": "accuracy"} | gate}).load())
