"""How often a candidate that is exactly at its threshold passes. Run this file as a script for the table."""

import itertools
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from scipy import stats

from pytest_llmcontract import Result
from pytest_llmcontract.gates import bounds, estimates, gate_result, intervals, metrics
from pytest_llmcontract.loading.config import GateConfig

RATES = [n / 10 for n in range(1, 10)]
MARGINS = [-0.02, -0.05]
SIZES = [50, 200]
SAMPLES = [1, 5]
CORRELATIONS = [0.5, 0.9]
DRAWS = 10_000


def passes(estimate, **bound):
    return bounds.holds(GateConfig(metric="accuracy", confidence=0.95, **bound), estimate)


@cache
def cases(n, name="case"):
    sizes = {f"{name}{index}": 1 for index in range(n)}
    return estimates.Tally(0, sizes, sizes)


def totals(n, rate, samples, correlation):
    """The exact distribution of right samples over n cases. Each case has its own chance, drawn from a beta."""
    spread = 1 / correlation - 1
    one = stats.betabinom.pmf(range(samples + 1), samples, rate * spread, (1 - rate) * spread)
    chances = np.ones(1)
    for _ in range(n):
        chances = np.convolve(chances, one)
    return [(Fraction(count, samples), chance) for count, chance in enumerate(chances) if chance > 1e-7]


def correlations(samples):
    return CORRELATIONS[: 1 if samples == 1 else None]


def worst_rate(n, samples):
    return max(
        sum(
            chance
            for count, chance in totals(n, rate, samples, rho)
            if passes(estimates.rate(count / n, cases(n)), **{side: rate})
        )
        for rate, rho, side in itertools.product(RATES, correlations(samples), ("min", "max"))
    )


