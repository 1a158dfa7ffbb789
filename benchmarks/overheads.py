"""Times all that is not a model: start-up, cached runs, large suites, large registries and the report."""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from pytest_llmcontract import Constraint
from pytest_llmcontract.contract.comparison.compare import Comparison
from pytest_llmcontract.contract.outputs.grammar import GrammarOutput
from pytest_llmcontract.decoding.engines import load_engine
from pytest_llmcontract.loading.config import CompareRule
from pytest_llmcontract.models.resolve import resolve
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.support.progress import Progress

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYTEST = [sys.executable, "-m", "pytest", "--llm-contract", "-q"]
COMMAND = str(Path(sys.executable).with_name("llmcontract"))
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
OWN_TEST = """import pytest
@pytest.mark.llm_suite("s.suite.yaml")
def test_valid(llm_result):
    assert llm_result.valid
"""
INVOICES = """from decimal import Decimal
from pydantic import BaseModel
class Line(BaseModel):
    sku: str
    price: Decimal
class Invoice(BaseModel):
    note: str
    lines: list[Line]
build = lambda values: f"Invoice {values['n']}"
judge = lambda request: "yes"
def reply(request):
    n = request.input["n"]
    lines = [Line(sku=f"s{k}", price=k + 0.5 * (k != n % 9)) for k in range(4, -1, -1)]
    return Invoice(note=f"note {n}", lines=lines).model_dump_json()
"""


SURE = """from pytest_llmcontract import Generation
def reply(request):
    n = int(request.input["n"])
    return Generation('{"n": %d}' % (n + (n % 100 < 30 and n % 3 == 0)), probability=n % 100 / 100)
second = third = reply
"""


def show(title, command, status=0):
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, ended, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(ended) == status, command
    print(f"{title}: {time.perf_counter() - started:.2f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)


def write_suite(count, model, **more):
    Path("cases.csv").write_text("id,n,expect.n\n" + "".join(f"c{n},{n},{n}\n" for n in range(count)))
    Path("app.py").write_text("def reply(request):\n    return '{\"n\": %s}' % request.input['n'].replace('7', '1')")
    contract = {"prompt": {"user": "{{ n }}"}, "output": {"schema": SCHEMA}}
    suite = {"contract": contract, "model": model, "cases": ["cases.csv"], "gates": {"right": {"metric": "accuracy"}}}
    Path("s.suite.yaml").write_text(json.dumps(suite | more))


def start_up():
    script = "import pytest, time; t = time.time(); import pytest_llmcontract.plugin.hooks; print(time.time() - t)"
    seconds = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(9)]
    print(f"importing the plugin: {1000 * statistics.median(seconds):.1f} ms")


def registry():
    engine = load_engine("llguidance", checkpoint_tokenizer(resolve(MODEL, Progress()).path).vocabulary)
    constraint = Constraint("schema", json.dumps({"enum": [f"52.{n % 300}-{n}" for n in range(50_000)]}))
    started = time.perf_counter()
    engine.compile(constraint).start().allowed()
    print(f"compiling 50,000 IDs, with the first mask: {time.perf_counter() - started:.2f} s")


def unordered_lists():
    """The model's list is shuffled, so no item is where it is expected."""
    expect = [{"sku": f"part {n * 7919:07}", "count": n % 9, "price": n * 1.5} for n in range(300)]
    shuffled = random.Random(0).sample(expect, len(expect))
    loose = {("*", "sku"): CompareRule(similar=0.9), ("*",): CompareRule(tolerance=0.01)}
    for title, rules, actual in [
        ("equal", {}, shuffled),
        ("each with a wrong price", {}, [item | {"price": -1} for item in shuffled]),
        (
            "equal only by similar and tolerance",
            loose,
            [{**i, "sku": i["sku"] + ".", "price": i["price"] + 0.001} for i in shuffled],
        ),
        (
            "all wrong under similar and tolerance",
            loose,
            [{**i, "sku": "x" + i["sku"][::-1], "price": -1} for i in shuffled],
        ),
    ]:
        comparison = Comparison({(): CompareRule(unordered=True), **rules})
        started = time.perf_counter()
        count = len(comparison.mismatches(expect, actual))
        print(f"two unordered lists of 300 objects, {title}: {time.perf_counter() - started:.3f} s, {count} mismatches")


def application(count):
    """A prompt from a function, a class, a judge and item metrics; then a draft of as many inputs."""
    Path("invoices.py").write_text(INVOICES)
    expect = {"note": "a", "lines": [{"sku": f"s{n}", "price": f"{n}.50"} for n in range(5)]}
    cases = (json.dumps({"input": {"n": n}, "expect": expect}) for n in range(count))
    Path("cases.jsonl").write_text("\n".join(cases))
    compare = {"/lines": {"unordered": True}, "/note": {"judge": "Are they the same?"}}
    contract = {
        "prompt": {"code": "invoices.py:build"},
        "output": {"pydantic": "invoices.py:Invoice"},
        "compare": compare,
    }
    gates = {name: {"metric": name, "at": "/lines"} for name in ("precision", "recall", "f1")}
    keys = {
        "contract": contract,
        "cases": "cases.jsonl",
        "gates": gates,
        "judge": {"model": "python:invoices.py:judge"},
    }
    write_suite(0, "python:invoices.py:reply", **keys)
    show(f"{count:,} invoices with a class, a judge and F1", PYTEST)
    show("the same through run()", [sys.executable, "-c", "import pytest_llmcontract as p; p.run('s.suite.yaml')"])
    write_suite(0, "python:invoices.py:reply", **keys | {"cases": None})
    show("drafting them to xlsx", [COMMAND, "draft", "s.suite.yaml", "cases.jsonl", "--out", f"draft{count}.xlsx"])


