"""Preregistration: compares today's exam with the lock, and writes or amends the lock."""

import dataclasses
import datetime
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_llmcontract.gates.locks import format_1
from pytest_llmcontract.gates.locks.exam import (
    ByDefinition,
    Exam,
    cases_of,
    code_beyond_contracts,
    control_arms,
    exam_of,
)
from pytest_llmcontract.gates.locks.fingerprints import fingerprint
from pytest_llmcontract.gates.locks.grading_code import GradingCode
from pytest_llmcontract.gates.locks.lock_file import FORMAT, Amendment, Lock, lock_path, read_lock, write_lock
from pytest_llmcontract.grading.grader import PluginMetric
from pytest_llmcontract.loading.editing import with_key
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import write_text
from pytest_llmcontract.support.text import some
from pytest_llmcontract.values import Case, Json, Place, UserError

_CHANGES_KEPT = 50
_FILES = "data files"
_REGRESSION_ROLES = ("must_pass", "known_failure")


@dataclass(frozen=True)
class Registration:
    faults: Sequence[str]
    amendments: Sequence[Amendment] = ()
    unregistered_cases: int = 0
    """Regression cases that the lock does not hold yet."""


class Registrar:
    def __init__(self, suite: Suite, metrics: Mapping[str, PluginMetric], root: Path) -> None:
        self._suite, self._metrics, self._root = suite, metrics, root
        self._path = lock_path(suite)

    @cached_property
    def _lock(self) -> Lock | None:
        return read_lock(self._path) if self._path.exists() else None

    @cached_property
    def code(self) -> GradingCode:
        # A project may be a checkout where it is registered, and an installed package in CI.
        parts = self._lock.exam.values() if self._lock else ()
        labels = {label for part in parts for value in part.values() if isinstance(value, dict) for label in value}
        packages = {re.split("[/.]", label)[0] for label in labels if ".py" in label}
        return GradingCode(self._suite, self._metrics, self._root, packages)

    @cached_property
    def _exam(self) -> Exam:
        """Today's, but for its data files."""
        hasher = ByDefinition(self.code)
        return code_beyond_contracts(self._suite, hasher) | exam_of(self._suite, hasher)

    def digest(self) -> str | None:
        """Today's exam, as a lock would sum it up. None if `check` would find a fault in reading it."""
        with suppress(UserError):
            return fingerprint(self._with_files(set(self._lock.exam.get(_FILES, ()) if self._lock else ())))
        return None

    def check(self) -> Registration:
        try:
            if (lock := self._lock) is None:
                return Registration([f"the lock {Place(self._path)} is missing"])
            today = self._with_files(set(lock.exam.get(_FILES, ())))
            faults = self._changes(lock, today)
        except UserError as error:
            return Registration([str(error)])
        new = sum(today[part].get("role") in _REGRESSION_ROLES for part in today.keys() - lock.exam.keys())
        return Registration(faults, lock.amendments, new)

    def unlocked_files(self) -> list[str]:
        """The data files that grading has read by now, and that the lock does not cover."""
        try:
            if self._lock is None or not self._exam or not self.code.followed_any:
                return []
            return sorted(self.code.files_read() - self._lock.exam.get(_FILES, {}).keys())
        except UserError:
            return []  # `check` reports it.

    def register(self, reason: str | None) -> str:
        """Writes or amends the lock, and says what was done."""
        suite, path, date = self._suite, self._path, datetime.date.today().isoformat()
        self.code.try_out({id(arm.contract): arm.contract for arm in [suite.tested, *control_arms(suite)]}.values())
        exam, reason = self._with_files(set()), (reason or "").strip() or None
        lock = self._lock or Lock(FORMAT, date, None if suite.config.lock else reason, [], {})
        if self._lock:
            changes = self._changes(lock, exam)
        else:
            changes = ["the lock was missing, and was written anew"] if suite.config.lock else []
        amendments = list(lock.amendments)
        if changes and not reason:
            raise UserError(
                f"the suite no longer matches its lock: {some(changes, 10)}. "
                "To update the lock, say why with --reason TEXT."
            )
        if changes and reason:
            more = [f"and {len(changes) - _CHANGES_KEPT:,} more"] if len(changes) > _CHANGES_KEPT else []
            amendments.append(Amendment(date=date, reason=reason, changes=changes[:_CHANGES_KEPT] + more))
        edited = None if suite.config.lock else with_key(suite.path, "lock", path.name)
        write_lock(path, dataclasses.replace(lock, format=FORMAT, amendments=amendments, exam=exam))
        if edited:
            write_text(suite.path, edited)
        done = (
            f"amended {Place(path)}: {some(changes, 10)}"
            if changes
            else f"registered {Place(suite.path)} in {Place(path)}"
        )
        if left_out := sorted(self.code.files_left_out()):
            done += (
                "\ngrading reads files that the lock leaves out, because they are hidden or outside the project: "
                f"{some(left_out)}. To include one, list it under lock_files in the suite."
            )
        return done

    def with_case(self, case: Case) -> Lock | None:
        """The lock, if there is one, with this regression case added and all else as it was."""
        if (lock := self._lock) is None:
            return None
        hasher = format_1.ByFile() if lock.format == 1 else ByDefinition(self.code)
        added = cases_of([case], self._suite.tested.contract, hasher)
        # A case of this name that was registered and then removed must still show as a change.
        return dataclasses.replace(
            lock, exam=lock.exam | {part: added[part] for part in added.keys() - lock.exam.keys()}
        )

    def _with_files(self, known: set[str]) -> Exam:
        exam = self._exam
        files = {name: found for name in sorted(known | self.code.files_read()) if (found := self.code.file_hash(name))}
        return {_FILES: files} | exam if files else exam

    def _changes(self, lock: Lock, today: Exam) -> list[str]:
        if lock.format == FORMAT:
            return list(_differences({_FILES: {}} | lock.exam, {_FILES: {}} | today))
        changes = list(_differences(format_1.migrated(lock.exam, self._suite, today), today))
        if changes and self.code.followed_any:
            changes.append("this lock is of format 1, in which any edit to the file of a scorer or a class is a change")
        if unknown := [*format_1.uncovered(self._suite, self.code), *today.get(_FILES, ())]:
            changes.append(f"grading depends on {some(unknown)}, which this format 1 lock cannot show to be unchanged")
        return changes


