"""An object in a process of its own, so that native code which aborts or hangs takes only that down."""

import os
import pickle
import pkgutil
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from pytest_llmcontract.support.files import PACKAGE
from pytest_llmcontract.support.usercode import describe_exception
from pytest_llmcontract.values import InternalError, UserError

_HEARTBEAT_SECONDS = 0.1
_ALIVE = ("alive", None)


class WorkerDied(UserError):
    """The process crashed, hung or met a fault that it cannot go on from."""


class Worker:
    """Builds `factory(*arguments)` in a new process on first use, and streams its generator methods."""

    def __init__(self, factory: str, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
        self._recipe = (factory, arguments)
        self._environment = dict(environment or {})
        self._child: _Child | None = None

    def stream(
        self, method: str, *arguments: object, idle_timeout: float | Callable[[], float]
    ) -> Generator[Any, None, None]:
        """The items that the method yields. `idle_timeout` is the most seconds without an item or a heartbeat."""
        if self._child is None:
            self._child = _Child(self._environment)
            self._child.send(self._recipe)
        child, ended = self._child, False
        try:
            child.send((method, arguments))
            while (reply := child.receive(idle_timeout() if callable(idle_timeout) else idle_timeout))[0] == "item":
                yield reply[1]
            ended = reply[0] in ("end", "refusal")
        finally:
            # Also reached when the caller stops early, which would leave replies in the pipe.
            if not ended:
                self.close()
        if reply[0] != "end":
            raise {"refusal": UserError, "fault": WorkerDied, "bug": InternalError}[reply[0]](reply[1])

    def close(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child = None


class _Child:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **environment},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = _read_ahead(self._process.stdout, exit_at_end=False)

    def send(self, message: object) -> None:
        # A dead child is reported by `receive`, with its last words.
        with suppress(BrokenPipeError):
            _send(self._requests, message)

    def receive(self, idle_timeout: float) -> tuple[str, Any]:
        try:
            reply: tuple[str, Any] | None = _ALIVE
            while reply == _ALIVE:
                reply = self._replies.get(timeout=idle_timeout)
        except queue.Empty:
            raise WorkerDied(f"the worker process hung: it made no progress for {idle_timeout:g} s") from None
        if reply is None:
            status = self._process.wait()
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 400))
            last_words = " ".join(self._log.read().decode(errors="replace").split())
            cause = signal.strsignal(-status) if status < 0 else f"exit code {status}"
            raise WorkerDied(f"the worker process died ({cause}). {last_words}".strip())
        return reply

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._requests.close()
        self._log.close()


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _read_ahead(pipe: IO[bytes], *, exit_at_end: bool) -> "queue.SimpleQueue[Any]":
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def read() -> None:
        with pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(pipe))
        if exit_at_end:
            os._exit(0)
        messages.put(None)

    threading.Thread(target=read, daemon=True).start()
    return messages


class _Heartbeat:
    """Call it as work gets done in a worker, so that a long step is not taken for a hang. Elsewhere it does nothing."""

    def __init__(self) -> None:
        self.pipe: IO[bytes] | None = None
        self._sent = 0.0

    def __call__(self) -> None:
        if self.pipe and time.monotonic() - self._sent > _HEARTBEAT_SECONDS:
            _send(self.pipe, _ALIVE)
            self._sent = time.monotonic()


heartbeat = _Heartbeat()


def serve() -> None:
    """The child's main loop. It ends the moment that the parent's end of the pipe closes."""
    replies = heartbeat.pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native libraries print.
    calls = _read_ahead(os.fdopen(os.dup(0), "rb"), exit_at_end=True)
    factory, factory_arguments = calls.get()
    target = None
    while True:
        method, arguments = calls.get()
        try:
            target = target or pkgutil.resolve_name(factory)(*factory_arguments)
            for item in getattr(target, method)(*arguments):
                _send(replies, ("item", item))
            _send(replies, ("end", None))
        except UserError as error:
            _send(replies, ("refusal", str(error)))
        except BaseException as error:
            _send(replies, ("bug", traceback.format_exc()) if _is_bug(error) else ("fault", describe_exception(error)))


def _is_bug(error: BaseException) -> bool:
    """Whether our own code tripped. What a library raises, or runs out of, is the back end's fault."""
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    slips = (LookupError, TypeError, AttributeError, AssertionError, NameError, ArithmeticError)
    return isinstance(error, slips) and raised_in.is_relative_to(PACKAGE)
