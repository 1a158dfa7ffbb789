"""Loading and calling the Python functions that contracts and suites name."""

import hashlib
import importlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_llmcontract.support.files import read_bytes
from pytest_llmcontract.support.import_scope import add_folder, imports_from
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import InternalError, Invalid, Place, UserError

_PREFIX = "llmcontract_code_"


class CodeFailed(UserError):
    """A user's function raised, exited or hung."""


class _Overdue(BaseException):
    """Not an Exception, so that a broad `except` in the user's code does not swallow it."""


@dataclass(frozen=True)
class Code:
    reference: str
    target: Any
    file: Path | None
    folder: Path | None = None
    """For `file.py:name`, where its own imports are looked for first."""

    def call(self, *arguments: Any, timeout: float) -> Any:
        with self.running(timeout):
            return self.target(*arguments)

    @contextmanager
    def running(self, timeout: float | None) -> Iterator[None]:
        with imports_from(self.folder), guarded(self.reference, timeout):
            yield


def load_code(reference: str, base: Path) -> Code:
    """Loads `file.py:name`, with the file relative to `base`, or `package.module:name`."""
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        raise UserError(f'"{reference}" should be file.py:name or package.module:name')
    path = (base / where).resolve() if where.endswith(".py") else None
    with guarded(f"importing {where}", None):
        module = _load_file(path) if path else importlib.import_module(where)
    if not hasattr(module, name):
        raise UserError(f"{where}: " + unknown("name", name, (n for n in vars(module) if n[0] != "_")))
    return Code(
        reference,
        getattr(module, name),
        Path(file) if (file := getattr(module, "__file__", None)) else None,
        path.parent if path else None,
    )


def _load_file(path: Path) -> ModuleType:
    # Compiled from source, since a .pyc misses an edit of the same size within the same second.
    source = read_bytes(path)
    name = _PREFIX + hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        add_folder(path.parent)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            with imports_from(path.parent):
                exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def guarded(what: str, timeout: float | None) -> Iterator[None]:
    """Turns all but Ctrl-C and `Invalid` into `CodeFailed`: `sys.exit(0)` must not end a run green."""
    try:
        with _deadline(timeout):
            yield
    except (KeyboardInterrupt, Invalid, UserError, InternalError):
        raise
    except _Overdue:
        raise CodeFailed(f"{what} did not return within {timeout:g} s") from None
    except BaseException as error:
        raise CodeFailed(f"{what} raised {describe_exception(error)}") from None


def describe_exception(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith("<")]
    where = f" (at {Place(Path(frames[-1].filename), frames[-1].lineno)})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


@contextmanager
def _deadline(seconds: float | None) -> Iterator[None]:
    # A signal also breaks into sleeps and runaway regexes, which a watching thread cannot.
    if not seconds or not hasattr(signal, "SIGALRM") or threading.current_thread() != threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _Overdue

    handler: Callable[..., object] | int | None = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)
