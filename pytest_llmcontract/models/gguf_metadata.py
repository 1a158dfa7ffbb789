"""Reads the settings at the head of a GGUF file. The gguf package's reader takes seconds, as it parses each token."""

import mmap
import struct
from pathlib import Path

_BOOL, _STRING, _ARRAY = 7, 8, 9
_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, _BOOL: 1, 10: 8, 11: 8, 12: 8}
_LENGTH = struct.Struct("<Q")


def read_metadata(path: Path) -> dict[str, str | bool]:
    """The text and boolean values. A damaged file gives none, and llama.cpp says what is wrong when it loads it."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _values(data) if data[:4] == b"GGUF" else {}
    except (OSError, ValueError, LookupError, OverflowError, struct.error):
        return {}


def _values(data: mmap.mmap) -> dict[str, str | bool]:
    values: dict[str, str | bool] = {}
    (count,), at = _LENGTH.unpack_from(data, 16), 24
    for _ in range(count):
        name_end = _end_of(data, at, _STRING)
        name, (kind,) = data[at + 8 : name_end].decode(), struct.unpack_from("<I", data, name_end)
        start = name_end + 4
        at = _end_of(data, start, kind)
        if kind in (_STRING, _BOOL):
            values[name] = bool(data[start]) if kind == _BOOL else data[start + 8 : at].decode(errors="replace")
    return values


def _end_of(data: mmap.mmap, at: int, kind: int) -> int:
    if kind == _STRING:
        return int(at + 8 + _LENGTH.unpack_from(data, at)[0])
    if kind != _ARRAY:
        return at + _SIZES[kind]
    member, count = struct.unpack_from("<IQ", data, at)
    at += 12
    if member != _STRING:
        return int(at + count * _SIZES[member])
    for _ in range(count):
        at += 8 + _LENGTH.unpack_from(data, at)[0]
    return at
