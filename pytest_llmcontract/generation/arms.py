"""What each mode of arm asks of its model, and whether it asks again."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from pytest_llmcontract.contract.messages import call_turns
from pytest_llmcontract.loading.config import Mode
from pytest_llmcontract.suite.arm import Arm, baseline_arm
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Case, Message, Request, Result

RESAMPLE_TEMPERATURE = 0.8
RETRY_MESSAGE = "That answer is not valid: {reason}\nAnswer again, with only the corrected output."
# A server may pass on nothing of a call that it could not read, and some refuse an empty turn.
_UNREADABLE = "(a call that could not be read)"


@dataclass(frozen=True)
class Attempt:
    """One try at one output."""

    case: Case
    arm: Arm
    sample: int
    messages: list[Message]
    temperature: float
    number: int = 0
    spent: Mapping[str, float | None] = dataclasses.field(default_factory=dict)
    """What the earlier tries took, by the name of the field that holds it."""

    @property
    def is_last(self) -> bool:
        return self.number + 1 == self.arm.attempts

    def request(self, *, trace: bool) -> Request:
        arm, case, constrained = self.arm, self.case, STRATEGIES[self.arm.mode].constrained
        form = arm.contract.form(case.input, case.place)
        request = Request(
            self.messages,
            case.input,
            case.id,
            arm.name.removesuffix(baseline_arm("")),
            self.sample,
            self.number,
            form.constraint if constrained else None,
            arm.engine,
            arm.decoding.max_tokens,
            self.temperature,
            # Not from the arm, so that arms draw the same numbers and differ only where they must.
            seed=int(digest([arm.decoding.seed, case.id, self.sample, self.number])[:8], 16) >> 1,
            trace=trace,
            probabilities="probability" in arm.needs,
        )
        if tools := form.tools:
            return dataclasses.replace(
                request, tools=tools.definitions, tool_choice=tools.choice, parallel=tools.parallel
            )
        return request


class Strategy(Protocol):
    constrained: bool

    def again(self, attempt: Attempt, invalid: Result) -> Attempt | None:
        """How to ask again after an invalid output, if at all."""


@dataclass
class AskOnce:
    constrained: bool = False

    def again(self, attempt: Attempt, invalid: Result) -> None:
        return None


class Resample:
    constrained = False

    def again(self, attempt: Attempt, invalid: Result) -> Attempt:
        return dataclasses.replace(attempt, temperature=attempt.temperature or RESAMPLE_TEMPERATURE)


class Retry:
    constrained = False

    def again(self, attempt: Attempt, invalid: Result) -> Attempt:
        has_tools = attempt.arm.contract.form(attempt.case.input, attempt.case.place).output.has_calls
        complaint = RETRY_MESSAGE.format(reason=invalid.reason)
        turns = [
            Message(
                role="assistant", content=invalid.text or _UNREADABLE * (invalid.outcome == "unparseable" and has_tools)
            ),
            Message(role="user", content=complaint),
        ]
        if invalid.calls not in (None, "[]"):
            # An application answers a bad call with an error as its result. Arguments that are no object have no turn.
            with suppress(ValueError):
                turns = call_turns(
                    invalid.calls or "",
                    f"No call of this turn was run, since one is not valid: {invalid.reason}",
                    f"retry {attempt.number}",
                )
        return dataclasses.replace(attempt, messages=[*attempt.messages, *turns])


STRATEGIES: dict[Mode, Strategy] = {
    "constrained": AskOnce(constrained=True),
    "free": AskOnce(),
    "gold": AskOnce(),
    "resample": Resample(),
    "retry": Retry(),
}


def first_attempts(case: Case, arm: Arm) -> list[Attempt]:
    messages, decoding = arm.messages(case), arm.decoding
    return [Attempt(case, arm, sample, messages, decoding.temperature or 0) for sample in range(decoding.samples)]


def next_attempt(attempt: Attempt, result: Result) -> Attempt | None:
    """None if the result stands."""
    if result.valid or result.outcome == "error" or attempt.is_last:
        return None
    again = STRATEGIES[attempt.arm.mode].again(attempt, result)
    spent = {name: getattr(result, name) for name in ("tokens", "prompt_tokens", "seconds", "cost")}
    return again and dataclasses.replace(again, number=attempt.number + 1, spent=spent)