def worst_discrimination(n, samples):
    @cache
    def low(abstained, should, answered):
        estimate = estimates.discrimination(
            abstained / samples / should, cases(should), answered / samples / (n - should), cases(n - should, "other")
        )
        return estimate.cautious_at(0.95, 1)[0]

    worst, random = 0, np.random.default_rng(0)
    for recall, answering, should, rho in itertools.product(
        RATES[::2], RATES[::2], (n // 2, n // 4), correlations(samples)
    ):
        sides = []
        for size, rate in ((should, recall), (n - should, answering)):
            counts, chances = zip(*totals(size, rate, samples, rho), strict=True)
            sides.append([(count * samples, chance) for count, chance in zip(counts, chances, strict=True)])
        if samples > 1:
            drawn = [random.choice([int(c) for c, _ in side], DRAWS, p=_normal([p for _, p in side])) for side in sides]
            pairs = [((Fraction(int(a)), Fraction(int(b))), 1 / DRAWS) for a, b in zip(*drawn, strict=True)]
        else:
            pairs = [((a, b), p * q) for (a, p), (b, q) in itertools.product(*sides)]
        worst = max(worst, sum(chance for (a, b), chance in pairs if low(a, should, b) >= recall + answering - 1))
    return worst


def _normal(weights):
    return np.array(weights) / sum(weights)


def worst_paired(n, samples):
    """The candidate's rate is the control's plus the margin. `kept` of the cases behave alike in both."""

    @cache
    def low(gained, lost):
        return intervals.tango(gained / samples, lost / samples, n)[0]

    worst, random = 0, np.random.default_rng(0)
    for rate, margin, kept in itertools.product(RATES, MARGINS, (0, 0.5, 0.9, 1)):
        gain = (1 - kept) * (rate + margin) * (1 - rate)
        shares = [gain, gain - margin, 1 - 2 * gain + margin]
        if samples == 1:
            counts = [(g, lost, n - g - lost) for g in range(n // 2) for lost in range(n // 2)]
            outcomes = [
                (c[:2], p) for c, p in zip(counts, stats.multinomial.pmf(counts, n, shares), strict=True) if p > 1e-7
            ]
        else:
            # A case's samples share its own chances of a gain and a loss, so they correlate at 0.9.
            own = random.gamma(np.array(shares) / 9, size=(DRAWS // 5, n, 3)) + 1e-300 * np.array(shares)
            drawn = random.multinomial(samples, own / own.sum(-1, keepdims=True))
            change = drawn[..., 0] - drawn[..., 1]
            outcomes = [(pair, 5 / DRAWS) for pair in zip(change.clip(0).sum(1), (-change).clip(0).sum(1), strict=True)]
        worst = max(worst, sum(chance for pair, chance in outcomes if low(*map(int, pair)) >= margin))
    return worst


@pytest.mark.parametrize("samples", SAMPLES)
@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("worst", [worst_rate, worst_discrimination, worst_paired])
def test_a_candidate_at_the_threshold_seldom_passes(worst, n, samples):
    assert 0.005 < worst(n, samples) <= 0.04


def cluster_sizes(clusters):
    """Equal; from 1 to 9; a long tail, where a tenth of the clusters hold most of the cases; and one large cluster."""
    patterns = ([5], [1, 9, 3, 7, 5], [20, 1, 1, 2, 1, 1, 3, 1, 1, 1], [30, *[1] * clusters])
    return [np.resize(pattern, clusters) for pattern in patterns]


def cluster_draws(random, sizes, shares, correlation):
    """Counts by draw, cluster and kind of outcome. A cluster's cases share its own chances of each kind."""
    shares = np.array(shares)
    if correlation == 1:
        return random.multinomial(1, shares, (DRAWS, len(sizes))) * sizes[:, None]
    own = random.gamma(shares * (1 / correlation - 1), size=(DRAWS, len(sizes), len(shares))) + 1e-300 * shares
    return random.multinomial(sizes, own / own.sum(-1, keepdims=True))


def in_clusters(sizes, name="case"):
    return estimates.Tally(
        0, cases(int(sum(sizes)), name).by_case, {f"k{n}": int(size) for n, size in enumerate(sizes)}
    )


def share_passing(draws, passes_with):
    distinct, counts = np.unique(np.column_stack(draws), axis=0, return_counts=True)
    return sum(count for row, count in zip(distinct.tolist(), counts, strict=True) if passes_with(*row)) / DRAWS


def worst_clustered_rate(clusters, correlation):
    random, found = np.random.default_rng(0), []
    for sizes, rate in itertools.product(cluster_sizes(clusters), RATES):
        hits, n, counted = (
            cluster_draws(random, sizes, [rate, 1 - rate], correlation)[..., 0].sum(1),
            int(sizes.sum()),
            in_clusters(sizes),
        )
        found.append(share_passing([hits], lambda k: passes(estimates.rate(Fraction(k, n), counted), min=rate)))  # noqa: B023
    return max(found)


def worst_clustered_paired(clusters, correlation):
    random, found = np.random.default_rng(0), []
    for sizes, margin, gain in itertools.product(cluster_sizes(clusters), MARGINS, (1e-9, 0.02, 0.2)):
        drawn = cluster_draws(random, sizes, [gain, gain - margin, 1 - 2 * gain + margin], correlation)
        net, n, counted = drawn[..., 0] - drawn[..., 1], int(sizes.sum()), in_clusters(sizes)

        def passes_with(gained, lost, n=n, counted=counted, margin=margin):
            # Only a value that meets the bound has an interval worth working out.
            return gained - lost >= margin * n and passes(
                estimates.paired(Fraction(gained, n), Fraction(lost, n), counted), min=margin
            )

        found.append(share_passing([net.clip(0).sum(1), (-net).clip(0).sum(1)], passes_with))
    return max(found)


def worst_clustered_discrimination(clusters, correlation):
    """Each cluster holds both kinds of case, and a good cluster is good at both."""
    random, found = np.random.default_rng(0), []
    for sizes, rate in itertools.product(cluster_sizes(clusters), RATES[::2]):
        hits, n = cluster_draws(random, sizes, [rate, 1 - rate], correlation)[..., 0].sum(1), int(sizes.sum())
        sides = in_clusters(sizes), in_clusters(sizes, "other")

        def passes_with(k, n=n, sides=sides, rate=rate):
            return passes(
                estimates.discrimination(Fraction(k, n), sides[0], Fraction(k, n), sides[1]), min=2 * rate - 1
            )

        found.append(share_passing([hits], passes_with))
    return max(found)


CLUSTERED = [worst_clustered_rate, worst_clustered_discrimination, worst_clustered_paired]


@pytest.mark.parametrize(("clusters", "correlation"), [(20, 0.5), (50, 1), (200, 1)])
@pytest.mark.parametrize("worst", CLUSTERED)
def test_a_clustered_candidate_at_the_threshold_seldom_passes(worst, clusters, correlation):
    assert worst(clusters, correlation) <= 0.04


@pytest.mark.parametrize("name", [name for name, metric in metrics.METRICS.items() if metric.kind == "rate"])
def test_every_rate_gets_wilsons_interval_over_its_own_cases(name):
    kinds = [("correct", False), ("wrong", True), ("truncated", False), ("invalid", True), ("wrong", False)]
    results = [
        Result(
            f"c{n}", "a", sample, "", outcome, abstained=flag, grounded=flag, overridden=flag, should_abstain=n % 2 == 0
        )
        for n, (outcome, flag) in enumerate(kinds * 6)
        for sample in range(5)
    ]
    verdict = gate_result.decide(GateConfig(metric=name, label="x"), results)
    reference = stats.binomtest(round(verdict.value * verdict.n), verdict.n).proportion_ci(method="wilson")
    assert verdict.n <= 30
    assert (verdict.low, verdict.high) == pytest.approx(tuple(reference))


if __name__ == "__main__":
    for each in (worst_rate, worst_discrimination, worst_paired):
        print(each.__name__, *(f"| {each(n, samples):.1%}" for samples in SAMPLES for n in SIZES))
    for each in CLUSTERED:
        print(each.__name__, *(f"| {each(n, rho):.1%}" for rho in (0.5, 1) for n in (20, 50, 200)))
