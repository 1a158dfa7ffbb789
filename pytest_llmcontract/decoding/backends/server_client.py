"""Posts to an OpenAI-compatible endpoint, and tries again where that can help."""

import email.utils
import json
import os
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

import httpx

from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Json, Reasoning, UserError

_ATTEMPTS = 5
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 120
_MAX_REPLY_BYTES = 16 * 2**20
_PASSING = {408, 409, 425, 429, 500, 502, 503, 504, 529}


@dataclass(frozen=True)
class ServerSettings:
    name: str
    url: str | None
    api_key_env: str | None
    extra_body: Mapping[str, Json]
    template_args: Mapping[str, Json]
    reasoning: Reasoning | None
    timeout: float
    cache_version: str | None
    """The suite's `revision`. A server has no content to hash, so without one nothing is cached."""


class Refused(UserError):
    """The server understood the request, and will not serve it."""


class Unavailable(UserError):
    """The server gave no usable answer, however often it was asked."""


class _Passing(Exception):
    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


class Client:
    def __init__(self, settings: ServerSettings) -> None:
        try:
            url = httpx.URL(settings.url or "")
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise UserError("the server back end needs a url that starts with http:// or https://")
        path = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self._url = url.copy_with(path=f"{path}/chat/completions")
        self.public_url = str(self._url.copy_with(userinfo=b"", query=None))
        key = os.getenv(settings.api_key_env, "").strip() if settings.api_key_env else ""
        if settings.api_key_env and not key:
            raise UserError("the environment variable that api_key_env names is not set")
        if not (key.isascii() and key.isprintable()):
            raise UserError("the key in the variable that api_key_env names cannot go into an HTTP header")
        self._secrets = [secret for secret in (key, url.password) if secret]
        self._timeout = settings.timeout
        self._http = httpx.Client(
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        )
        self._closed = threading.Event()
        self._quiet_until = 0.0

    def post(self, body: Json) -> Json:
        attempt = 0
        while not self._closed.wait(max(0.0, self._quiet_until - time.monotonic())):
            try:
                return self._post_once(body)
            except _Passing as fault:
                attempt += 1
                if attempt == _ATTEMPTS or (fault.wait or 0) > _LONGEST_WAIT:
                    raise Unavailable(self._scrub(f"{self.public_url}: {fault} (try {attempt})")) from None
                if fault.wait is None:
                    self._closed.wait(_FIRST_WAIT * 2 ** (attempt - 1))
                else:
                    # A rate limit is for the whole client, so every thread waits.
                    self._quiet_until = max(self._quiet_until, time.monotonic() + fault.wait)
        raise Unavailable("the run was stopped")

    def close(self) -> None:
        self._closed.set()
        self._http.close()

    def _post_once(self, body: Json) -> Json:
        deadline, content = time.monotonic() + self._timeout, bytearray()
        try:
            with self._http.stream("POST", self._url, content=json.dumps(body)) as response:
                for piece in response.iter_bytes():
                    content += piece
                    if time.monotonic() > deadline or len(content) > _MAX_REPLY_BYTES:
                        raise _Passing("the reply does not end")
        except httpx.HTTPError as error:
            raise _Passing(f"{type(error).__name__}: {error}") from None
        # Some servers quote the key back.
        text = self._scrub(content.decode(errors="replace"))
        if response.status_code in _PASSING:
            raise _Passing(f"HTTP {response.status_code}: {clip(text)}", _retry_after(response))
        if not response.is_success:
            raise Refused(f"{self.public_url}: HTTP {response.status_code}: {clip(text, 300)}")
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise _Passing(f"the reply is not JSON: {clip(text)!r}") from None

    def _scrub(self, text: str) -> str:
        # A placeholder such as "none" or "EMPTY" is no secret, and may well be in an answer.
        for secret in filter(lambda secret: len(secret) >= 8, self._secrets):
            text = text.replace(secret, "***").replace(secret.replace("/", "\\/"), "***")
        return text


def _retry_after(response: httpx.Response) -> float | None:
    value = response.headers.get("Retry-After", "")
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    date = email.utils.parsedate_tz(value)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
