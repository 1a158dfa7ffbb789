"""Writes a finished run into its results folder."""

import datetime
import hashlib
import io
import json
import platform
import subprocess
from collections.abc import Iterable
from pathlib import Path

from pytest_llmcontract.report import folder as names
from pytest_llmcontract.report import html, markdown
from pytest_llmcontract.report.data import EarlyStop, RunReport, SuiteReport
from pytest_llmcontract.report.summary import Summary, rows
from pytest_llmcontract.support import machine
from pytest_llmcontract.support.files import encoded, write_bytes, write_text
from pytest_llmcontract.values import Json

_PACKAGES = ["pytest-llmcontract", "pytest", "jsonschema", "llama-cpp-python", "llguidance", "tokenizers"]
_PACKAGES += ["torch", "transformers", "xgrammar", "peft"]


def write_results(folder: Path, run: RunReport, summary: Summary, project: Path) -> None:
    files = {
        names.HTML: html.render(run, summary),
        names.OUTPUTS: _joined(rows(run, of_baselines=False)),
        names.BASELINE_OUTPUTS: _joined(rows(run, of_baselines=True)) or None,
        names.MARKDOWN: encoded(markdown.render(run, summary)),
        names.SUMMARY: encoded(json.dumps(summary, indent=2) + "\n"),
    }
    contents = {name: content for name, content in files.items() if content is not None}
    manifest = {
        "format": names.FORMAT,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()},
        "versions": {"python": platform.python_version()}
        | {name: version for name in _PACKAGES if (version := machine.package_version(name))},
        "hardware": {
            "system": platform.platform(),
            "processor": machine.processor(),
            "cores": machine.cores(),
        },
        "git": _git(project),
        "suites": [_suite(report) for report in run.suites],
    }
    # The verdict goes last, so that it stands only beside a whole set of files.
    write_text(folder / names.MANIFEST, json.dumps(manifest, indent=1) + "\n")
    for name, content in contents.items():
        write_bytes(folder / name, content)


def _joined(lines: Iterable[str]) -> bytes:
    file = io.BytesIO()
    file.writelines(map(encoded, lines))
    return file.getvalue()


def _suite(report: SuiteReport) -> Json:
    suite = report.suite
    return {
        "path": report.path,
        "exam": report.exam,
        "weights": {arm: report.conditions(arm).get("weights") for arm in suite.every_arm},
        "local_models": [
            {"model": model.name, **vars(work), "tokens_per_second": work.tokens_per_second}
            for model, work in report.local_work.items()
        ],
        "samples": {name: arm.decoding.samples for name, arm in suite.arms.items()},
        "cases": [case.id for case in suite.cases],
        "stop": report.stop and _stop(report.stop),
    }


def _stop(stop: EarlyStop) -> Json:
    not_needed: dict[str, list[str]] = {}
    for case, arm in sorted(stop.not_needed):
        not_needed.setdefault(arm, []).append(case)
    unseen = {gate: vars(each) for gate, each in stop.unseen.items()}
    return {"used": sorted(stop.used), "not_needed": not_needed, "unseen": unseen}


def _git(project: Path) -> Json:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        found = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    commit, _, dirty = found.stdout.strip().partition("-")
    return {"commit": commit, "dirty": bool(dirty)}
