"""How often a judge is wrong on pairs with a known answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from pytest_llmcontract.contract.comparison.compare import JudgedPair
from pytest_llmcontract.grading.judge import AskJudge, JudgeAnswer
from pytest_llmcontract.suite.judge_settings import JudgeCheck, JudgeSettings


@dataclass(frozen=True)
class JudgeErrors:
    """On one question."""

    question: str
    wrong_pairs: int
    accepted: Sequence[JudgeCheck]
    """Wrong pairs that it accepted."""
    right_pairs: int
    refused: Sequence[JudgeCheck]

    def holds(self, max_error: float) -> bool:
        most = Fraction(repr(max_error))
        return len(self.accepted) <= most * self.wrong_pairs and len(self.refused) <= most * self.right_pairs


def measure_judge(judge: JudgeSettings, ask: AskJudge) -> list[JudgeErrors]:
    """Raises JudgeFailed. Equal values never reach a judge, so they say nothing of it."""
    checks = [check for check in judge.checks if check.reaches_the_judge]
    verdicts = ask(check.pair for check in checks)
    questions = dict.fromkeys(check.pair.question for check in checks)
    return [_errors([check for check in checks if check.pair.question == each], verdicts) for each in questions]


def _errors(checks: Sequence[JudgeCheck], verdicts: Mapping[JudgedPair, JudgeAnswer]) -> JudgeErrors:
    for check in checks:
        if not isinstance(failure := verdicts[check.pair], bool):
            raise check.place.error(str(failure))
    wrong, right = ([check for check in checks if check.answer is answer] for answer in (False, True))
    accepted, refused = ([check for check in side if verdicts[check.pair] != check.answer] for side in (wrong, right))
    return JudgeErrors(checks[0].pair.question, len(wrong), accepted, len(right), refused)
