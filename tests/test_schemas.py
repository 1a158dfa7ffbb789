"""Schemas as they are found in the wild."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
from projects import case, closed, contract

from pytest_llmcontract import Constraint
from pytest_llmcontract.contract.outputs import read_output
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.values import Place, UserError


def output_of(schema):
    return read_output(Node({"schema": schema}, Place(Path("c.contract.yaml").absolute())), 10)


def test_references_to_files_that_name_each_other(project):
    old = {"$schema": "http://json-schema.org/draft-04/schema#"}
    project.write(
        "s/a.json",
        json.dumps(old | {"id": "https://example.com/a.json"} | closed(b={"$ref": "parts/b.json#/definitions/b"})),
    )
    fields = {"n": {"minimum": 0, "exclusiveMinimum": True, "type": "integer"}, "a": {"$ref": "../a.json"}}
    project.write("s/parts/b.json", json.dumps(old | {"definitions": {"b": {"type": "object", "properties": fields}}}))
    good = {"b": {"n": 1, "a": {"b": {}}}}
    project.suite([case("x", good), case("y", good)], {"x": good, "y": {"b": {"n": 0}}}, contract=contract("s/a.json"))
    run = project.run()
    assert (run.outcomes, run.suite["failures"]) == (["correct", "invalid"], ["case[y-constrained]"])


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "http://127.0.0.1:9/a.json"}, "never fetched from the network"),
        ({"$ref": "missing.json"}, "cannot read the file"),
        ({"$ref": "#/$defs/a"}, "nothing is there"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}}, "in a circle"),
        ({"type": "strng"}, "not a valid JSON Schema"),
        ({"pattern": "("}, "does not compile"),
    ],
)
def test_a_bad_schema_is_refused(schema, cause):
    with pytest.raises(UserError, match=cause):
        output_of(schema)


DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
SEATS = closed(seats={"type": "integer"})


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (closed(a={"maxlength": 3}), '/properties/a/maxlength: unknown keyword "maxlength". Did you mean "maxLength"'),
        ({"require": ["a"]}, 'Did you mean "required"'),
        ({"additional_properties": False}, 'Did you mean "additionalProperties"'),
        ({"items": {"tpye": "string"}}, 'Did you mean "type"'),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"max": 3}}}, 'Did you mean "maximum"'),
        ({"type": "string", "format": "datetime"}, 'Did you mean "date-time"'),
        ({"type": "object", "name": {"type": "string"}}, 'put it under "properties"'),
        ({"type": "array", "maxLength": 3}, 'on a value of type array. Did you mean "maxItems"'),
        ({"type": "string", "minimum": 3}, 'Did you mean "minLength"'),
        ({"properties": {"a": {}, "additionalProperties": False}}, "one level out"),
        ({"$defs": {"a": SEATS}}, "only has definitions"),
        (DRAFT_4 | {"$ref": "#/definitions/a", "maxLength": 1, "definitions": {"a": {}}}, 'is ignored next to ".ref"'),
        ({"name": "string"}, 'put it under "properties"'),
        (DRAFT_4 | {"const": 1}, '"const" checks nothing under .*draft-04'),
        ({"dependencies": {"a": ["b"]}}, '"dependencies" checks nothing under .*2020-12'),
        ({"name": "book", "strict": True, "schema": SEATS}, 'wrapper.*Pass only its "schema"'),
        ({"name": "book", "description": "Books.", "input_schema": SEATS}, 'Pass only its "input_schema"'),
        ({"type": "function", "function": {"name": "b", "parameters": SEATS}}, "Pass only its /function/parameters"),
        ({"type": "json_schema", "json_schema": {"name": "b", "schema": SEATS}}, "Pass only its /json_schema/schema"),
    ],
)
def test_a_schema_that_would_check_less_than_was_meant_is_refused(schema, cause):
    with pytest.raises(UserError, match=cause):
        output_of(schema)


def test_notes_and_fields_that_look_like_keywords_are_left_alone():
    fields = closed(
        maxlength={"type": "integer", "x-min": 1, "unit": "cm"}, schema={"format": "int32", "readonly": True}
    )
    assert output_of(fields).problem({"maxlength": 1, "schema": 2}) is None


@pytest.mark.parametrize("field", [{"type": "string"}, {"type": "string", "enum": ["a"]}, {"$ref": "#/$defs/a"}])
def test_nullable_allows_null_and_nothing_else(field):
    output = output_of(closed(a=field | {"nullable": True}) | {"$defs": {"a": {"const": "a"}}})
    assert [output.problem({"a": value}) is None for value in (None, "a", 1)] == [True, True, False]
    with closing(GrammarChecker()) as checker:
        constraint = output.constraint(output.schema, None, "spaced")
        assert list(checker.check("llguidance", constraint, ['{"a": null}', '{"a": 1}']).blocked) == ['{"a": 1}']


def test_the_json_schema_test_suite(data):
    disagreements, checked = [], 0
    for file in sorted((data / "json-schema-test-suite" / "draft2020-12").glob("*.json")):
        for group in jsontext.loads(file.read_text("utf-8")):
            try:
                output = output_of(group["schema"])
            except UserError as error:
                assert "cannot follow" in str(error) and "localhost:1234" in str(group["schema"]), (
                    file.name,
                    group["description"],
                )
                continue
            for test in group["tests"]:
                assumes_unchecked = "only an annotation by default" in test["description"]
                remote_metaschema = "localhost:1234" in str(
                    isinstance(group["schema"], dict) and group["schema"].get("$schema")
                )
                checked += 1
                if (output.problem(test["data"]) is None) != test["valid"] and not (
                    assumes_unchecked or remote_metaschema
                ):
                    disagreements.append((file.name, group["description"], test["description"]))
    assert disagreements == []
    assert checked > 1200


def test_real_schemas_load_decode_and_agree_with_their_labels(data):
    entries = [json.loads(line) for line in (data / "schemas" / "schemas.jsonl").read_text("utf-8").split("\n") if line]
    undecodable, disagreements, slips = [], [], []
    with closing(GrammarChecker()) as checker:
        for entry in entries:
            try:
                output = output_of(entry["schema"])
            except UserError as error:
                causes = "unknown keyword|checks nothing|is ignored next to|one level out|only has definitions"
                assert re.search(causes, str(error))
                slips.append(entry["id"])
                continue
            if checker.check("llguidance", Constraint("schema", json.dumps(output.schema))).refusal:
                undecodable.append(entry["id"])
            disagreements += [
                entry["id"] for test in entry["tests"] if test["valid"] != (output.problem(test["data"]) is None)
            ]
    assert disagreements == []
    assert undecodable == []
    # Each has a keyword that its author meant to check something, and that checks nothing.
    assert len(slips) == 17, slips
