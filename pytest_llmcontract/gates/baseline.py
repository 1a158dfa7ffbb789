"""A recorded run to compare with. It keeps outputs, not scores, and is scored again by today's exam."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_llmcontract.gates.metrics import METRICS, case_scores
from pytest_llmcontract.grading.grade import grade
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.entries import read_entries
from pytest_llmcontract.suite.arm import BASELINE, Arm
from pytest_llmcontract.suite.cases import input_digest
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import check_format, write_text
from pytest_llmcontract.values import Generation, Json, Place, Result

FORMAT = 1


@dataclass(frozen=True)
class Baseline:
    results: Sequence[Result] = ()
    conditions: Mapping[str, Json] = field(default_factory=dict)
    reason: str | None = None


def baseline_path(suite: Suite) -> Path:
    return suite.beside(".baseline.jsonl")


def recorded_arms(suite: Suite) -> list[Arm]:
    compared = {gate.arm for gate in suite.gates.values() if gate.versus == BASELINE}
    return [arm for arm in suite.arms.values() if arm is suite.tested or arm.name in compared]


def read_baseline(suite: Suite, arm: Arm) -> Baseline:
    """Empty if there is none. A case whose input has changed since is left out."""
    path = baseline_path(suite)
    if not path.exists():
        return Baseline()
    header, *rows = [*read_entries(path)] or [Node({}, Place(path, 1))]
    check_format(header["format"].value, FORMAT, path)
    if header["outputs"].value != len(rows) or not isinstance(header["arms"].value, dict):
        raise header.error(
            f"the baseline is damaged: it should hold {header['outputs'].value} outputs, and has {len(rows)}"
        )
    # The arm under test is compared with the one that was under test, whatever each is called.
    name = (
        arm.name
        if arm.name in header["arms"].value or arm is not suite.tested
        else next(iter(header["arms"].value), "")
    )
    contract = dataclasses.replace(arm.contract, align=Node(None, header.place))
    results: dict[tuple[str, int], Result] = {}
    for row in rows:
        kinds = {"case": str, "arm": str, "sample": int, "input": str, "text": str}
        if not all(isinstance(row[key].value, kind) for key, kind in kinds.items()):
            raise row.error(f"the baseline is damaged: a row needs {', '.join(kinds)}")
        kept, case = row.value, suite.by_id.get(row.value["case"])
        if kept["arm"] != name or case is None or kept["input"] != input_digest(case.input):
            continue
        generation = Generation(kept["text"], kept.get("truncated", False), tokens=kept.get("tokens"))
        result = grade(contract, case, generation, f"{arm.name}@{BASELINE}", kept["sample"])
        result = dataclasses.replace(result, attempts=kept.get("attempts", 1))
        if "refused" in kept:
            result = dataclasses.replace(result, outcome="invalid", reason=kept["refused"], abstained=False, label=None)
        if results.setdefault((case.id, result.sample), result) is not result:
            raise row.error(f'the baseline is damaged: case "{case.id}" is here twice')
    return Baseline(list(results.values()), header["arms"].value.get(name, {}), header["reason"].value)


def write_baseline(
    suite: Suite, results: Sequence[Result], conditions: Mapping[str, Mapping[str, Json]], reason: str | None
) -> None:
    arms = [arm.name for arm in recorded_arms(suite)]
    kept = sorted(
        (r for r in results if r.arm in arms and r.outcome != "error"),
        key=lambda r: (r.case, r.arm, r.sample),
    )
    header = {
        "format": FORMAT,
        "outputs": len(kept),
        "reason": reason,
        "arms": {arm: conditions[arm] for arm in arms},
    }
    lines = [header, *(_row(suite, result) for result in kept)]
    write_text(baseline_path(suite), "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))


def _row(suite: Suite, result: Result) -> Json:
    """The text is in the caller's form, so that it still reads after `align` has changed."""
    case = suite.by_id[result.case]
    form = suite.arms[result.arm].contract.form(case.input, case.place)
    row: Json = {
        "case": case.id,
        "arm": result.arm,
        "sample": result.sample,
        "input": input_digest(case.input),
    }
    row["text"] = result.text
    if form.alignment and (result.valid or result.value is not None):
        row["text"] = form.output.write(result.value, {}, "spaced")
    elif form.alignment and result.outcome == "invalid":
        row["refused"] = result.reason
    extras = {
        "truncated": result.outcome == "truncated",
        "tokens": result.tokens,
        "attempts": result.attempts > 1 and result.attempts,
    }
    return row | {key: value for key, value in extras.items() if value}


def accuracy_fell(now: Sequence[Result], before: Sequence[Result]) -> bool:
    mine, theirs = (
        case_scores((r for r in side if r.role == "counted"), METRICS["accuracy"].scorer) for side in (now, before)
    )
    return sum(score - theirs[case] for case, score in mine.items() if case in theirs) < 0
