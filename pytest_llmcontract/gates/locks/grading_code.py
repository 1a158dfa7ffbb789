"""The user's code that has a say in a suite's grades, and the data files that it reads."""

import ast
import copy
import glob
import hashlib
import inspect
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.operators import answers, expected_at
from pytest_llmcontract.gates.locks.dependencies import Dependencies
from pytest_llmcontract.grading.grader import PluginMetric
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support import file_access
from pytest_llmcontract.support.usercode import Code, guarded
from pytest_llmcontract.values import Case, Invalid, Json, Place, Result, UserError

_CASES_TRIED = 20


class GradingCode:
    def __init__(
        self, suite: Suite, metrics: Mapping[str, PluginMetric], root: Path, packages: Collection[str] = ()
    ) -> None:
        """`packages` count as the user's own, even where they are installed."""
        named = {gate.metric for gate in suite.gates.values()}
        self.metrics = {name: metrics[name] for name in sorted(named & metrics.keys())}
        self._suite, self._root, self._packages = suite, root, packages
        folders = [folder for folder in suite.path.parents if folder.is_relative_to(root)]
        self._conftests = list(filter(Path.is_file, (folder / "conftest.py" for folder in folders)))
        self._other_metrics = metrics.keys()
        self._followed: dict[object, Dependencies] = {}

    @property
    def followed_any(self) -> bool:
        return bool(self._followed)

    def of(self, code: Code) -> Dependencies | None:
        """None for code with no Python source."""
        if code.file is None or code.file.suffix != ".py":
            return None
        if (key := (code.file, code.reference)) not in self._followed:
            found = Dependencies(code.file, code.folder, self._packages, self._conftests)
            self._followed[key] = found.follow(found.named(code.reference.rpartition(":")[2]))
        return self._followed[key]

    def of_metric(self, name: str) -> Dependencies:
        """The hook that returns the metric, less the entries of its other metrics."""
        if name not in self._followed:
            hook = inspect.unwrap(self.metrics[name].hook).__code__
            found = Dependencies(Path(hook.co_filename), None, self._packages, self._conftests)
            start = found.entry.at_line(hook.co_firstlineno)
            for node in (node for statement in start for node in ast.walk(statement.node)):
                if isinstance(node, ast.Return) and isinstance(table := node.value, ast.Dict):
                    others = self._other_metrics - {name}
                    kept = [n for n, key in enumerate(table.keys) if getattr(key, "value", None) not in others]
                    table.keys, table.values = [table.keys[n] for n in kept], [table.values[n] for n in kept]
            self._followed[name] = found.follow(start)
        return self._followed[name]

    def files_read(self) -> set[str]:
        """The project's files that the code followed so far has read in this process, and `lock_files`."""
        return self._named({path for path in self._opened() if self._is_in_project(path)})

    def files_left_out(self) -> set[str]:
        return self._named(self._opened()) - self.files_read()

    def _opened(self) -> set[Path]:
        made = [each for each in file_access.accesses() if any(code.made(each) for code in self._followed.values())]
        # A file that the code also writes is its own cache or log.
        read = {each.path for each in made} - {each.path for each in made if each.writes}
        return {Path(os.path.normpath(path)) for path in read if path.is_file()}

    def _is_in_project(self, path: Path) -> bool:
        roots = {self._root.resolve(), self._repository, *(each.entry.path.parent for each in self._followed.values())}
        inside = (path.relative_to(root).parts for root in roots if path.is_relative_to(root))
        # Hidden files are settings, secrets and caches, which differ between machines.
        return any(not any(part.startswith(".") for part in parts) for parts in inside)

    @cached_property
    def _repository(self) -> Path:
        folder = self._suite.path.parent.resolve()
        return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)

    def _named(self, paths: set[Path]) -> set[str]:
        """From the suite's folder, and with `lock_files` applied."""
        folder = self._suite.path.parent.resolve()
        for index, pattern in enumerate(self._suite.config.lock_files):
            start = self._suite.node["lock_files"].place.file.parent.resolve()
            matched = {Path(os.path.normpath(path)) for path in _glob(start, pattern.removeprefix("!"))}
            if not matched and not pattern.startswith("!"):
                raise self._suite.node["lock_files"][index].error(f'lock_files: no file matches "{pattern}"')
            paths = paths - matched if pattern.startswith("!") else paths | matched
        return {Path(os.path.relpath(path, folder)).as_posix() for path in paths}

    def file_hash(self, name: str) -> str | None:
        path, content = self._suite.path.parent.resolve() / name, hashlib.sha256()
        if not path.is_file():
            return None
        try:
            # Read as text, so that Git's change of line ends is no edit. Latin-1 takes any bytes.
            with path.open(encoding="latin-1") as file:
                while piece := file.read(2**20):
                    content.update(piece.encode("latin-1"))
        except OSError as error:
            raise Place(path).error(f"cannot read the file: {error.strerror}") from None
        return content.hexdigest()[:16]

    def try_out(self, contracts: Collection[Contract]) -> None:
        """Grades a right and a wrong answer to some cases, to see which files are read. If any are, to all cases."""
        cases = [case for case in self._suite.cases if case.role != "excluded"]
        before = len(file_access.accesses())
        for index, case in enumerate(cases):
            if index == _CASES_TRIED and len(file_access.accesses()) == before:
                break
            neighbours = (cases[(index + step) % len(cases)] for step in range(1, _CASES_TRIED))
            other = next((each for each in neighbours if not jsontext.same(each.expect, case.expect)), case)
            for contract in contracts:
                for answer in (_right_answer(case), _right_answer(other)):
                    self._grade(contract, case, answer)

    def _grade(self, contract: Contract, case: Case, value: Json) -> None:
        """Each step is tried even if the last one refused, since `expect` need not be a whole output."""
        case, value = copy.deepcopy((case, value))
        with suppress(UserError, Invalid):
            contract.form(case.input, case.place).problem(value)
        answer = value
        with suppress(UserError, Invalid):
            answer = contract.execute.call(value, case.input, timeout=contract.timeout) if contract.execute else value
        with suppress(UserError, Invalid):
            if contract.score:
                contract.score.call(answer, case, timeout=contract.timeout)
        for at, rule in contract.compare.rules.items():
            for (_, found), expected in zip(pointer.find(answer, at), expected_at(case.expect, at), strict=False):
                with suppress(UserError, Invalid):
                    if rule.score:
                        contract.compare.scorers[rule.score].call(found, expected, timeout=contract.timeout)
        result = Result(case.id, "", 0, jsontext.spelling(value), "correct", value, answer=answer, expect=case.expect)
        for name, metric in self.metrics.items():
            with suppress(UserError, Invalid), guarded(name, contract.timeout):
                metric.score(result)


def _right_answer(case: Case) -> Json:
    return answers(case.expect)[0] if case.gold is None else case.gold


def _glob(folder: Path, pattern: str) -> list[Path]:
    found = [folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
    return [file for path in found for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
