"""Takes some cases through both stages, as often as their arms ask again."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_llmcontract.generation.arms import Attempt, first_attempts, next_attempt
from pytest_llmcontract.generation.generator import GenerationLog, Generator, GetDecoder
from pytest_llmcontract.grading.grader import Answer, Grader
from pytest_llmcontract.grading.judge import AskJudge
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.values import Case, Generation, Json, Result


@dataclass
class BatchResults:
    results: list[Result] = field(default_factory=list)
    log: GenerationLog = field(default_factory=GenerationLog)
    unlocked_files: list[str] = field(default_factory=list)
    """What grading has read so far, and the suite's lock does not cover."""


def run_batch(
    wanted: Sequence[tuple[Case, Arm]],
    generator: Generator,
    grader: Grader,
    decoders: GetDecoder,
    title: str,
    ask_judge: AskJudge | None = None,
) -> BatchResults:
    batch = BatchResults()
    attempts = [attempt for case, arm in wanted for attempt in first_attempts(case, arm)]
    while attempts:
        generations = generator.generate(attempts, decoders, batch.log, title)
        results = grader.grade(list(map(_answer, attempts, generations)), ask_judge)
        following = list(map(next_attempt, attempts, results))
        batch.results += [result for result, again in zip(results, following, strict=True) if again is None]
        attempts = list(filter(None, following))
    return batch


def _answer(attempt: Attempt, generation: Generation) -> Answer:
    for name, before in attempt.spent.items():
        now = getattr(generation, name)
        total: Json = None if now is None or before is None else now + before
        generation = dataclasses.replace(generation, **{name: total})
    arm = attempt.arm
    return Answer(arm.contract, attempt.case, arm.name, attempt.sample, generation, attempt.number + 1, attempt.is_last)
