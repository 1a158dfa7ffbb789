"""`llmcontract threshold`: the `abstain.below` that keeps the share of wrong answers under a limit."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from pytest_llmcontract.gates import risk
from pytest_llmcontract.gates.risk import Point
from pytest_llmcontract.grading.certainty import WHO_GIVES_IT
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.plugin.project import project_of
from pytest_llmcontract.session.run import Run
from pytest_llmcontract.session.settings import read_settings
from pytest_llmcontract.session.shared_state import SharedRunState
from pytest_llmcontract.session.suite_run import SuiteRun
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.text import plural, unknown
from pytest_llmcontract.values import Result, UserError


def find_threshold(path: Path, limit: float, confidence: float, arm_name: str | None, given: Mapping[str, str]) -> str:
    """`given` are options of a run, such as `model`. Raises UserError if no threshold can be promised."""
    if not 0 < limit < 1:
        raise UserError(f"--risk takes a share between 0 and 1, such as 0.05 for 5%, not {limit:g}")
    if not 0.5 <= confidence < 1:
        raise UserError(f"--confidence takes a share from 0.5 to under 1, such as 0.95, not {confidence:g}")
    path = path.absolute()
    with project_of(path) as project:
        settings = read_settings(project.options.overridden(given))
        settings = dataclasses.replace(settings, overrides=dataclasses.replace(settings.overrides, probabilities=True))
        with closing(Run(settings, project.extensions, Progress(sys.stderr), SharedRunState())) as whole:
            run = whole.open_suite(path, checked=False)
            if (arm := run.suite.arms.get(arm_name or run.suite.tested.name)) is None:
                raise UserError("--arm: " + unknown("arm", str(arm_name), run.suite.arms))
            if arm.model is None or arm.contract.has_tools:
                raise UserError(
                    "a threshold cannot be set for " + ("tool calls" if arm.model else "a gold arm, which has no model")
                )
            if (abstain := arm.contract.abstain) is None:
                raise arm.contract.node.error(
                    "a threshold turns unsure answers into abstentions, but the contract does not say how to abstain. "
                    "Add abstain: {at: POINTER, value: VALUE}"
                )
            results = _graded(whole, run, arm.name)
    if not any(map(risk.has_an_answer, results)):
        raise UserError(
            "no graded case got an answer (a valid output that does not abstain), so no threshold can be found"
        )
    if not (curve := risk.risk_curve(results, abstain.at)):
        raise UserError(f"a threshold needs each answer's probability, and the model did not give it. {WHO_GIVES_IT}")
    cases = len({result.case for result in results})
    promise = f"with {100 * confidence:g}% confidence, at most {100 * limit:g}% of the answers are wrong"
    if (point := risk.lowest_safe(curve, limit, confidence)) is None:
        raise UserError(
            f"On {plural(cases, 'case')}, no threshold can guarantee that, {promise}.\n"
            + _shortfall(curve, cases, limit, confidence)
        )
    below = f"{point.below:.7f}".rstrip("0").rstrip(".")
    at = f"at: {jsontext.dumps(pointer.spell(abstain.at))}, " * bool(abstain.at)
    return "\n".join(
        [
            f"below: {below}",
            f"At this threshold, {promise}, on inputs like these {plural(cases, 'case')}.",
            f"On these cases, the threshold keeps {_leaves(point)}. With no threshold there are {_leaves(curve[-1])}.",
            "So no threshold is needed. " * (not point.below)
            + f"Set it in {arm.contract.node['abstain'].place}, and use the same rule in the application:",
            f"  abstain: {{{at}value: {jsontext.dumps(abstain.value)}, below: {below}}}",
        ]
    )


def _graded(whole: Run, run: SuiteRun, arm: str) -> list[Result]:
    # A label that no output can match would make every threshold look worse, or better, than it is.
    for fault in run.expectations().faults:
        raise UserError(fault)
    outputs = [(case.id, arm) for case in run.suite.cases if case.role == "counted" and case.graded]
    run.plan([], outputs=outputs)
    with closing(whole.make_decoders()) as decoders:
        results = run.results(outputs, decoders)
    if errors := [result for result in results if result.outcome == "error"]:
        raise UserError(
            f'{plural(len(errors), "output")} ended in an error, such as case "{errors[0].case}": {errors[0].reason}'
        )
    return results


def _leaves(point: Point) -> str:
    return (
        f"{plural(point.answers, 'answer')} ({point.coverage:.1%} of the outputs), "
        f"of which {point.wrong:,} ({point.risk:.1%}) {'is' if point.wrong == 1 else 'are'} wrong"
    )


def _shortfall(curve: Sequence[Point], cases: int, limit: float, confidence: float) -> str:
    if needed := risk.cases_needed(curve, cases, limit, confidence):
        tied = " Cases in the same cluster, or with the same input, count as one." * (
            curve[-1].effective < 0.9 * min(cases, curve[-1].answers)
        )
        return f"It would take about {needed - cases:,} more cases ({needed:,} in all), with results like these.{tied}"
    best = min(curve, key=lambda point: (point.risk, -point.answers))
    return (
        f"Even a million cases would not be enough: the best threshold tried, {best.below:g}, keeps {_leaves(best)}. "
        "Raise --risk, or improve the model or the prompt."
    )
