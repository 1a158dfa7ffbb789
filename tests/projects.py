"""A user's project in a temporary folder, with a scripted model unless a test names another."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import pytest
import yaml

from pytest_llmcontract import cli
from pytest_llmcontract.gates.locks.registration import Registrar
from pytest_llmcontract.suite.suite import read_suite

SUITE = "s.suite.yaml"
SCRIPTED = """
import json, pathlib

HERE = pathlib.Path(__file__).parent
REPLIES = json.loads((HERE / "replies.json").read_text())

def reply(request):
    with (HERE / "calls.log").open("a") as log:
        log.write(f"{request.case_id}-{request.arm}\\n")
    found = REPLIES.get(f"{request.case_id}/{request.arm}", REPLIES.get(request.case_id))
    if isinstance(found, list):
        found = found[(request.sample + request.attempt) % len(found)]
    if found == "RAISE":
        raise RuntimeError("the back end broke")
    return found if isinstance(found, str) else json.dumps(found)
"""
# Other plugins only slow these runs down.
QUICK = ["-p", "no:anyio", "-p", "no:hypothesispytest", "-p", "no:huggingface_hub"]


def needs(what):
    """Skips a test whose data or program is missing. In CI, which installs them all, that is a failure."""
    (pytest.fail if os.getenv("LLMCONTRACT_NO_SKIPS") else pytest.skip)(f"needs {what}")


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def contract(schema=None, **more):
    return {"prompt": {"user": "{{ q }}"}, "output": {"schema": schema or closed(a={"type": "integer"})}} | more


def case(name, expect, **more):
    return {"id": name, "input": {"q": name}, "expect": expect} | more


def numbered(count, **more):
    return [case(f"c{n}", {"a": n}, **more) for n in range(count)]


def replies(count, wrong=(), arm=None):
    return {f"c{n}" + f"/{arm}" * bool(arm): {"a": -1 if n in wrong else n} for n in range(count)}


@dataclass
class Run:
    code: int
    text: str
    summary: dict
    rows: list
    counts: dict

    @property
    def suite(self):
        return self.summary["suites"][0]

    def gate(self, name="g"):
        return self.suite["gates"][name]

    def metric(self, name, arm="constrained"):
        return self.suite["arms"][arm]["metrics"][name]["value"]

    @property
    def outcomes(self):
        return [row["outcome"] for row in self.rows]

    @property
    def untimed_rows(self):
        return [{key: value for key, value in row.items() if key != "seconds"} for row in self.rows]

    def assert_green(self):
        assert (self.code, self.summary["verdict"]) == (0, "pass"), self.text
        return self

    def assert_measured(self):
        assert (self.code, self.summary["verdict"]) == (0, "measured"), self.text
        return self

    def assert_red(self, *phrases):
        assert self.code != 0, self.text
        assert self.summary.get("verdict") not in ("pass", "measured")
        assert "Traceback" not in self.text and "INTERNALERROR" not in self.text and ".py:" not in self.frames, (
            self.text
        )
        for phrase in phrases:
            assert phrase in self.text, self.text
        return self

    @property
    def frames(self):
        return "".join(line for line in self.text.splitlines() if line.lstrip("./").startswith("pytest_llmcontract"))


class Project:
    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            text = textwrap.dedent(content) if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
            path.write_text(text, "utf-8")
        return path

    def script(self, answers):
        self.write("replies.json", json.dumps(answers))
        self.write("model.py", f"{SCRIPTED}# {hash(json.dumps(answers))}\n")

    def suite(self, cases=None, answers=None, **keys):
        if answers is not None or not (self.path / "model.py").exists():
            self.script(replies(10) if answers is None else answers)
        suite = {
            "contract": contract(),
            "model": "python:model.py:reply",
            "cases": numbered(10) if cases is None else cases,
        }
        self.write(SUITE, suite | keys)
        return self

    def load(self):
        return read_suite(self.path / SUITE)

    def lock_faults(self):
        return Registrar(self.load(), {}, self.path).check().faults

    def calls(self):
        log = self.path / "calls.log"
        found = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return found

    def run(self, *arguments, apart=False):
        """`apart` runs pytest as a command, which a run that starts processes or loads native code needs."""
        if apart:
            done = subprocess.run(self.command(*arguments), capture_output=True, text=True, timeout=600)
            return self.collect(done.returncode, done.stdout + done.stderr)
        result = self.pytester.runpytest_inprocess("--llm-contract", *QUICK, *arguments)
        return self.collect(result.ret, f"{result.stdout}\n{result.stderr}")

    def command(self, *arguments):
        return [sys.executable, "-m", "pytest", "--llm-contract", *QUICK, *arguments]

    def collect(self, code, text):
        summary, outputs = (self.path / "llm-results" / name for name in ("summary.json", "outputs.jsonl"))
        closing = (
            [part.split() for part in text.strip().splitlines()[-1].strip("= ").split(" in ")[0].split(", ")]
            if text.strip()
            else []
        )
        return Run(
            code,
            text,
            json.loads(summary.read_text()) if summary.exists() else {},
            [json.loads(line) for line in outputs.read_text().splitlines()] if outputs.exists() else [],
            {words[1].rstrip("s"): int(words[0]) for words in closing if len(words) == 2 and words[0].isdigit()},
        )

    def cli(self, *arguments):
        return cli.main([str(argument) for argument in arguments])
