"""Registries and abstention, with the counts of the published registry study."""

import pytest
from projects import case, closed, contract

NONE = {"id": "NONE"}
FIELDS = {"type": "object", "properties": {"id": {"type": "string"}, "title": {"type": "string"}}, "required": ["id"]}
CONTRACT = contract(
    FIELDS,
    registries={"/id": {"file": "clauses.csv", "column": "id", "ground": {"/title": "title"}}},
    abstain={"at": "/id", "value": "NONE"},
)
CASES = [case(f"c{n}", NONE if n < 45 else {"id": f"52.{n}"}) for n in range(60)]
DISCRIMINATES = {"g": {"metric": "abstain_discrimination", "above": 0}}


@pytest.fixture(autouse=True)
def _registry(project):
    project.write("clauses.csv", "id,title\n" + "".join(f"52.{n},Title {n}\n" for n in range(60)))


def test_the_published_counts_give_the_published_table(project):
    answers = {f"c{n}/free": f'```json\n{{"id": "99.{n}"}}\n```' if n < 57 else {"id": f"52.{n}"} for n in range(60)}
    answers |= {f"c{n}": {"id": "52.1"} if n < 8 else NONE for n in range(60)}
    gates = DISCRIMINATES | {"made-up": {"metric": "fabrication_rate", "arm": "free"}, "good": {"metric": "accuracy"}}
    run = project.suite(CASES, answers, contract=CONTRACT, arms=["constrained", "free"], gates=gates).run()
    run.assert_red("gate[g]  FAIL  abstain_discrimination -0.178")
    figures = {name: [round(run.gate(name)[key], 4) for key in ("value", "low", "high")] for name in gates}
    assert figures == {
        "g": [-0.1778, -0.3133, 0.0431],
        "made-up": [0.95, 0.863, 0.9829],
        "good": [0.6167, 0.4902, 0.7291],
    }
    none_made_up = run.suite["arms"]["constrained"]["metrics"]["fabrication_rate"]
    assert (none_made_up["low"], round(none_made_up["high"], 4)) == (0, 0.0602)
    assert [run.metric(name) for name in ("abstain_recall", "false_abstain_rate", "answered_accuracy")] == [
        37 / 45,
        1,
        0,
    ]


@pytest.mark.parametrize("answer", [NONE, {"id": "52.1"}])
def test_always_and_never_abstaining_both_score_zero(project, answer):
    run = project.suite(CASES, {c["id"]: answer for c in CASES}, contract=CONTRACT, gates=DISCRIMINATES).run()
    assert (run.gate()["value"], run.gate()["verdict"]) == (0, "fail")


def test_confidence_is_decided_with_a_continuity_correction(project):
    answers = {f"c{n}": NONE if n < 37 or n > 55 else {"id": "52.1"} for n in range(60)}
    gates = {"g": {"metric": "abstain_discrimination", "min": 0.26, "confidence": 0.95}}
    run = project.suite(CASES, answers, contract=CONTRACT, gates=gates).run().assert_red("continuity correction")
    assert run.gate()["low"] > 0.26 and run.gate()["verdict"] == "inconclusive"


def test_a_missing_class_never_passes(project):
    project.suite(CASES[:3], {c["id"]: NONE for c in CASES}, contract=CONTRACT, gates=DISCRIMINATES)
    project.run().assert_red("nothing to count")


def test_an_invented_title_is_valid_and_not_grounded(project):
    answers = {f"c{n}": {"id": f"52.{n}", "title": title} for n, title in {45: "Title 45", 46: "Invented"}.items()}
    answers |= {"c47": {"id": "9.9", "title": "Title 47"}, "c48": '{"id": "9.8", "title": "cut'}
    run = project.suite(CASES[45:49], answers, contract=CONTRACT).run()
    assert run.outcomes == ["correct", "correct", "invalid", "unparseable"]
    assert (run.metric("grounded_rate"), run.metric("fabrication_rate")) == (0.5, 0.5)


def test_each_item_of_an_array_is_grounded_in_its_own_row(project):
    registries = {"/all/*/id": {"file": "clauses.csv", "ground": {"/all/*/title": "title"}}}
    items = [{"id": "52.1", "title": "Title 1"}, {"id": "52.2", "title": "Title 2"}]
    answers = {"a": {"all": items}, "b": {"all": [items[0], items[1] | {"title": "Title 1"}]}}
    cases = [{"id": name, "input": {"q": name}, "ungraded": True} for name in answers]
    run = project.suite(cases, answers, contract=contract(closed(all={"items": FIELDS}), registries=registries)).run()
    assert [row["grounded"] for row in run.rows] == [True, False]


def test_a_refusal_does_not_pass_a_case_that_names_other_fields(project):
    run = project.suite([case("c", {"title": "x"})], {"c": NONE | {"title": "x"}}, contract=CONTRACT).run()
    run.assert_red('/id  expected an answer, got "NONE"')


def test_offer_abstain_decides_what_the_grammar_and_examples_hold(project):
    prompt = {"system": "{{ schema }}", "user": "{{ q }}", "examples": [{"input": {"q": "?"}, "output": NONE}]}
    arms = {"with": {}, "without": {"offer_abstain": False}}
    suite = project.suite(CASES, contract=CONTRACT | {"prompt": prompt}, arms=arms).load()
    first = suite.cases[0]
    for arm, offered in zip(suite.arms.values(), (True, False), strict=True):
        listed = arm.contract.form(first.input, first.place).constraint.value["properties"]["id"]["enum"]
        assert (len(listed), "NONE" in listed, "NONE" in str(arm.messages(first))) == (60 + offered, offered, offered)
        assert "52.1" not in str(arm.messages(first))
