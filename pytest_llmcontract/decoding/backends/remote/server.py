"""The server back end: any OpenAI-compatible chat endpoint."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence

from pytest_llmcontract.decoding.backends import Resources
from pytest_llmcontract.decoding.backends.remote.caller import Caller
from pytest_llmcontract.decoding.backends.remote.endpoint import Call, CallFailed, Format, ServerSettings, Transient
from pytest_llmcontract.decoding.backends.remote.parameters import PARAMETERS
from pytest_llmcontract.decoding.backends.remote.server_client import CHAT, Client
from pytest_llmcontract.decoding.backends.remote.server_formats import (
    STRICT_FORMS,
    request_fields,
    server_formats,
    tool_fields,
)
from pytest_llmcontract.decoding.backends.remote.server_ollama import (
    OLLAMA_FINGERPRINT,
    OllamaContext,
    with_what_ollama_hides,
)
from pytest_llmcontract.decoding.backends.remote.server_replies import NotACompletion, failed_call, read_completion
from pytest_llmcontract.decoding.replies import Reply
from pytest_llmcontract.languages.strict_schema import SentSchema
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Constraint, Generation, Json, Model, Request


class ServerDecoder:
    def __init__(self, model: Model, resources: Resources) -> None:
        self._settings = ServerSettings.of(model)
        self._client = Client(self._settings)
        endpoint = _ChatEndpoint(self._settings, self._client)
        self._caller = Caller(endpoint, self._client.secrets, model.reasoning, resources.batch)

    def describe(self) -> Mapping[str, Json]:
        return {"backend": "server", "url": self._client.public_url, "revision": self._settings.cache_version}

    def cache_key(self, request: Request) -> str | None:
        model = self._settings
        if model.cache_version is None:
            return None
        settings = [
            model.url,
            model.name,
            model.cache_version,
            model.extra_body,
            model.template_args,
            repr(model.reasoning),
        ]
        return digest([settings, request.sampling(), request.sample])

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Generation]]:
        return self._caller.generate(requests)

    def close(self) -> None:
        self._caller.close()


class _ChatEndpoint:
    def __init__(self, settings: ServerSettings, client: Client) -> None:
        self._settings, self._client = settings, client
        self._ollama = OllamaContext(client, settings.name)
        # What the suite sets itself is never changed for it.
        self.adaptable: Sequence[str] = [name for name in PARAMETERS if name not in settings.extra_body]
        self.strict_forms: Sequence[Callable[[Json], SentSchema]] = STRICT_FORMS
        self._is_ollama = False

    def formats(self, constraint: Constraint) -> Sequence[Format]:
        return server_formats(constraint)

    def send(self, call: Call) -> Reply:
        if call.tools is None:
            return self._complete(call, {})
        self._settings.refuse_own_tools()
        # Ollama drops a call that it cannot read. Its log probabilities still have each token that the model wrote.
        asks_for_tokens = self._is_ollama
        try:
            reply = self._complete(call, tool_fields(call.tools) | ({"logprobs": True} if asks_for_tokens else {}))
        except CallFailed as error:
            if failed := failed_call(error.body, call.tools.names):
                return failed
            raise
        if reply.fingerprint != OLLAMA_FINGERPRINT:
            return dataclasses.replace(reply, transcript=None)
        self._is_ollama = True
        return with_what_ollama_hides(reply) if asks_for_tokens else self.send(call)

    def _complete(self, call: Call, about_tools: Mapping[str, Json]) -> Reply:
        model = self._settings
        body = {
            "model": model.name,
            "messages": call.messages,
            call.limit_name: call.max_tokens,
            **call.sampling,
            **({"chat_template_kwargs": model.template_args} if model.template_args else {}),
            **about_tools,
            **model.extra_body,
            **(request_fields(call.format) if call.format else {}),
        }
        reply = self._client.request("POST", CHAT, {key: value for key, value in body.items() if value is not None})
        try:
            return read_completion(reply)
        except NotACompletion:
            said = self._client.secrets.quote(json.dumps(reply), 160)
            raise Transient(f"{self._client.public_url}: the reply is not a chat completion: {said}") from None

    def overflow(self, call: Call, reply: Reply) -> str | None:
        return self._ollama.overflow(call, reply) if reply.fingerprint == OLLAMA_FINGERPRINT else None

    def close(self) -> None:
        self._client.close()
