"""What Ollama's OpenAI-compatible API never says: whether a call fitted the context, and that a tool call was dropped.

Past the context, Ollama drops the oldest turns, then cuts what is left, and forgets the prompt's start as it answers.
"""

import dataclasses

from pytest_llmcontract.decoding.backends.remote.endpoint import BadRequest, Call, CallFailed, Refused, turn_text
from pytest_llmcontract.decoding.backends.remote.server_client import Client
from pytest_llmcontract.decoding.backends.remote.wire_json import read_json
from pytest_llmcontract.decoding.replies import Finish, Reply
from pytest_llmcontract.values import Json, Message

OLLAMA_FINGERPRINT = "fp_ollama"

_TOKENS_AROUND_A_TURN = 16
_CURE = "Raise OLLAMA_CONTEXT_LENGTH on the server, or num_ctx in the Modelfile"


class OllamaContext:
    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name
        self._length: int | None = None
        self._is_reachable = False

    def overflow(self, call: Call, reply: Reply) -> str | None:
        length = self._length = self._length or self._loaded_length()
        read, written = reply.prompt_tokens or 0, reply.completion_tokens or 0
        if length and read >= length:
            return f"the server cut the prompt to its context of {length:,} tokens. {_CURE}"
        if length and read + written > length:
            return (
                f"the server cut the prompt while it answered: {read:,} tokens of prompt and {written:,} of reply "
                f"do not fit its context of {length:,}. {_CURE}"
            )
        # A token is at least a byte, so this is the most that dropped turns could have held.
        earlier = [turn_text(turn) for turn in call.messages[:-1] if turn["role"] != "system"]
        droppable = sum(len(text.encode(errors="replace")) + _TOKENS_AROUND_A_TURN for text in earlier)
        may_have_dropped = droppable and read + droppable > (length or 0)
        if may_have_dropped and self._is_reachable and self._is_too_long(call):
            return f"the server cut the prompt: it dropped the first turns to fit its context. {_CURE}"
        return None

    def _loaded_length(self) -> int | None:
        try:
            listing = self._client.request("GET", "../api/ps")
        except CallFailed:
            # A proxy may pass on the OpenAI-compatible API alone. The check for any server still applies.
            return None
        self._is_reachable = True
        models = listing.get("models") if isinstance(listing, dict) else None
        names = (self._name.lower(), f"{self._name}:latest".lower())
        for model in models if isinstance(models, list) else ():
            if isinstance(model, dict) and str(model.get("name")).lower() in names:
                length = model.get("context_length")
                return length if isinstance(length, int) else None
        return None

    def _is_too_long(self, call: Call) -> bool:
        messages = [_in_own_form(turn) for turn in call.messages]
        body = {"model": self._name, "messages": messages, "stream": False, "options": {"num_predict": 1}}
        body |= {"tools": call.tools.definitions()} if call.tools else {}
        try:
            self._client.request("POST", "../api/chat", body | {"truncate": False})
        except Refused as error:
            # The same messages were just served, so a 400 can only be for their length.
            return isinstance(error, BadRequest)
        return False


def with_what_ollama_hides(reply: Reply) -> Reply:
    """For the reply to a request with tools."""
    reply = dataclasses.replace(reply, ignores_strict=True)
    is_empty = reply.is_blank and not (reply.calls or reply.thinking)
    if is_empty and reply.wrote_something and reply.finish is Finish.STOP:
        return dataclasses.replace(reply, broken_call=reply.transcript or "it gave back none of what the model wrote")
    return reply


def _in_own_form(turn: Message) -> Json:
    """Ollama's own API refuses arguments as text."""
    functions = [call["function"] for call in turn.get("tool_calls", ())]
    calls = [{"function": {"name": each["name"], "arguments": read_json(each["arguments"])}} for each in functions]
    return {**turn, "tool_calls": calls} if calls else turn
