"""`llmcontract compare`. Run this file as a script for how often it recommends a candidate by luck."""

import itertools
import json
import re
from fractions import Fraction

import numpy as np
import pytest
from markdown_it import MarkdownIt
from projects import SUITE, numbered
from scipy import stats
from test_coverage import MARGINS, RATES, cases

from pytest_llmcontract.gates import bounds, estimates
from pytest_llmcontract.gates.candidates import Candidate, cheapest_passing
from pytest_llmcontract.loading.config import GateConfig

MODELS = """
import json
from pytest_llmcontract import Generation

def missing(count, cost):
    def reply(request):
        number = int(request.case_id[1:])
        return Generation(json.dumps({"a": -1 if number < count else number}), cost=cost)
    return reply

best, good, marginal = missing(0, 0.004), missing(2, 0.001), missing(11, 0.0005)
poor, unpriced = missing(50, 0), missing(1, None)
"""
GATES = {"g": {"metric": "accuracy", "min": 0.8, "confidence": 0.95}}


@pytest.fixture
def compare(project, capsys):
    project.write("m.py", MODELS)
    project.suite(numbered(100), gates=GATES)

    def run(*names, options=()):
        capsys.readouterr()
        code = project.cli("compare", SUITE, *(n if "{" in n else f"python:m.py:{n}" for n in names), *options)
        file = project.path / "llm-results" / "compare.json"
        return code, "".join(capsys.readouterr()), json.loads(file.read_text()) if file.exists() else None

    return run


def test_the_cheapest_that_passes_is_named_and_a_broken_one_stops_no_other(project, compare):
    code, text, found = compare("best", "gone", "poor", "good", "unpriced")
    assert (code, found["recommended"]) == (0, "python:m.py:good")
    assert [each["verdict"] for each in found["candidates"]] == ["pass", "fail", "fail", "pass", "pass"]
    assert re.search(r"m.py:good +pass +98.0% \[93.0, 99.4\] +-2.0 points \[-7.0, \+1.8\] .* s a call +1\n", text)
    assert re.search("m.py:gone +did not run", text) and "does not load" in text and "gate[g]  FAIL" in text
    assert "Recommended: python:m.py:good, the cheapest" in text and "not known: python:m.py:unpriced" in text
    assert project.cli("verify", f"llm-results/{found['candidates'][3]['results']}") == 0
    page = MarkdownIt("commonmark").enable("table").render((project.path / "llm-results" / "compare.md").read_text())
    assert page.count("<tr>") == 6 and "98.0% [93.0, 99.4]" in page


def test_more_candidates_need_more_evidence_and_the_lock_holds(project, compare):
    assert project.cli("register", SUITE) == 0
    assert compare("marginal")[0] == 0
    code, text, found = compare("marginal", "poor", "gone")
    assert (code, found["recommended"]) == (1, None) and "No candidate passes." in text
    assert "raised to 98.33%" in text and "INCONCLUSIVE" in text and "registration" not in text


def test_every_check_of_the_suite_counts(project, compare):
    project.cli("register", SUITE)
    project.suite(numbered(100), gates={"g": GATES["g"] | {"min": 0.3}})
    code, text, _ = compare("best", "poor")
    assert code == 1 and "the suite no longer matches its lock" in text


def test_a_suite_that_only_measures_recommends_nothing(project, compare):
    project.suite(numbered(100), gates={"g": {"metric": "accuracy"}})
    code, text, _ = compare("good", "poor")
    assert code == 1 and "no gate has a bound" in text


def test_a_bound_on_a_control_arm_alone_recommends_nothing(project, compare):
    gates = {"all": {"metric": "accuracy"}, "g": {"metric": "accuracy", "arm": "other", "min": 0.5}}
    project.suite(numbered(100), arms={"own": {}, "other": {"model": "python:m.py:best"}}, gates=gates)
    assert compare("poor", "good")[0] == 1


def test_a_first_candidate_that_did_not_run_gives_no_differences(compare):
    code, _, found = compare("gone", "good")
    assert code == 0 and found["candidates"][1]["difference"] is None


