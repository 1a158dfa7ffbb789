"""A project's pytest settings, for the commands and `run()`, so that they see a suite as pytest does."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import pytest

from pytest_llmcontract.plugin.options import extensions_of, options_of
from pytest_llmcontract.session.extensions import Extensions
from pytest_llmcontract.session.settings import Options
from pytest_llmcontract.support import file_access
from pytest_llmcontract.values import UserError


@dataclass(frozen=True)
class Project:
    options: Options
    extensions: Extensions


class _Reader:
    """Stops pytest once it has read the ini file, and loaded the plugins and the conftest.py files."""

    project: Project | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        self.project = Project(options_of(config, config.option), extensions_of(config))
        self.import_path = list(sys.path)
        return 0


@contextmanager
def project_of(file: Path) -> Iterator[Project]:
    """Within the block, imports find what they would under pytest."""
    file_access.start()
    before, reader = list(sys.path), _Reader()
    # `python -m pytest` finds modules in the working folder too.
    sys.path.append(str(Path.cwd()))
    try:
        with redirect_stderr(StringIO()) as errors:
            pytest.main([str(file.absolute()), "--collect-only", "--capture=no", "--assert=plain"], [reader])
        if reader.project is None:
            raise UserError(f"pytest cannot load this project's settings:\n{errors.getvalue().strip()}")
        sys.path[:] = reader.import_path
        yield reader.project
    finally:
        sys.path[:] = before
