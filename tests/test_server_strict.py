"""Strict mode: the schema that is sent, the way back to the user's own, and each fallback."""

import json
from typing import Annotated, Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from mock_servers import (
    asked,
    completion,
    enforcing,
    failure,
    is_strict,
    sent_schema,
    serving,
    strict_mode_objection,
)
from projects import case, closed, contract
from pydantic import BaseModel, Field
from tiny_models import answers, ask

from pytest_llmcontract import Constraint
from pytest_llmcontract.languages.strict_schema import NoStrictForm, strict_form
from pytest_llmcontract.languages.validation import Validator

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int | None


class Home(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = []
    first: Cat = Field(description="The oldest")
    name: str | None = None


class Tree(BaseModel):
    label: str = ""
    children: list["Tree"]


def optional(**properties):
    return {"type": "object", "properties": properties}


@pytest.fixture
def mock(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


def like_openai(text):
    enforce = enforcing(lambda body: completion(text))

    def respond(body):
        objection = is_strict(body) and strict_mode_objection(sent_schema(body))
        return failure(400, f"Invalid schema: {objection}") if objection else enforce(body)

    return respond


def one(mock, schema):
    return answers("m", [ask("x", constraint=Constraint("schema", json.dumps(schema)))], url=mock.url)[0]


@pytest.mark.parametrize(
    "schema",
    [
        Home.model_json_schema(),
        optional(a={"enum": [1, "x"]}, b=optional(c={"const": True}), d={"type": ["integer", "null"]}),
        {"type": "array", "items": optional(a=INTEGER)},
        {"oneOf": [closed(a=INTEGER), closed(b=optional(c=STRING))]},
    ],
)
@settings(max_examples=12, deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_strict_mode_takes_the_strict_form_and_all_that_it_allows_reads_back_valid(schema, data):
    before = json.dumps(schema)
    sent = strict_form(schema)
    assert strict_mode_objection(sent.schema) is None and json.dumps(schema) == before
    value = data.draw(from_schema(json.loads(json.dumps(sent.schema))))
    assert Validator(schema).problem(json.loads(sent.read_back(json.dumps(value)))) is None


@pytest.mark.parametrize(
    ("schema", "written", "read"),
    [
        (optional(a=INTEGER, b=INTEGER), '{"a": null, "b": 1.10}', '{"b": 1.10}'),
        (optional(a={"type": ["integer", "null"]}), '{"a":null}', '{"a":null}'),
        (closed(a=INTEGER, b=optional(c=INTEGER)), '{"a": null, "b": {"c": null}}', '{"a": null, "b": {}}'),
        (optional(a=INTEGER), '{"a": 1, "other": null}', '{"a": 1, "other": null}'),
        (optional(a=INTEGER), '{"a": null, "a": null}', '{"a": null, "a": null}'),
        (optional(a=INTEGER), '{"a": nu', '{"a": nu'),
        (
            Home.model_json_schema(),
            '{"pets": [{"kind": "cat", "lives": null}, {"kind": "dog", "lives": null}], "name": null}',
            '{"pets": [{"kind": "cat"}, {"kind": "dog", "lives": null}], "name": null}',
        ),
        (
            Tree.model_json_schema(),
            '{"label": "a", "children": [{"label": null, "children": []}]}',
            '{"label": "a", "children": [{"children": []}]}',
        ),
        ({"type": "array", "items": optional(a=INTEGER)}, '{"answer": [{"a": null}]}', "[{}]"),
        (STRING, '{"answer": "7"}', '"7"'),
        (STRING, '{"answer": "7", "more": 1}', '{"answer": "7", "more": 1}'),
    ],
)
def test_only_a_null_that_stands_for_a_missing_key_is_taken_out(schema, written, read):
    assert strict_form(schema).read_back(written) == read


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"type": "object", "additionalProperties": INTEGER},
        optional(a=INTEGER) | {"additionalProperties": True},
        optional(a=INTEGER) | {"required": ["b"]},
        optional(a=INTEGER, b=INTEGER) | {"maxProperties": 1},
        optional(a=INTEGER, b=INTEGER) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"allOf": [optional(a=INTEGER), optional(b=INTEGER)]},
        closed(a={}),
        closed(a={"type": "array"}),
    ],
)
def test_a_schema_that_closing_would_change_has_no_strict_form(schema):
    with pytest.raises(NoStrictForm):
        strict_form(schema)


