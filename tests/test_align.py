"""The alignment compiler, and the two contract items."""

import json

import pytest
from projects import case, closed, contract

from pytest_llmcontract.contract.alignment import spellings
from pytest_llmcontract.contract.alignment.transducer import NoCounterpart, Transducer
from pytest_llmcontract.values import UserError

TEXT = {"type": "string"}
CANONICAL = {"type": "string", "pattern": "^(0|-?[1-9][0-9]*)$"}
ORDER = closed(
    status={"enum": ["s_ok", "s_bad"]},
    lines={"type": "array", "items": {"$ref": "#/$defs/line"}},
    spare={"anyOf": [{"$ref": "#/$defs/line"}, {"type": "null"}]},
    paid={"enum": ["true", "false"]},
) | {"$defs": {"line": closed(qty={"type": "string", "pattern": "^[1-9][0-9]{0,2}$"}, price=TEXT)}}
RULES = {
    "": {"order": ["paid"]},
    "/status": {"values": {"s_ok": "fine"}, "key": "state"},
    "/lines/*/qty": {"as": "integer", "key": "quantity"},
    "/lines/*/price": {"as": "number"},
    "/paid": {"as": "boolean"},
}
CALLERS = {
    "status": "s_ok",
    "lines": [{"qty": "12", "price": "1.5"}],
    "spare": {"qty": "1", "price": "x"},
    "paid": "true",
}
MODELS = {"paid": True, "state": "fine", "lines": [{"quantity": 12, "price": 1.5}], "spare": {"qty": "1", "price": "x"}}


@pytest.fixture
def form_of(project):
    def load(schema, align):
        suite = project.suite([{"input": {"q": ""}, "ungraded": True}], contract=contract(schema, align=align)).load()
        return suite.tested.contract.forms[0]

    return load


def test_the_model_sees_its_form_and_the_caller_gets_its_own(project):
    prompt = {"user": "{{ q }}", "examples": [{"input": {"q": "?"}, "output": CALLERS}]}
    project.suite([case("c", CALLERS)], {"c": MODELS}, contract=contract(ORDER, align=RULES, prompt=prompt))
    suite = project.load()
    assert suite.tested.messages(suite.cases[0])[1]["content"] == json.dumps(MODELS)
    run = project.run("-v").assert_green()
    assert json.dumps(run.rows[0]["value"]) == json.dumps(CALLERS)
    assert "contract[round-trip] PASSED" in run.text and "align limits /lines/*/price to standard spellings" in run.text


@pytest.mark.parametrize(
    "change",
    [
        {"state": "s_ok"},
        {"status": "s_ok"},
        {"paid": "true"},
        {"lines": [{"quantity": 1000, "price": 1}]},
        {"lines": [{"quantity": 1.5, "price": 1}]},
    ],
)
def test_it_fails_closed_and_corrects_nothing(project, change):
    run = project.suite([case("c", CALLERS)], {"c": MODELS | change}, contract=contract(ORDER, align=RULES)).run(
        "-k", "case"
    )
    assert run.outcomes == ["invalid"]


@pytest.mark.parametrize(
    ("field", "kind", "aligned"),
    [
        ({"pattern": r"^-?\d+$"}, "integer", {}),
        ({"pattern": r"^\d{5}$"}, "integer", {"minimum": 10000, "maximum": 99999}),
        ({"pattern": "^([1-9]|1[0-2])$"}, "integer", {"minimum": 1, "maximum": 12}),
        ({"maxLength": 3}, "integer", {"minimum": -99, "maximum": 999}),
        ({"enum": ["1", "02", "3"]}, "integer", {"enum": [1, 3]}),
        ({"pattern": r"^\d{1,3}(\.\d{1,2})?$"}, "number", {"minimum": 0, "exclusiveMaximum": 1000, "multipleOf": 0.01}),
    ],
)
def test_limits_on_the_string_become_limits_on_the_number(form_of, field, kind, aligned):
    form = form_of(closed(a=TEXT | field), {"/a": {"as": kind}})
    assert form.model_schema["properties"]["a"] == {"type": kind} | aligned


@pytest.mark.parametrize(
    ("schema", "align", "cause"),
    [
        (closed(a=TEXT, b=TEXT), {"/a": {"key": "x"}, "/b": {"key": "x"}}, 'would both be "x"'),
        (closed(a=TEXT, b=TEXT), {"/a": {"key": "b"}}, 'would both be "b"'),
        (closed(a={"enum": ["x", "y"]}), {"/a": {"values": {"x": "y"}}}, "cannot be converted back exactly"),
        (closed(a=TEXT), {"/a": {"values": {"x": "y"}}}, "lists its values"),
        (closed(a={"type": ["string", "integer"]}), {"/a": {"as": "integer"}}, "cannot be converted back exactly"),
        (closed(a=TEXT | {"pattern": "^[A-Z]+$"}), {"/a": {"as": "integer"}}, "cannot be converted back exactly"),
        (closed(a=TEXT | {"pattern": r"^\d+\.\d\d$"}), {"/a": {"as": "number"}}, "cannot be converted back exactly"),
        (closed(a=TEXT) | {"not": {"required": ["b"]}}, {"/a": {"as": "integer"}}, 'that uses "not"'),
        (closed(amount=TEXT), {"/amout": {"as": "integer"}}, 'Did you mean "amount"'),
    ],
)
def test_a_rule_with_no_exact_inverse_is_refused(form_of, schema, align, cause):
    with pytest.raises(UserError, match=rf"s.suite.yaml:\d+: align .*{cause}"):
        form_of(schema, align)