def test_a_live_baseline_is_loaded_once_and_none_is_recorded(project, compare):
    project.write(
        "conftest.py",
        """
        import pathlib
        def pytest_llmcontract_decoder(model):
            with pathlib.Path("loads.log").open("a") as log:
                print(model.name.rpartition(":")[2], file=log)
        """,
    )
    project.write("pytest.ini", "[pytest]\nllm_update_baseline = true\n")
    project.suite(numbered(100), gates={"g": {"metric": "accuracy", "versus": "baseline", "min": -0.05}})
    code, _, found = compare("poor", "good", options=["--baseline", "python:m.py:best"])
    assert (code, found["recommended"]) == (0, "python:m.py:good") and not list(project.path.glob("*.baseline.jsonl"))
    assert (project.path / "loads.log").read_text().split() == ["poor", "best", "good"]


def test_a_candidate_may_bring_its_own_settings(project, compare):
    project.write(
        "n.py", "from pytest_llmcontract import *\nf = lambda r: Generation('{\"a\": 0}', tokens=1, prompt_tokens=1)"
    )
    project.suite(numbered(1))
    found = compare(*(f"{{name: 'python:n.py:f', price: {{input: {price}, output: 0}}}}" for price in (5, 3)))[2]
    assert found["recommended"] == "python:n.py:f #2" and found["candidates"][1]["cost"] == 3e-6
    assert 'unknown key "prise"' in compare("{name: m, prise: 1}")[1]


def test_no_old_recommendation_outlives_a_failure_and_no_file_of_the_users_is_touched(project, compare):
    assert compare("best")[2]
    assert compare("best", "best") == (1, 'the candidate "python:m.py:best" is named twice\n', None)
    assert not list((project.path / "llm-results" / "candidates").iterdir())
    project.suite(gates={"g": {"metric": "acuracy"}})
    assert compare("best", "good")[1].count("unknown metric") == 1
    mine = project.write("llm-results/compare.md", "mine")
    assert "not written by pytest-llmcontract" in compare("best")[1] and mine.read_text() == "mine"


def test_local_models_rank_by_size_and_before_those_that_charge():
    large, small, paid = (
        Candidate("", "pass", **known) for known in ({"weight_bytes": 9}, {"weight_bytes": 5}, {"cost": 0.1})
    )
    assert cheapest_passing([paid, large, Candidate("", "measured", weight_bytes=1), small]) is small


def by_luck(n, candidates=10):
    """How often any of several independent candidates passes, when each is exactly at a 95% gate's threshold."""

    def passes(estimate, **bound):
        gate = GateConfig(metric="accuracy", confidence=0.95, **bound)
        return bounds.holds(bounds.for_one_of(candidates, gate), estimate)

    random, worst = np.random.default_rng(0), {}
    for rate in [*RATES, 0.95]:
        verdicts = np.array([passes(estimates.rate(Fraction(k, n), cases(n)), min=rate) for k in range(n + 1)])
        worst["rate", rate] = verdicts[random.binomial(n, rate, (20_000, candidates))].any(1).mean()
    for margin, flips in itertools.product(MARGINS, (0, 0.02, 0.1)):
        counts = [(g, lost, n - g - lost) for g in range(n // 4) for lost in range(n // 4)]
        chances = stats.multinomial.pmf(counts, n, [flips, flips - margin, 1 - 2 * flips + margin])
        one = sum(
            chance
            for (gained, lost, _), chance in zip(counts, chances, strict=True)
            if chance > 1e-7 and passes(estimates.paired(Fraction(gained, n), Fraction(lost, n), cases(n)), min=margin)
        )
        worst["paired", margin, flips] = 1 - (1 - one) ** candidates
    return worst


@pytest.mark.parametrize("n", [50, 200])
def test_of_ten_candidates_at_the_threshold_one_is_seldom_recommended(n):
    assert max(by_luck(n).values()) <= 0.04


if __name__ == "__main__":
    for size in (50, 100, 200, 1000):
        print(size, {key: f"{share:.1%}" for key, share in by_luck(size).items()})