def _differences(before: Exam, now: Exam) -> Iterator[str]:
    for name in {**before, **now}:
        if name not in now:
            yield f"{name} was removed"
        elif name not in before:
            if now[name].get("role") not in _REGRESSION_ROLES:
                yield f"{name} was added"
        elif before[name] != now[name] and not _was_fixed(before[name], now[name]):
            yield f"{name}: " + ", ".join(
                _change(key, before[name].get(key), now[name].get(key)) for key in _differing(before[name], now[name])
            )


def _was_fixed(before: Mapping[str, Json], now: Mapping[str, Json]) -> bool:
    """A known failure that must pass from now on only makes the exam harder."""
    return before.get("role") == "known_failure" and now == {**before, "role": "must_pass"}


def _differing(before: Mapping[str, Json], now: Mapping[str, Json]) -> list[str]:
    return [key for key in {**before, **now} if before.get(key) != now.get(key)]


def _change(key: str, before: Json, now: Json) -> str:
    if _is_code(before) and _is_code(now):
        names = _differing(before, now)
        # An edit also brings in or drops the names that it uses, which would bury it.
        return f"{key} was edited, in {some([name for name in names if name in before and name in now] or names)}"
    if any(_is_code(value) or _is_hash(value) for value in (before, now)):
        return f"{key} was " + ("added" if before is None else "removed" if now is None else "edited")
    shown = ["nothing" if value is None else json.dumps(value) for value in (before, now)]
    return f"{key} changed from {shown[0]} to {shown[1]}"


def _is_hash(value: Json) -> bool:
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{16}", value) is not None


def _is_code(value: Json) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(_is_hash, value.values()))
