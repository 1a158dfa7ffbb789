import importlib
import os
from pathlib import Path

import pytest
from projects import Project
from tiny_models import SMOL, make_checkpoint

from pytest_llmcontract.models.resolve import resolve
from pytest_llmcontract.support.progress import Progress

# An in-process pytester run unloads what it imported, which native modules do not survive.
for module in (
    "pytest_llmcontract.plugin.session",
    "pytest_llmcontract.api",
    "pytest_llmcontract.decoding.backends.function",
    "scipy.optimize",
    "scipy.special",
    "python_calamine",
    "lark",
    "rapidfuzz.distance",
    "openpyxl",
    "charset_normalizer",
    "httpcore",
):
    importlib.import_module(module)

# pytester moves HOME, and models should not be fetched again for each test.
os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))


@pytest.fixture(autouse=True)
def _outside_ci(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture
def project(pytester):
    return Project(pytester)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.getenv("LLMCONTRACT_DATA", "data"))
    if not (folder / "schemas").is_dir():
        pytest.skip("needs third-party data in LLMCONTRACT_DATA; see docs/studies.md")
    return folder


@pytest.fixture(scope="session")
def smol():
    return resolve(SMOL, Progress()).path


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, smol):
    """A random two-layer Llama with SmolLM2's tokenizer."""
    return make_checkpoint(tmp_path_factory.mktemp("tiny"), "llama", smol)


@pytest.fixture
def own_home(tmp_path_factory, monkeypatch):
    """Keeps throwaway models out of the real cache."""
    monkeypatch.setenv("LLMCONTRACT_HOME", str(tmp_path_factory.getbasetemp() / "home"))
