"""Finds registered suites that have dropped out of a run unnoticed, by the locks that they leave behind."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import pytest

from pytest_llmcontract.gates.locks.lock_file import SUFFIX
from pytest_llmcontract.report.folder import with_keys
from pytest_llmcontract.suite.suite import SUFFIXES
from pytest_llmcontract.values import Place


def unused_locks(config: pytest.Config, used: Collection[Path], *, require_lock: bool) -> Iterator[str]:
    """A message for each. With --llm-require-lock, a command that names no path covers what testpaths leaves out."""
    here = config.invocation_params.dir
    is_whole = require_lock and config.args_source != pytest.Config.ArgsSource.ARGS
    folders = [here] if is_whole else [here / str(argument) for argument in config.args]
    found = {lock.resolve() for folder in folders for lock in _locks(config, Path(os.path.normpath(folder)))}
    for lock in sorted(found - {path.resolve() for path in used}):
        yield (
            f"{Place(lock)} is the lock of a suite that did not run. Check that the suite's name ends in .suite.yaml, "
            "and that it is inside testpaths. To leave it out, use --ignore. If it is gone, delete the lock."
        )


def _locks(config: pytest.Config, root: Path) -> Iterator[Path]:
    def is_ignored(path: Path) -> bool:
        return bool(config.hook.pytest_ignore_collect(collection_path=path, config=config))

    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not is_ignored(Path(folder, name))]
        for lock in (Path(folder, name) for name in names if name.endswith(SUFFIX)):
            suites = [lock.with_name(lock.name.removesuffix(SUFFIX) + suffix) for suffix in SUFFIXES]
            if not any(map(is_ignored, [lock, *suites])) and with_keys(lock, {"format", "registered", "exam"}):
                yield lock
