"""Puts several models through one suite."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.gates import bounds
from pytest_llmcontract.gates.candidates import Candidate
from pytest_llmcontract.gates.gate_result import GateResult, decide
from pytest_llmcontract.gates.run_verdict import Verdict
from pytest_llmcontract.generation.generator import LocalWork
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.report import phrases
from pytest_llmcontract.report.comparison import CANDIDATES, Comparison
from pytest_llmcontract.report.data import RunReport, SuiteReport
from pytest_llmcontract.report.folder import mark_incomplete
from pytest_llmcontract.report.results import write_results
from pytest_llmcontract.report.summary import summary
from pytest_llmcontract.session.extensions import Extensions
from pytest_llmcontract.session.run import Run
from pytest_llmcontract.session.settings import Settings
from pytest_llmcontract.session.shared_state import SharedRunState
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.values import Result, UserError


def compare(path: Path, runs: Mapping[str, Settings], extensions: Extensions, progress: Progress) -> Comparison:
    """`runs` has each candidate's settings, by its name."""
    candidates: list[Candidate] = []
    first: Sequence[Result] = ()
    suite: Suite | None = None
    common = next(iter(runs.values()))
    # One set for all, so that a judge, a control arm or a baseline is loaded once too.
    with closing(Decoders(common.batch, progress, None, extensions.decoder, common.cache)) as decoders:
        for number, (name, settings) in enumerate(runs.items(), 1):
            folder = f"{CANDIDATES}/{number}-{re.sub(r'[^A-Za-z0-9._-]+', '-', name)[-60:].strip('-.')}"
            settings = dataclasses.replace(settings, out=settings.out / folder, candidates=len(runs))
            mark_incomplete(settings.out)
            try:
                with closing(Run(settings, extensions, progress, SharedRunState())) as run:
                    concluded = run.run_whole(path, decoders, every_case=True)
            except UserError as error:
                candidates.append(Candidate(name, "fail", [str(error)], did_run=False))
                continue
            write_results(settings.out, concluded, summary(concluded), settings.root)
            (report,) = concluded.suites
            suite, candidate = report.suite, _candidate(name, report, first)
            problems = [*concluded.problems, *candidate.problems]
            candidates.append(
                dataclasses.replace(candidate, verdict=_verdict(concluded), problems=problems, results=folder)
            )
            first = report.results[suite.tested.name] if number == 1 else first
            if suite.tested.model and not _serves_the_others(suite):
                decoders.close(suite.tested.model)
    if suite is None:
        raise UserError("\n".join(dict.fromkeys(candidate.problems[0] for candidate in candidates)))
    return Comparison(suite, candidates)


def _verdict(concluded: RunReport) -> Verdict:
    """A bound on a control arm alone says nothing of the candidate."""
    (report,) = concluded.suites
    suite = report.suite
    own = {name for name, arm in suite.arms.items() if arm.model == suite.tested.model}
    is_gated = any(bounds.bounds(gate) and {gate.arm, gate.versus} & own for gate in suite.gates.values())
    has_misses = any(result.missed and result.role == "counted" for result in report.results[suite.tested.name])
    return "measured" if concluded.verdict == "pass" and has_misses and not is_gated else concluded.verdict


def _serves_the_others(suite: Suite) -> bool:
    controls = [arm.model for arm in suite.arms.values() if arm.written.model and arm is not suite.tested]
    baselines = [arm.model for arm in suite.live_baselines.values()]
    return suite.tested.model in [*controls, *baselines, suite.judge and suite.judge.model]


def _candidate(name: str, report: SuiteReport, first: Sequence[Result]) -> Candidate:
    tested = report.suite.tested
    results = report.results[tested.name]

    def figure(metric: str, versus: str | None = None) -> GateResult | None:
        found = decide(GateConfig(metric=metric, versus=versus), results, first if versus else ())
        return None if found.red else found

    if errors := [result for result in results if result.outcome == "error" and result.role != "excluded"]:
        problems = [f'case "{errors[0].case}": {errors[0].reason}']
    else:
        problems = [
            f"{phrases.gate_line(gate, report.suite.gates[gate], result)}" + f": {result.reason}" * bool(result.reason)
            for gate, result in report.gates.items()
            if result.red
        ]
        problems += [f"{each.name}: {each.message}" for each in report.failures if each.kind != "gate"]
    is_dead = bool(errors) and len(errors) == sum(result.role != "excluded" for result in results)
    work = report.local_work.get(tested.model, LocalWork()) if tested.model else LocalWork()
    latency, cost = figure("latency_p50"), figure("mean_cost")
    return Candidate(
        name,
        report.verdict,
        [errors[0].reason or ""] if is_dead else problems,
        not is_dead,
        figure("accuracy"),
        figure("accuracy", "the first") if first else None,
        latency.value if latency else None,
        work.tokens_per_second or None,
        work.weight_bytes or None,
        work.peak_memory or None,
        cost.value if cost else None,
        {"generated": report.log.generated + report.judging.generated, "cached": report.log.cached},
    )
