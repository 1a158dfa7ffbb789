import importlib
import os
import shutil
from pathlib import Path

import pytest
from projects import Project, needs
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
        needs("third-party data in LLMCONTRACT_DATA; see docs/studies.md")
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


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        needs("Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(project, browser):
    page, troubles = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request.url))
    yield lambda name="report.html": (page.goto((project.path / "llm-results" / name).as_uri()), page)[1]
    page.close()
    assert troubles == []
