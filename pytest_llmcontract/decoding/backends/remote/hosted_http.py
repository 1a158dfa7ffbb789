"""The HTTP client under a provider's SDK. It gives every provider `extra_body`, and shows what was really sent."""

import json
from collections.abc import Mapping
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx
import httpx2

from pytest_llmcontract.decoding.backends.remote.endpoint import (
    MAX_REPLY_BYTES,
    ServerSettings,
    Transient,
    http_failure,
)
from pytest_llmcontract.decoding.backends.remote.secrets import Secrets, is_secret_name, public_url
from pytest_llmcontract.decoding.backends.remote.server_replies import reported_error
from pytest_llmcontract.decoding.backends.remote.wire_json import read_json
from pytest_llmcontract.values import Json


@dataclass
class Exchange:
    """What has passed over the wire for one call."""

    address: str | None = None
    body: Json = None
    """As the SDK made it, before `extra_body`."""
    answered: bool = False
    reply: Json = None
    """As it came, before the SDK read it."""
    incomplete: bool = False
    """Whether OpenAI's Responses API marked an item of the reply so, which pydantic-ai does not pass on."""
    raised: Exception | None = None
    """What this client itself raised, which an SDK would pass off as a failed connection."""


EXCHANGE: ContextVar[Exchange] = ContextVar("exchange")


class ProviderHttp(httpx2.AsyncClient):
    def __init__(self, settings: ServerSettings, secrets: Secrets) -> None:
        url = settings.address() if settings.url else httpx.URL()
        super().__init__(
            auth=(url.username, url.password) if url.userinfo else None,
            timeout=httpx2.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        )
        self._query = url.params.multi_items()
        self._extra_body, self._secrets = settings.extra_body, secrets

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = EXCHANGE.get()
        try:
            request = await self._completed(request, exchange)
            # A redirect could take the key, which most providers put in a header of their own, to another host.
            options.update(stream=True, follow_redirects=False)
            response = await super().send(request, **options)
            return await self._checked(response, exchange)
        except Exception as error:
            if not isinstance(error, httpx2.HTTPError):
                exchange.raised = error
            raise

    async def _completed(self, request: httpx2.Request, exchange: Exchange) -> httpx2.Request:
        for name, value in request.headers.items():
            if is_secret_name(name) and name != "idempotency-key":
                self._secrets.add(value)
        exchange.address = public_url(httpx.URL(str(request.url)))
        content = await request.aread()
        if "json" in request.headers.get("content-type", ""):
            exchange.body = json.loads(content)
            if self._extra_body:
                content = json.dumps(_merged(exchange.body, self._extra_body)).encode()
        url = request.url.copy_merge_params(tuple(self._query)) if self._query else request.url
        headers = [(name, value) for name, value in request.headers.multi_items() if name != "content-length"]
        return httpx2.Request(request.method, url, headers=headers, content=content, extensions=request.extensions)

    async def _checked(self, response: httpx2.Response, exchange: Exchange) -> httpx2.Response:
        content = bytearray()
        async with aclosing(response):
            async for piece in response.aiter_bytes():
                content += piece
                if len(content) > MAX_REPLY_BYTES:
                    raise Transient(f"{exchange.address}: the reply is over the size limit")
        exchange.answered = True
        reply = exchange.reply = read_json(bytes(content))
        if response.is_success and not isinstance(reply, dict | None):
            raise Transient(f"{exchange.address}: the reply is not a JSON object")
        if response.is_success and (reported := reported_error(reply)):
            said = self._secrets.quote(reported.text)
            raise http_failure(
                reported.status,
                f"{exchange.address}: HTTP {response.status_code}, but the body reports an error: {said}",
            )
        if isinstance(reply, dict) and isinstance(items := reply.get("output"), list):
            exchange.incomplete = any(isinstance(item, dict) and item.get("status") == "incomplete" for item in items)
        # The content is decoded by now.
        stale = ("content-encoding", "content-length", "transfer-encoding")
        headers = [(name, value) for name, value in response.headers.raw if name.lower().decode() not in stale]
        return httpx2.Response(response.status_code, headers=headers, content=bytes(content), request=response.request)


def _merged(body: Json, extra: Mapping[str, Json]) -> Json:
    """Key by key at every depth, since providers keep the schema in the same object as other settings."""
    merged = dict(body) if isinstance(body, dict) else {}
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value) if isinstance(value, Mapping) else value
    return merged
