"""A recorded run to compare with. It keeps outputs, not scores, and is graded again by today's exam."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.gates.baseline_file import FORMAT, BaselineFile, Header, Row, read_file, write_file
from pytest_llmcontract.gates.estimates import case_scores
from pytest_llmcontract.gates.metrics import METRICS
from pytest_llmcontract.generation.conditions import conditions
from pytest_llmcontract.generation.prompt_outline import prompt_outline
from pytest_llmcontract.grading.certainty import NO_PROBABILITY
from pytest_llmcontract.grading.grader import Answer, Grader
from pytest_llmcontract.grading.judge import AskJudge
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.suite.arm import BASELINE, Arm, baseline_arm
from pytest_llmcontract.suite.cases import input_digest
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Case, Generation, Json, Outcome, Place, Result, UserError

_RECORDED_WITHOUT = (
    "abstain.below needs probabilities, and the baseline was recorded without them. Run the old model now with "
    "--llm-baseline MODEL, or record the baseline again with --llm-update-baseline --llm-reason TEXT."
)

Sample = tuple[str, int]
"""A case's ID, and a sample's number."""


@dataclass(frozen=True)
class Baseline:
    exists: bool = False
    results: Sequence[Result] = ()
    """A case whose input has changed since is left out."""
    conditions: Mapping[str, Json] = field(default_factory=dict)
    outdated: frozenset[Sample] = frozenset()
    """Valid when they were recorded, and invalid today."""
    doubtful: frozenset[Sample] = frozenset()
    """Invalid today, in a file that does not say what they were."""
    departed: Sequence[str] = ()
    """Its cases that are no longer in the suite."""
    below: float | None = None
    """The threshold that it was recorded under."""
    prompt: Mapping[str, str] = field(default_factory=dict)
    """The outline of the prompt that it was recorded with, if the file holds that."""
    reason: str | None = None
    """The --llm-reason that it was recorded with."""

    def at_best(self, today: Sequence[Result]) -> list[Result]:
        """With each doubtful output taken as right, unless today's model wrote the same."""
        texts = {(result.case, result.sample): result.text for result in today}
        return [
            as_right(result)
            if (key := (result.case, result.sample)) in self.doubtful and texts.get(key) != result.text
            else result
            for result in self.results
        ]


def as_right(result: Result) -> Result:
    outcome: Outcome = "correct" if result.graded else "ungraded"
    return dataclasses.replace(
        result, outcome=outcome, recoverable=True, mismatches=(), abstained=bool(result.should_abstain)
    )


def baseline_path(suite: Suite) -> Path:
    return suite.beside(".baseline.jsonl")


def recorded_arms(suite: Suite) -> list[Arm]:
    compared = {gate.arm for gate in suite.gates.values() if gate.versus == BASELINE}
    return [arm for arm in suite.arms.values() if arm is suite.tested or arm.name in compared]


def read_baseline(suite: Suite, arm: Arm, grader: Grader, ask_judge: AskJudge | None) -> Baseline:
    path = baseline_path(suite)
    if not path.exists():
        return Baseline()
    stored = read_file(path)
    header = stored.header
    # The arm under test is compared with the one that was under test, whatever each is called.
    name = arm.name if arm.name in header.arms or arm is not suite.tested else next(iter(header.arms), "")
    own = [row for row in stored.rows if row.arm == name]
    rows = [row for row in own if row.case in suite.by_id and row.input == input_digest(suite.by_id[row.case].input)]
    contract = dataclasses.replace(arm.contract, align=Node(header.align.get(name), Place(path, 1)))
    answers = [
        Answer(contract, case, baseline_arm(arm.name), row.sample, _generation(row, contract, case), row.attempts)
        for row, case in ((row, suite.by_id[row.case]) for row in rows)
    ]
    # A plugin's metric may read the model's own text, which a rewritten arm has lost.
    grader = dataclasses.replace(grader, metrics={}) if name in header.rewritten else grader
    try:
        results = list(map(_with_refusal, grader.grade(answers, ask_judge), rows))
    except UserError as error:
        raise UserError(
            f"the align rules that the baseline was recorded with do not fit the current contract: {error}"
        ) from None
    invalid = [(row, result) for row, result in zip(rows, results, strict=True) if not result.valid]
    return Baseline(
        True,
        results,
        _conditions(header.arms.get(name, {}), rows, suite, arm),
        frozenset((row.case, row.sample) for row, result in invalid if row.valid and result.outcome != "error"),
        frozenset((row.case, row.sample) for row, r in invalid if row.valid is None and r.outcome == "invalid"),
        list(dict.fromkeys(row.case for row in own if row.case not in suite.by_id)),
        header.below.get(name),
        header.prompts.get(name, {}),
        header.reason,
    )


