"""Counts the answers that change with the batch. Arguments go to pytest, as in: --llm-backend transformers"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import tickets

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def texts(folder, suite, *arguments):
    (folder / "i.suite.yaml").write_text(json.dumps(suite))
    command = [sys.executable, "-m", "pytest", "--llm-contract", "--llm-no-cache", *sys.argv[1:], *arguments]
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    rows = [json.loads(line) for line in (folder / "llm-results" / "outputs.jsonl").read_text().splitlines()]
    assert rows and all(row["outcome"] != "error" for row in rows), rows[:1]
    return {(row["case"], row["arm"]): row["text"] for row in rows}


def compare(folder, model, temperature):
    suite = tickets(folder) | {"model": model, "decoding": {"max_tokens": 20, "temperature": temperature}}
    shuffled = random.Random(0).sample(suite["cases"], len(suite["cases"]))
    usual = texts(folder, suite)
    others = {
        "batch 1, one arm": texts(folder, suite | {"arms": ["constrained"]}, "--llm-batch=1"),
        "batch 5, shuffled": texts(folder, suite | {"cases": shuffled}, "--llm-batch=5"),
        "-k": texts(folder, suite, "-k", "7-"),
    }
    counts = (
        f"{name}: {sum(usual[key] != text for key, text in got.items())} of {len(got)}" for name, got in others.items()
    )
    print(f"{model}, temperature {temperature}: changed with " + "; ".join(counts), flush=True)


if __name__ == "__main__":
    settings = [(quantisation, temperature) for quantisation in ("", ":Q8_0", ":Q4_K_M") for temperature in (0, 0.8)]
    for quantisation, temperature in settings[: 1 if sys.argv[1:] else None]:
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), MODEL + quantisation, temperature)
