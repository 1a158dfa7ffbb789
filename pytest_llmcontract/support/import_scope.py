"""Gives the code in a folder the modules beside it, as a script gets them, though other folders use the same names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from pytest_llmcontract.support import file_access
from pytest_llmcontract.support.files import is_installed

_contested: set[str] = set()
"""The names that can be imported from any folder of user code."""
_set_aside: dict[tuple[Path, str], dict[str, ModuleType]] = {}
_imported: dict[str, tuple[Path, int | None]] = {}
_read: dict[Path, int | None] = {}
"""The files that the user's code has read, and may have kept, such as a prompt."""
_foreign: dict[tuple[Path, str, str], bool] = {}


def add_folder(folder: Path) -> None:
    names = {entry.name.removesuffix(".py") for entry in folder.iterdir()}
    _contested.update(filter(str.isidentifier, names - sys.stdlib_module_names))
    _foreign.clear()
    # Last, for imports that the code's own threads make between calls.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


@contextmanager
def imports_from(folder: Path | None) -> Iterator[None]:
    """Puts the folder first on the path, and hides each loaded module that it would not have found itself."""
    if folder is None:
        yield
        return
    sys.path.insert(0, str(folder))
    hidden = {name: _take(name) for name in _contested if name in sys.modules and _is_foreign(name, folder)}
    for name in hidden:
        sys.modules.update(_set_aside.pop((folder, name), {}))
    try:
        yield
    finally:
        for name, modules in hidden.items():
            _set_aside[folder, name] = _take(name)
            sys.modules.update(modules)
        if str(folder) in sys.path:
            sys.path.remove(str(folder))


def _take(package: str) -> dict[str, ModuleType]:
    prefix = package + "."
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name == package or name.startswith(prefix)}


def _is_foreign(name: str, folder: Path) -> bool:
    module = vars(sys.modules[name]) if sys.modules[name] else {}
    loaded = module.get("__file__") or next(iter(module.get("__path__", ())), "")
    if (key := (folder, name, loaded)) not in _foreign:
        spec = PathFinder.find_spec(name)
        wanted = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        differs = bool(loaded and wanted and Path(wanted).resolve() != Path(loaded).resolve())
        _foreign[key] = differs and not is_installed(Path(loaded))
    return _foreign[key]


@contextmanager
def reloading_edits() -> Iterator[None]:
    """For a process with many runs. Once one of the user's files is edited, what earlier runs imported is forgotten."""
    if any(_stamp(file) != stamp for file, stamp in [*_imported.values(), *_read.items()]):
        _read.clear()
        for name in _imported:
            sys.modules.pop(name, None)
        _imported.clear()
        _set_aside.clear()
    before = set(sys.modules)
    try:
        yield
    finally:
        files = {
            name: getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in sys.modules.keys() - before
        }
        files |= {
            f"{folder} {name}": module.__file__
            for (folder, _), kept in _set_aside.items()
            for name, module in kept.items()
        }
        for name, file in files.items():
            if file and file.endswith(".py") and not is_installed(Path(file)):
                _imported.setdefault(name, (Path(file), _stamp(Path(file))))
        for path in {each.path for each in file_access.accesses() if not each.writes}:
            _read.setdefault(path, _stamp(path))


def _stamp(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.exists() else None
