"""One HTTP request to an OpenAI-compatible server, and what its failure means."""

import email.utils
import json
import logging
import posixpath
import time

import httpx

from pytest_llmcontract.decoding.backends.remote.endpoint import (
    MAX_REPLY_BYTES,
    Denied,
    ServerSettings,
    TimedOut,
    Transient,
    http_failure,
)
from pytest_llmcontract.decoding.backends.remote.secrets import Secrets, public_url
from pytest_llmcontract.decoding.backends.remote.server_replies import reported_error
from pytest_llmcontract.decoding.backends.remote.wire_json import read_json
from pytest_llmcontract.values import Json

CHAT = "chat/completions"


class Client:
    def __init__(self, settings: ServerSettings) -> None:
        self._url, key = settings.address(), settings.key()
        self._base = self._url.path.rstrip("/").removesuffix(f"/{CHAT}") or "/v1"
        self.public_url = public_url(self._address(CHAT))
        self.secrets = Secrets(self._url, settings.extra_body, key)
        self._timeout = settings.timeout
        self._http = httpx.Client(
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        )
        # httpx logs each address whole, and pytest shows a failed item's log.
        logging.getLogger("httpx").addFilter(self.secrets)

    def request(self, method: str, path: str, body: Json = None) -> Json:
        """`path` starts from the API's root, such as /v1. Raises Transient or Refused."""
        url = self._address(path)
        where = public_url(url)
        deadline, content = time.monotonic() + self._timeout, bytearray()
        try:
            with self._http.stream(method, url, content=None if body is None else json.dumps(body)) as response:
                for piece in response.iter_bytes():
                    content += piece
                    if time.monotonic() > deadline or len(content) > MAX_REPLY_BYTES:
                        raise TimedOut(f"{where}: the reply did not end within the timeout or the size limit")
        except httpx.HTTPError as error:
            kind = TimedOut if isinstance(error, httpx.TimeoutException) else Transient
            raise kind(f"{where}: {type(error).__name__}: {self.secrets.quote(str(error))}") from None
        text = content.decode(errors="replace")
        reply = read_json(text)
        reported = reported_error(reply)
        if response.is_success and reported is None:
            if reply is None:
                raise Transient(f"{where}: the reply is not JSON: {self.secrets.quote(text, 160)!r}")
            return reply
        status, said = response.status_code, self.secrets.quote(text)
        if reported and response.is_success:
            status, message = (
                reported.status,
                f"{where}: HTTP {status}, but the body reports an error: {self.secrets.quote(reported.text)}",
            )
        else:
            message = f"{where}: HTTP {status}: {said}"
        if reported and reported.is_out_of_credit:
            raise Denied(message, status)
        failure = http_failure(status, message, _retry_after(response))
        failure.body = reply
        raise failure

    def close(self) -> None:
        self._http.close()
        logging.getLogger("httpx").removeFilter(self.secrets)

    def _address(self, path: str) -> httpx.URL:
        return self._url.copy_with(path=posixpath.normpath(f"{self._base}/{path}"))


def _retry_after(response: httpx.Response) -> float | None:
    value = response.headers.get("Retry-After", "")
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    try:
        return max(0.0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
