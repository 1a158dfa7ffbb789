"""Preregistration: a file that freezes the exam, and keeps the reason for each change to it."""

import datetime
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_llmcontract.gates.exam import Exam, exam_of, fingerprint
from pytest_llmcontract.loading.documents import read_document
from pytest_llmcontract.loading.editing import with_key
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import check_format, write_text
from pytest_llmcontract.support.text import some
from pytest_llmcontract.values import Json, Place, UserError

FORMAT = 1
_CHANGES_KEPT = 50


@dataclass(frozen=True)
class Registration:
    faults: Sequence[str]
    amendments: Sequence[Json] = ()


def lock_path(suite: Suite) -> Path:
    named = suite.node["lock"].value
    return suite.path.parent / named if named else suite.beside(".lock.json")


def is_registered(suite: Suite) -> bool:
    """A lock that lies beside its suite counts even if the `lock` key has been taken out."""
    return bool(suite.node["lock"].value) or lock_path(suite).exists()


def check_registration(suite: Suite) -> Registration:
    path = lock_path(suite)
    if not path.exists():
        return Registration([f"the lock {Place(path)} is missing"])
    try:
        lock = _read(path)
    except UserError as error:
        return Registration([str(error)])
    return Registration(list(_changes(lock["exam"], exam_of(suite))), lock["amendments"])


def register(suite: Suite, reason: str | None) -> str:
    """Writes or amends the lock, and says what was done."""
    path, exam, today = lock_path(suite), exam_of(suite), datetime.date.today().isoformat()
    lock: Json = {"format": FORMAT, "registered": today, "amendments": []}
    changes = []
    if path.exists():
        lock = _read(path)
        changes = list(_changes(lock["exam"], exam))
    elif suite.node["lock"].value:
        changes = ["the lock was missing, and was written anew"]
    if changes:
        if not (reason or "").strip():
            raise UserError(
                f"the exam has changed: {some(changes, 10)}. To amend the lock, say why with --reason TEXT."
            )
        more = [f"and {len(changes) - _CHANGES_KEPT:,} more"] if len(changes) > _CHANGES_KEPT else []
        lock["amendments"].append({"date": today, "reason": reason, "changes": changes[:_CHANGES_KEPT] + more})
    elif reason and not path.exists():
        lock["reason"] = reason
    edited = None if suite.node["lock"].value else with_key(suite.path, "lock", path.name)
    head = {key: value for key, value in lock.items() if key != "exam"} | {"digest": fingerprint(exam)}
    # One line for each gate and case, so that a diff shows which ones changed.
    parts = ",\n".join(
        f"    {json.dumps(name, ensure_ascii=False)}: {json.dumps(fields)}" for name, fields in exam.items()
    )
    write_text(path, json.dumps(head, indent=2, ensure_ascii=False)[:-2] + f',\n  "exam": {{\n{parts}\n  }}\n}}\n')
    if edited:
        write_text(suite.path, edited)
    return (
        f"amended {Place(path)}: {some(changes, 10)}" if changes else f"registered {Place(suite.path)} in {Place(path)}"
    )


def _read(path: Path) -> Json:
    lock = read_document(path)
    check_format(lock["format"].value, FORMAT, path)
    if lock["digest"].value != fingerprint(lock["exam"].value) or not isinstance(lock["amendments"].value, list):
        raise Place(path).error("the lock was edited by hand. Restore it, and amend it with llmcontract register.")
    return lock.value


def _changes(before: Exam, now: Exam) -> Iterator[str]:
    for name in {**before, **now}:
        if name not in now:
            yield f"{name} was removed"
        elif name not in before:
            if now[name].get("role") not in ("must_pass", "known_failure"):
                yield f"{name} was added"
        elif keys := [key for key in {**before[name], **now[name]} if before[name].get(key) != now[name].get(key)]:
            yield f"{name}: " + ", ".join(_change(key, before[name].get(key), now[name].get(key)) for key in keys)


def _change(key: str, before: Json, now: Json) -> str:
    if any(
        isinstance(value, str) and len(value) == len(fingerprint(None)) and value.isalnum() for value in (before, now)
    ):
        return f"{key} was " + ("added" if before is None else "removed" if now is None else "edited")
    return f"{key} changed from {json.dumps(before)} to {json.dumps(now)}".replace(" null", " nothing")
