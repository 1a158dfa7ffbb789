"""Keeps generations between runs. A cache that cannot be used costs time, never a result."""

import dataclasses
import json
import sqlite3
import zlib
from contextlib import suppress
from pathlib import Path

from pytest_llmcontract.support.files import check_format
from pytest_llmcontract.values import Generation, LocalUsage, Place

FORMAT = 2
# Format 1 kept a server's null content as an empty text. Such rows are dropped, and all others read as they are.
_FROM_FORMAT_1 = """DELETE FROM generations WHERE CAST(body AS TEXT) LIKE '{"text": "", "truncated": false%';"""
_BUSY_SECONDS = 30


class GenerationCache:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, nothing is kept."""
        self.notes: list[str] = []
        self._path = folder and folder / "generations.sqlite"
        self._database: sqlite3.Connection | None = None
        self._writable = True

    def get(self, key: str) -> Generation | None:
        try:
            database = self._connect()
            row = database and database.execute("SELECT body, crc FROM generations WHERE key = ?", (key,)).fetchone()
        except sqlite3.Error as error:
            self._give_up(error)
            return self.get(key)
        intact = row and isinstance(row[0], bytes) and zlib.crc32(key.encode() + row[0]) == row[1]
        if not (row and intact):
            return None
        fields = json.loads(row[0])
        return Generation(**fields | {"usage": fields.get("usage") and LocalUsage(*fields["usage"])})

    def put(self, key: str, generation: Generation) -> None:
        if generation.error is not None or not self._writable:
            return
        fields = {field.name: getattr(generation, field.name) for field in dataclasses.fields(generation)}
        body = json.dumps({name: value for name, value in fields.items() if value is not None}).encode()
        try:
            if database := self._connect():
                row = (key, body, zlib.crc32(key.encode() + body))
                database.execute("INSERT OR REPLACE INTO generations VALUES (?, ?, ?)", row)
        except sqlite3.Error as error:
            self._give_up(error)

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _connect(self) -> sqlite3.Connection | None:
        if self._database is None and self._path:
            if self._writable:
                self._database = _open_to_write(self._path)
            else:
                self._database = sqlite3.connect(self._path.absolute().as_uri() + "?immutable=1", uri=True)
        return self._database

    def _give_up(self, error: sqlite3.Error) -> None:
        """A damaged file is set aside for a new one. After that, the cache is only read, and then not at all."""
        assert self._path
        self.close()
        damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        if damaged and not self.notes:
            with suppress(OSError):
                self._path.replace(self._path.with_suffix(".damaged"))
                self.notes.append(f"the cache {Place(self._path)} was damaged ({error}), so a new one was started")
                return
        if self._writable:
            self.notes.append(
                f"the cache {Place(self._path)} cannot be written ({error}), so new generations are not kept"
            )
        else:
            self._path = None
        self._writable = False


def _open_to_write(path: Path) -> sqlite3.Connection:
    from filelock import FileLock

    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            (path.parent / ".gitignore").write_text("*\n")
        # Two processes that switch to WAL at once fail at once, whatever the busy timeout.
        with FileLock(path.with_suffix(".lock"), timeout=_BUSY_SECONDS):
            database = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
            found = check_format(database.execute("PRAGMA user_version").fetchone()[0] or FORMAT, FORMAT, path)
            database.executescript(
                f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS generations (key TEXT PRIMARY KEY, body BLOB, crc INTEGER);
                {_FROM_FORMAT_1 if found == 1 else ""} PRAGMA user_version = {FORMAT};"""
            )
    except OSError as error:
        raise sqlite3.OperationalError(error.strerror or str(error)) from None
    return database
