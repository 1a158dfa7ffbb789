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
    undecodable, disagreements = [], []
    with closing(GrammarChecker()) as checker:
        for entry in entries:
            try:
                output = output_of(entry["schema"])
            except UserError as error:
                assert re.search("not a valid JSON Schema: .+", str(error))
                undecodable.append(entry["id"])
                continue
            if checker.check("llguidance", Constraint("schema", json.dumps(output.schema))).refusal:
                undecodable.append(entry["id"])
            disagreements += [
                entry["id"] for test in entry["tests"] if test["valid"] != (output.problem(test["data"]) is None)
            ]
    assert disagreements == []
    assert len(undecodable) <= 0.02 * len(entries), undecodable
