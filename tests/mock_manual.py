"""The services that the manual's pages call, on loopback. A page finds one by the variables that a user would set."""

import csv
import json
import os
from contextlib import contextmanager

from mock_providers import Anthropic, MockProvider, Said
from mock_servers import PROBE, asked, completion, failure, is_greeting, serving

KEY = "sk-manual-0123456789"
VLLM_MODEL = "Qwen/Qwen2.5-7B-Instruct"


def right_answer(folder, ticket):
    """By the page's own file of cases, so that the page can change them."""
    with (folder / "tickets.csv").open(encoding="utf-8", newline="") as file:
        return next(row["expect"] for row in csv.DictReader(file) if row["ticket"] == ticket)


def play_anthropic(server, folder):
    provider = MockProvider(Anthropic(), server)
    provider.answer = lambda request: Said([json.dumps({"answer": right_answer(folder, request.question)})])
    return {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": KEY}


def play_vllm(server, folder):
    def respond(body):
        if server.current.headers["Authorization"] != f"Bearer {KEY}":
            return failure(401, "Unauthorized")
        if (server.current.path, body["model"]) != ("/v1/chat/completions", VLLM_MODEL):
            return failure(404, "The model does not exist")
        if PROBE in body.get("structured_outputs", {}).get("grammar", ""):
            return completion(PROBE)
        return completion("Hello!" if is_greeting(body) else right_answer(folder, asked(body)))

    server.respond = respond
    return {"VLLM_URL": server.root, "VLLM_API_KEY": KEY}


SERVICES = {"gate-a-hosted-model.md": play_anthropic, "scale-out-on-vllm.md": play_vllm}


@contextmanager
def services_for(page, folder, monkeypatch):
    """Starts the page's mock, if it has one. No page gets the developer's own keys or addresses."""
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name.startswith(("ANTHROPIC_", "OPENAI_", "GOOGLE_", "VLLM_")):
            monkeypatch.delenv(name)
    if page.name not in SERVICES:
        yield
        return
    with serving(monkeypatch) as server:
        # Should an SDK ignore its base URL, its call ends at the mock, which refuses to act as a proxy.
        dead_end = {"https_proxy": server.root, "no_proxy": "127.0.0.1"}
        for name, value in (SERVICES[page.name](server, folder) | dead_end).items():
            monkeypatch.setenv(name, value)
        yield
        assert server.seen, "no command called the mock"
