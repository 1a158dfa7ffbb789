"""Notices from its token counts that a server has cut a prompt without saying so."""

import dataclasses
import json
import threading

from pytest_llmcontract.decoding.backends.remote.endpoint import Call, Refused, Send, turn_text
from pytest_llmcontract.decoding.replies import Reply
from pytest_llmcontract.values import Message

# No long text has this many characters to a token.
_CHARACTERS_PER_TOKEN = 16
_LONG_PROMPT = 8_000
# A token is at least a byte, and no default context is this small.
_SURELY_FITS = 1_024
_PADDING = " one two three four"
_FEW_TOKENS = 16
_RATIO_SLACK = 1.1
_CURE = "Give the model a longer context on the server, or shorten the prompt"


class CutPromptCheck:
    """A prompt that was read whole counts more tokens when words are added to it. One that was cut counts the same.

    That takes another call, so it is made only for a prompt that goes beyond all those already shown to be whole.
    """

    def __init__(self, send: Send) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._most_tokens = self._most_bytes = 0
        self._most_bytes_per_token = 0.0
        self._counts_are_real: bool | None = None

    def problem(self, call: Call, reply: Reply) -> str | None:
        if not (tokens := reply.prompt_tokens):
            return None
        characters = _characters(call.messages)
        too_few = characters > max(_LONG_PROMPT, tokens * _CHARACTERS_PER_TOKEN)
        if too_few or self._stops_counting(call, tokens):
            return f"the server cut the prompt: it read only {tokens:,} tokens of {characters:,} characters. {_CURE}"
        return None

    def note(self, call: Call, reply: Reply) -> str | None:
        unchecked = not reply.prompt_tokens or self._counts_are_real is False
        if unchecked and _characters(call.messages) > _LONG_PROMPT:
            return (
                "the server does not count a prompt's tokens, "
                "so there is no way to check that it did not cut long prompts"
            )
        return None

    def _stops_counting(self, call: Call, tokens: int) -> bool:
        size = sum(len(turn_text(turn).encode(errors="replace")) for turn in call.messages)
        size += len(json.dumps(call.tools.definitions())) if call.tools else 0
        if not self._is_in_doubt(size, tokens):
            return False
        with self._lock:
            if not self._is_in_doubt(size, tokens):
                return False
            if self._count(_padded(call)) == tokens:
                if self._counts_are_real is None:
                    greeting = call.greeting(call.format)
                    short, longer = self._count(greeting), self._count(_padded(greeting))
                    self._counts_are_real = short is None or short != longer
                return self._counts_are_real
            self._most_tokens = max(self._most_tokens, tokens)
            self._most_bytes = max(self._most_bytes, size)
            self._most_bytes_per_token = max(self._most_bytes_per_token, size / tokens)
            return False

    def _is_in_doubt(self, size: int, tokens: int) -> bool:
        if size <= _SURELY_FITS or self._counts_are_real is False:
            return False
        thinner = size / tokens > self._most_bytes_per_token * _RATIO_SLACK
        return tokens > self._most_tokens or size > self._most_bytes or thinner

    def _count(self, call: Call) -> int | None:
        try:
            return self._send(dataclasses.replace(call, max_tokens=min(call.max_tokens, _FEW_TOKENS))).prompt_tokens
        except Refused:
            # A server that refuses a longer prompt is not one that cuts it.
            return None


def _characters(messages: list[Message]) -> int:
    """A run of spaces counts as one, since it may be one token."""
    return sum(len(" ".join(turn_text(turn).split())) for turn in messages)


def _padded(call: Call) -> Call:
    """The words go into the oldest turn but the system's, which is the first that a server drops.

    A turn that calls tools is passed over, since many templates leave its words out.
    """
    messages = list(call.messages)
    oldest = next((n for n, turn in enumerate(messages) if turn["role"] != "system" and not turn.get("tool_calls")), 0)
    messages[oldest] = {**messages[oldest], "content": messages[oldest]["content"] + _PADDING}
    return dataclasses.replace(call, messages=messages)
