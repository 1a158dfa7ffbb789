"""Turns a suite file into items."""

import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from pytest_llmcontract.plugin import groups
from pytest_llmcontract.plugin.items import SuiteItem
from pytest_llmcontract.session.suite_run import SuiteRun
from pytest_llmcontract.support.text import printable
from pytest_llmcontract.values import UserError


class SuiteFile(pytest.Module):
    """A Module, so that module-scoped fixtures last for one suite."""

    def __init__(self, *, open_suite: Callable[[Path], SuiteRun], **rest: Any) -> None:
        super().__init__(**rest)
        self.obj = types.ModuleType(self.path.name)
        self.obj.__file__ = str(self.path)
        self._open_suite = open_suite
        self.add_marker("llm_contract")

    def collect(self) -> list[SuiteItem]:
        try:
            run = self._open_suite(self.path)
        except UserError as error:
            raise self.CollectError(printable(str(error))) from None
        return [
            SuiteItem.from_parent(self, name=groups.name_of(members), members=members, suite_run=run)
            for members in groups.grouped(run.items, self.config)
        ]
