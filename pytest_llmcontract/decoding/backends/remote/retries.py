"""Tries a call again where that can help. All the threads that call one server share one Retrier."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from pytest_llmcontract.decoding.backends.remote.endpoint import Transient, Unavailable

T = TypeVar("T")

_ATTEMPTS = 5
_FIRST_WAIT = 0.25
_LONGEST_BACKOFF = 20.0
_LONGEST_RETRY_AFTER = 120.0
# A per-minute quota is back within 60 s.
_RATE_LIMIT_SECONDS = 90.0
_RATE_LIMITED = 429


class Retrier:
    def __init__(self) -> None:
        self._closed = threading.Event()
        self._quiet_until = 0.0
        self._limited_since: float | None = None
        """When the rate limit began, if no call has succeeded since."""

    def call(self, attempt: Callable[[], T]) -> T:
        """Raises Unavailable in place of the last Transient."""
        faults: list[Transient] = []

        def once() -> T:
            while (quiet := self._quiet_until - self._now()) > 0 and not self._closed.is_set():
                self._sleep(quiet)
            if self._closed.is_set():
                raise Unavailable("the run was stopped")
            try:
                result = attempt()
            except Transient as fault:
                faults.append(fault)
                if fault.status == _RATE_LIMITED and self._limited_since is None:
                    self._limited_since = self._now()
                raise
            self._limited_since = None
            return result

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            stop=lambda _: self._is_hopeless(faults),
            wait=lambda _: self._wait(faults),
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(once)
        except Transient as fault:
            asked = f", and the server asks for a wait of {fault.retry_after:,.0f} s" if _asks_too_much(fault) else ""
            raise Unavailable(f"{fault} (gave up after attempt {len(faults)}{asked})", fault.status) from None

    def close(self) -> None:
        self._closed.set()

    def _is_hopeless(self, faults: list[Transient]) -> bool:
        if _asks_too_much(faults[-1]):
            return True
        # A rate limit is given time, not tries: while other calls get through, this one's turn will come.
        if faults[-1].status == _RATE_LIMITED:
            return self._limited_for() >= _RATE_LIMIT_SECONDS
        return sum(fault.status != _RATE_LIMITED for fault in faults) >= _ATTEMPTS

    def _wait(self, faults: list[Transient]) -> float:
        fault = faults[-1]
        if self._is_hopeless(faults):
            return 0
        limited = fault.status == _RATE_LIMITED
        # Waiting as long again as the limit has lasted doubles the wait, however many threads there are.
        backoff = max(_FIRST_WAIT, self._limited_for()) if limited else _FIRST_WAIT * 2.0 ** min(len(faults) - 1, 8)
        wait = max(min(backoff, _LONGEST_BACKOFF), fault.retry_after or 0)
        if limited or fault.retry_after is not None:
            # The limit is for the whole client, so every thread waits.
            self._quiet_until = max(self._quiet_until, self._now() + wait)
        return wait

    def _limited_for(self) -> float:
        since = self._limited_since
        return 0 if since is None else self._now() - since

    def _now(self) -> float:
        return time.monotonic()

    def _sleep(self, seconds: float) -> None:
        self._closed.wait(seconds)


def _asks_too_much(fault: Transient) -> bool:
    return (fault.retry_after or 0) > _LONGEST_RETRY_AFTER
