"""Migrates a lock of format 1, which hashed whole files: a function's own, and those beside it that it imports."""

import ast
from collections.abc import Iterator
from pathlib import Path

from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.gates.locks.exam import Exam, control_arms, exam_of, output_classes
from pytest_llmcontract.gates.locks.fingerprints import fingerprint, syntax
from pytest_llmcontract.gates.locks.grading_code import GradingCode
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import read_bytes
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Json


class ByFile:
    def code(self, code: Code) -> Json:
        return fingerprint(_whole_files(code))

    def output(self, output: Output) -> Json:
        return [*output.canonical(), output.code and _whole_files(output.code)]


def migrated(stored: Exam, suite: Suite, today: Exam) -> Exam:
    """Each entry that still holds, as format 2 writes it. One that does not is left, and so shows as a change."""
    old = exam_of(suite, ByFile())
    exam = {
        part: {
            key: today[part][key] if key in old.get(part, {}) and old[part][key] == value else value
            for key, value in fields.items()
        }
        for part, fields in stored.items()
    }
    return exam | {part: today[part] for part in today.keys() - old.keys()}


def uncovered(suite: Suite, grading: GradingCode) -> list[str]:
    """The code that grades, and of which the lock has no hash."""
    contracts = [arm.contract for arm in [suite.tested, *control_arms(suite)]]
    codes = [*output_classes(suite), *(code for each in contracts for code in each.grading_code.values())]
    labels = {f'the metric "{name}"' for name in grading.metrics}
    for code in codes:
        covered, found = {file.resolve() for file in _trees(code)}, grading.of(code)
        labels |= {module.label for module in found.modules if module.path not in covered} if found else set()
    return sorted(labels)


def _whole_files(code: Code) -> Json:
    return [code.reference.rpartition(":")[2], [syntax(tree) for tree in _trees(code).values()]]


def _trees(code: Code) -> dict[Path, ast.AST]:
    files = [code.file] if code.file and code.file.suffix == ".py" else []
    trees: dict[Path, ast.AST] = {}
    for file in files:
        trees[file] = ast.parse(read_bytes(file))
        files += [each for each in dict.fromkeys(_imported_files(trees[file], file)) if each not in files]
    return trees


def _imported_files(tree: ast.AST, file: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules = [f"{node.module or ''}.{name}".strip(".") for name in ["", *(a.name for a in node.names)]]
        else:
            continue
        for parts in (module.split(".") for module in modules if module):
            for start in {0, 1} if parts[0] == file.parent.name and parts[1:] else {0}:
                base = file.parent.joinpath(*parts[start:])
                yield from filter(Path.is_file, [base.with_suffix(".py"), base / "__init__.py"])
