"""The names in a results folder, and how it looks while a run is under way."""

import json
from pathlib import Path

from pytest_llmcontract.support.files import write_text
from pytest_llmcontract.values import Place

FORMAT = 1

SUMMARY = "summary.json"
OUTPUTS = "outputs.jsonl"
BASELINE_OUTPUTS = "baseline-outputs.jsonl"
MARKDOWN = "summary.md"
HTML = "report.html"
MANIFEST = "manifest.json"


def mark_incomplete(folder: Path) -> None:
    """So that a crash never leaves the last run's `pass` behind."""
    try:
        # Removing comes first, since it also works on a full disk.
        for name in (SUMMARY, MANIFEST, MARKDOWN, HTML, OUTPUTS, BASELINE_OUTPUTS):
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise Place(folder).error(f"cannot clear the last results: {error.strerror}") from None
    write_text(folder / SUMMARY, json.dumps({"format": FORMAT, "verdict": "incomplete", "suites": []}) + "\n")
