"""Finds the statements of the user's code that a function or a class depends on, across the project's modules.

It starts at the definition, and follows each name that is used. It then adds each statement that changes, on
import, something that was reached: `RULES["x"] = ...`, or a decorator that fills a registry.
"""

import ast
import importlib.util
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from pytest_llmcontract.gates.locks.fingerprints import fingerprint, syntax
from pytest_llmcontract.gates.locks.source import Chain, Import, Module, Statement, chain_of, chains_in
from pytest_llmcontract.support.file_access import Access
from pytest_llmcontract.support.files import PACKAGE, is_installed
from pytest_llmcontract.values import Place

_REACH_ANY_NAME = {"globals", "eval", "exec"}
_SEE_SUBCLASSES = ("__subclasses__", "__init_subclass__")


class Dependencies:
    def __init__(self, file: Path, folder: Path | None, packages: Collection[str], conftests: Collection[Path]) -> None:
        """Imports are looked for in `folder` first. `packages` are the user's own, even where they are installed.

        `conftests` are imported besides, and so may change what the code depends on.
        """
        self._search = [*([str(folder)] if folder else []), *sys.path]
        self._modules: dict[Path, Module] = {}
        self._found: dict[str, Module | None] = {}
        self._edges: dict[Statement, set[Statement]] = {}
        self.entry = self._module(file)
        self._conftests = list(map(self._module, conftests))
        self._packages = {*packages, self.entry.label.partition("/")[0].removesuffix(".py")}
        self.needed: set[Statement] = set()

    def follow(self, start: Iterable[Statement]) -> "Dependencies":
        self.needed = self._reach(start)
        nodes = [node for statement in self.needed for node in ast.walk(statement.node)]
        watched = any(getattr(node, "attr", getattr(node, "name", "")) in _SEE_SUBCLASSES for node in nodes)
        statements = [statement for module in self._imported_modules() for statement in module.statements]
        waiting = {each: self._changed_on_import(each, subclasses=watched) for each in statements}
        while more := [each for each, changed in waiting.items() if each not in self.needed and changed & self.needed]:
            self.needed |= self._reach(more)
        return self

    def named(self, name: str) -> set[Statement]:
        """The statements behind a name of the entry file."""
        return self._resolve(self.entry, (name,)) or set(self.entry.statements)

    def hashes(self) -> dict[str, str]:
        """By `file.py:name`, or by the file alone for statements that bind no name."""
        groups: dict[str, list[object]] = {}
        for module in sorted(self.modules, key=lambda module: module.label):
            for each in filter(self.needed.__contains__, module.statements):
                groups.setdefault(":".join([module.label, *each.binds[:1]]), []).append(syntax(each.node))
        return {label: fingerprint(groups[label]) for label in sorted(groups)}

    @property
    def modules(self) -> set[Module]:
        return {statement.module for statement in self.needed}

    def strings(self) -> set[str]:
        nodes = (node for module in self.modules for each in module.statements for node in ast.walk(each.node))
        return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}

    def made(self, access: Access) -> bool:
        """Whether these statements opened the file, other than by an import that has been followed."""
        from_here = all(
            file in self._modules and not self.needed.isdisjoint(self._modules[file].at_line(line))
            for file, line in access.callers
        )
        return from_here and access.path.resolve() not in self._modules

    def _reach(self, start: Iterable[Statement]) -> set[Statement]:
        reached = set(start)
        waiting = list(reached)
        for statement in waiting:
            if statement not in self._edges:
                self._edges[statement] = self._targets(statement, statement.uses) | self._reached_by_text(statement)
            waiting += self._edges[statement] - reached
            reached |= self._edges[statement]
        return reached

    def _targets(self, statement: Statement, chains: Iterable[Chain]) -> set[Statement]:
        found: set[Statement] = set()
        for chain in filter(None, chains):
            found |= self._resolve(statement.module, chain) | self._through_imports(statement, chain, frozenset())
        return found

    def _reached_by_text(self, statement: Statement) -> set[Statement]:
        """Code that looks names up as it runs may need any of them."""
        found: set[Statement] = set()
        for node in ast.walk(statement.node):
            called = chain_of(node.func)[-1:] if isinstance(node, ast.Call) else ()
            if (isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _REACH_ANY_NAME) or (
                isinstance(node, ast.Subscript) and chain_of(node.value) == ("sys", "modules")
            ):
                found.update(statement.module.statements)
            elif called == ("import_module",) and isinstance(node, ast.Call) and node.args:
                name = getattr(node.args[0], "value", None)
                module = self._import(statement.module, Import(name, 0, None)) if isinstance(name, str) else None
                found |= self._resolve(module, ()) if module else set()
        return found

    def _resolve(self, module: Module, chain: Chain, seen: frozenset[object] = frozenset()) -> set[Statement]:
        """The statements behind a chain. An empty one stands for the module itself, and so for all that is in it."""
        if (module, chain[:1]) in seen:
            return set()
        seen |= {(module, chain[:1])}
        if not chain:
            return set(module.statements).union(*(self._resolve(module, (name,), seen) for name in module.by_name))
        own = module.by_name.get(chain[0]) or module.by_name.get("__getattr__", [])
        found = set(own).union(*(self._through_imports(statement, chain, seen) for statement in own))
        for star in module.by_name.get("*", ()):
            for source in filter(None, (self._import(module, each) for _, each in star.imports)):
                if inside := self._resolve(source, chain, seen):
                    found |= {star, *inside}
        if submodule := self._submodule(module.folder, chain[0]):
            found |= self._resolve(submodule, chain[1:], seen)
        return found

    def _through_imports(self, statement: Statement, chain: Chain, seen: frozenset[object]) -> set[Statement]:
        found: set[Statement] = set()
        for name, source in statement.imports:
            if name == chain[0] and name != "*" and (module := self._import(statement.module, source)):
                found |= self._resolve(module, (*filter(None, [source.name]), *chain[1:]), seen)
        return found

    def _changed_on_import(self, statement: Statement, *, subclasses: bool) -> set[Statement]:
        """The statements whose objects this one may change when its module is imported."""
        node = statement.node
        if statement.is_import:
            return set()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            called = self._targets(statement, map(chain_of, node.decorator_list))
            # A library's decorator, such as functools.cache, ties nothing together. One of the user's objects may.
            receivers = [chain for chain in map(chain_of, node.decorator_list) if len(chain) > 1]
            changed = {each for each in self._targets(statement, receivers) if not each.is_import}
            if subclasses and isinstance(node, ast.ClassDef):
                changed |= {each for each in self._targets(statement, map(chain_of, node.bases)) if not each.is_import}
        else:
            calls = [each for each in ast.walk(node) if isinstance(each, ast.Call)]
            called = self._targets(statement, (chain_of(call.func) for call in calls))
            changed = self._targets(statement, statement.changes)
            for call in (each.value for each in ast.walk(node) if isinstance(each, ast.Expr)):
                if isinstance(call, ast.Call):
                    changed |= self._targets(statement, [chain for chain in [chain_of(call.func)] if len(chain) > 1])
                    given = self._targets(statement, chains_in(call))
                    changed |= {each for each in given if not (each.is_import or each.is_definition)}
        for function in self._reach(called) - {statement}:
            changed |= {each for each in self._targets(function, function.changes) if not each.is_import}
        return changed

    def _imported_modules(self) -> list[Module]:
        """All of the user's modules that run when the needed ones are imported or called."""
        modules = list({self.entry, *self._conftests, *self.modules})
        for module in modules:
            for statement in module.statements:
                for _, source in statement.imports if statement in self.needed or not statement.is_definition else ():
                    package = self._import(module, source)
                    inside = package and source.name and self._submodule(package.folder, source.name)
                    modules += [each for each in {package, inside} if each and each not in modules]
        return modules

    def _import(self, importer: Module, source: Import) -> Module | None:
        steps = source.module.split(".") if source.module else []
        if source.level:
            folder = importer.path.parents[source.level - 1]
            module = self._submodule(folder.parent, folder.name)
        else:
            module = self._top_level(steps.pop(0)) if steps else None
        for step in steps:
            module = module and self._submodule(module.folder, step)
        return module

    def _top_level(self, name: str) -> Module | None:
        if name not in self._found:
            path = None
            with suppress(ImportError, ValueError):
                # The second finds what an editable install has put on no path.
                spec = PathFinder.find_spec(name, self._search) or importlib.util.find_spec(name)
                path = spec and Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
            is_source = path and path.is_absolute() and (path.suffix == ".py" or path.is_dir())
            if path and is_source and name != PACKAGE.name and name not in sys.stdlib_module_names:
                self._found[name] = self._module(path) if name in self._packages or not is_installed(path) else None
        return self._found.setdefault(name, None)

    def _submodule(self, folder: Path | None, name: str) -> Module | None:
        places = (
            [folder / name / "__init__.py", folder / f"{name}.py", folder / name]
            if folder and name.isidentifier()
            else []
        )
        return next((self._module(path) for path in places if (path.is_file() if path.suffix else path.is_dir())), None)

    def _module(self, path: Path) -> Module:
        path = path.resolve()
        if path not in self._modules:
            try:
                self._modules[path] = Module(path)
            except SyntaxError as error:
                raise Place(path, error.lineno).error(f"not valid Python: {error.msg}") from None
        return self._modules[path]
