"""Closer looks at one arm's results: by slice, by field, and by abstention."""

import statistics
from collections import Counter
from collections.abc import Sequence

from pytest_llmcontract.contract import operators
from pytest_llmcontract.contract.outputs.protocol import Abstain
from pytest_llmcontract.gates import estimates, metrics, risk
from pytest_llmcontract.languages import pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.values import Json, Result

_MOST_FIELDS = 40
_MOST_CLASSES = 20
_MOST_SLICES = 60


def _share(results: Sequence[Result], at: str | None = None) -> Json:
    estimate = estimates.estimate(metrics.metric_named("accuracy", at), results)
    return estimate and [float(estimate.value), estimate.n, *(estimate.interval() or ())]


def slices(results: Sequence[Result]) -> dict[str, Json]:
    """Accuracy for each value of each tag, but for tags that hardly repeat."""
    groups: dict[str, dict[str, list[Result]]] = {}
    for result in results:
        for tag, values in result.tags.items():
            for value in values:
                groups.setdefault(tag, {}).setdefault(value, []).append(result)
    kept = {tag: by_value for tag, by_value in groups.items() if len(by_value) <= _MOST_SLICES}
    return {f"{tag} = {value}": _share(kept[tag][value]) for tag in sorted(kept) for value in sorted(kept[tag])}


def graded_fields(suite: Suite) -> list[Steps]:
    """The places that cases grade, the most often graded first."""
    if suite.tested.contract.score:
        return []
    counts = Counter(
        steps for case in suite.cases if case.graded for steps in dict.fromkeys(operators.graded_places(case.expect))
    )
    return [steps for steps, _ in counts.most_common()]


def ungraded_fields(suite: Suite) -> list[str]:
    contract = suite.tested.contract
    if contract.score or contract.execute or not contract.fixed_output or contract.has_tools:
        return []
    graded, found = graded_fields(suite), list[Steps]()
    for steps, _ in schemas.places(contract.fixed_output.schema)[1:]:
        if not any(pointer.overlaps(steps, other) for other in [*graded, *found]):
            found.append(steps)
    return list(map(pointer.spell, found))


def fields(results: Sequence[Result], places: Sequence[Steps]) -> dict[str, Json]:
    return {
        pointer.spell(steps): {
            "accuracy": _share(results, pointer.spell(steps)),
            "confusion": _confusion(results, steps),
        }
        for steps in places[:_MOST_FIELDS]
    }


def _confusion(results: Sequence[Result], steps: Steps) -> Json:
    """Expected against predicted, for a field with few values."""
    if "*" in steps:
        return None
    scorer = metrics.metric_named("accuracy", pointer.spell(steps)).scorer
    pairs: Counter[tuple[str, str | None]] = Counter()
    expected: set[str] = set()
    for result in results:
        if (right := scorer(result)) is not None:
            pairs[pair := estimates.classes(result, steps, right=bool(right))] += 1
            expected.add(pair[0])
            if len(expected) > _MOST_CLASSES:
                return None
    sizes = Counter(wanted for wanted, _ in pairs.elements())
    if len(expected) < 2 or statistics.median(sizes.values()) < 2:
        return None
    rows = sorted(expected)
    cells: Counter[tuple[str, str]] = Counter()
    for (wanted, got), count in pairs.items():
        cells[wanted, "(not valid)" if got is None else got if got in expected else "(other)"] += count
    columns = rows + sorted({got for _, got in cells} - expected)
    return {
        "rows": rows,
        "columns": columns,
        "counts": [[cells[row, column] for column in columns] for row in rows],
    }


def abstention(results: Sequence[Result]) -> dict[str, list[int]]:
    """For each kind of case: how many abstained, were right, were wrong, and were not valid."""
    table = {"should abstain": [0] * 4, "should answer": [0] * 4}
    for result in results:
        if result.should_abstain is not None:
            column = 0 if result.abstained else 1 if result.correct else 2 if result.valid else 3
            table["should abstain" if result.should_abstain else "should answer"][column] += 1
    return table


def risk_and_coverage(results: Sequence[Result], abstain: Abstain | None) -> Json:
    """The points of the curve, as threshold, coverage and risk, and the one that the contract has chosen."""
    curve = risk.risk_curve(results, abstain.at if abstain else ())
    points = {point.answers: [point.below, point.coverage, point.risk] for point in curve}
    below = abstain and abstain.below
    accuracy = estimates.estimate(metrics.METRICS["answered_accuracy"], results) if below else None
    answered = [metrics.gave_an_answer(result) for result in results if result.graded]
    chosen = accuracy and [below, sum(answered) / len(answered), float(1 - accuracy.value)]
    return {"points": list(points.values()), "chosen": chosen} if points else None
