"""The other ways to get the same outputs: python peers.py PEER WEIGHTS REQUESTS.json THREADS [BATCH]"""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def server(weights, requests, threads, slots=8):
    import httpx

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # No token is shorter than a character and a half here.
    longest = max(len(json.dumps([each["messages"], each["tools"]])) * 2 // 3 + each["max_tokens"] for each in requests)
    context = slots * min(longest + 64, 1792)
    options = {"--model": weights, "--port": port, "--threads": threads, "--parallel": slots, "--ctx-size": context}
    command = [
        os.environ["LLAMA_SERVER"],
        "--host",
        "127.0.0.1",
        *(str(part) for pair in options.items() for part in pair),
    ]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600)

    def is_up():
        try:
            return client.get("/health").is_success
        except httpx.TransportError:
            return False

    def ask(request):
        body = {"messages": request["messages"], "max_tokens": request["max_tokens"], "temperature": 0}
        if request["tools"]:
            body |= {"tools": request["tools"], "parallel_tool_calls": True}
        if request["grammar"]:
            body["grammar"] = request["grammar"]
        if request["schema"]:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "output", "schema": request["schema"]},
            }
        return client.post("/v1/chat/completions", json=body).raise_for_status().json()["usage"]["completion_tokens"]

    try:
        while process.poll() is None and not is_up():
            time.sleep(0.05)
        with ThreadPoolExecutor(slots) as clients:
            return sum(clients.map(ask, requests))
    finally:
        process.kill()


def generate(weights, requests, threads, batch):
    import torch
    import transformers
    import xgrammar
    from xgrammar.contrib.hf import LogitsProcessor

    torch.set_num_threads(threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(weights, dtype="auto")
    compiler = xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=model.config.vocab_size)
    )
    tokens = 0
    for constrained in (True, False):
        group = [request for request in requests if bool(request["schema"]) == constrained]
        for chunk in (group[first : first + batch] for first in range(0, len(group), batch)):
            chats = [request["messages"] for request in chunk]
            prompts = tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt"
            )
            grammars = [
                compiler.compile_json_schema(json.dumps(r["schema"]), any_whitespace=False)
                for r in chunk
                if constrained
            ]
            processors = [LogitsProcessor(grammars)] if constrained else []
            output = model.generate(
                **prompts, max_new_tokens=chunk[0]["max_tokens"], do_sample=False, logits_processor=processors
            )
            tokens += int((output[:, prompts["input_ids"].shape[1] :] != tokenizer.pad_token_id).sum())
    return tokens


def prompt_rate(weights, _, threads):
    """The best rate at which llama.cpp reads a prompt here, in tokens a second."""
    from llama_cpp import Llama

    model = Llama(weights, n_ctx=512, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False)
    rates = []
    for length in (128, 256) * 2:
        model.reset()
        started = time.perf_counter()
        model.eval(list(range(100, 100 + length)))
        rates.append(length / (time.perf_counter() - started))
    return round(max(rates))


if __name__ == "__main__":
    name, weights, requests_file, *numbers = sys.argv[1:]
    peer = {each.__name__: each for each in (server, generate, prompt_rate)}[name]
    print(peer(weights, json.loads(Path(requests_file).read_text()), *map(int, numbers)))
