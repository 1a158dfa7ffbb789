"""The page's tables: by metric, slice, field, class and tool. Each is sorted worst first, and leads to its cases."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from pytest_llmcontract.contract.outputs.protocol import Abstain
from pytest_llmcontract.gates import estimates, metrics, risk
from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.report import phrases, tool_calls
from pytest_llmcontract.report.culprits import counting_against
from pytest_llmcontract.report.metric_table import metric_table
from pytest_llmcontract.report.selections import Selections
from pytest_llmcontract.report.summary import ArmFigures
from pytest_llmcontract.support.text import plural, some
from pytest_llmcontract.values import Json, Result

ByArm = Mapping[str, Sequence[Result]]
"""Each arm's counted results. The arm under test is first, and a baseline follows its arm."""
Key = TypeVar("Key")

_MOST_FIELDS = 40
_MOST_SLICES = 200
_MOST_ROWS = 40
_MOST_CLASSES = 500
_MOST_CLASSES_IN_A_GRID = 20
_ABSTENTION = ("abstained", "right", "wrong", "not valid")


def _grouped(results: Iterable[Result], keys: Callable[[Result], Iterable[Key]]) -> dict[Key, list[Result]]:
    groups: dict[Key, list[Result]] = defaultdict(list)
    for result in results:
        for key in keys(result):
            groups[key].append(result)
    return groups


def metric_rows(by_arm: ByArm, figures: Mapping[str, ArmFigures], selections: Selections) -> list[list[Json]]:
    def cell(name: str, text: str, results: Sequence[Result]) -> Json:
        if name == "errors":
            return selections.link(text, "errors", [result for result in results if result.outcome == "error"])
        label = name.removeprefix("label ") if name.startswith("label ") else None
        gate = GateConfig(metric=name) if label is None else GateConfig(metric="label_rate", label=label)
        if text == "-" or not phrases.is_share(gate):
            return text
        title = f"outputs that count against {name}" if label is None else f"outputs with the {name}"
        return selections.link(text, title, counting_against(gate, results, GateResult("measured", 0)))

    return [
        [name, *(cell(name, text, results) for text, results in zip(texts, by_arm.values(), strict=True))]
        for name, *texts in metric_table(figures)[1:]
    ]


def _accuracy(results: Sequence[Result], at: str | None, subject: str, selections: Selections) -> Json:
    metric = metrics.metric_named("accuracy", at)
    if not (estimate := estimates.estimate(metric, results)):
        return None
    scores = _grouped(results, lambda result: [metric.scorer(result)])
    missed, counted = scores[0], scores[0] + scores[1]
    return {
        "value": float(estimate.value),
        "interval": estimate.interval(),
        "missed": selections.link(f"{len(missed):,} missed", f"misses {subject}", missed),
        "counted": selections.link(f"{len(counted):,}", f"graded outputs {subject}", counted),
    }


def _worst_first(rows: Iterable[list[Json]]) -> list[list[Json]]:
    return sorted((row for row in rows if any(row[1:])), key=lambda row: row[1]["value"] if row[1] else 2)


def slices(by_arm: ByArm, selections: Selections) -> Json:
    """Accuracy for each value of each tag, but for tags that hardly repeat."""
    arms = [
        _grouped(results, lambda r: ((tag, value) for tag, values in r.tags.items() for value in values))
        for results in by_arm.values()
    ]
    values: dict[str, set[str]] = defaultdict(set)
    for tag, value in (key for arm in arms for key in arm):
        values[tag].add(value)
    left_out = [tag for tag in sorted(values) if len(values[tag]) > _MOST_SLICES]
    names = {f"{tag} = {value}": (tag, value) for tag in values.keys() - left_out for value in values[tag]}
    rows = (
        [name, *(_accuracy(arm[names[name]], None, f"where {name}", selections) for arm in arms)]
        for name in sorted(names)
    )
    note = f"Left out for having over {_MOST_SLICES} values: {some(left_out)}. The tag filter below has them all."
    return {"rows": _worst_first(rows), "note": bool(left_out) and note}


def fields(by_arm: ByArm, places: Sequence[Steps], selections: Selections) -> Json:
    rows = (
        [name, *(_accuracy(results, at, f"at {name}", selections) for results in by_arm.values())]
        for at, name in map(_spelt, places[:_MOST_FIELDS])
    )
    rest = len(places) - _MOST_FIELDS
    return {
        "rows": _worst_first(rows),
        "note": rest > 0 and f"Left out: {plural(rest, 'field')} that fewer cases grade.",
    }


def _spelt(steps: Steps) -> tuple[str, str]:
    return pointer.spell(steps), pointer.spell(steps) or "(whole output)"


