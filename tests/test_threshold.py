"""`llmcontract threshold`, and how often its promise is broken. Run this file as a script for the figures."""

import re

import numpy as np
import pytest
from test_probabilities import sure_suite

from pytest_llmcontract import Result
from pytest_llmcontract.gates import risk

# How probabilities are spread (a beta distribution), the chance of an error at each, and the risk that is asked for.
MODELS = {
    "calibrated": ((2, 0.4), lambda p: 1 - p, 0.05),
    "overconfident": ((5, 0.2), lambda p: 0.03 + 0.9 * (1 - p) ** 0.5, 0.1),
    "weak": ((1, 1), lambda p: 0.9 * (1 - p), 0.15),
    "always just too risky": ((2, 1), lambda p: np.full_like(p, 0.0505), 0.05),
    "good, then just too risky": ((1, 1), lambda p: np.where(p > 0.9, 0.02, 0.06), 0.05),
    "wrong when surest": ((1, 1), lambda p: np.where((p > 0.97) | (p < 0.4), 0.3, 0.01), 0.05),
}


def simulate(name, cases, runs, copies=1):
    """The shares of runs that gave a threshold, and that gave one whose true risk is too high."""
    shape, chance, limit = MODELS[name]
    random = np.random.default_rng(0)
    world = np.sort(random.beta(*shape, 400_000))[::-1]
    true_risk = np.cumsum(chance(world)) / np.arange(1, len(world) + 1)
    found = broken = 0
    for _ in range(runs):
        drawn = random.beta(*shape, cases)
        results = [
            Result(str(n), "", sample, "", "wrong" if is_wrong else "correct", probability=probability)
            for n, (probability, is_wrong) in enumerate(
                zip(drawn.tolist(), random.random(cases) < chance(drawn), strict=True)
            )
            for sample in range(copies)
        ]
        if point := risk.lowest_safe(risk.risk_curve(results, ()), limit, 0.95):
            found += 1
            broken += true_risk[np.searchsorted(-world, -point.below, side="right") - 1] > limit
    return found / runs, broken / runs


@pytest.mark.parametrize("name", MODELS)
def test_the_promise_is_broken_in_at_most_one_run_of_twenty(name):
    assert simulate(name, 300, 500)[1] <= 0.05


def test_copies_of_a_case_are_no_more_evidence():
    assert simulate("always just too risky", 100, 200, copies=4) == simulate("always just too risky", 100, 200)


def test_a_good_model_gets_a_threshold():
    assert simulate("calibrated", 1500, 40)[0] == 1


def threshold(project, capsys, *arguments):
    capsys.readouterr()
    code = project.cli("threshold", "s.suite.yaml", *arguments)
    return code, "".join(capsys.readouterr())


MIXED = [("pay", 0.95, "pay")] * 120 + [("pay", 0.7, "pay")] * 40 + [("pay", 0.4, "ship"), ("pay", 0.4, "none")] * 20


@pytest.mark.parametrize("below", [None, 0.8])
def test_it_finds_the_lowest_threshold_whatever_the_contract_has(project, capsys, below):
    sure_suite(project, [*MIXED, ("none", 0.99, "pay"), ("fly", 0.99, "pay")], below)
    code, text = threshold(project, capsys, "--risk", "0.05")
    assert code == 0 and text.startswith("below: 0.41\n") and "160 answers (79.2% of the outputs), of which 0" in text
    assert 'abstain: {at: "/intent", value: "none", below: 0.41}' in text
    project.calls()
    assert threshold(project, capsys, "--risk", "0.3")[1].startswith("below: 0\n") and project.calls() == []


def test_it_says_how_many_more_cases_it_would_take(project, capsys):
    sure_suite(project, [("pay", 0.9, "pay")] * 20)
    code, text = threshold(project, capsys, "--risk", "0.05")
    assert code == 1 and "about 43 more cases (63 in all)" in text and not re.search(r"below: \d", text)
    sure_suite(project, [("pay", 0.9, "pay")] * 63)
    assert threshold(project, capsys, "--risk", "0.05")[0] == 0


def test_cases_of_one_cluster_count_as_one(project, capsys):
    sure_suite(project, [("pay", 0.9, "pay")] * 100, cluster="doc")
    text = (project.path / "s.suite.yaml").read_text()
    project.write("s.suite.yaml", re.sub(r"- id: c(\d)\d*\n", r"\g<0>  tags: {doc: d\1}\n", text))
    assert threshold(project, capsys)[0] == 1


@pytest.mark.parametrize(
    ("rows", "keys", "arguments", "cause"),
    [
        ([("pay", 0.9, "pay"), ("pay", 0.9, "ship")] * 50, {}, [], "Even a million cases would not be enough"),
        (MIXED, {"model": "plain"}, [], "did not give it"),
        ([*MIXED, ("pay", "oops", "pay")], {}, [], "1 output ended in an error"),
        ([*MIXED, ("pay", 1, "pya")], {}, [], "breaks the contract"),
        ([("none", 1, "none")], {}, [], "no graded case got an answer"),
        (MIXED, {}, ["--risk", "5"], "such as 0.05 for 5%"),
        (MIXED, {}, ["--arm", "fre"], "unknown arm"),
    ],
)
def test_it_promises_nothing_that_it_cannot(project, capsys, rows, keys, arguments, cause):
    sure_suite(project, rows, **keys)
    code, text = threshold(project, capsys, *arguments)
    assert code == 1 and cause in text


if __name__ == "__main__":
    for name in MODELS:
        for cases in (100, 300, 1500):
            print(name, cases, "found {:.1%}, broken {:.1%}".format(*simulate(name, cases, 2000)))