def _conditions(stored: Mapping[str, Json], rows: Sequence[Row], suite: Suite, arm: Arm) -> Mapping[str, Json]:
    """The prompt has changed if, and only if, a case that both runs have is now asked in other words."""
    if not (stored and rows and all(row.prompt for row in rows)):
        return stored
    today = conditions(arm, {})["prompt"]
    if all(row.prompt == _prompt_digest(arm, suite.by_id[row.case]) for row in rows):
        return {**stored, "prompt": today}
    return {**stored, "prompt": digest([row.prompt for row in rows])[:16]} if stored.get("prompt") == today else stored


def _prompt_digest(arm: Arm, case: Case) -> str:
    tools = arm.contract.form(case.input, case.place).tools
    return digest([arm.messages(case), tools and tools.definitions])[:12]


def _generation(row: Row, contract: Contract, case: Case) -> Generation:
    unreadable = row.unreadable
    if row.calls is None and not unreadable and contract.form(case.input, case.place).output.has_calls:
        # Read as words, every one of them would be a valid reply with no call.
        unreadable = "it was recorded under a contract with no tools"
    return Generation(
        row.text,
        row.truncated,
        tokens=row.tokens,
        thinking=row.thinking,
        calls=row.calls,
        unreadable=unreadable,
        probability=row.probability,
        probabilities=row.probabilities,
        overridden=row.overridden,
        prompt_tokens=row.prompt_tokens,
        cost=row.cost,
    )


def _with_refusal(result: Result, row: Row) -> Result:
    if result.reason == NO_PROBABILITY:
        return dataclasses.replace(result, reason=_RECORDED_WITHOUT)
    if row.refused is None:
        return result
    return dataclasses.replace(result, outcome="invalid", reason=row.refused, abstained=False, label=None)


def write_baseline(
    suite: Suite, results: Sequence[Result], by_arm: Mapping[str, dict[str, Json]], reason: str | None
) -> None:
    arms = {arm.name: arm for arm in recorded_arms(suite)}
    kept = sorted(
        (r for r in results if r.arm in arms and r.outcome != "error"), key=lambda r: (r.case, r.arm, r.sample)
    )
    header = Header(
        format=FORMAT,
        outputs=len(kept),
        reason=reason,
        arms={name: by_arm[name] for name in arms},
        align={name: arm.contract.align.value for name, arm in arms.items() if arm.contract.align.value},
        below={name: arm.contract.below for name, arm in arms.items() if arm.contract.below},
        prompts={name: prompt_outline(arm, suite.cases) for name, arm in arms.items()},
    )
    write_file(baseline_path(suite), BaselineFile(header, [_row(suite, result) for result in kept]))


def _row(suite: Suite, result: Result) -> Row:
    case, arm = suite.by_id[result.case], suite.arms[result.arm]
    form = arm.contract.form(case.input, case.place)
    return Row.model_construct(
        case=result.case,
        arm=result.arm,
        sample=result.sample,
        input=input_digest(case.input),
        text=result.text,
        valid=result.valid,
        truncated=result.outcome == "truncated",
        tokens=result.tokens,
        attempts=result.attempts,
        thinking=result.thinking,
        prompt=_prompt_digest(arm, case),
        calls=result.calls,
        unreadable=result.reason if form.output.has_calls and result.outcome == "unparseable" else None,
        probability=result.probability,
        probabilities={form.other_pointer(at, to_model=True): p for at, p in result.probabilities.items() if at}
        or None,
        overridden=result.overridden,
        prompt_tokens=result.prompt_tokens,
        cost=result.cost,
    )


def accuracy_fell(now: Sequence[Result], before: Sequence[Result]) -> bool:
    mine, theirs = (
        case_scores((r for r in side if r.role == "counted"), METRICS["accuracy"].scorer) for side in (now, before)
    )
    return sum(score - theirs[case] for case, score in mine.items() if case in theirs) < 0
