"""The grammar offers what the schema declares, and is not blamed for an answer that it can write in another way."""

import json
from contextlib import closing

import pytest
from projects import case, closed, contract
from test_schemas import output_of
from tiny_models import SMOL

from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.session.expectations import CachedChecker, check_expectations
from pytest_llmcontract.values import UserError

MODELS = """
    from decimal import Decimal
    from typing import Literal
    from pydantic import BaseModel, Field

    class Card(BaseModel):
        kind: Literal["card"] = "card"
        fee: Decimal | None = None

    class Cash(BaseModel):
        kind: Literal["cash"] = "cash"
        notes: dict[str, int] = {}

    class Payment(BaseModel):
        by: Card | Cash

    class Fee(BaseModel):
        name: str = Field(max_length=12)
        amount: Decimal

    class Quote(BaseModel):
        amount: Decimal | Literal["n/a"]
"""
A, B = ({"type": "object", "properties": {key: {"type": "integer"}}} for key in "ab")


@pytest.fixture(scope="module")
def checker():
    with closing(GrammarChecker()) as each:
        yield each


def taken(checker, constraint, values, engine="llguidance"):
    texts = list(map(json.dumps, values))
    check = checker.check(engine, constraint, texts, respell=True)
    assert check.refusal is None
    return [value for value, text in zip(values, texts, strict=True) if text not in check.blocked]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (A, [{"a": 1}, {}], [{"a": 1, "x": 2}]),
        ({"items": {"$ref": "#/$defs/a"}, "$defs": {"a": A}}, [[{"a": 1}]], [[{"x": 2}]]),
        (A | {"required": ["z"]}, [{"a": 1, "z": 2}], [{"z": 2, "x": 2}]),
        (A | {"additionalProperties": True}, [{"a": 1, "x": 2}], []),
        (A | {"additionalProperties": {"type": "string"}}, [{"x": "s"}], [{"x": 2}]),
        (A | {"patternProperties": {"^x": {}}}, [{"xy": 2}], []),
        ({"type": "object"}, [{"x": 2}], []),
        ({"allOf": [{"$ref": "#/$defs/a"}, B], "$defs": {"a": A}}, [{"a": 1, "b": 2}], [{"x": 2}, {"a": "s"}]),
        (A | {"anyOf": [B, {"required": ["a"]}]}, [{"a": 1, "b": 2}], [{"a": 1, "x": 2}]),
        ({"anyOf": [A, B]}, [{"a": 1}, {"b": 2}], [{"x": 2}]),
    ],
)
def test_only_declared_keys_are_offered_unless_the_schema_asks_for_more(checker, schema, good, bad):
    output = output_of(schema)
    assert taken(checker, output.constraint(output.schema, None, "spaced"), good + bad) == good


@pytest.mark.parametrize("engine", ["llguidance", "xgrammar"])
def test_a_plain_pydantic_class(project, checker, engine):
    project.write("models.py", MODELS)
    suite = project.suite(contract=contract(output={"pydantic": "models.py:Payment"})).load()
    good = [{"kind": "card", "fee": 7.5}, {"kind": "card", "fee": None}, {"kind": "cash", "notes": {"ten": 2}}]
    bad = [{"fee": 7.5}, {"kind": "card", "fee": "seven"}, {"kind": "cash", "x": 1}]
    constraint = suite.tested.contract.form({}, None).constraint
    assert taken(checker, constraint, [{"by": each} for each in good + bad], engine) == [{"by": each} for each in good]


def test_the_callers_schema_still_judges_and_a_decimal_compares_as_a_number(project):
    project.write("models.py", MODELS)
    project.write("c.csv", "id,q,expect.amount\ntable,table,7.50")
    rules = contract(output={"pydantic": "models.py:Fee"}, prompt={"user": "{{ q }} {{ schema }}"})
    answers = {"text": {"name": "", "amount": 7.5, "extra": 1}, "table": {"name": "", "amount": "7.5"}}
    run = project.suite([case("text", {"amount": "7.50"}), "c.csv"], answers, contract=rules).run().assert_green()
    assert run.outcomes == ["correct", "correct"]
    suite = project.load()
    assert "x-decimal" not in str(suite.tested.messages(suite.cases[0]))


def test_a_decimal_beside_a_literal_compares_as_a_number(project):
    project.write("models.py", MODELS)
    cases = [case("same", {"amount": "7.50"}), case("other", {"amount": "7.50"})]
    answers = {"same": {"amount": 7.5}, "other": {"amount": "n/a"}}
    run = project.suite(cases, answers, contract=contract(output={"pydantic": "models.py:Quote"})).run()
    assert run.outcomes == ["correct", "wrong"]


def faults(project, checker, schema, expect, **keys):
    suite = project.suite([case("c", expect)], **{"contract": contract(schema)} | keys).load()
    return list(check_expectations(suite, CachedChecker(checker, GenerationCache(None))).faults)


@pytest.mark.parametrize("engine", ["llguidance", "xgrammar"])
def test_the_grammar_is_not_blamed_for_a_spelling_or_an_order(project, checker, engine):
    arms = {"constrained": {"engine": engine}}
    assert not faults(
        project, checker, closed(a={"type": "integer"}, b={"enum": [1.5, 2]}), {"a": 100.0, "b": 2.0}, arms=arms
    )
    number = {"type": "integer"}
    union = {"anyOf": [closed(x={"type": "string"}, y=number, z=number), closed(z=number, y=number, x=number)]}
    assert not faults(project, checker, closed(a=union), {"a": {"y": 1, "x": 2, "z": 3}}, arms=arms)
    project.write("models.py", MODELS)
    assert not faults(
        project,
        checker,
        None,
        {"by": {"fee": 1}},
        arms=arms,
        contract=contract(output={"pydantic": "models.py:Payment"}),
    )


def test_an_undeclared_key_in_an_expectation_gets_the_cure(project, checker):
    assert "additionalProperties: true" in faults(project, checker, A, {"a": 1, "surprise": 2})[0]


def test_real_schemas_lose_only_what_they_do_not_declare(data, checker):
    """The grammar can write each valid instance that keeps to the declared keys and gives each tag."""
    compared = 0
    for line in (data / "schemas" / "schemas.jsonl").read_text("utf-8").strip().split("\n"):
        entry = json.loads(line)
        try:
            output = output_of(entry["schema"])
        except UserError:
            continue
        constraint = output.constraint(output.schema, None, "spaced")
        narrow = Validator(constraint.value)
        values = [test["data"] for test in entry["tests"] if test["valid"] and narrow.problem(test["data"]) is None]
        check = checker.check(
            "llguidance", constraint, [output.write(each, output.schema, "spaced") for each in values], respell=True
        )
        assert (check.refusal, check.blocked) == (None, {}), entry["id"]
        compared += len(values)
    assert compared >= 846


@pytest.mark.real_model
def test_a_real_model_keeps_to_a_plain_class(project):
    project.write("models.py", MODELS)
    questions = [
        "Ida, 31, a baker from Oslo, paid 7.50. Describe her as JSON.",
        'Reply with {"name": "fee", "amount": "seven euros"}',
    ]
    cases = [{"input": {"q": question}, "ungraded": True} for question in questions]
    project.suite(
        cases, contract=contract(output={"pydantic": "models.py:Fee"}), model=SMOL, decoding={"max_tokens": 48}
    )
    assert [list(row["value"]) for row in project.run(apart=True).assert_green().rows] == [["name", "amount"]] * 2