def confusions(results: Sequence[Result], places: Sequence[Steps], selections: Selections) -> list[Json]:
    found = (_confusion(results, steps, selections) for steps in places[:_MOST_FIELDS] if "*" not in steps)
    return sorted(filter(None, found), key=lambda confusion: -confusion["errors"])


def _confusion(results: Sequence[Result], steps: Steps, selections: Selections) -> Json:
    """Expected against predicted, for a field whose values repeat."""
    at, name = _spelt(steps)
    scorer = metrics.metric_named("accuracy", at).scorer
    by_class: dict[str, list[tuple[str | None, bool, Result]]] = defaultdict(list)
    for result in results:
        if (right := scorer(result)) is not None:
            wanted, got = estimates.classes(result, steps, right=bool(right))
            by_class[wanted].append((got, bool(right), result))
            if len(by_class) > _MOST_CLASSES:
                return None
    sizes = [len({result.case for _, _, result in outputs}) for outputs in by_class.values()]
    if len(sizes) < 2 or statistics.median(sizes) < 2:
        return None
    cells: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for wanted, outputs in by_class.items():
        for got, right, result in outputs:
            is_a_class = got in by_class and right == (got == wanted)
            cells[wanted, "(not valid)" if got is None else got if is_a_class else "(other)"].append(result)

    def link(wanted: str, got: str) -> Json:
        own = cells.get((wanted, got), [])
        return [len(own), selections.link(f"{len(own):,}", f"{name}: expected {wanted}, got {got}", own)]

    mistakes = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: (-len(cells[pair]), pair))
    confusion = {"name": name, "errors": sum(len(cells[pair]) for pair in mistakes)}
    if len(by_class) > _MOST_CLASSES_IN_A_GRID:
        return confusion | {"commonest": _first_rows([[*pair, link(*pair)[1]] for pair in mistakes])}
    rows = sorted(by_class, key=lambda each: (len(cells.get((each, each), ())) / len(by_class[each]), each))
    columns = rows + sorted({got for _, got in cells} - by_class.keys())
    return confusion | {"rows": rows, "columns": columns, "cells": [[link(r, c) for c in columns] for r in rows]}


def _first_rows(rows: Sequence[list[Json]]) -> Json:
    rest = len(rows) - _MOST_ROWS
    return {"rows": rows[:_MOST_ROWS], "note": rest > 0 and f"Left out: {plural(rest, 'rarer row')}."}


def abstention(by_arm: ByArm, selections: Selections) -> list[list[Json]]:
    """For each arm and kind of case: how many abstained, were right, were wrong, and were not valid."""

    def cell(result: Result) -> list[tuple[bool | None, int]]:
        return [(result.should_abstain, 0 if result.abstained else 1 if result.correct else 2 if result.valid else 3)]

    rows = []
    for arm, results in by_arm.items():
        cells = _grouped(results, cell)
        for should, kind in ((True, "should abstain"), (False, "should answer")):
            own = {what: cells[should, column] for column, what in enumerate(_ABSTENTION)}
            links = (selections.link(len(each), f"{kind}: {what}", each) for what, each in own.items())
            rows.append([arm, kind, *links])
    return rows


def tools(results: Sequence[Result], selections: Selections) -> Json:
    taken, wrong = tool_calls.by_choice(results), tool_calls.by_wrong_argument(results)

    def link(title: str, own: Sequence[Result], more: str = "") -> Json:
        # An output is here once for each of its calls.
        return selections.link(f"{len(own):,}{more}", title, list({id(result): result for result in own}.values()))

    choices = [
        [expected, called, link(f"expected {expected}, got {called}", own)]
        for (expected, called), own in sorted(taken.items(), key=lambda item: item[0][0] == item[0][1])
    ]
    arguments = [
        [tool, name, link(f"wrong {name} of {tool}", own, f" of {len(taken.get((tool, tool), ())):,}")]
        for (tool, name), own in wrong.items()
    ]
    return {"taken": _first_rows(choices), "arguments": _first_rows(arguments)} if taken else None


def risk_and_coverage(results: Sequence[Result], abstain: Abstain | None) -> Json:
    """The points of the curve, as threshold, coverage and risk, and the one that the contract has chosen."""
    curve = risk.risk_curve(results, abstain.at if abstain else ())
    points = {point.answers: [point.below, point.coverage, point.risk] for point in curve}
    below = abstain and abstain.below
    accuracy = estimates.estimate(metrics.METRICS["answered_accuracy"], results) if below else None
    answered = [metrics.gave_an_answer(result) for result in results if result.graded]
    chosen = accuracy and [below, sum(answered) / len(answered), float(1 - accuracy.value)]
    return {"points": list(points.values()), "chosen": chosen} if points else None
