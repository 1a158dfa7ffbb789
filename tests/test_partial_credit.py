"""`similar`, a score for one field, and the metrics that count items and fields."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import SUITE, case, closed, contract
from scipy.optimize import linear_sum_assignment

from pytest_llmcontract import Generation, UserError
from pytest_llmcontract.contract.comparison.compare import Comparison
from pytest_llmcontract.contract.comparison.place_rules import PlaceRules
from pytest_llmcontract.gates.rules import check_gates
from pytest_llmcontract.grading.grade import grade
from pytest_llmcontract.loading.config import CompareRule

TEXT = {"type": "string"}
ITEM = {"type": "object", "properties": {"sku": TEXT, "n": {"type": "integer"}}}
FIELDS = {
    "vendor": TEXT,
    "day": TEXT | {"format": "date"},
    "state": {"enum": ["approved", "unapproved"]},
    "total": {"type": "number"},
}
INVOICE = {"type": "object", "properties": FIELDS | {"items": {"type": "array", "items": ITEM}}}
UNORDERED = {"/items": {"unordered": True}}
CHECKS = """
import pathlib
def same_sku(actual, expected): return actual.replace("-", "") == expected
def between(actual, expected): return expected[0] <= actual <= expected[1]
def listed(actual, expected): return actual in (pathlib.Path(__file__).parent / "names.txt").read_text()
def vague(actual, expected): return 0.4
def broken(actual, expected): raise KeyError("x")
"""


def graded(project, compare, expect, text, **more):
    project.write("checks.py", CHECKS)
    suite = project.suite([case("c", expect)], contract=contract(INVOICE, compare=compare, **more)).load()
    return grade(suite.tested.contract, suite.cases[0], Generation(text.replace("'", '"')), "arm", 0)


@pytest.mark.parametrize(
    ("compare", "expect", "text", "outcome"),
    [
        ({"/vendor": {"similar": 0.85}}, {"vendor": "a" * 20}, "{'vendor': 'bbb" + "a" * 17 + "'}", "correct"),
        ({"/vendor": {"similar": 0.85}}, {"vendor": "a" * 20}, "{'vendor': 'bbbb" + "a" * 16 + "'}", "wrong"),
        (
            {"/vendor": {"similar": 0.9, "casefold": True}},
            {"vendor": "Acme Tools Ltd"},
            "{'vendor': 'ACME TOOLS LTD.'}",
            "correct",
        ),
        ({"/vendor": {"similar": 0.1}}, {"vendor": "Acme"}, "{'vendor': ''}", "wrong"),
        ({"": {"similar": 0.8}}, {"items": [{"sku": "abcde"}]}, "{'items': [{'sku': 'abcdx'}]}", "correct"),
        ({"": {"similar": 0.8}}, {"day": "2026-05-04"}, "{'day': '2026-05-05'}", "wrong"),
        ({"": {"similar": 0.8}}, {"state": "approved"}, "{'state': 'unapproved'}", "wrong"),
        (
            UNORDERED | {"/items/*/sku": {"score": "checks.py:same_sku"}},
            {"items": [{"sku": "a1"}, {"sku": "b2"}]},
            "{'items': [{'sku': 'b-2'}, {'sku': 'a-1'}]}",
            "correct",
        ),
        ({"/total": {"score": "checks.py:between"}}, {"total": [1, 3]}, "{'total': 4}", "wrong"),
        ({"/total": {"score": "checks.py:between"}}, {"total": [1, 3]}, "{}", "wrong"),
        ({"/total": {"score": "checks.py:vague"}}, {"total": 1}, "{'total': 1}", "error"),
        ({"/total": {"score": "checks.py:broken"}}, {"total": 1}, "{'total': 1}", "error"),
    ],
)
def test_rules_for_one_field(project, compare, expect, text, outcome):
    assert graded(project, compare, expect, text).outcome == outcome


def test_what_is_only_like_the_abstention_is_wrong(project):
    abstain = {"at": "/vendor", "value": "unknown"}
    assert (
        graded(
            project, {"/vendor": {"similar": 0.8}}, {"vendor": "unknown"}, "{'vendor': 'unknowns'}", abstain=abstain
        ).outcome
        == "wrong"
    )


def test_a_fields_scorer_is_locked_with_its_data_and_takes_any_expectation(project):
    project.write("checks.py", CHECKS)
    project.write("names.txt", "Acme")
    compare = {"/total": {"score": "checks.py:between"}, "/vendor": {"score": "checks.py:listed"}}
    project.suite(
        [case("c", {"total": [1, 3], "vendor": "x"})],
        {"c": {"total": 2, "vendor": "Acme"}},
        contract=contract(INVOICE, compare=compare),
    )
    assert project.cli("register", SUITE) == 0
    project.run().assert_green()
    project.write("checks.py", CHECKS.replace("<= expected[1]", "<= 99"))
    project.write("names.txt", "Acme Other")
    project.run().assert_red('scorer of "/total" was edited', "names.txt was edited")


VALUES = st.lists(
    st.fixed_dictionaries({}, optional={"a": st.integers(0, 4), "b": st.sampled_from(["x", "X", "xy"])}), max_size=14
)
RULES = st.sampled_from([{}, {"tolerance": 1}, {"casefold": True}, {"similar": 0.5}, {"exact": True}])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(VALUES, VALUES, RULES)
def test_as_many_items_match_as_any_pairing_could(expect, actual, rule):
    comparison = Comparison({(): CompareRule(unordered=True, **rule)})
    fits = np.array([[not comparison.mismatches(e, a, ("0",)) for a in actual] for e in expect]).reshape(
        len(expect), len(actual)
    )
    most = fits[linear_sum_assignment(fits, maximize=True)].sum()
    assert comparison.count_items(expect, actual, ()) == (most, len(expect), len(actual))
    assert (not comparison.mismatches(expect, actual)) == (most == len(expect) == len(actual))


@pytest.mark.parametrize("size", [3, 300])
def test_an_unordered_list_names_the_fields_that_differ_without_trying_every_pair(size, monkeypatch):
    compared, same = [], PlaceRules.same
    monkeypatch.setattr(PlaceRules, "same", lambda *arguments: compared.append(1) or same(*arguments))
    expect = [{"sku": f"s{n}", "n": n} for n in range(size)]
    actual = [item | {"n": -1} for item in reversed(expect)]
    found = Comparison({(): CompareRule(unordered=True)}).mismatches(expect, actual)
    assert sorted(each.pointer for each in found) == sorted(f"/{n}/n" for n in range(size))
    assert len(compared) <= 10 * size


def items(*skus):
    return {"items": [{"sku": sku} for sku in skus]}


def ratio_gates(**more):
    return {name: {"metric": name, "at": "/items", **more} for name in ("precision", "recall", "f1")}


def test_items_are_summed_over_cases(project):
    cases = {
        "some": (items("a", "b", "c"), items("c", "a", "x", "y")),
        "twice": (items("a"), items("a", "a")),
        "invalid": (items("a", "b"), items("a", "b") | {"total": "x"}),
        "none": (items(), items("z")),
        "left-out": (items("a"), {}),
        "either": ({"$any": [items("p"), items("q", "r")]}, items("r", "q")),
        "not-named": ({"total": 1}, items("z") | {"total": 1}),
    }
    project.suite(
        [case(name, each[0]) for name, each in cases.items()],
        {name: each[1] for name, each in cases.items()},
        contract=contract(INVOICE, compare=UNORDERED),
        gates=ratio_gates(min=0.5),
    )
    run = project.run().assert_green()
    assert [(gate["value"], gate["n"]) for gate in run.suite["gates"].values()] == [
        (5 / 9, 4),
        (5 / 9, 5),
        (10 / 18, 6),
    ]
    assert "recall at /items 55.6% (5/9 items of 5 cases)" in run.text
    assert project.cli("verify", "llm-results") == 0


@pytest.mark.parametrize(
    ("metric", "said", "is_excused"),
    [
        ("recall", items(), True),
        ("recall", items("a", "b"), False),
        ("recall", items("a") | {"total": 2}, False),
        ("precision", items("a", "b"), True),
        ("precision", items(), False),
        ("precision", "not JSON", False),
        ("f1", "not JSON", True),
    ],
)
def test_a_gate_excuses_only_what_it_counts(project, metric, said, is_excused):
    cases = [case(name, items("a") | {"total": 1}) for name in "ab"]
    said = {"total": 1} | said if isinstance(said, dict) else said
    project.suite(
        cases,
        {"a": items("a") | {"total": 1}, "b": said},
        contract=contract(INVOICE),
        gates={"g": {"metric": metric, "at": "/items", "min": 0.1}},
    )
    assert project.run().suite["failures"] == ([] if is_excused else ["case[b-constrained]"])


def test_field_accuracy_counts_each_graded_field(project):
    whole = {"vendor": "v", "total": 1, "items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}]}
    cases = {
        "right": (whole, whole),
        "one-item-field": (whole, whole | {"items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 9}]}),
        "invalid": ({"vendor": "v", "total": 1}, "{"),
        "extra": ({"vendor": "v"}, {"vendor": "v", "total": 1}),
    }
    gates = {"g": {"metric": "field_accuracy", "min": 0.5}, "items": {"metric": "field_accuracy", "at": "/items"}}
    project.suite(
        [case(name, each[0]) for name, each in cases.items()],
        {name: each[1] for name, each in cases.items()},
        contract=contract(INVOICE, compare={"": {"exact": True}}),
        gates=gates,
    )
    run = project.run().assert_green()
    assert (run.gate()["value"], run.metric("field_accuracy"), run.gate("items")["value"]) == (8 / 12, 8 / 12, 3 / 4)


def test_a_ratio_is_compared_with_its_baseline_case_by_case(project):
    cases = [case(f"c{n}", items(*"abcd")) for n in range(40)]
    said = {f"c{n}": items(*"abcd") for n in range(40)}
    keys = {
        "contract": contract(INVOICE, compare=UNORDERED),
        "gates": ratio_gates(versus="baseline", min=-0.12, confidence=0.95),
    }
    project.suite(cases, said, **keys).run("--llm-update-baseline").assert_measured()
    project.run().assert_green()
    run = project.suite(cases, said | {f"c{n}": items("a", "b") for n in range(8)}, **keys).run().assert_red()
    assert [gate["verdict"] for gate in run.suite["gates"].values()] == ["pass", "inconclusive", "inconclusive"]
    assert (run.gate("recall")["value"], run.gate("recall")["lost"], run.gate("f1")["value"]) == (
        -0.1,
        8,
        pytest.approx(288 / 304 - 1),
    )
    assert project.cli("verify", "llm-results") == 0


def test_a_paired_precision_on_one_item_proves_nothing(project):
    cases, said = [case(f"c{n}", items("a")) for n in range(100)], {f"c{n}": items("a") for n in range(100)}
    gates = {"g": {"metric": "precision", "at": "/items", "versus": "free", "min": -0.05, "confidence": 0.95}}
    broken = {f"c{n}/constrained": "{" for n in range(1, 100)}
    run = project.suite(
        cases, said | broken, contract=contract(INVOICE), arms=["constrained", "free"], gates=gates
    ).run("-k", "gate")
    assert (run.gate()["verdict"], run.gate()["value"], run.gate()["n"]) == ("inconclusive", 0, 1)


@pytest.mark.parametrize(
    ("compare", "gate", "cause"),
    [
        ({"/total": {"similar": 0.9}}, {}, '"similar" compares text'),
        ({"/vendor": {"similar": 85}}, {}, "less than or equal to 1"),
        ({"/vendor": {"similar": 0}}, {}, "greater than 0"),
        ({"/vendor": {"score": "checks.py:vague", "casefold": True}}, {}, "casefold would do nothing"),
        ({}, {"metric": "recall"}, 'needs "at" to point to an array'),
        ({}, {"metric": "recall", "at": "/total"}, "/total is not one"),
        ({}, {"metric": "recall", "at": "/itms"}, 'Did you mean "items"'),
        ({}, {"metric": "f1", "at": "/items/*/sku"}, "cannot have a *"),
        ({}, {"metric": "recall", "at": "/items", "min": 0.9, "confidence": 0.95}, "even a perfect result on 1 case"),
        ({}, {"metric": "precision", "at": "/items", "min": 0}, "no result could fail"),
    ],
)
def test_what_would_count_nothing_is_refused(project, compare, gate, cause):
    project.write("checks.py", CHECKS)
    project.suite(
        [case("c", items(*"abcdefgh" * 9))],
        contract=contract(INVOICE, compare=compare),
        gates={"g": {"metric": "accuracy"} | gate},
    )
    with pytest.raises(UserError) as refusal:
        check_gates(project.load())
    assert cause in str(refusal.value)


def test_a_plugins_metric_runs_only_where_a_gate_names_it(project):
    project.write(
        "conftest.py", "def pytest_llmcontract_metrics(): return {'other': lambda r: 1 / 0, 'one': lambda r: 1}"
    )
    run = (
        project.suite(contract=contract(closed(a={"type": "integer"})), gates={"g": {"metric": "one", "min": 1}})
        .run()
        .assert_green()
    )
    assert run.rows[0]["measures"] == {"one": 1}
