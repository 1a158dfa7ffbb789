"""NAME.lock.json: the exam as it was registered, and the reason for each change to it since."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from pytest_llmcontract.gates.locks.exam import Exam
from pytest_llmcontract.gates.locks.fingerprints import fingerprint
from pytest_llmcontract.loading.documents import read_document
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import check_format, write_text
from pytest_llmcontract.values import Place

FORMAT = 2
SUFFIX = ".lock.json"


class Amendment(TypedDict):
    date: str
    reason: str
    changes: list[str]


@dataclass(frozen=True)
class Lock:
    format: int
    registered: str
    reason: str | None
    amendments: list[Amendment]
    exam: Exam


def lock_path(suite: Suite) -> Path:
    return suite.path.parent / suite.config.lock if suite.config.lock else suite.beside(SUFFIX)


def is_registered(suite: Suite) -> bool:
    """A lock that lies beside its suite counts even if the `lock` key has been taken out."""
    return bool(suite.config.lock) or lock_path(suite).exists()


def read_lock(path: Path) -> Lock:
    node = read_document(path)
    found = check_format(node["format"].value, FORMAT, path)
    exam, amendments = node["exam"].value, node["amendments"].value
    keys = Amendment.__annotations__.keys()
    well_formed = isinstance(amendments, list) and all(isinstance(a, dict) and a.keys() >= keys for a in amendments)
    if not (well_formed and isinstance(exam, dict)) or node["digest"].value != fingerprint(exam):
        raise Place(path).error(
            "the lock was edited by hand. Restore the file, then make the change with llmcontract register."
        )
    return Lock(found, node["registered"].value, node["reason"].value, amendments, exam)


def write_lock(path: Path, lock: Lock) -> None:
    head = {key: value for key, value in vars(lock).items() if key != "exam" and value is not None}
    # One line for each gate and case, so that a diff shows which ones changed.
    parts = (f"    {json.dumps(name, ensure_ascii=False)}: {json.dumps(fields)}" for name, fields in lock.exam.items())
    text = json.dumps(head | {"digest": fingerprint(lock.exam)}, indent=2, ensure_ascii=False).removesuffix("\n}")
    write_text(path, text + ',\n  "exam": {\n' + ",\n".join(parts) + "\n  }\n}\n")
