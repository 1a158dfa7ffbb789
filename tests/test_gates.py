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
        ({"min": 0.8, "max": 0.7}, "no value meets all of its bounds"),
        ({"min": 0.9, "confidence": 0.95}, "It takes at least 35"),
        ({"min": 1, "confidence": 0.95}, 'Remove "confidence" or loosen the bound'),
        ({"metric": "truncation_rate", "max": 0.05, "confidence": 0.95}, "It takes at least 73"),
        ({"metric": "correct_given_valid", "min": 0.8}, "one right output among 99"),
        ({"metric": "fabrication_rate", "max": 0}, "needs registries"),
        ({"metric": "regressions", "max": 0}, 'needs "versus"'),
        ({"metric": "macro_f1", "at": "/a", "min": 0.5, "confidence": 0.95}, "no reliable confidence interval"),
        ({"each": "lang"}, 'has no tag "lang"'),
        ({"versus": "fre"}, "unknown arm"),
        ({"min": None}, "min has no value"),
        ({"mni": 1}, 'Did you mean "min"'),
        ({"min": "80%"}, "valid number"),
        ({"min": -2, "versus": "baseline"}, "no result could fail min: -2.*write -0.02"),
        ({"min": -1, "versus": "baseline", "confidence": 0.95}, "no result could fail"),
        ({"min": 0}, "no result could fail"),
        ({"min": 0.5, "max": 90}, "no result could fail max: 90"),
        ({"metric": "truncation_rate", "max": 5}, "write 0.05"),
        ({"metric": "truncation_rate", "max": 1}, "no result could fail"),
        ({"metric": "regressions", "versus": "baseline", "max": 10}, "between 0 and 10"),
        ({"metric": "mean_attempts", "max": 3}, "no result could fail"),
        ({"metric": "mean_tokens", "min": 0}, "at least 0"),
        ({"where": {"kind": "critical"}}, 'some cases have kind "Critical"'),
        ({"where": {"kind": ["plain", "plian"]}}, 'unknown value "plian"'),
        ({"where": {"knid": "plain"}}, 'Did you mean "kind"'),
        ({"where": {"kind": None}}, "has no value"),
        ({"where": {"kind": "plain", "n": 0}}, "no counted case has all of these tags"),
    ],
)
def test_a_gate_that_makes_no_sense_is_refused_at_collection(project, gate, cause):
    kinds = ["Critical", "critical", *["plain"] * 8]
    cases = [case(f"c{n}", {"a": n}, tags={"kind": kind, "n": n}) for n, kind in enumerate(kinds)]
    with pytest.raises(UserError, match=rf"s.suite.yaml:\d+: .*{cause}"):
        check_gates(project.suite(cases, gates={"g": {"metric": "accuracy"} | gate}).load())


def test_a_bound_at_the_end_of_the_scale_may_stand_beside_a_real_one(project):
    project.suite(gates={"g": {"metric": "accuracy", "min": 0.8, "max": 1}}).run().assert_green()


@pytest.mark.parametrize(
    ("gate", "reply", "excused"),
    [
        ({"at": "/a"}, {"a": 0, "b": "x"}, True),
        ({"at": "/a"}, {"a": 1, "b": "y"}, False),
        ({"at": "/a"}, {"a": 1, "b": "none"}, False),
        ({"metric": "macro_f1", "at": "/a"}, {"a": 1, "b": "y"}, False),
        ({"metric": "recoverable_accuracy"}, {"a": 0, "b": "x"}, True),
        ({"metric": "recoverable_accuracy"}, 'Sure: {"a": 1, "b": "x"}', False),
        ({"metric": "recoverable_accuracy"}, "junk", False),
    ],
)
def test_a_gate_excuses_only_what_it_counts_as_a_miss(project, gate, reply, excused):
    right = {"a": 1, "b": "x"}
    rules = contract(closed(a={"type": "integer"}, b={"type": "string"}), abstain={"at": "/b", "value": "none"})
    gates = {"g": {"metric": "accuracy", "min": 0.1} | gate}
    project.suite([case("ok", right), case("c", right)], {"ok": right, "c": reply}, contract=rules, gates=gates)
    assert project.run().suite["failures"] == ([] if excused else ["case[c-constrained]"])


@pytest.mark.parametrize(
    ("label", "wrong", "verdict"),
    [
        ("Unsafe", [], "pass"),
        ("Unsafe", [1], "fail"),
        ("unsafe", [1], "inconclusive"),
        ("unsaef", [], "inconclusive"),
        ("off by 2", [1], "fail"),
    ],
)
def test_a_label_must_be_one_that_the_scorer_can_give(project, label, wrong, verdict):
    given = "'Unsafe'" if "off" not in label else 'f\'off by {case.expect["a"] - output["a"]}\''
    project.write(
        "score.py",
        "from pytest_llmcontract import Score\ndef score(output, case):\n"
        f"    return Score(True, None if output == case.expect else {given})",
    )
    gates = {"g": {"metric": "label_rate", "label": label, "max": 0}}
    run = project.suite(numbered(2), replies(2, wrong), contract=contract(score="score.py:score"), gates=gates).run()
    assert run.gate()["verdict"] == verdict
    assert project.cli("verify", "llm-results") == 0


