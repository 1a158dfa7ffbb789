"""How often a candidate whose precision, recall or F1 is exactly at its threshold passes. Run it for the table."""

import itertools
from functools import cache

import numpy as np
import pytest

from pytest_llmcontract import Result
from pytest_llmcontract.gates import gate_result
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.values import ItemCounts

METRICS = ("precision", "recall", "f1")
# The chance of each number of expected items: always one, a few, and a long tail.
SIZES = {"one": {1: 1}, "few": {0: 0.1, 1: 0.3, 2: 0.3, 4: 0.3}, "tail": {1: 0.6, 3: 0.3, 20: 0.1}}
POPULATION = 20_000


def outputs(random, expected, rate, together):
    """Matched, expected and found. Items fail `together` or alone, and a miss is often an invented item."""
    chance = random.random(len(expected)) < rate if together else rate
    matched = random.binomial(expected, chance)
    return np.column_stack([matched, expected, matched + random.binomial(expected - matched, 0.6)])


def population(sizes, rate, together, flips=0.0):
    """Two arms' counts. A share of the cases is drawn again for a weaker candidate."""
    random = np.random.default_rng(0)
    expected = random.choice(list(SIZES[sizes]), POPULATION, p=list(SIZES[sizes].values()))
    control, weaker = outputs(random, expected, rate, together), outputs(random, expected, rate - 0.25, together)
    return np.where((random.random(POPULATION) < flips)[:, None], weaker, control), control


def true_value(metric, counts):
    matched, expected, found = counts.sum(0)
    return {"precision": matched / found, "recall": matched / expected, "f1": 2 * matched / (expected + found)}[metric]


@cache
def result(index, *counts):
    return Result(f"c{index}", "a", 0, "", "wrong", items={"": ItemCounts(*counts)})


def share_passing(metric, n, draws, own, other=None, side="min"):
    """By the product's own decision, on suites drawn from the population."""
    truth = true_value(metric, own) - (0 if other is None else true_value(metric, other))
    gate = GateConfig(
        metric=metric, at="", confidence=0.95, versus=None if other is None else "b", **{side: float(truth)}
    )
    random, passed = np.random.default_rng(1), 0
    for chosen in random.integers(POPULATION, size=(draws, n)):
        arms = [counts[chosen] for counts in (own, other) if counts is not None]
        value = true_value(metric, arms[0]) - sum(true_value(metric, arm) for arm in arms[1:])
        # Only a value that meets the bound has an interval worth working out.
        if value >= truth if side == "min" else value <= truth:
            results = [[result(index, *row) for index, row in enumerate(arm.tolist())] for arm in arms]
            passed += gate_result.decide(gate, *results).verdict == "pass"
    return passed / draws


def worst_alone(metric, n, draws, rates=(0.3, 0.6, 0.9)):
    settings = itertools.product(SIZES, rates, (True, False), ("min", "max"))
    return max(share_passing(metric, n, draws, population(*each[:3])[0], side=each[3]) for each in settings)


def worst_paired(metric, n, draws, rates=(0.5, 0.95)):
    settings = itertools.product(SIZES, rates, (True, False), (0.15, 1.0))
    return max(share_passing(metric, n, draws, *population(*each)) for each in settings)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("sizes", ["few", "tail"])
def test_a_candidate_at_the_threshold_seldom_passes(metric, sizes):
    """Items that stand or fall together are the hardest case."""
    assert share_passing(metric, 50, 1000, population(sizes, 0.9, True)[0]) <= 0.04
    assert share_passing(metric, 50, 500, *population(sizes, 0.95, True, 0.15)) <= 0.04


def test_counting_items_as_independent_would_pass_too_often(monkeypatch):
    def by_item(results, metric):
        parts = [metric.parts(each) for each in results]
        each = dict.fromkeys(range(sum(total for _, total in parts)), 1)
        return gate_result.estimates.Tally(sum(right for right, _ in parts), each, each)

    monkeypatch.setattr(gate_result.estimates, "ratio_tally", by_item)
    assert share_passing("recall", 50, 300, population("tail", 0.9, True)[0]) > 0.15


if __name__ == "__main__":
    for worst, metric in itertools.product((worst_alone, worst_paired), METRICS):
        print(worst.__name__, metric, *(f"| {worst(metric, n, 2000):.1%}" for n in (50, 200)), flush=True)
