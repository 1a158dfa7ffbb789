"""Replies that arrive whole, as text or as calls, and whether one is an answer that may be scored."""

import dataclasses
import enum
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_llmcontract.decoding.probabilities import ScoredToken
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.languages.tool_calls import unfinished_thought
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Generation, Json, Reasoning, Tool

# A model that says nothing still writes its end token, which a server may count.
_TOKENS_OF_SILENCE = 2


class Finish(enum.Enum):
    """Why a reply ended."""

    STOP = enum.auto()
    LENGTH = enum.auto()
    FILTERED = enum.auto()
    TOOL_CALL = enum.auto()
    FAILED = enum.auto()
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class WrittenCall:
    """A tool call whose arguments have not been read yet."""

    name: str
    arguments: str


class TokenChoice(NamedTuple):
    taken: ScoredToken
    likeliest: tuple[ScoredToken, ...]
    """The best few at that place, which may include the one taken."""


@dataclass(frozen=True)
class Reply:
    """What a server or a hosted model sent back."""

    text: str | None
    """None where the reply has no content at all."""
    finish: Finish = Finish.STOP
    finish_name: str = ""
    """The server's own word for `finish`."""
    thinking: str | None = None
    refusal: str | None = None
    other_fields: tuple[str, ...] = ()
    """The fields other than the content in which the model wrote something."""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    served_model: str | None = None
    fingerprint: str | None = None
    notes: tuple[str, ...] = ()
    calls: tuple[WrittenCall, ...] = ()
    broken_call: str | None = None
    """What the server said of a call that it could not read."""
    transcript: str | None = None
    """All that the model wrote, before the server took the calls out, where the server tells."""
    ignores_strict: bool = False
    """Whether it is known that nothing kept the calls to their tools' schemas."""
    logprobs: tuple[TokenChoice, ...] = ()
    seconds: float | None = None
    hidden_tokens: int = 0
    """Thinking that is paid for, and that a server such as xAI's leaves out of `completion_tokens`."""

    @property
    def is_blank(self) -> bool:
        return not (self.text or "").strip()

    @property
    def wrote_something(self) -> bool:
        return (self.completion_tokens or 0) > _TOKENS_OF_SILENCE

    def writings(self) -> list[str]:
        """Each text that holds a part of the answer."""
        in_calls = [text for call in self.calls for text in (call.name, call.arguments)]
        return [text for text in (self.text, *in_calls, self.broken_call) if text]

    def problem(self) -> str | None:
        """Why this says nothing about the model's skill. It may quote the server."""
        if self.refusal:
            return f"the reply is a refusal (content_filter), not an answer: {self.refusal}"
        if self.finish is Finish.FILTERED:
            own_word = f": {self.finish_name}" if self.finish_name not in ("", "content_filter") else ""
            return f"a content filter stopped the reply (content_filter{own_word})"
        if self.finish is Finish.TOOL_CALL:
            return "the answer went to tool_calls, not to the reply's content"
        if self.finish in (Finish.FAILED, Finish.UNKNOWN):
            return f'the reply\'s finish reason is "{self.finish_name}", so it may be incomplete'
        if not self.is_blank or self.finish is Finish.LENGTH:
            return None
        if self.other_fields:
            return f"the reply has no content: the answer went to {' and '.join(self.other_fields)}"
        if self.text is None:
            return "the reply has no content: it is null or missing"
        if not self.text and self.wrote_something:
            return f"the reply has no content, though the model wrote {self.completion_tokens:,} tokens"
        return None

    def generation(self, reasoning: Reasoning | None) -> Generation:
        whole = Generation(
            self.text or "",
            truncated=self.finish is Finish.LENGTH,
            tokens=None if self.completion_tokens is None else self.completion_tokens + self.hidden_tokens,
            thinking=self.thinking,
            served_model=self.served_model,
            prompt_tokens=self.prompt_tokens,
            seconds=self.seconds,
        )
        return split_thinking(whole, reasoning)


def with_calls(generation: Generation, calls: Sequence[WrittenCall], tools: Sequence[Tool]) -> Generation:
    """Whether each call fits a tool is for the contract to judge. Here it only has to be readable."""
    if cause := None if calls else unfinished_thought(generation.text):
        return dataclasses.replace(generation, unreadable=cause)
    try:
        read = [{"name": call.name, "arguments": _arguments(call, tools)} for call in calls]
    except ValueError as fault:
        return dataclasses.replace(generation, unreadable=str(fault))
    return dataclasses.replace(generation, calls=jsontext.dumps(read))


def _arguments(call: WrittenCall, tools: Sequence[Tool]) -> Json:
    if not call.name:
        raise ValueError(f"a call names no tool: {clip(call.arguments, 80)}")
    schema = next((tool["function"]["parameters"] for tool in tools if tool["function"]["name"] == call.name), {})
    if not call.arguments.strip() and not schema.get("properties"):
        return {}
    what = f"the arguments of {clip(call.name, 80)}"
    try:
        arguments = jsontext.loads(call.arguments)
    except ValueError as fault:
        raise ValueError(f"{what} are not JSON ({fault}): {clip(call.arguments, 80)}") from None
    if not isinstance(arguments, dict):
        raise ValueError(f"{what} are not an object: {clip(call.arguments, 80)}")
    return arguments


def split_thinking(generation: Generation, reasoning: Reasoning | None) -> Generation:
    """With no marker the whole text is the answer: most servers take the thinking out themselves."""
    if reasoning is None:
        return generation
    thinking, ended, answer = generation.text.partition(reasoning.end)
    if ended and not _is_json(generation.text):
        return dataclasses.replace(generation, text=answer.lstrip(), thinking=thinking)
    if not ended and thinking.lstrip().startswith(reasoning.end.strip().replace("/", "", 1) or reasoning.end):
        error = None if generation.truncated else f"the reply is all thinking, with no {reasoning.end} and no answer"
        return dataclasses.replace(generation, text="", thinking=thinking, error=error)
    return generation


def _is_json(text: str) -> bool:
    """Then an end marker in it is only part of a string."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
