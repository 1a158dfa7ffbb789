"""Counts the answers that change with the batch. Arguments go to pytest, as in: --llm-backend transformers"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import intents, tickets

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def answers(folder, suite, *arguments):
    """With their probabilities, which change long before a text does. A prefix file stays, and no generation."""
    (folder / "i.suite.yaml").write_text(json.dumps(suite))
    for file in folder.glob(".llm-cache/generations.*"):
        file.unlink()
    command = [sys.executable, "-m", "pytest", "--llm-contract", *sys.argv[1:], *arguments]
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    rows = [json.loads(line) for line in (folder / "llm-results" / "outputs.jsonl").read_text().splitlines()]
    assert rows and all(row["outcome"] != "error" for row in rows), rows[:1]
    return {(row["case"], row["arm"]): (row["text"], row.get("probability")) for row in rows}


def compare(folder, workload, model, temperature):
    decoding = {"max_tokens": 20, "temperature": temperature}
    suite = workload(folder) | {"model": model, "decoding": decoding, "probabilities": True}
    shuffled = random.Random(0).sample(suite["cases"], len(suite["cases"]))
    usual = answers(folder, suite)
    others = {
        "batch 1, one arm": answers(folder, suite | {"arms": ["constrained"]}, "--llm-batch=1", "--llm-no-cache"),
        "batch 5, shuffled": answers(folder, suite | {"cases": shuffled}, "--llm-batch=5", "--llm-no-cache"),
        f"-k, {len(list(folder.glob('.llm-cache/prefixes/*')))} prefix on disk": answers(folder, suite, "-k", "7-"),
    }
    print(f"{workload.__name__}, {model}, temperature {temperature}:")
    for name, got in others.items():
        texts, probabilities = (sum(usual[key][part] != answer[part] for key, answer in got.items()) for part in (0, 1))
        print(f"  {name}: of {len(got)}, {texts} texts and {probabilities} probabilities changed", flush=True)


if __name__ == "__main__":
    settings = [("", 0), (":Q8_0", 0.8), (":Q4_K_M", 0)]
    for quantisation, temperature in settings[: 1 if sys.argv[1:] else None]:
        for workload in (tickets, intents):
            with tempfile.TemporaryDirectory() as scratch:
                compare(Path(scratch), workload, MODEL + quantisation, temperature)
