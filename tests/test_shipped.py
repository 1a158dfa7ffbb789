"""The suites in this repository. Their locks also stand for the locks that users have stored."""

from pathlib import Path

import pytest

from pytest_llmcontract.gates.locks.registration import Registrar
from pytest_llmcontract.gates.rules import check_gates
from pytest_llmcontract.suite.suite import read_suite
from pytest_llmcontract.values import UserError

SUITES = Path(__file__).parents[1] / "suites"
NEED_DATA = ("bfcl", "clinc", "far", "gsm8k", "prose", "snips")


@pytest.mark.parametrize("path", sorted(SUITES.rglob("*.suite.yaml")), ids=lambda path: path.name)
def test_each_suite_loads_and_is_the_registered_one(request, path):
    if path.name.startswith(NEED_DATA):
        request.getfixturevalue("data")
    suite = read_suite(path)
    check_gates(suite)
    assert Registrar(suite, {}, SUITES.parent).check().faults == []


@pytest.mark.parametrize("name", NEED_DATA)
def test_missing_data_says_where_it_comes_from(monkeypatch, name):
    monkeypatch.delenv("LLMCONTRACT_DATA", raising=False)
    with pytest.raises(UserError, match=f'set LLMCONTRACT_DATA to a folder in which "{name}" holds .* from'):
        read_suite(SUITES / "studies" / f"{name}.suite.yaml")


def test_gold_programs_and_the_oracle_parse_are_right(project):
    gates = "gold-is-right or oracle-is-right"
    run = project.run(str(SUITES / "studies" / "stack.suite.yaml"), "-k", gates, "-p", "no:cacheprovider", apart=True)
    assert [(gate["value"], gate["n"]) for gate in run.suite["gates"].values()] == [(1, 96)] * 2


@pytest.mark.parametrize(
    ("examples", "row", "wanted"),
    [
        ({"Ann Lee": "Lee, A.", "Bo van Dam": "Dam, B."}, "Cy Young", "Young, C."),
        ({"2031-03-24": "24 Mar 2031", "1999-12-05": "5 Dec 1999"}, "2020-07-09", "9 Jul 2020"),
        ({"13:10": "1PM-2PM", "9:59": "9AM-10AM", "4:20": "4AM-5AM"}, "23:30", "11PM-12AM"),
        ({"1234": "1250", "88": "100", "417": "400"}, "964", "950"),
    ],
)
def test_the_transformation_library_generalises(monkeypatch, examples, row, wanted):
    monkeypatch.syspath_prepend(SUITES.parent / "fixtures")
    from transforms.search import learn

    assert learn([([text], output) for text, output in examples.items()], "full")([row]) == wanted
