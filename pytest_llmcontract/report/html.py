"""report.html: one file that works offline. The page builds itself from data, and sets all text as text."""

import importlib.util
import io
from functools import cache
from importlib import resources
from pathlib import Path

from pytest_llmcontract.report import phrases
from pytest_llmcontract.report.data import RunReport
from pytest_llmcontract.report.suite_page import suite_page
from pytest_llmcontract.report.summary import Summary
from pytest_llmcontract.support.files import COMPACT
from pytest_llmcontract.values import Json

_SCRIPTS = ("differences.js", "address.js", "cases.js", "case_browser.js", "gates.js", "tables.js", "main.js")


def render(run: RunReport, summary: Summary) -> bytes:
    suites = [suite_page(report, figures) for report, figures in zip(run.suites, summary["suites"], strict=True)]
    data = {
        "verdict": run.verdict,
        "isRed": bool(run.decision.exit_code),
        "why": phrases.why_measured(run),
        "problems": run.problems,
        "suites": suites,
    }
    return page(run.verdict, data, *_SCRIPTS, plots=any(arm["risk"] for suite in suites for arm in suite["arms"]))


def page(verdict: str, data: Json, *scripts: str, plots: bool = True) -> bytes:
    """Plotly is 5 MB, so a page with no plots goes without it."""

    def read(name: str) -> str:
        return (resources.files(__package__) / "page" / name).read_text("utf-8")

    parts = {"style": read("style.css"), "scripts": "\n".join(map(read, ("elements.js", "charts.js", *scripts)))}
    before, after = (
        half.format(verdict=verdict, plotly=_plotly() if plots else "", **parts)
        for half in read("page.html").split("{data}")
    )
    # With no "<" left in it, nothing in the data can end its element.
    # Joined as text, it would take several bytes a character, since Plotly's source is not all ASCII.
    file = io.BytesIO()
    file.write(before.encode())
    file.writelines(piece.replace("<", "\\u003c").encode() for piece in COMPACT.iterencode(data))
    file.write(after.encode())
    return file.getvalue()


@cache
def _plotly() -> str:
    """The library's own bundle, read without the second that importing its Python side takes."""
    spec = importlib.util.find_spec("plotly")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")
