"""What one run has done so far. Where it has several processes, this is in a private folder that they share."""

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pytest_llmcontract.support.files import digest, replacing

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Key(Generic[Entry]):
    """A kind of entry, which carries the entries' type."""

    kind: str


class SharedRunState:
    def __init__(self, folder: Path | None = None) -> None:
        """With no folder, the run is a single process, and the entries stay in its memory."""
        self._folder = folder
        self._entries: dict[tuple[str, str], dict[str, Any]] = {}

    def lock(self, name: str) -> AbstractContextManager[object]:
        if self._folder is None:
            return nullcontext()
        from filelock import FileLock

        return FileLock(self._folder / f"{digest(name)}.lock")

    def once(self, key: Key[Entry], suite: Path | None, make: Callable[[], Entry], name: str = "") -> Entry:
        """The entry, made by whichever process asks first while the others wait."""
        known = self._entries.setdefault(group := (key.kind, str(suite)), {})
        if name not in known and self._folder is None:
            known[name] = make()
        elif name not in known and self._folder:
            file = self._folder / f"{digest(group)}-{digest(name)[:16]}.pickle"
            with self.lock(file.name):
                if not file.exists():
                    made = make()
                    with replacing(file) as scratch:
                        scratch.write_bytes(pickle.dumps((name, made)))
            known[name] = pickle.loads(file.read_bytes())[1]
        entry: Entry = known[name]
        return entry

    def entries(self, key: Key[Entry], suite: Path | None) -> dict[str, Entry]:
        """All that any process has made, by name."""
        group = (key.kind, str(suite))
        if self._folder is None:
            return dict(self._entries.get(group, {}))
        return dict(pickle.loads(file.read_bytes()) for file in self._folder.glob(f"{digest(group)}-*.pickle"))
