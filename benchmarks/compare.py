"""Times the product beside its peers: same weights, same threads, same requests, whole command, cold cache."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

from workloads import WORKLOADS

from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.generation.generator import Generator
from pytest_llmcontract.grading.grader import Grader
from pytest_llmcontract.models.chat import Chat, shared_length
from pytest_llmcontract.models.gguf_store import gguf_path, make_gguf
from pytest_llmcontract.models.resolve import resolve
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.session.batch import run_batch
from pytest_llmcontract.suite.suite import read_suite
from pytest_llmcontract.support import machine
from pytest_llmcontract.support.progress import Progress

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TOOL_MODEL = "ibm-granite/granite-4.0-350m"
# name: workload, quantisation, only the first arm, back end, peers
RACES = {
    "tickets": ("tickets", "", False, "llama.cpp", ["server", "loop"]),
    "tickets-q8": ("tickets", ":Q8_0", False, "llama.cpp", ["server"]),
    "tickets-one-arm": ("tickets", "", True, "llama.cpp", ["server"]),
    "tickets-transformers": ("tickets", "", False, "transformers", ["generate 16", "generate 32", "generate 64"]),
    "tools": ("tools", "", False, "llama.cpp", ["server 8", "server 16", "server 4", "server 1"]),
    **{
        name: (name, "", False, "llama.cpp", ["server", "loop", "generate 32"])
        for name in ("gsm8k", "registry", "schemas")
    },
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


def race(name, folder, patience, only_peers):
    workload, quantisation, one_arm, backend, peers = RACES[name]
    model = (TOOL_MODEL if workload == "tools" else MODEL) + quantisation
    source = resolve(model, Progress())
    list(make_gguf(source))
    suite = WORKLOADS[workload](folder) | {"model": {"name": model, "backend": backend}}
    (folder / "bench.suite.yaml").write_text(json.dumps(suite | {"arms": ["constrained"]} if one_arm else suite))
    seconds, _ = timed([sys.executable, "-m", "pytest", "--llm-contract", "-q"], folder)
    pairs = exchanges(folder / "bench.suite.yaml")
    requests = [
        {
            "messages": r.messages,
            "max_tokens": r.max_tokens,
            "tools": r.tools,
            "schema": not r.tools and r.constraint and r.constraint.value,
        }
        for r, _ in pairs
    ]
    (folder / "requests.json").write_text(json.dumps(requests))

    def run_peer(peer, *more, limit=None):
        weights = source.path if peer == "generate" else gguf_path(source)
        script = Path(__file__).with_name("peers.py").absolute()
        return timed(
            [sys.executable, script, peer, weights, "requests.json", str(machine.cores()), *more], folder, limit
        )

    tokens, rate = distinct_tokens(source.path, pairs), int(run_peer("prompt_rate")[1])
    generated = sum(reply.tokens for _, reply in pairs)
    print(f"{name}, {model}: {seconds:.1f} s, {len(pairs)} requests, {generated} tokens generated")
    print(f"  {tokens} distinct tokens at {rate} a second: {tokens / rate / seconds:.0%} of the limit")
    limit = None if workload == "tickets" else patience * seconds
    for peer in (peer for peer in peers if only_peers is None or peer in only_peers):
        result = run_peer(*peer.split(), limit=limit)
        if result and " " in peer:
            # A later batch size matters only if it is faster.
            limit = min(limit or result[0], result[0])
        figures = result and f"{result[0]:.1f} s, {result[0] / seconds:.2f}x, {result[1].split()[-1]} tokens generated"
        print(f"  {peer}: {figures or f'stopped at {limit:.1f} s, over {limit / seconds:.2f}x'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--peers", nargs="*", help="only these, such as: server 'generate 32'")
    parser.add_argument(
        "--patience", type=float, default=10, help="but for tickets, stop a peer at this many times our time"
    )
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{machine.processor()}, {machine.cores()} cores")
    for name in options.races:
        with tempfile.TemporaryDirectory() as folder:
            race(name, Path(folder), options.patience, options.peers)


if __name__ == "__main__":
    main()
