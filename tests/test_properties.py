"""Seeded property tests of the loaders, the comparison, the transducer and the lock's canonical form."""

import csv
import io
import json
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmcontract.contract.alignment.transducer import Transducer
from pytest_llmcontract.contract.comparison.compare import Comparison
from pytest_llmcontract.gates.locks.fingerprints import fingerprint
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.cells import CellReader
from pytest_llmcontract.loading.config import CompareRule
from pytest_llmcontract.loading.documents import parse_yaml
from pytest_llmcontract.loading.editing import as_flow
from pytest_llmcontract.loading.tables import read_table
from pytest_llmcontract.values import UserError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab/~é", max_size=2), inner, max_size=3),
    max_leaves=8,
)
EXACT = Comparison({(): CompareRule(exact=True)})


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return [reordered(item) for item in value] if isinstance(value, list) else value


@seeded
@given(values)
def test_what_add_writes_is_read_back(value):
    assert jsontext.same(parse_yaml(f"- {as_flow(value)}", Path("x")).value, [value])


@seeded
@given(st.text("ab:-[]{}&*!|>'\"#%@,? \t\n\x00é", max_size=25))
def test_any_text_is_yaml_or_a_message(text):
    try:
        json.dumps(parse_yaml(text, Path("x")).value)
    except UserError as error:
        assert str(error).startswith("x:")


@seeded
@given(
    st.lists(st.text('ab,;\t"\n é', min_size=1).map(lambda cell: f"x{cell}x"), min_size=2, max_size=2),
    st.sampled_from(",;\t"),
)
def test_any_cells_survive_any_delimiter(tmp_path_factory, cells, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["q", "expect"], cells])
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_bytes(text.getvalue().encode("utf-8-sig"))
    assert [row for _, row in read_table(path, lambda name: name == "expect", "").rows] == [cells]


@seeded
@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from([".", ","]))
def test_a_number_is_read_in_either_locale(number, point):
    text = f"{number:,}".translate(str.maketrans(".,", point + ".,".replace(point, "")))
    assert jsontext.exact(CellReader(None, None, False).read(text, [{"type": "number"}])) == number


@seeded
@given(values, values)
def test_an_exact_comparison_is_json_equality(one, other):
    assert not EXACT.mismatches(one, reordered(one))
    assert (not EXACT.mismatches(one, other)) == jsontext.same(one, other)


@seeded
@given(st.lists(values, max_size=4).flatmap(lambda items: st.tuples(st.just(items), st.permutations(items))))
def test_unordered_takes_any_permutation(pair):
    assert not Comparison({(): CompareRule(unordered=True)}).mismatches(*pair)


@seeded
@given(st.lists(numbers))
def test_the_transducer_keeps_every_number(items):
    transducer = Transducer()
    transducer.at(("n", "*")).kind, transducer.at(("n",)).alias = "number", "m"
    assert jsontext.same(transducer.to_model(transducer.to_caller({"m": items})), {"m": items})


@seeded
@given(values, values)
def test_the_lock_tells_values_apart_and_nothing_else(one, other):
    assert fingerprint(one) == fingerprint(reordered(jsontext.loads(json.dumps(one))))
    assert (fingerprint(one) == fingerprint(other)) == jsontext.same(one, other)
