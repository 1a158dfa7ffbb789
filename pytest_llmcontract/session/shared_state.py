"""What one run has done so far, in a private folder that all of its processes share."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from pytest_llmcontract.support.files import digest, replacing

Entry = TypeVar("Entry")


class SharedRunState:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, the run is a single process, and the entries stay in its memory."""
        self._folder = folder
        self._entries: dict[tuple[str, str, str], Any] = {}

    def lock(self, name: str) -> AbstractContextManager[object]:
        from filelock import FileLock

        return FileLock(self._folder / f"{digest(name)}.lock") if self._folder else nullcontext()

    def once(self, suite: Path | str, kind: str, name: str, make: Callable[[], Entry]) -> Entry:
        """The entry, made by whichever process asks first while the others wait."""
        key = (str(suite), kind, name)
        if key not in self._entries and self._folder is None:
            self._entries[key] = make()
        elif key not in self._entries and self._folder:
            file = self._folder / f"{digest(key[:2])}-{digest(name)[:16]}.pickle"
            with self.lock(file.name):
                if not file.exists():
                    made = make()
                    with replacing(file) as scratch:
                        scratch.write_bytes(pickle.dumps((key, made)))
            self._entries[key] = pickle.loads(file.read_bytes())[1]
        entry: Entry = self._entries[key]
        return entry

    def entries(self, suite: Path | str, kind: str) -> dict[str, Any]:
        """All that any process has made, by name."""
        return {key[2]: entry for key, entry in self._all(suite, kind) if key[:2] == (str(suite), kind)}

    def _all(self, suite: Path | str, kind: str) -> Iterator[tuple[tuple[str, str, str], Any]]:
        if self._folder is None:
            yield from self._entries.items()
        else:
            yield from (
                pickle.loads(f.read_bytes()) for f in self._folder.glob(f"{digest([str(suite), kind])}-*.pickle")
            )
