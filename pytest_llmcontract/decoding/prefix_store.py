"""Keeps the keys and values of long shared prompts between runs. A file that cannot be used is only a miss."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_llmcontract.support.files import digest, replacing
from pytest_llmcontract.values import UserError

MAX_BYTES = 2**30
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class PrefixStore:
    folder: Path
    model: str
    """A digest of all that can change a token's keys and values, down to their rounding."""

    def get(self, tokens: Sequence[int]) -> bytes | None:
        path = self._path(tokens)
        try:
            with path.open("rb") as file:
                checksum, state = file.read(_CHECKSUM_BYTES), file.read(MAX_BYTES)
        except OSError:
            return None
        with suppress(OSError):
            path.touch()
        return state if checksum == _checksum(path, state) else None

    def put(self, tokens: Sequence[int], state: bytes) -> None:
        """Makes room by removing the files that were used longest ago."""
        path, room = self._path(tokens), MAX_BYTES - _CHECKSUM_BYTES - len(state)
        if room < 0:
            return
        with suppress(OSError, UserError):
            # All files count, since a killed run may have left half of one.
            for other in sorted(self.folder.glob("*"), key=lambda each: -each.stat().st_mtime):
                if (room := room - other.stat().st_size) < 0:
                    other.unlink()
            with replacing(path) as scratch, scratch.open("wb") as file:
                file.writelines([_checksum(path, state), state])

    def _path(self, tokens: Sequence[int]) -> Path:
        return self.folder / f"{digest([self.model, tokens])}.kv"


def _checksum(path: Path, state: bytes) -> bytes:
    """It covers the name, so that another prompt's file cannot pass for this one's."""
    checksum = hashlib.sha256(path.name.encode())
    checksum.update(state)
    return checksum.digest()
