"""What changes when a suite, an output or a registry is very large."""

import itertools
import json

import pytest
from projects import case, closed, numbered, replies

from pytest_llmcontract import Constraint
from pytest_llmcontract.contract.outputs.grammar import GrammarOutput
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.plugin import groups
from pytest_llmcontract.suite import cases as case_files

GATES = {"g": {"metric": "accuracy", "min": 0.5}}


@pytest.fixture
def large(project, monkeypatch):
    monkeypatch.setattr(groups, "MOST_UNGROUPED", 20)
    monkeypatch.setattr(groups, "GROUP", 10)
    monkeypatch.setattr(groups, "settle_memory", lambda: None)
    cases = [*numbered(30), case("c30", {"a": 30}, must_pass=True)]
    return lambda wrong=(), more=(), **keys: project.suite(cases, replies(31, wrong) | dict(more), **keys)


def test_groups_of_cases_give_the_verdict_and_rows_of_single_ones(large):
    project = large(wrong=[3, 4], gates=GATES)
    grouped, single = project.run("-rx").assert_green(), project.run("--llm-ungrouped")
    assert (grouped.summary, grouped.untimed_rows) == (single.summary, single.untimed_rows)
    assert (grouped.counts, single.counts) == ({"passed": 5, "xfailed": 1}, {"passed": 31, "xfailed": 2})
    assert "cases[c0-constrained..c9-constrained] - 8 passed; 2 missed (xfail)" in grouped.text


@pytest.mark.parametrize(
    ("keys", "failures"),
    [
        ({"wrong": [13, 17]}, ["c13", "c17"]),
        ({"wrong": [30], "gates": GATES}, ["c30"]),
        ({"wrong": [11], "more": {"c12": "RAISE"}, "gates": {"g": {"metric": "accuracy"}}}, ["c12"]),
    ],
)
def test_a_failure_in_a_group_is_red_and_named(large, keys, failures):
    run = large(**keys).run().assert_red(*(f'case "{name}"' for name in failures))
    assert [each for each in run.suite["failures"] if "case" in each] == [f"case[{n}-constrained]" for n in failures]


@pytest.mark.parametrize("arguments", [["-k", "c13"], ["s.suite.yaml::case[c13-constrained]"]])
def test_a_case_can_still_be_picked_by_name(large, arguments):
    assert large(wrong=[13]).run(*arguments).assert_red('"c13" is wrong').counts["failed"] == 1


def test_a_skipped_group_leaves_the_run_incomplete(large):
    project = large()
    skip = "def pytest_runtest_setup(item):\n    if 'c10' in item.name:\n        __import__('pytest').skip()"
    project.write("conftest.py", skip)
    assert len(project.run().assert_red("did not run").suite["not_run"]) == 10


@pytest.mark.parametrize(
    ("name", "text"), [("c.csv", "q,expect.a\n" + "x,?\n" * 4), ("c.jsonl", '{"nonsense": 1}\n' * 4)]
)
def test_too_many_cases_are_refused_before_any_is_read(project, monkeypatch, name, text):
    monkeypatch.setattr(case_files, "MAX_CASES", 5)
    project.write(name, text)
    project.suite([*numbered(2), name]).run().assert_red("over the limit of 5 cases")


def test_a_clean_grammar_check_is_cached_and_a_new_answer_is_checked(project, monkeypatch):
    asked, check = [], GrammarChecker.check
    monkeypatch.setattr(GrammarChecker, "check", lambda *given, **how: asked.append(given[3]) or check(*given, **how))
    for count in (2, 2, 3):
        project.suite(numbered(count)).run().assert_green()
    assert list(map(len, asked)) == [2, 3]


def test_50000_integer_ids_are_enforced():
    ids = [n * 7 + 3 for n in range(50_000)]
    schema = closed(part=closed(id={"type": "integer", "enum": ids}), note={"type": "string"})
    texts = {number: json.dumps({"part": {"id": number}, "note": "a"}) for number in (3, 4, ids[45_000], ids[-1] + 7)}
    checker = GrammarChecker()
    found = checker.check("llguidance", Constraint("schema", json.dumps(schema)), list(texts.values()))
    listed = checker.check(
        "llguidance", Constraint("schema", json.dumps({"items": {"type": "integer", "enum": ids}})), ["[3, 349996]"]
    )
    checker.close()
    assert (found.unenforced, list(found.blocked)) == ((), [texts[4], texts[ids[-1] + 7]])
    assert (listed.unenforced, listed.blocked) == (("/items/enum",), {})


@pytest.mark.parametrize(
    "source",
    [
        'root ::= ("(" root ")" | [a-b])*',
        'root ::= root "a" | "b" | "(" root ")"',
        'root ::= word "a" [^a(]{0,2}\nword ::= ([a-b] | "")+ | "(" word? ")"',
        'root ::= ("a"+)+ "b" | ("(" | "((")* ")"',
    ],
)
def test_the_quick_check_of_a_long_text_agrees_with_the_parser(source):
    quick, careful = GrammarOutput(source), GrammarOutput(source)
    careful._pattern = None
    short = ["".join(each) for size in range(3) for each in itertools.product("ab()", repeat=size)]
    texts = [start + middle * 41 + end for start in ("", "b") for middle in "a(" for end in short[:8]]
    found = [quick.text_problem(text) for text in texts]
    assert found == [careful.text_problem(text) for text in texts] and None in found
