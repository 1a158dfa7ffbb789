"""Finds out which of the standard parameters a server refuses, and sends calls without them."""

import dataclasses
import re
import threading
from collections.abc import Collection, Sequence

from pytest_llmcontract.decoding.backends.remote.endpoint import BadRequest, Call, Send
from pytest_llmcontract.decoding.replies import Reply

# The least missed comes first: of "temperature and top_p cannot both be set", top_p is the one to go.
PARAMETERS = ("top_logprobs", "logprobs", "top_p", "seed", "max_tokens", "temperature")

_FEW_TOKENS = 16
_CHANGES = {
    "top_logprobs": "it was left out, and the probabilities are the server's own, unadjusted",
    "logprobs": "there are no probabilities",
    "top_p": "it was left out",
    "seed": "it was left out, and a sampled answer cannot be repeated",
    "max_tokens": "max_completion_tokens was sent instead",
    "temperature": "the model ran at its default temperature, and answers may differ from run to run",
}


class ParameterAdapter:
    """An error's wording only gives suspects. A parameter is changed once trial calls show that this is the cure."""

    def __init__(self, send: Send, adaptable: Sequence[str]) -> None:
        self._send = send
        self._adaptable = adaptable
        self._lock = threading.Lock()
        self._refused: dict[tuple[float | None, int, bool], tuple[str, ...] | BadRequest] = {}
        """By temperature, token limit and whether it asks for logprobs, since a server may refuse some values only."""

    def send(self, call: Call) -> Reply:
        settings = (call.sampling.get("temperature"), call.max_tokens, "logprobs" in call.sampling)
        known = self._refused.get(settings, ())
        refused = () if isinstance(known, BadRequest) else known
        try:
            return self._send_without(refused, call)
        except BadRequest as error:
            if refused or not self._suspects(error):
                raise
            with self._lock:
                if settings not in self._refused:
                    self._refused[settings] = self._find_refused(call.greeting())
            if isinstance(found := self._refused[settings], BadRequest):
                raise BadRequest(str(found), found.status) from None
            if not found:
                raise
        return self._send_without(found, call)

    def _find_refused(self, greeting: Call) -> tuple[str, ...] | BadRequest:
        changed: list[str] = []
        first = error = self._refusal(changed, greeting)
        while first and error:
            if not (suspects := [name for name in self._suspects(error) if name not in changed]):
                later = f". With {', '.join(changed)} changed: {error}" if changed and str(error) != str(first) else ""
                return BadRequest(
                    f"{first}{later}. To change a request field, set it in the model's extra_body (null removes it)",
                    first.status,
                )
            changed.append(suspects[0])
            error = self._refusal(changed, greeting)
        # An error that quotes the whole request names innocent parameters too.
        for name in changed[:-1]:
            if not self._refusal(others := [each for each in changed if each != name], greeting):
                changed = others
        if first and "max_tokens" in changed:
            # If only the number is too large, another name might be ignored, and leave the reply with no limit.
            short = dataclasses.replace(greeting, max_tokens=_FEW_TOKENS)
            if not self._refusal([name for name in changed if name != "max_tokens"], short):
                return first
        return tuple(changed)

    def _suspects(self, error: BadRequest) -> list[str]:
        text = str(error)
        return [name for name in self._adaptable if re.search(rf"(?i)\b{name.replace('_', '[_ -]?')}\b", text)]

    def _refusal(self, changed: Collection[str], call: Call) -> BadRequest | None:
        try:
            self._send_without(changed, call)
        except BadRequest as error:
            return error
        return None

    def _send_without(self, refused: Collection[str], call: Call) -> Reply:
        # Servers refuse top_logprobs without logprobs.
        sampling = {k: v for k, v in call.sampling.items() if not {k, k.replace("top_log", "log")} & set(refused)}
        call = dataclasses.replace(call, sampling=sampling)
        if "max_tokens" in refused:
            call = dataclasses.replace(call, limit_name="max_completion_tokens")
        reply = self._send(call)
        notes = [f"the server refuses {name}, so {_CHANGES[name]}" for name in PARAMETERS if name in refused]
        if notes:
            notes[-1] += " (to change a request field, set it in the model's extra_body, where null removes it)"
        return dataclasses.replace(reply, notes=(*reply.notes, *notes))
