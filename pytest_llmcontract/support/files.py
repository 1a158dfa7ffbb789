"""Reading, writing and hashing."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_llmcontract.values import Json, Place

MAX_FILE_BYTES = 256 * 2**20
PACKAGE = Path(__file__).parents[1]
COMPACT = json.JSONEncoder(separators=(",", ":"))
_NOT_USERS = (Path(os.__file__).parent, PACKAGE)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Place(path).error(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise Place(path).error(f"cannot read the file: {error.strerror}") from None


def read_text(path: Path) -> str:
    """A user's file as text, with no byte order mark and with Unix line ends."""
    data = read_bytes(path)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        # Only now, since charset-normalizer takes some valid UTF-8 for Windows-1252.
        from charset_normalizer import from_bytes

        if (match := from_bytes(data, cp_isolation=["utf_16", "cp1252"]).best()) is None:
            line = data.count(b"\n", 0, error.start) + 1
            raise Place(path, line).error("the file is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from None
        text = str(match)
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only if the block ends well."""
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            if path.exists():
                scratch.chmod(path.stat().st_mode)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise Place(path).error(f"cannot write the file: {error.strerror or error}") from None


def encoded(text: str) -> bytes:
    # A lone surrogate in a model's text becomes \udXXX, which JSON reads back as it was.
    return text.encode(errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encoded(text))


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def digest(value: Json) -> str:
    """The SHA-256 of a JSON value. Key order counts, since a grammar keeps it."""
    return hashlib.sha256(COMPACT.encode(value).encode()).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_format(found: Json, newest: int, path: Path) -> int:
    """The file's format, which the caller must migrate if it is an older one."""
    if type(found) is not int or not 1 <= found <= newest:
        raise Place(path).error(
            f"the file has format {found!r}, and this release reads formats up to {newest}. "
            "If a newer release wrote it, upgrade pytest-llmcontract."
        )
    return found


def is_installed(path: Path) -> bool:
    """Whether the file is Python's own, an installed package's or this package's, and so not the user's."""
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or any(map(path.is_relative_to, _NOT_USERS))
