"""Times the product beside its peers: same weights, same threads, same requests, whole command, cold cache."""

import argparse
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from workloads import WORKLOADS

from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.generation.arms import first_attempts
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.generation.generator import Generator
from pytest_llmcontract.grading.grader import Grader
from pytest_llmcontract.languages import gbnf
from pytest_llmcontract.models.chat import Chat, shared_length
from pytest_llmcontract.models.gguf_store import gguf_path, make_gguf
from pytest_llmcontract.models.resolve import resolve
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.session.batch import run_batch
from pytest_llmcontract.suite.suite import read_suite
from pytest_llmcontract.support import machine
from pytest_llmcontract.support.progress import Progress

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
# The verdict race times its peer on this many cases, and scales that up.
PEER_CASES = 300


@dataclass
class Race:
    workload: str
    model: str
    slots: tuple[int, ...]
    """The peer's numbers of slots or batch sizes to try, the likeliest first."""
    rounds: int = 1
    one_arm: bool = False
    cases: int | None = None
    peer: str = "server"
    backend: str = "llama.cpp"


RACES = {
    "tickets": Race("tickets", SMOL, (16, 8), rounds=3),
    "tickets-one-arm": Race("tickets", SMOL, (16, 8, 32), rounds=3, one_arm=True),
    "intents": Race("intents", GRANITE, (1, 2, 4), rounds=3),
    "verdict": Race("verdict", GRANITE, (1, 2), rounds=3),
    "documents": Race("documents", SMOL, (4, 1)),
    "tools": Race("tools", GRANITE, (16, 8)),
    "tickets-1.7b-q4": Race("tickets", "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_K_M", (8, 4), one_arm=True, cases=48),
    "tickets-transformers": Race("tickets", SMOL, (32, 64), peer="generate", backend="transformers"),
    **{name: Race(name, SMOL, (16, 8)) for name in ("gsm8k", "registry", "schemas")},
}


def timed(command, folder, limit=None):
    """Seconds and output, or None for a command that was stopped at the limit."""
    started = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            output, errors = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        sys.exit(f"{command} failed:\n{output[-2000:]}{errors[-2000:]}")
    return time.perf_counter() - started, output


def exchanges(suite_file):
    """The requests of the timed run, retries included, each with its cached generation."""
    suite, found = read_suite(suite_file), []
    with closing(Decoders()) as decoders, closing(GenerationCache(suite_file.parent / ".llm-cache")) as store:

        def listening(model):
            def cache_key(request):
                key = decoders(model).cache_key(request)
                found.append((request, store.get(key)))
                return key

            return SimpleNamespace(describe=dict, cache_key=cache_key)

        wanted = [(case, arm) for case in suite.cases for arm in suite.arms.values()]
        run_batch(wanted, Generator(store), Grader(), listening, "")
    return found


def distinct_tokens(checkpoint, pairs):
    """The tokens that any method must compute: the size of the trie of all prompts with their outputs."""
    tokenizer = checkpoint_tokenizer(checkpoint)
    chat = Chat(tokenizer, {})
    runs = sorted(
        [*chat.encode(request.messages, request.tools).tokens, *tokenizer.encode(reply.text)]
        for request, reply in pairs
    )
    return sum(len(run) - shared_length(run, before) for before, run in zip([[], *runs], runs, strict=False))


def run_ours(folder, *arguments):
    return timed([sys.executable, "-m", "pytest", "--llm-contract", "-q", *arguments], folder)[0]


def run_cold(folder):
    shutil.rmtree(folder / ".llm-cache", ignore_errors=True)
    return run_ours(folder)


def as_sent(request):
    schema = request.constraint.value if request.constraint and request.constraint.kind == "schema" else None
    choices = request.constraint.value if request.constraint and request.constraint.kind == "choices" else None
    fields = {"messages": request.messages, "max_tokens": request.max_tokens, "tools": request.tools}
    return fields | {"schema": schema, "grammar": choices and gbnf.choices(choices)}


