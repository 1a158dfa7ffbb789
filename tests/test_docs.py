"""Runs the manual, each page in an empty folder. The mark after a code block's language says what to do with it.

file=NAME   Write it to that file.
exit=N      Run it. It must exit with N.
output      The last command must have printed each of its lines, apart from a line of "...".
"""

import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from mock_manual import services_for

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = [DOCS / "tutorial.md", *sorted((DOCS / "how-to").glob("*.md"))]
FENCE = re.compile(
    r"^(?P<indent> *)(?P<fence>`{3,})[^\s`]* *(?P<mark>[^\n]*)\n(?P<body>.*?)^(?P=indent)(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    kind: str
    argument: str
    body: str


def marked_blocks(page):
    blocks = []
    for found in FENCE.finditer(page.read_text("utf-8")):
        kind, _, argument = found["mark"].strip().partition("=")
        if kind:
            blocks.append(Block(kind, argument, textwrap.dedent(found["body"])))
    return blocks


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def run(block):
    """Returns what the command printed."""
    done = subprocess.run(["sh", "-ec", block.body], capture_output=True, text=True)
    printed = done.stdout + done.stderr
    assert done.returncode == int(block.argument) and "Traceback" not in printed, block.body + printed
    return printed


def check_output(block, printed):
    assert printed is not None, f"no command comes before this output:\n{block.body}"
    lines = [line.strip() for line in block.body.splitlines()]
    missing = [line for line in lines if line != "..." and line not in printed]
    assert not missing, f"the command did not print {missing}. It printed:\n{printed}"


@pytest.mark.parametrize("page", [page for page in PAGES if marked_blocks(page)], ids=page_id)
def test_the_examples_run(project, page, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    printed = None
    with services_for(page, project.path, monkeypatch):
        for block in marked_blocks(page):
            match block.kind:
                case "file":
                    project.write(block.argument, block.body)
                case "exit":
                    printed = run(block)
                case "output":
                    check_output(block, printed)
                case _:
                    pytest.fail(f'a code block has the unknown mark "{block.kind}"')


@pytest.mark.parametrize("page", GUIDES, ids=page_id)
def test_each_guide_runs_a_command(page):
    assert "exit" in [block.kind for block in marked_blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)$", file.read_text("utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
