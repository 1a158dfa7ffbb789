"""Checks a results folder: its hashes, its rows, and that the rows give its summary."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pytest_llmcontract.contract.operators import expects_no_item
from pytest_llmcontract.gates.bounds import AppliedGate
from pytest_llmcontract.gates.early import Unseen, decide_early
from pytest_llmcontract.gates.gate_result import awaiting_baseline
from pytest_llmcontract.gates.metrics import METRICS
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.report import folder as names
from pytest_llmcontract.report.summary import arm_figures, from_row, gate_figures
from pytest_llmcontract.suite.arm import MEASURE_OF
from pytest_llmcontract.suite.suite import other_side
from pytest_llmcontract.support.files import check_format, digest_file
from pytest_llmcontract.support.text import some
from pytest_llmcontract.values import Json, Result

_UNCHECKED = object()
_POOLED = ("correct_given_valid", "answered_accuracy", "grounded_rate")


def verify(folder: Path) -> list[str]:
    """What is wrong with the folder."""
    faults: list[str] = []
    try:
        faults.extend(_faults(folder))
    except FileNotFoundError as error:
        faults.append(f"{Path(error.filename).name} is missing")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        faults.append(f"a results file is damaged, or is not in the expected format ({type(error).__name__}: {error})")
    return faults


def _from_format_1(summary: Json, plans: Json, rows: dict[str, dict[str, list[Result]]]) -> None:
    """Marks the figures that format 1 lacked, or worked out in another way. The file's hash still covers them."""
    for suite in summary["suites"]:
        sampled = max(plans[suite["path"]]["samples"].values()) > 1

        def has_changed(metric: str, sampled: bool = sampled) -> bool:
            # Format 1 had none of these, so a metric with such a name was a plugin's.
            if metric in ("coverage", *MEASURE_OF) or (metric in METRICS and METRICS[metric].parts):
                return True
            return sampled and (metric in _POOLED or metric == "mean_tokens" or metric not in METRICS)

        for arm in suite["arms"].values():
            did_not_run = arm["outcomes"]["error"] == sum(arm["outcomes"].values())
            arm["metrics"] |= {name: _UNCHECKED for name in arm["metrics"] if did_not_run or has_changed(name)}
        for gate in suite["gates"].values():
            for figures in [gate, *gate["slices"].values()]:
                figures |= {"clusters": None, "outputs": None, "obstacle": None} | (
                    {"p": _UNCHECKED} if sampled else {}
                )
        expects = [result.expect for results in rows.get(suite["path"], {}).values() for result in results]
        for name, rule in [(name, gate["rule"]) for name, gate in suite["gates"].items()]:
            at = pointer.parse(rule.get("at") or "")
            if has_changed(rule["metric"]) or any(expects_no_item(expect, at) for expect in expects):
                del suite["gates"][name]


def _faults(folder: Path) -> Iterator[str]:
    manifest, summary = (json.loads((folder / name).read_bytes()) for name in (names.MANIFEST, names.SUMMARY))
    plans = {plan["path"]: plan for plan in manifest["suites"]}
    found_format = check_format(manifest["format"], names.FORMAT, folder / names.MANIFEST)
    for name in dict.fromkeys([names.OUTPUTS, names.SUMMARY, *manifest["files"]]):
        if digest_file(folder / Path(name).name) != manifest["files"].get(name):
            yield f"{name} has changed since the run: its hash does not match the manifest"
    rows: dict[str, dict[str, list[Result]]] = {}
    for name in manifest["files"].keys() & {names.OUTPUTS, names.BASELINE_OUTPUTS}:
        with (folder / name).open("rb") as file:
            for row in map(json.loads, file):
                rows.setdefault(row["suite"], {}).setdefault(row["arm"], []).append(from_row(row))
    if found_format == 1:
        _from_format_1(summary, plans, rows)
    if not plans.keys() == {suite["path"] for suite in summary["suites"]} >= rows.keys():
        yield "the manifest, the summary and the outputs do not list the same suites"
    for suite in summary["suites"]:
        results = rows.get(suite["path"], {})
        for fault in [
            *_row_faults(plans[suite["path"]], results),
            *_summary_faults(suite, results, summary["verdict"], plans[suite["path"]].get("stop")),
        ]:
            yield f"{suite['path']}: {fault}"
    if summary["verdict"] == "incomplete" or summary["problems"] or any(each["not_run"] for each in summary["suites"]):
        yield "the run was not complete"


def _row_faults(plan: Json, results: dict[str, list[Result]]) -> Iterator[str]:
    for arm, samples in plan["samples"].items():
        spared = set(plan["stop"]["not_needed"].get(arm, ())) - set(plan["stop"]["used"]) if plan.get("stop") else ()
        wanted = Counter((case, sample) for case in plan["cases"] if case not in spared for sample in range(samples))
        found = Counter((result.case, result.sample) for result in results.get(arm, []))
        for what, rows in (("is missing an output", wanted - found), ("has an extra output", found - wanted)):
            if rows:
                yield f'arm "{arm}" {what} for {some(case for case, _ in rows)}'


def _summary_faults(suite: Json, results: dict[str, list[Result]], verdict: str, stop: Json) -> Iterator[str]:
    tested = results.get(next(iter(suite["arms"])), [])
    if stop:
        used = set(stop["used"])
        results = {arm: [result for result in own if result.case in used] for arm, own in results.items()}
    for arm, stated in suite["arms"].items():
        yield from _differences(f'arm "{arm}"', arm_figures(results.get(arm, []), stated["metrics"]), stated)
    red = bool(suite["failures"] or suite["not_run"])
    for name, stated in suite["gates"].items():
        gate = AppliedGate(**stated["rule"])
        own, others = (results.get(arm or "", []) for arm in (gate.arm, other_side(gate)))
        decided = decide_early(gate, own, others, stated["obstacle"], Unseen(**stop["unseen"][name]) if stop else None)
        if verdict != "pass" and stated["verdict"] == "measured":
            decided = awaiting_baseline(decided)
        yield from _differences(f'gate "{name}"', gate_figures(decided), stated)
        red |= decided.red
    if verdict in ("pass", "measured") and (
        red or any(result.role == "must_pass" and result.missed for result in tested)
    ):
        yield f"the summary says {verdict}, but the recorded results do not support that verdict"


def _differences(where: str, worked_out: Json, stated: Json) -> Iterator[str]:
    if isinstance(worked_out, dict) and isinstance(stated, dict):
        for key in worked_out.keys() - {"reason"}:
            yield from _differences(f"{where} {key}", worked_out[key], stated.get(key))
    elif (
        stated is not _UNCHECKED
        and worked_out != stated
        and not (
            isinstance(worked_out, float)
            and isinstance(stated, float)
            and math.isclose(worked_out, stated, abs_tol=1e-9)
        )
    ):
        yield f"{where}: the summary has {stated}, but the outputs give {worked_out}"