def write_suite(race, folder):
    suite = WORKLOADS[race.workload](folder) | {"model": {"name": race.model, "backend": race.backend}}
    suite |= {"cases": suite["cases"][: race.cases]} | ({"arms": ["constrained"]} if race.one_arm else {})
    (folder / "bench.suite.yaml").write_text(json.dumps(suite))
    return suite


def peer_requests(race, folder):
    """What the peer is sent, and by how much to multiply its time."""
    if race.workload != "verdict":
        return [request for request, _ in exchanges(folder / "bench.suite.yaml")], 1
    suite = read_suite(folder / "bench.suite.yaml")
    cases = random.Random(0).sample(suite.cases, PEER_CASES)
    return [first_attempts(case, suite.tested)[0].request(trace=False) for case in cases], len(suite.cases) / PEER_CASES


def one_more_case(suite, folder):
    """The cache is warm from the last round."""
    seconds = []
    for number in range(3):
        suite["cases"].append({"input": {"text": f"please move {number + 20} dollars to savings"}, "ungraded": True})
        (folder / "bench.suite.yaml").write_text(json.dumps(suite))
        seconds.append(run_ours(folder))
    print(f"  one case added: {statistics.median(seconds):.1f} s")


def run_race(name, folder, rounds):
    race = RACES[name]
    source = resolve(race.model, Progress())
    list(make_gguf(source))
    suite = write_suite(race, folder)
    if suite.get("stop_early"):
        run_ours(folder, "--llm-update-baseline", f"--llm-model={race.model}:Q8_0")
    ours = [run_cold(folder)]
    (summary,) = json.loads((folder / "llm-results" / "summary.json").read_text())["suites"]
    requests, scale = peer_requests(race, folder)
    (folder / "requests.json").write_text(json.dumps(list(map(as_sent, requests))))
    print(f"{name}, {race.model}: {summary['work']['generated']} outputs decoded, verdict {summary['verdict']}")

    def run_peer(peer, *slots, limit=None):
        weights = source.path if peer == "generate" else gguf_path(source)
        command = [
            Path(__file__).with_name("peers.py").absolute(),
            peer,
            weights,
            "requests.json",
            machine.cores(),
            *slots,
        ]
        return timed([sys.executable, *map(str, command)], folder, limit)

    best, theirs = None, []
    for slots in race.slots:
        # Another number matters only if it is faster, so the best one always runs to the end.
        result = run_peer(race.peer, slots, limit=min(theirs, default=None))
        print(
            f"  {race.peer} {slots}: " + (f"{result[0]:.1f} s, {result[1].split()[-1]} tokens" if result else "slower")
        )
        best, theirs = (slots, [result[0]]) if result else (best, theirs)
    for _ in range((rounds or race.rounds) - 1):
        ours.append(run_cold(folder))
        theirs.append(run_peer(race.peer, best)[0])
    mine, peer = statistics.median(ours), statistics.median(theirs) * scale
    each = "; ".join(f"{one:.1f} and {other * scale:.1f}" for one, other in zip(ours, theirs, strict=True))
    print(f"  ours {mine:.1f} s, {race.peer} {best} {peer:.1f} s: {peer / mine:.2f}x ({each})")
    if scale == 1:
        tokens, rate = (
            distinct_tokens(source.path, exchanges(folder / "bench.suite.yaml")),
            int(run_peer("prompt_rate")[1]),
        )
        print(f"  {tokens} distinct tokens at {rate} a second: {tokens / rate / mine:.0%} of the limit")
    if name == "intents":
        one_more_case(suite, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--rounds", type=int, help="in place of 3 for the headline races, and 1 for the others")
    options = parser.parse_args()
    # Some CI images set this, and pytest then rewrites every plugin's source in each run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{machine.processor()}, {machine.cores()} cores")
    for name in options.races:
        with tempfile.TemporaryDirectory() as folder:
            run_race(name, Path(folder), options.rounds)


if __name__ == "__main__":
    main()