def test_strict_is_sent_though_the_model_would_follow_the_probe_as_a_hint(mock):
    mock.respond = enforcing(lambda body: completion('{"n": 4}' if is_strict(body) else '{"n": "four"}'))
    generation = one(mock, closed(z=INTEGER, n=INTEGER))
    assert (generation.text, generation.note) == ('{"n": 4}', None)
    assert json.dumps(sent_schema(mock.seen[-1][0])) == json.dumps(closed(z=INTEGER, n=INTEGER))


def test_a_plain_class_runs_and_is_judged_by_its_own_schema(project, mock):
    project.write(
        "models.py", "from pydantic import BaseModel\nclass Sum(BaseModel):\n    n: int\n    carry: int = 0\n"
    )
    keys = {"contract": contract(output={"pydantic": "models.py:Sum"}), "model": {"name": "m", "url": mock.url}}
    project.suite([case("a", {"n": 4})], **keys)
    mock.respond = like_openai('{"n": 4, "carry": null}')
    assert "had to write carry" in project.run().assert_green().text
    assert len(mock.seen) == 2
    mock.respond = like_openai('{"n": null, "carry": null}')
    assert project.run().assert_red().outcomes == ["invalid"]


@pytest.mark.parametrize(
    ("schema", "written", "read", "strict", "note"),
    [
        (closed(a=STRING | {"minLength": 2}), '{"a": "x"}', '{"a": "x"}', True, "does not support minLength"),
        ({"type": "array", "items": INTEGER}, '{"answer": [1]}', "[1]", True, '{"answer": OUTPUT}'),
        (closed(a={"type": "object"}), '{"a": {"k": 1}}', '{"a": {"k": 1}}', False, "/properties/a: it allows keys"),
    ],
)
def test_each_fallback_is_named_and_taken_only_after_a_refusal(mock, schema, written, read, strict, note):
    mock.respond = like_openai(written)
    generation = one(mock, schema)
    assert generation.text == read and note in generation.note and is_strict(mock.seen[-1][0]) == strict
    assert ("without strict" in generation.note) != strict
    mock.respond = enforcing(lambda body: completion(read))
    assert one(mock, schema).text == read
    assert sent_schema(mock.seen[-1][0]) == schema and is_strict(mock.seen[-1][0])


def test_a_server_that_refuses_strict_gets_the_schema_as_written(mock):
    enforce = enforcing(lambda body: completion("{}"))
    mock.respond = lambda body: failure(422, "strict: extra fields not permitted") if is_strict(body) else enforce(body)
    assert "without strict" in one(mock, optional(a=INTEGER)).note
    assert sent_schema(mock.seen[-1][0]) == optional(a=INTEGER)


def test_there_is_no_fallback_to_a_field_that_is_not_enforced(mock):
    strict = like_openai('{"a": {}}')
    mock.respond = lambda body: strict(body) if is_strict(body) else completion("Hello!")
    error = one(mock, closed(a={"type": "object"})).error
    assert "refuses this schema" in error and "additionalProperties must be false" in error


def test_one_cases_400_does_not_weaken_the_constraint_for_the_others(mock):
    mock.respond = enforcing(lambda body: failure(400, "too long") if asked(body) == "long" else completion("{}"))
    constraint = Constraint("schema", json.dumps(closed(a=INTEGER)))
    found = answers("m", [ask(text, constraint=constraint) for text in ("long", "short")], batch=1, url=mock.url)
    assert "HTTP 400" in found[0].error and (found[1].text, found[1].note) == ("{}", None)
    assert all(is_strict(body) for body, _ in mock.seen)
