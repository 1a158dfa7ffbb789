"""The cases as the page lists them, each with its prompts and outputs."""

from collections.abc import Mapping, Sequence
from itertools import chain

from pytest_llmcontract.contract.messages import as_text
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.report import phrases
from pytest_llmcontract.report.data import SuiteReport
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.support.files import COMPACT
from pytest_llmcontract.support.text import clip_apart
from pytest_llmcontract.values import Case, Json, Result


def results_by_case(report: SuiteReport) -> dict[str, list[Result]]:
    """In the suite's order. A case that only a recorded baseline has answered is no part of this run."""
    answered = {result.case for result in report.fresh}
    by_case: dict[str, list[Result]] = {case.id: [] for case in report.suite.cases if case.id in answered}
    for result in chain.from_iterable(report.results.values()):
        if result.case in answered:
            by_case[result.case].append(result)
    return by_case


def case_list(report: SuiteReport, by_case: Mapping[str, Sequence[Result]]) -> Json:
    """Each distinct message is held once, since prompts are mostly the same."""
    messages: dict[tuple[str, str], int] = {}
    offers: dict[int, str] = {}

    def prompt(arm: Arm, case: Case) -> list[int]:
        turns = [(message["role"], as_text(message)) for message in arm.messages(case)]
        if tools := arm.contract.form(case.input, case.place).tools:
            if id(tools) not in offers:
                offers[id(tools)] = "\n".join(map(jsontext.dumps, tools.definitions))
            turns.insert(0, ("tools", offers[id(tools)]))
        return [messages.setdefault(turn, len(messages)) for turn in turns]

    suite, cases = report.suite, []
    for name, results in by_case.items():
        case, arms = suite.by_id[name], (suite.arms.get(result.arm) for result in results if not result.sample)
        is_late = case.role == "counted" and report.stop and name not in report.stop.used
        shown = {
            "id": name,
            "input": [[key, jsontext.spelling(value)] for key, value in case.input.items()],
            "expect": jsontext.dumps(case.expect) if case.graded else None,
            "outputs": list(map(_output, results)),
            "tags": results[0].tags,
            "kind": "late" if is_late else case.role,
            "reason": case.reason,
            "prompts": {arm.name: prompt(arm, case) for arm in arms if arm and arm.model},
        }
        # As text, a case takes a fifth of the memory.
        cases.append(COMPACT.encode(shown))
    return {"cases": cases, "messages": list(messages), "rerun": report.rerun, "total": len(suite.cases)}


def _mismatches(result: Result) -> list[list[str]]:
    if result.outcome == "wrong" and not result.mismatches:
        # A scorer names no field.
        return [["", *clip_apart(jsontext.dumps(result.expect), jsontext.dumps(result.answer))]]
    return [[each.pointer, each.expected, each.actual] for each in result.mismatches]


def _output(result: Result) -> Json:
    optional = {
        "sample": result.sample,
        "abstained": result.abstained,
        "label": result.label,
        "reason": result.reason,
        "mismatches": _mismatches(result),
        "thinking": result.thinking,
        "calls": result.calls not in (result.text, "[]") and result.calls,
        "trace": result.trace,
        "attempts": result.attempts > 1 and result.attempts,
        "measures": phrases.measures(result),
    }
    return {"arm": result.arm, "outcome": result.outcome, "text": result.text} | {
        k: v for k, v in optional.items() if v
    }
