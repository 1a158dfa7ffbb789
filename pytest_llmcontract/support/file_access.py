"""Notes which files the user's code opens, and from which lines, so that a lock can cover them."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from pytest_llmcontract.support.files import PACKAGE, is_installed

_WRITING = os.O_WRONLY | os.O_RDWR


@dataclass(frozen=True)
class Access:
    path: Path
    writes: bool
    callers: tuple[tuple[Path, int], ...]
    """The user's files and lines that led to it, back to the function that we called or the module being imported."""


_accesses: dict[Access, None] = {}


@cache
def start() -> None:
    """Call it before any user code is imported. An audit hook cannot be taken out again."""
    sys.addaudithook(_audit)


def accesses() -> list[Access]:
    return list(_accesses)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "sqlite3.connect") or not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    name = os.fsdecode(arguments[0])
    if "site-packages" in name or not (callers := _callers(sys._getframe().f_back)):
        return
    if event == "sqlite3.connect":
        name = name.removeprefix("file:").partition("?")[0]
    path = Path(name).absolute()
    if path.parent.name == "__pycache__" and path.suffix == ".pyc":
        path = path.parent.with_name(path.name.partition(".")[0] + ".py")
    if not is_installed(path):
        _accesses[Access(path, event == "open" and bool(arguments[2] & _WRITING), callers)] = None


def _callers(frame: FrameType | None) -> tuple[tuple[Path, int], ...]:
    found = []
    while frame and not frame.f_code.co_filename.startswith(f"{PACKAGE}{os.sep}"):
        if file := _users_file(frame.f_code.co_filename):
            found.append((file, frame.f_lineno))
            if frame.f_code.co_name == "<module>":
                break
        frame = frame.f_back
    return tuple(found)


@cache
def _users_file(name: str) -> Path | None:
    return None if name.startswith("<") or is_installed(Path(name)) else Path(name).resolve()
