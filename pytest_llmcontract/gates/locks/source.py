"""A Python file as a list of top-level statements, each with the names that it binds, uses and changes."""

import ast
import symtable
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_llmcontract.support.files import read_bytes

Chain = tuple[str, ...]
"""A name and the attributes after it, as in `rules.match.same`."""

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "discard", "clear"}


class Import(NamedTuple):
    module: str
    level: int
    """The leading dots of a relative import."""
    name: str | None
    """None for `import module`."""


def chain_of(node: ast.AST) -> Chain:
    """Empty for an expression that does not start with a name. It ends at the first call or subscript."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and _is_dotted(node.value):
        return (*chain_of(node.value), node.attr)
    inner = getattr(node, "func" if isinstance(node, ast.Call) else "value", None)
    return chain_of(inner) if isinstance(node, ast.Attribute | ast.Call | ast.Subscript) and inner else ()


def _is_dotted(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_dotted(node.value))


def chains_in(node: ast.AST) -> Iterator[Chain]:
    if _is_dotted(node):
        yield chain_of(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from chains_in(child)


@dataclass(eq=False)
class Statement:
    node: ast.stmt
    module: "Module"

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, _DEFINITIONS)

    @cached_property
    def lines(self) -> range:
        first = min(each.lineno for each in [self.node, *getattr(self.node, "decorator_list", ())])
        return range(first, (self.node.end_lineno or first) + 1)

    @cached_property
    def binds(self) -> list[str]:
        return list(dict.fromkeys(_bound(self.node)))

    @cached_property
    def imports(self) -> list[tuple[str, Import]]:
        """Each local name with what it stands for, inside functions too."""
        found: list[tuple[str, Import]] = []
        for node in ast.walk(self.node):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if isinstance(node, ast.ImportFrom):
                    found.append((_local_name(alias), Import(node.module or "", node.level, alias.name)))
                else:
                    found.append(
                        (_local_name(alias), Import(alias.name if alias.asname else _local_name(alias), 0, None))
                    )
                    found.append(("", Import(alias.name, 0, None)))
        return found

    @cached_property
    def uses(self) -> set[Chain]:
        """The chains that start at a name of the module, or at an import within the statement."""
        names = {name for name, _ in self.imports}
        tables = [symtable.symtable(ast.unparse(self.node), str(self.module.path), "exec")]
        for table in tables:
            tables += table.get_children()
            # A class body may read a name of the module, and then bind the same name for itself.
            is_function = isinstance(table, symtable.Function)
            names |= {each.get_name() for each in table.get_symbols() if each.is_global() or not is_function}
        found = {chain for chain in chains_in(self.node) if chain[0] in names}
        for field_node in ast.walk(self.node):
            if isinstance(field_node, ast.AnnAssign):
                found.update(_forward_references(field_node.annotation))
        return found

    @cached_property
    def changes(self) -> set[Chain]:
        """What it assigns into or mutates, anywhere inside it."""
        found: set[Chain] = set()
        for node in ast.walk(self.node):
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
                found.add(chain_of(node))
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
                found.add(chain_of(node.func.value))
        found = {chain for chain in found if any(chain[:1] == used[:1] for used in self.uses)}
        return found | {(name,) for node in ast.walk(self.node) if isinstance(node, ast.Global) for name in node.names}


def _local_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _local_name(node)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _forward_references(annotation: ast.AST) -> Iterator[Chain]:
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        try:
            yield from chains_in(ast.parse(annotation.value, mode="eval"))
        except (SyntaxError, ValueError):
            return
    elif not (isinstance(annotation, ast.Call) or chain_of(annotation)[-1:] == ("Literal",)):
        for child in ast.iter_child_nodes(annotation):
            yield from _forward_references(child)


@dataclass(eq=False)
class Module:
    path: Path
    """Its file, or the folder of a namespace package."""
    statements: list[Statement] = field(default_factory=list)
    by_name: dict[str, list[Statement]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        body = ast.parse(read_bytes(self.path), self.path).body if self.path.is_file() else []
        for node in _without_docstrings(body):
            self.statements += [
                Statement(part, self) for part in _one_import_each(node) if not _runs_only_as_script(part)
            ]
        for statement in self.statements:
            for name in statement.binds:
                self.by_name.setdefault(name, []).append(statement)

    @property
    def folder(self) -> Path | None:
        """Where its submodules are, if it is a package."""
        return self.path.parent if self.path.name == "__init__.py" else self.path if self.path.is_dir() else None

    @cached_property
    def label(self) -> str:
        """Its path from its top package, which is the same wherever the project is installed."""
        top = self.path.parent
        while (top / "__init__.py").is_file():
            top = top.parent
        return self.path.relative_to(top).as_posix()

    def at_line(self, line: int) -> list[Statement]:
        return [statement for statement in self.statements if line in statement.lines]


def _without_docstrings(body: list[ast.stmt]) -> list[ast.stmt]:
    kept = [node for node in body if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))]
    for node in kept:
        if isinstance(node, _DEFINITIONS):
            node.body = _without_docstrings(node.body) or [ast.Pass()]
    return kept


def _one_import_each(node: ast.stmt) -> list[ast.stmt]:
    """So that importing one more name beside the others changes nothing."""
    if isinstance(node, ast.Import):
        return [ast.copy_location(ast.Import([alias]), node) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [ast.copy_location(ast.ImportFrom(node.module, [alias], node.level), node) for alias in node.names]
    return [node]


def _runs_only_as_script(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"