def tool_calls(count):
    listed = [{"name": f"tool{n}", "parameters": SCHEMA} for n in range(10)]
    calls = [[{"name": f"tool{(n + more) % 10}", "arguments": {"n": n}} for more in range(2)] for n in range(count)]
    Path("cases.jsonl").write_text(
        "\n".join(json.dumps({"input": {"n": n}, "expect": each}) for n, each in enumerate(calls))
    )
    write_suite(
        0,
        "python:calls.py:reply",
        cases="cases.jsonl",
        contract={"prompt": {"user": "{{ n }}"}, "output": {"tools": listed}},
    )
    Path("calls.py").write_text("reply = lambda r: [{'name': f'tool{n}', 'arguments': r.input} for n in (1, 0)]")
    show(f"{count:,} cases of two tool calls, from 10 tools", PYTEST)


def measures(count):
    """Probabilities, a threshold, a baseline, clusters, an early stop that never comes, and three candidates."""
    write_suite(count, "python:sure.py:reply")
    Path("sure.py").write_text(SURE)
    Path("cases.csv").write_text("id,n,expect.n,tag.doc\n" + "".join(f"c{n},{n},{n},{n // 4}\n" for n in range(count)))
    suite = json.loads(Path("s.suite.yaml").read_text()) | {"cluster": "doc"}
    suite["contract"]["abstain"] = {"at": "/n", "value": -1, "below": 0.2}
    suite["gates"] = {name: {"metric": name} for name in ("auroc", "calibration_error", "latency_p95")}
    suite["gates"] |= {"same": {"metric": "accuracy", "versus": "baseline", "min": 0}}
    Path("s.suite.yaml").write_text(json.dumps(suite))
    show(f"{count:,} cases with a threshold and clusters, recording a baseline", [*PYTEST, "--llm-update-baseline"])
    show("compared with it", PYTEST)
    show("choosing a threshold", [COMMAND, "threshold", "s.suite.yaml", "--risk", "0.2"])
    candidates = [f"python:sure.py:{name}" for name in ("reply", "second", "third")]
    show("comparing three candidates", [COMMAND, "compare", "s.suite.yaml", *candidates])
    Path("s.suite.yaml").write_text(json.dumps(suite | {"stop_early": True}))
    show("with stop_early, and a gate that needs every case", PYTEST)
    Path("s.baseline.jsonl").unlink()


def refusal_and_grammar():
    write_suite(200_001, "python:app.py:reply")
    show("refusing 200,001 cases", PYTEST, status=2)
    output, started = GrammarOutput('root ::= ("(" root ")" | [a-z ])*'), time.perf_counter()
    assert output.text_problem("(a (few) words) " * 1000) is None
    print(f"checking 16 KB against a GBNF grammar: {time.perf_counter() - started:.3f} s")


def report():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(Path("llm-results/report.html").absolute().as_uri())
        page.wait_for_selector(".case")
        print(f"opening its report: {time.perf_counter() - started:.2f} s")


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    start_up()
    unordered_lists()
    for count in (1_000, 10_000):
        application(count)
        tool_calls(count)
        measures(count)
    refusal_and_grammar()
    for count in (100, 1_000, 100_000, 10_000):
        write_suite(count, "python:app.py:reply")
        show(f"{count:,} cases, python model", PYTEST)
    report()
    show("verifying it", [COMMAND, "verify", "llm-results"])
    show("registering it", [COMMAND, "register", "s.suite.yaml"])
    show("adding a case to it", [COMMAND, "add", "s.suite.yaml", "--input", '{"n": "1"}', "--expect", '{"n": 1}'])
    Path("s.lock.json").unlink()
    inline = [{"input": {"n": str(n)}, "expect": {"n": n}, "tags": {"t": n % 20}} for n in range(5_000)]
    gates = {"paired": {"metric": "accuracy", "versus": "free", "each": "t"}}
    write_suite(0, "python:app.py:reply", cases=inline, arms=["constrained", "free"], gates=gates)
    show("5,000 cases in YAML, two arms, a paired gate on 20 slices", PYTEST)
    write_suite(10_000, "python:app.py:reply")
    Path("test_own.py").write_text(OWN_TEST)
    show("10,000 cases through llm_result", [*PYTEST, "test_own.py"])
    Path("test_own.py").unlink()
    write_suite(1_000, MODEL, decoding={"max_tokens": 2})
    subprocess.run(PYTEST, capture_output=True, check=True)
    show("1,000 cases, local model, cached", PYTEST)
    write_suite(100, MODEL, decoding={"max_tokens": 2}, arms={"constrained": {"engine": "xgrammar"}})
    subprocess.run(PYTEST, capture_output=True, check=True)
    show("100 cases, xgrammar, cached", PYTEST)
    registry()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
