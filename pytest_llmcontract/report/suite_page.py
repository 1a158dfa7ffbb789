"""All that the page shows of one suite, as data for its scripts."""

from pytest_llmcontract.gates import bounds, gate_result
from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.gates.run_verdict import case_name
from pytest_llmcontract.report import breakdown, phrases
from pytest_llmcontract.report.case_list import case_list, results_by_case
from pytest_llmcontract.report.changes import changes
from pytest_llmcontract.report.culprits import counting_against
from pytest_llmcontract.report.data import SuiteReport
from pytest_llmcontract.report.graded_fields import graded_fields
from pytest_llmcontract.report.selections import Selections
from pytest_llmcontract.report.summary import ArmFigures, SuiteSummary, arm_figures
from pytest_llmcontract.suite.arm import baseline_arm
from pytest_llmcontract.support.text import plural
from pytest_llmcontract.values import Json, Result

_SHOWN_FAILURES = 20


def suite_page(report: SuiteReport, summary: SuiteSummary) -> Json:
    suite, by_case = report.suite, results_by_case(report)
    selections, places = Selections(by_case), graded_fields(suite)
    by_arm: dict[str, list[Result]] = {}
    figures: dict[str, ArmFigures] = {}
    arms = []
    for name, arm in suite.arms.items():
        own, before = (
            [result for result in report.decided_on(each) if result.role == "counted" and result.case in by_case]
            for each in (name, baseline_arm(name))
        )
        by_arm[name], figures[name] = own, summary["arms"][name]
        arms.append(
            {
                "name": name,
                "outcomes": figures[name]["outcomes"],
                "confusions": breakdown.confusions(own, places, selections),
                "risk": breakdown.risk_and_coverage(own, arm.contract.abstain),
                "tools": "tools" in figures[name] and breakdown.tools(own, selections),
            }
        )
        if before:
            old = baseline_arm(name)
            by_arm[old], figures[old] = before, arm_figures(before, figures[name]["metrics"])
            arms.append({"name": old, "baselineOf": name, "outcomes": figures[old]["outcomes"], "risk": None})
    abstaining = {name: own for name, own in by_arm.items() if "abstain_recall" in figures[name]["metrics"]}
    return {
        "path": report.path,
        "verdict": report.verdict,
        "line": phrases.run_line(report),
        "stop": phrases.stop_line(report),
        "notRun": report.not_run and phrases.not_run_line(report),
        "errors": [
            [reason, [selections.link(plural(len(own), "output"), reason, own) for own in by.values()]]
            for reason, by in report.shared_errors.items()
        ],
        "gates": [_gate(report, name, selections) for name, _, _ in report.decided_gates],
        **_failures(report, selections),
        "notes": [*map(phrases.judge_line, report.judge_errors), *report.notes, *phrases.machine_lines(report)],
        "arms": arms,
        "metrics": breakdown.metric_rows(by_arm, figures, selections),
        "slices": breakdown.slices(by_arm, selections),
        "fields": breakdown.fields(by_arm, places, selections),
        "abstention": breakdown.abstention(abstaining, selections),
        "changes": list(filter(None, (changes(report, name) for name in suite.arms))),
        "selections": selections.by_key,
        **case_list(report, by_case),
    }


def _failures(report: SuiteReport, selections: Selections) -> Json:
    """The failed tests that neither a gate nor a shared error already shows."""
    failed = [each for each in report.own_failures if each.kind != "gate" or each.status == "error"]
    names = {each.name for each in failed}
    outputs = [each for each in report.fresh if each.missed and case_name(each.case, each.arm) in names]
    views = {case_name(each.case, each.arm): {"arm": each.arm, "case": each.case} for each in outputs}
    tested = [each for each in outputs if each.arm == report.suite.tested.name]
    failed.sort(key=lambda each: each.kind == "case")
    rest = len(failed) - _SHOWN_FAILURES
    return {
        "failures": [[each.name, each.message, views.get(each.name)] for each in failed[:_SHOWN_FAILURES]],
        "moreFailures": rest > 0
        and [
            f"{plural(rest, 'more test')} failed.",
            tested and selections.link("Show all the cases that failed", "failed tests", tested),
        ],
    }


def _gate(report: SuiteReport, name: str, selections: Selections) -> Json:
    gate, verdict = report.suite.gates[name], report.gates[name]
    counted = gate_result.counted(gate, report.decided_on(gate.arm or ""))
    slices = gate_result.by_slice(gate, counted) if verdict.slices else {"": counted}

    def point(key: str, result: GateResult) -> Json:
        own, subject = slices.get(key, []), f"gate[{name}]" + f" where {gate.each} = {key}" * bool(verdict.slices)

        def link(text: str, title: str, outputs: list[Result]) -> Json:
            cases = plural(len({each.case for each in outputs}), "case")
            return outputs and selections.link(f"{cases} {text}", f"{subject}: {title}", outputs)

        gained, lost = set(result.gained_cases), set(result.lost_cases)
        against = counting_against(gate, own, result)
        is_what_was_lost = {each.case for each in against} == lost
        links = [
            not is_what_was_lost and link("against it", "the cases against it", against),
            link("lost", "lost", [each for each in own if each.case in lost]),
            link("gained", "gained", [each for each in own if each.case in gained]),
        ]
        return {
            "name": f"{gate.each} = {key}" * bool(verdict.slices),
            "verdict": result.verdict,
            "figures": phrases.gate_figures(gate, result),
            "reason": key != verdict.slice and bool(verdict.slices) and phrases.reason(report, result),
            "interval": None if result.value is None else [result.value, result.low, result.high],
            "links": list(filter(None, links)),
        }

    points = verdict.slices or {"": verdict}
    return {
        "name": name,
        "verdict": verdict.verdict,
        "figures": phrases.gate_figures(gate, verdict),
        "remarks": [*phrases.gate_remarks(report, name, verdict), *phrases.power_lines(verdict)],
        "share": phrases.is_share(gate),
        "paired": bool(gate.versus),
        "bounds": {key: float(limit) for key, limit in bounds.bounds(gate).items()},
        "points": [point(key, points[key]) for key in gate_result.worst_first(gate, points)],
    }
