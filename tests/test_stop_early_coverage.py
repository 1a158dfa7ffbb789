"""What stopping early does to false passes and to power. Run this file as a script for the table."""

from fractions import Fraction
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_llmcontract import Result
from pytest_llmcontract.gates import bounds, early, estimates
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.session.schedule import Schedule

# The gate's threshold, and the chances of each kind of case: right and wrong; gained, lost and the same; or the four
# cells of abstention. Each kind of gate has a candidate at the threshold first, and better ones after it.
SETTINGS = {
    "rate at 0.9": ("rate", 0.9, [(0.9, 0.1), (0.915, 0.085), (0.95, 0.05)]),
    "rate at 0.5": ("rate", 0.5, [(0.5, 0.5), (0.525, 0.475), (0.6, 0.4)]),
    "rate at 0.1": ("rate", 0.1, [(0.1, 0.9), (0.115, 0.885)]),
    "paired": ("paired", -0.05, [(0.01, 0.06, 0.93), (0.01, 0.05, 0.94), (0.01, 0.01, 0.98), (0.05, 0.05, 0.9)]),
    "discrimination": ("discrimination", 0.6, [(0.2, 0.05, 0.6, 0.15), (0.21, 0.04, 0.61, 0.14)]),
}


def sizes(count):
    """Where the real schedule looks, and its end."""
    schedule = Schedule(SimpleNamespace(every_arm=["a"]), 10**6)
    schedule.add_with_looks(([n] for n in range(count)), {(n, "a") for n in range(count)}, early=False)
    return np.cumsum(list(map(len, schedule.batches))).tolist()


@cache
def tally(n, name=""):
    return estimates.Tally(0, cases := dict.fromkeys((f"{name}{index}" for index in range(n)), 1), cases)


def estimate(kind, counts):
    n = sum(counts)
    if kind == "rate":
        return estimates.rate(Fraction(counts[0], n), SimpleNamespace(**_alone(n)))
    if kind == "paired":
        return estimates.paired(Fraction(counts[0], n), Fraction(counts[1], n), SimpleNamespace(**_alone(n)))
    should = sum(counts[:2])
    answering = Fraction(counts[2], n - should)
    return estimates.discrimination(Fraction(counts[0], should), tally(should), answering, tally(n - should, "other"))


def _alone(n):
    """A tally of independent cases, without the dictionaries."""
    return {"effective_n": n, "correction": 0, "clusters": None, "by_case": {"": n}}


@cache
def at_a_look(kind, limit, counts):
    """True, False, or None for an open gate."""
    gate = bounds.for_one_of(early._TRIES, GateConfig(metric="accuracy", min=limit, confidence=0.95))
    found = estimate(kind, counts)
    if bounds.holds(gate, found):
        return True
    return None if found.interval(gate.confidence)[1] >= limit else False


def simulate(kind, limit, chances, count, runs):
    """The share that passes with every case, the share that passes with stop_early, and the mean of cases used."""
    looks, gate = sizes(count), GateConfig(metric="accuracy", min=limit, confidence=0.95)
    drawn = np.random.default_rng(0).multinomial(np.diff([0, *looks]), chances, (runs, len(looks))).cumsum(1)
    figures = []
    for run in drawn.tolist():
        whole = bounds.holds(gate, estimate(kind, run[-1]))
        verdicts = ((at_a_look(kind, limit, tuple(counts)), sum(counts)) for counts in run[:-1])
        figures.append((whole, *next((each for each in verdicts if each[0] is not None), (whole, count))))
    return np.mean(figures, axis=0)


@pytest.mark.parametrize("name", SETTINGS)
def test_few_pass_by_luck_and_hardly_any_power_is_lost(name):
    kind, limit, (at_the_threshold, *better) = SETTINGS[name]
    count, runs = (300, 500) if kind == "discrimination" else (1000, 2000)
    assert simulate(kind, limit, at_the_threshold, count, runs)[1] <= 0.04
    for chances in better:
        whole, stopping, _ = simulate(kind, limit, chances, count, runs // 2)
        assert stopping >= whole - 0.02


def test_an_equal_candidate_takes_a_tenth_of_3000_cases():
    _, passes, cases = simulate("paired", -0.05, (0.01, 0.01, 0.98), 3000, 1000)
    assert passes == 1 and cases <= 300


@pytest.mark.parametrize("counts", [(0, 0, 192), (0, 0, 224), (3, 3, 250), (3, 3, 314), (1, 14, 49), (1, 8, 55)])
def test_the_simulation_decides_as_a_run_does(counts):
    outcomes = [("correct", "wrong")] * counts[0] + [("wrong", "correct")] * counts[1] + [("wrong",) * 2] * counts[2]
    own, other = ([Result(str(n), "", 0, "", pair[side]) for n, pair in enumerate(outcomes)] for side in (0, 1))
    gate = GateConfig(metric="accuracy", versus="other", min=-0.05, confidence=0.95)
    found = early.decide_early(gate, own, other, None, early.Unseen({"": 2000}, is_random=True))
    assert {"pass": True, "fail": False}.get(found.verdict) is at_a_look("paired", -0.05, counts)


if __name__ == "__main__":
    for name, (kind, limit, candidates) in SETTINGS.items():
        for count in (300, 3000):
            for chances in candidates:
                figures = simulate(kind, limit, chances, count, 1000 if kind == "discrimination" else 10_000)
                print(
                    name, count, chances, "all cases {:.1%}, stopping {:.1%}, {:.0f} cases".format(*figures), flush=True
                )