def test_correct_given_valid_pools_the_samples(project):
    answers = {f"c{n}": [{"a": n}] + ["junk"] * 9 for n in range(9)} | {"c9": {"a": 0}}
    gates = {"g": {"metric": "correct_given_valid", "min": 0.85}, "v": {"metric": "validity", "min": 0.1}}
    run = project.suite(answers=answers, decoding={"samples": 10}, gates=gates).run().assert_red("47.4% (9/19 outputs)")
    assert run.gate()["value"] == 9 / 19


def test_p_weighs_samples_as_the_value_does(project):
    """Twelve cases gain one sample of four, and three lose all. Counting cases would call that a significant gain."""
    answers = replies(15, wrong=range(12, 15), arm="constrained") | replies(15, arm="free")
    answers |= {f"c{n}/free": [{"a": n}] * 3 + [{"a": -1}] for n in range(12)}
    keys = {"arms": ["constrained", "free"], "gates": {"g": {"metric": "accuracy", "versus": "free"}}}
    gate = project.suite(numbered(15), answers, decoding={"samples": 4}, **keys).run().gate()
    assert (gate["value"], gate["gained"], gate["lost"], gate["p"]) == (0, 12, 3, 1)


def test_a_cluster_is_one_piece_of_evidence(project):
    cases = [case(f"c{n}", {"a": n}, tags={"doc": n // 4}) for n in range(40)]
    gates = {"g": {"metric": "accuracy", "min": 0.6, "confidence": 0.95}, "v": {"metric": "accuracy", "versus": "free"}}
    keys = {"arms": ["constrained", "free"], "gates": gates}
    answers = replies(40) | replies(40, wrong=range(8), arm="constrained")
    assert round(project.suite(cases, answers, **keys).run().assert_green().gate("v")["p"], 4) == 0.0078
    run = project.suite(cases, cluster="doc", **keys).run().assert_red("(32/40, in 10 clusters)")
    # Wilson's interval for 8 of 10, and McNemar's p for 2 lost.
    assert [round(run.gate()[key], 4) for key in ("value", "low", "high")] == [0.8, 0.4902, 0.9433]
    assert (run.gate()["verdict"], run.gate("v")["p"]) == ("inconclusive", 0.5)
    assert project.cli("verify", "llm-results") == 0


def test_identical_inputs_are_one_cluster_and_links_chain(project):
    questions, docs = ["x", "x ", "y", "z", "w"], ["A", "B", "b", "C", "D"]
    cases = [
        case(f"c{n}", {"a": n}, tags={"doc": docs[n]}) | {"input": {"q": q, "row": n}} for n, q in enumerate(questions)
    ]
    assert project.suite(cases).load().clusters == {"c0": "c0", "c1": "c0"}
    assert project.suite(cases, cluster="doc").load().clusters == {"c0": "c0", "c1": "c0", "c2": "c0"}
    for keys, cause in (({"cluster": "dco"}, 'Did you mean "doc"'), ({"cluster": "doc"}, 'case "odd" has no tag')):
        with pytest.raises(UserError, match=cause):
            project.suite([*cases, case("odd", {"a": 1})], **keys).load()
    copies = [case(f"c{n}", {"a": 1}) | {"input": {"q": n % 2}} for n in range(100)]
    with pytest.raises(UserError, match="100 cases in 2 clusters is too little evidence"):
        check_gates(project.suite(copies, gates={"g": {"metric": "accuracy", "min": 0.95, "confidence": 0.95}}).load())


@pytest.mark.parametrize(
    ("old", "verdict"),
    [
        ({"model": "python:./model.py:reply"}, "inconclusive"),
        ({"model": "python:model.py:reply", "decoding": {"max_tokens": 9}}, "pass"),
        ({}, "pass"),  # The function may tell the arms apart by name.
    ],
)
def test_a_control_arm_that_is_the_candidate(project, old, verdict):
    gates = {"g": {"metric": "accuracy", "versus": "old", "min": -0.05}}
    assert project.suite(numbered(2), arms={"new": {}, "old": old}, gates=gates).run().gate()["verdict"] == verdict


def test_gold_cannot_be_all_that_is_tested_beside_a_model(project):
    with pytest.raises(UserError, match="a gold arm has no model"):
        check_gates(project.suite(arms=["gold", "constrained"], gates={"g": {"metric": "accuracy", "min": 1}}).load())
