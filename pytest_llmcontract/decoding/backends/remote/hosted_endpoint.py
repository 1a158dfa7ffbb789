"""One call of a hosted model, and what its failure means."""

import asyncio
import dataclasses
import json
import logging
import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.settings import ModelSettings

from pytest_llmcontract.decoding.backends.remote import logprobs
from pytest_llmcontract.decoding.backends.remote.endpoint import (
    BadRequest,
    Call,
    CallFailed,
    Denied,
    Format,
    Refused,
    ServerSettings,
    TimedOut,
    Transient,
    http_failure,
)
from pytest_llmcontract.decoding.backends.remote.hosted_formats import (
    TOOL,
    hosted_formats,
    hosted_strict_form,
    request_parameters,
    tool_parameters,
    tool_settings,
)
from pytest_llmcontract.decoding.backends.remote.hosted_http import EXCHANGE, Exchange, ProviderHttp
from pytest_llmcontract.decoding.backends.remote.hosted_messages import history, read_response, written_calls
from pytest_llmcontract.decoding.backends.remote.hosted_providers import provider_model
from pytest_llmcontract.decoding.backends.remote.parameters import PARAMETERS
from pytest_llmcontract.decoding.backends.remote.secrets import Secrets
from pytest_llmcontract.decoding.backends.remote.server_replies import chat_calls, failed_call
from pytest_llmcontract.decoding.replies import Finish, Reply
from pytest_llmcontract.languages.strict_schema import SentSchema
from pytest_llmcontract.values import Constraint, Json

_LOGGERS = ("httpx2", "openai._base_client", "anthropic._base_client")


class HostedEndpoint:
    def __init__(self, settings: ServerSettings, secrets: Secrets) -> None:
        self._settings, self._secrets = settings, secrets
        self._http = ProviderHttp(settings, secrets)
        self._model = provider_model(settings, self._http, secrets)
        # pydantic-ai knows each provider's name for max_tokens.
        self.adaptable: Sequence[str] = [n for n in PARAMETERS if n != "max_tokens" and n not in settings.extra_body]
        self.strict_forms: Sequence[Callable[[Json], SentSchema]] = [partial(hosted_strict_form, self._model)]
        # A loop of our own, since the caller may be inside one, and a client is bound to the loop that first used it.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(secrets)

    def formats(self, constraint: Constraint) -> Sequence[Format]:
        return hosted_formats(self._model, constraint)

    def send(self, call: Call) -> Reply:
        return asyncio.run_coroutine_threadsafe(self._send(call), self._loop).result()

    def overflow(self, call: Call, reply: Reply) -> str | None:
        return None

    def close(self) -> None:
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(self._secrets)

    async def _finish(self) -> None:
        if calls := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in calls:
                task.cancel()
            await asyncio.wait(calls, timeout=1)
        await self._http.aclose()

    async def _send(self, call: Call) -> Reply:
        timeout = self._settings.timeout
        # The SDK's own retries would multiply ours.
        settings = cast(ModelSettings, {"max_tokens": call.max_tokens, "timeout": timeout, "max_retries": 0})
        for name, value in call.sampling.items():
            # Each model reads only the settings that are common, or that start with its provider's name.
            names = [f"openai_{name}", f"google_{name}"] if name in logprobs.PARAMETERS else [name]
            settings.update(cast(ModelSettings, dict.fromkeys(names, value)))
        messages, parameters = history(call.messages), request_parameters(call.format)
        if call.tools:
            self._settings.refuse_own_tools()
            settings.update(cast(ModelSettings, tool_settings(call.tools)))
            parameters = tool_parameters(call.tools)
        EXCHANGE.set(exchange := Exchange())
        try:
            async with asyncio.timeout(timeout):
                response = await model_request(
                    self._model,
                    messages,
                    model_settings=settings,
                    model_request_parameters=parameters,
                    instrument=False,
                )
        except Exception as error:
            if failed := _failed_call(call, exchange):
                return failed
            if failure := exchange.raised or self._failure(error, exchange):
                raise failure from None
            raise
        # pydantic-ai makes a response of Groq's error.
        if failed := _failed_call(call, exchange):
            return failed
        reply = read_response(response, answer_in_tool_call=call.format is not None and call.format.field == TOOL)
        if call.tools:
            # pydantic-ai reads only tool_calls, and a proxy may put a call elsewhere.
            calls = max(written_calls(response, exchange.reply), chat_calls(exchange.reply), key=len)
            reply = dataclasses.replace(reply, calls=calls, ignores_strict=_lacks_strict(exchange.body))
        if exchange.incomplete and (reply.finish is Finish.STOP or (call.tools and reply.finish is Finish.TOOL_CALL)):
            reply = dataclasses.replace(reply, finish=Finish.UNKNOWN, finish_name="incomplete")
        return dataclasses.replace(reply, notes=self._notes(call, exchange))

    def _failure(self, error: Exception, exchange: Exchange) -> CallFailed | None:
        """None for an exception that nothing from outside explains."""
        where, said = exchange.address or self._settings.name, self._secrets.quote(str(error))
        if isinstance(error, exceptions.ModelHTTPError):
            body = error.body if isinstance(error.body, str) else json.dumps(error.body, default=str)
            message = f"{where}: HTTP {error.status_code}: {self._secrets.quote(body)}"
            if isinstance(error, exceptions.ModelQuotaExceededError):
                return Denied(message, error.status_code)
            return http_failure(error.status_code, message, error.retry_after)
        if isinstance(error, exceptions.ContentFilterError):
            return Refused(f"a content filter stopped the reply (content_filter): {said}")
        if isinstance(error, exceptions.UserError | exceptions.ModelRequestRejectedError):
            return BadRequest(f"{where}: {said}")
        if isinstance(error, TimeoutError):
            return TimedOut(f"{where}: Timeout: no reply within {self._settings.timeout:g} s")
        if isinstance(error, exceptions.ModelAPIError | exceptions.UnexpectedModelBehavior):
            return Transient(f"{where}: {type(error).__name__}: {said}")
        # The SDKs do not check a reply's shape, so a broken one can raise anything in them.
        if exchange.answered:
            return Transient(f"{where}: the reply cannot be read: {type(error).__name__}: {said}")
        return None

    def _notes(self, call: Call, exchange: Exchange) -> tuple[str, ...]:
        notes = []
        sent = _setting_names(exchange.body) | _setting_names(self._settings.extra_body)
        unsent = [name for name in call.sampling if _plain(name) not in sent and name not in logprobs.PARAMETERS]
        if exchange.body and unsent:
            varying = ", so answers may differ from run to run" if "temperature" in unsent else ""
            notes.append(
                f"{self._settings.name} was not sent {' or '.join(unsent)}, which it does not support{varying}"
            )
        if self._settings.template_args:
            notes.append("a hosted model has no chat template to set, so template_args was not sent")
        return tuple(notes)


def _failed_call(call: Call, exchange: Exchange) -> Reply | None:
    return failed_call(exchange.reply, call.tools.names) if call.tools else None


def _lacks_strict(body: Json) -> bool:
    """pydantic-ai leaves `strict` out for a model that does not take it. Google has modes of calling in its place."""
    return body is not None and not re.search(r'"strict": true|"mode": "(?:VALIDATED|ANY)"', json.dumps(body))


def _setting_names(body: Json) -> set[str]:
    """The keys of a request and of the objects directly in it, such as Google's generationConfig."""
    groups = [body, *body.values()] if isinstance(body, dict) else []
    return {_plain(key) for group in groups if isinstance(group, dict) for key in group}


def _plain(name: str) -> str:
    return name.replace("_", "").lower()
