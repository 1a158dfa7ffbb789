"""Asks Ollama's own API whether a call fitted the context, which its OpenAI-compatible one never says.

Past the context, Ollama drops the oldest turns, then cuts what is left, and forgets the prompt's start as it answers.
"""

from pytest_llmcontract.decoding.backends.remote.endpoint import BadRequest, Call, CallFailed, Refused
from pytest_llmcontract.decoding.backends.remote.server_client import Client
from pytest_llmcontract.decoding.replies import Reply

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
        earlier = [turn["content"] for turn in call.messages[:-1] if turn["role"] != "system"]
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
        body = {"model": self._name, "messages": call.messages, "stream": False, "options": {"num_predict": 1}}
        try:
            self._client.request("POST", "../api/chat", body | {"truncate": False})
        except Refused as error:
            # The same messages were just served, so a 400 can only be for their length.
            return isinstance(error, BadRequest)
        return False
