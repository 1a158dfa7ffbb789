"""Keeps bytes that are slow to compute between runs, under a size cap. A file that cannot be used is only a miss."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_llmcontract.support.files import digest, replacing
from pytest_llmcontract.values import Json, UserError

MAX_BYTES = 2**30
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class FileStore:
    folder: Path
    scope: Json
    """All that the bytes depend on, apart from their key."""

    def get(self, key: Json) -> bytes | None:
        path = self._path(key)
        try:
            with path.open("rb") as file:
                checksum, content = file.read(_CHECKSUM_BYTES), file.read(MAX_BYTES)
        except OSError:
            return None
        with suppress(OSError):
            path.touch()
        return content if checksum == _checksum(path, content) else None

    def put(self, key: Json, content: bytes) -> None:
        """Makes room by removing the files that were used longest ago."""
        path, room = self._path(key), MAX_BYTES - _CHECKSUM_BYTES - len(content)
        if room < 0:
            return
        with suppress(OSError, UserError):
            # All files count, since a killed run may have left half of one.
            for other in sorted(self.folder.glob("*"), key=lambda each: -each.stat().st_mtime):
                if (room := room - other.stat().st_size) < 0:
                    other.unlink()
            with replacing(path) as scratch, scratch.open("wb") as file:
                file.writelines([_checksum(path, content), content])

    def _path(self, key: Json) -> Path:
        return self.folder / f"{digest([self.scope, key])}.bin"


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name, so that another key's file cannot pass for this one's."""
    checksum = hashlib.sha256(path.name.encode())
    checksum.update(content)
    return checksum.digest()
