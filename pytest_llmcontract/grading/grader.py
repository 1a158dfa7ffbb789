"""The second stage: a batch of generations to their results. Fresh outputs and a baseline's both go through it."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from pytest_llmcontract.contract.comparison.compare import JudgedPair
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.grading.grade import JudgeFailed, grade
from pytest_llmcontract.grading.judge import AskJudge, JudgeAnswer
from pytest_llmcontract.support.usercode import guarded
from pytest_llmcontract.values import Case, Generation, Invalid, Result, UserError


@dataclass(frozen=True)
class PluginMetric:
    score: Callable[[Result], float | None]
    hook: Callable[[], object]
    """The hook that returned it, whose code a lock covers."""


@dataclass(frozen=True)
class Answer:
    """A generation, and whose it is."""

    contract: Contract
    case: Case
    arm: str
    sample: int
    generation: Generation
    attempts: int = 1
    is_last: bool = True
    """Whether it stands even if it is invalid."""


@dataclass(frozen=True)
class Grader:
    metrics: Mapping[str, PluginMetric] = field(default_factory=dict)
    clusters: Mapping[str, str] = field(default_factory=dict)
    arrays: Collection[str] = ()
    """The pointers at which items are counted."""

    def grade(self, answers: Sequence[Answer], ask: AskJudge | None = None) -> list[Result]:
        """An output that needs the judge is graded again once its pairs have gone to it, with all the others'."""
        results: dict[int, Result] = {}
        known: Mapping[JudgedPair, JudgeAnswer] = {}
        while len(results) < len(answers):
            wanted: list[JudgedPair] = []
            for index, answer in enumerate(answers):
                if index not in results:
                    before = len(wanted)
                    verdicts = partial(_look_up, known, wanted)
                    result = grade(
                        answer.contract,
                        answer.case,
                        answer.generation,
                        answer.arm,
                        answer.sample,
                        verdicts,
                        self.arrays,
                    )
                    if len(wanted) == before:
                        results[index] = self._completed(answer, result)
            if wanted:
                assert ask
                known = ask(wanted)
        return [results[index] for index in range(len(answers))]

    def _completed(self, answer: Answer, result: Result) -> Result:
        if result.without_threshold:
            result = dataclasses.replace(result, without_threshold=self._completed(answer, result.without_threshold))
        if answer.attempts > 1 or answer.case.id in self.clusters:
            result = dataclasses.replace(result, attempts=answer.attempts, cluster=self.clusters.get(answer.case.id))
        if not self.metrics or result.outcome == "error" or not (result.valid or answer.is_last):
            return result
        try:
            return dataclasses.replace(result, measures={name: self._measure(name, result) for name in self.metrics})
        except (UserError, Invalid) as error:
            return dataclasses.replace(result, outcome="error", reason=str(error))

    def _measure(self, name: str, result: Result) -> float | None:
        with guarded(f'the metric "{name}"', None):
            score = self.metrics[name].score(result)
            if score is not None and (isinstance(score, str) or not math.isfinite(score)):
                raise UserError(f'the metric "{name}" returned {score!r:.80}, not a finite number or None')
            return None if score is None else float(score)


def _look_up(known: Mapping[JudgedPair, JudgeAnswer], wanted: list[JudgedPair], pair: JudgedPair) -> bool:
    if pair not in known:
        wanted.append(pair)
    if isinstance(verdict := known.get(pair, False), JudgeFailed):
        raise verdict.with_traceback(None)
    return verdict