def test_two_keys_may_swap_names(form_of):
    form = form_of(closed(a=TEXT, b={"type": "null"}), {"/a": {"key": "b", "as": "integer"}, "/b": {"key": "a"}})
    assert form.to_caller({"b": 1, "a": None}) == {"a": "1", "b": None}


def test_auto_takes_only_what_the_schema_proves(form_of):
    loose = {"zeros": r"^\d+$", "minus_zero": "^-?(0|[1-9][0-9]*)$", "unanchored": "[1-9][0-9]*"}
    schema = closed(
        safe=CANONICAL,
        flag={"enum": ["true", "false"]},
        free=TEXT,
        **{k: TEXT | {"pattern": v} for k, v in loose.items()},
    )
    types = {name: field["type"] for name, field in form_of(schema, "auto").model_schema["properties"].items()}
    assert types == {"safe": "integer", "flag": "boolean"} | dict.fromkeys(["free", *loose], "string")


@pytest.mark.parametrize("text", ["007", "-0", "1.50", "1e3", "+1", " 1", "١"])
def test_a_spelling_that_would_not_come_back_has_no_counterpart(text):
    with pytest.raises(NoCounterpart):
        Transducer(kind="number").to_model(text)


def test_long_numbers_keep_every_digit(form_of):
    form = form_of(closed(a=TEXT), {"/a": {"as": "number"}})
    digits = "9007199254740993.000000000000000000001"
    assert form.to_caller(form.output.parse(f'{{"a": {digits}}}', form.model_schema)) == {"a": digits}


def test_a_broken_transducer_fails_the_round_trip_with_a_small_example(project, monkeypatch):
    monkeypatch.setattr(spellings, "spell", lambda value, kind: str(abs(value)))
    project.suite([case("c", {"a": "1"})], {"c": {"a": 1}}, contract=contract(closed(a=CANONICAL), align="auto"))
    project.run().assert_red("contract[round-trip]", """the model's value {"a": -1} becomes {"a": "1"}""")


def test_drawing_nothing_is_a_failure(project):
    schema = closed(a=CANONICAL, b={"type": "integer", "minimum": 2, "maximum": 1})
    project.suite([case("c", {"a": "1"})], contract=contract(schema, align="auto"))
    project.run("-k", "round").assert_red("no test value could be generated")


def test_recursion_and_tuples_are_drawn(project):
    schema = closed(
        a=CANONICAL,
        pair={"type": "array", "prefixItems": [TEXT], "items": False},
        kids={"type": "array", "items": {"$ref": "#"}},
    )
    project.suite([case("c", {"a": "1"})], contract=contract(schema, align={"/a": {"as": "integer"}}))
    run = project.run("-k", "round")
    assert run.counts.get("passed") == 1, run.text


@pytest.mark.parametrize(
    ("keys", "expect", "cause"),
    [
        (contract(closed(a={"enum": ["x"]}, b=TEXT)), {"a": "y"}, "'y' is not one of"),
        (contract(closed(a={"enum": ["x"]}, b=TEXT)), {"a": {"$any": ["x", "y"]}}, "'y' is not one of"),
        (contract(closed(a=TEXT)), {"a": 1.1}, "Quote it"),
        (contract(closed(a=TEXT)), {"a": {"$absent": True}}, "requires it"),
        (contract({"properties": {"amount": TEXT}}), {"amout": {"$absent": True}}, 'Did you mean "amount"'),
        (contract(closed(a=TEXT), align={"/a": {"as": "integer"}}), {"a": "007"}, "not the canonical spelling"),
        (contract(output={"regex": "[a-z]+"}), "A", "does not match"),
        (contract(output={"choices": ["a"]}), "b", "is not one of"),
        (contract(output={"grammar": 'root ::= "a"'}), "b", "the grammar does not allow"),
        (contract({"properties": {"a": TEXT}}), {"a": "", "other": 1}, "no model could get this case right"),
    ],
)
def test_an_expectation_that_cannot_be_met(project, keys, expect, cause):
    project.suite([case("c", expect)], contract=keys).run("-k", "expectations").assert_red('case "c"', cause)


def test_partial_reordered_and_casefolded_expectations_are_fine(project):
    schema = closed(a={"enum": ["x"]}, b=TEXT | {"maxLength": 5}, c={"type": "array", "uniqueItems": True})
    cases = [case("part", {"b": 'a"b'}), case("order", {"c": [], "b": "größe", "a": "X"})]
    run = project.suite(cases, contract=contract(schema, compare={"/a": {"casefold": True}})).run("-k", "expectations")
    assert run.code == 0, run.text
    assert "llguidance does not enforce /properties/c/uniqueItems" in run.text


def test_a_wrong_gold_output_is_named(project):
    run = project.suite([case("c", {"a": 1}, gold={"a": 2})]).run("-k", "expectations")
    run.assert_red("gold output (the case's reference answer) does not pass")


def test_each_arms_own_engine_is_asked(project):
    keys = {"contract": contract(closed(a=TEXT | {"pattern": '^[a-z"]+$'})), "arms": {"x": {"engine": "xgrammar"}}}
    run = project.suite([case("c", {"a": 'a"b'})], **keys).run("-k", "expectations")
    run.assert_red("no model could get this case right. xgrammar stops at")
