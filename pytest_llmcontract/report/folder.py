"""The names in a results folder, and how it looks while a run is under way."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_llmcontract.support.files import write_text
from pytest_llmcontract.values import Json, Place

FORMAT = 2

SUMMARY = "summary.json"
OUTPUTS = "outputs.jsonl"
BASELINE_OUTPUTS = "baseline-outputs.jsonl"
MARKDOWN = "summary.md"
HTML = "report.html"
MANIFEST = "manifest.json"

# The manifest says which files are ours, so it is the last to go.
_NAMES = (SUMMARY, MARKDOWN, HTML, OUTPUTS, BASELINE_OUTPUTS, MANIFEST)


def mark_incomplete(folder: Path) -> None:
    """So that a crash never leaves the last run's `pass` behind. A file that no run wrote is never touched."""
    remove_own(folder, _NAMES, _written_by_a_run(folder))
    write_text(folder / SUMMARY, json.dumps({"format": FORMAT, "verdict": "incomplete", "suites": []}) + "\n")


def remove_results(folder: Path) -> None:
    """The folder goes too, unless the user has put something in it."""
    remove_own(folder, _NAMES, _written_by_a_run(folder))
    with suppress(OSError):
        folder.rmdir()


def remove_own(folder: Path, names: Sequence[str], ours: Collection[str]) -> None:
    """Clears the way for files with these names, or refuses if one of them is not ours."""
    if folder.is_file():
        raise Place(folder).error("the results need a folder, and this is a file")
    try:
        # Removing comes first, since it also works on a full disk.
        for name in filter(ours.__contains__, names):
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise Place(folder).error(f"cannot clear the last results: {error.strerror}") from None
    for name in names:
        if (folder / name).exists():
            raise Place(folder / name).error(
                "the results would overwrite this file, which was not written by pytest-llmcontract. "
                "Move it, or choose another folder with --llm-out."
            )


def holds_a_verdict(folder: Path) -> bool:
    return SUMMARY in _written_by_a_run(folder)


def _written_by_a_run(folder: Path) -> Collection[str]:
    manifest = with_keys(folder / MANIFEST, {"format", "files", "versions", "hardware", "suites"})
    summary = with_keys(folder / SUMMARY, {"format", "verdict", "suites"})
    return {*([MANIFEST, *manifest["files"]] if manifest else []), *([SUMMARY] if summary else [])}


def with_keys(path: Path, keys: set[str]) -> Json:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return found if isinstance(found, dict) and found.keys() >= keys else None
