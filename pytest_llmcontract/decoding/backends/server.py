"""The server back end: any OpenAI-compatible chat endpoint."""

import json
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from pytest_llmcontract.decoding.backends import Resources
from pytest_llmcontract.decoding.backends.server_client import Client, Refused, ServerSettings, Unavailable
from pytest_llmcontract.decoding.replies import split_thinking
from pytest_llmcontract.languages import gbnf
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Constraint, Generation, Json, Model, Request, UserError

Dialect: TypeAlias = Callable[[Constraint], dict[str, Json]]

_DEFAULT_BATCH = 8
_FAILURES_IN_A_ROW = 8
# No text has this many characters to a token, so a count below it means that the server cut the prompt.
_CHARACTERS_PER_TOKEN = 16
_PROBE = "zq7xkv4"


def _response_format(constraint: Constraint) -> dict[str, Json]:
    return {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": constraint.value},
        }
    }


def _strict_response_format(constraint: Constraint) -> dict[str, Json]:
    fields = _response_format(constraint)
    fields["response_format"]["json_schema"]["strict"] = True
    return fields


def _grammar(constraint: Constraint) -> str:
    return gbnf.choices(constraint.value) if constraint.kind == "choices" else gbnf.portable(constraint.source)


_GRAMMAR_DIALECTS: dict[str, Dialect] = {
    "structured_outputs.grammar": lambda constraint: {"structured_outputs": {"grammar": _grammar(constraint)}},
    "ebnf": lambda constraint: {"ebnf": _grammar(constraint)},
    "grammar": lambda constraint: {"grammar": _grammar(constraint)},
}
_DIALECTS: dict[str, dict[str, Dialect]] = {
    "schema": {"response_format": _response_format, "response_format, strict": _strict_response_format},
    "regex": {
        "structured_outputs.regex": lambda constraint: {"structured_outputs": {"regex": constraint.source}},
        "regex": lambda constraint: {"regex": constraint.source},
    },
    "grammar": _GRAMMAR_DIALECTS,
    "choices": _GRAMMAR_DIALECTS,
}
_PROBE_SCHEMA = {
    "type": "object",
    "properties": {"probe": {"type": "string", "enum": [_PROBE]}},
    "required": ["probe"],
    "additionalProperties": False,
}
_PROBES = {
    "schema": Constraint("schema", json.dumps(_PROBE_SCHEMA)),
    "regex": Constraint("regex", _PROBE),
    "grammar": Constraint("grammar", gbnf.choices([_PROBE])),
    "choices": Constraint("choices", json.dumps([_PROBE])),
}


class ServerDecoder:
    def __init__(self, model: Model, resources: Resources) -> None:
        self._settings = ServerSettings(
            model.name,
            model.url,
            model.api_key_env,
            model.extra_body,
            model.template_args,
            model.reasoning,
            model.timeout,
            model.revision,
        )
        self._batch = resources.batch or _DEFAULT_BATCH
        self._client = Client(self._settings)
        self._dialects: dict[str, Dialect | UserError] = {}
        self._failures: list[str] = []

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
        for kind in {request.constraint.kind for request in requests if request.constraint} - self._dialects.keys():
            self._dialects[kind] = self._find_dialect(kind)
        waiting = list(enumerate(requests))[::-1]
        replies: queue.SimpleQueue[tuple[int, Generation] | Exception] = queue.SimpleQueue()

        def work() -> None:
            while True:
                try:
                    index, request = waiting.pop()
                except IndexError:
                    return
                try:
                    replies.put((index, self._answer(request)))
                except Exception as bug:
                    replies.put(bug)

        # Daemon threads, so that Ctrl-C need not wait for a slow server.
        for _ in range(min(self._batch, len(requests))):
            threading.Thread(target=work, daemon=True).start()
        try:
            for _ in requests:
                if isinstance(reply := replies.get(), Exception):
                    raise reply
                yield reply
        finally:
            waiting.clear()

    def close(self) -> None:
        self._client.close()

    def _find_dialect(self, kind: str) -> Dialect | UserError:
        """A server may answer 200 and ignore a field. So ask for what no model would say, in each one's field."""
        probe = Request([{"role": "user", "content": "Say hello."}], max_tokens=64)
        seen = []
        for field, dialect in _DIALECTS[kind].items():
            try:
                reply = self._complete(probe, dialect(_PROBES[kind])).text
            except Refused as error:
                reply = str(error)
            except Unavailable as error:
                return error
            if "".join(reply.split()) in (_PROBE, f'{{"probe":"{_PROBE}"}}'):
                return dialect
            seen.append(f"{field} gave {clip(reply, 200)!r}")
        return UserError(f"the server does not enforce a {kind} constraint. In a probe, " + "; ".join(seen))

    def _answer(self, request: Request) -> Generation:
        if len(self._failures) >= _FAILURES_IN_A_ROW:
            return Generation(error=f"not sent, since the server keeps failing: {self._failures[0]}")
        try:
            dialect = self._dialects[request.constraint.kind] if request.constraint else None
            if isinstance(dialect, UserError):
                return Generation(error=str(dialect))
            generation = self._complete(request, dialect(request.constraint) if dialect and request.constraint else {})
        except UserError as error:
            if isinstance(error, Unavailable):
                self._failures.append(str(error))
            return Generation(error=str(error))
        self._failures = []
        return generation

    def _complete(self, request: Request, constraint_fields: Mapping[str, Json]) -> Generation:
        model = self._settings
        body = {
            "model": model.name,
            "messages": request.messages,
            "max_tokens": request.max_tokens + (model.reasoning.max_tokens if model.reasoning else 0),
            "temperature": request.temperature,
            "top_p": 1,
            "seed": request.seed,
            **({"chat_template_kwargs": model.template_args} if model.template_args else {}),
            **model.extra_body,
            **constraint_fields,
        }
        reply = self._client.post({key: value for key, value in body.items() if value is not None})
        return split_thinking(_read(reply, request), model.reasoning)


def _read(reply: Json, request: Request) -> Generation:
    try:
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        message, finish = choice["message"], choice.get("finish_reason")
        text = message["content"] or message.get("refusal") or ""
        prompt_tokens = usage.get("prompt_tokens")
    except (LookupError, TypeError, AttributeError):
        text = None
    if not isinstance(text, str):
        raise Unavailable(f"the reply is not a chat completion: {clip(json.dumps(reply))}")
    if finish in ("abort", "error"):
        raise Unavailable(f'the server ended the reply with "{finish}"')
    characters = sum(len("".join(turn["content"].split())) for turn in request.messages)
    if prompt_tokens and characters > max(8_000, prompt_tokens * _CHARACTERS_PER_TOKEN):
        raise Refused(f"the server cut the prompt: it counted {prompt_tokens:,} tokens in {characters:,} characters")
    thinking = message.get("reasoning_content") or message.get("reasoning")
    served = reply["model"] if isinstance(reply.get("model"), str) else None
    return Generation(
        text, finish == "length", tokens=usage.get("completion_tokens"), thinking=thinking, served_model=served
    )
