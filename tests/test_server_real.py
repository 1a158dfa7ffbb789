"""A real llama-server and a real Ollama on loopback, both with SmolLM2-135M."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest
from projects import closed, contract
from tiny_models import answers, ask

from pytest_llmcontract import Constraint, Request
from pytest_llmcontract.models.gguf_store import gguf_path, make_gguf
from pytest_llmcontract.models.resolve import Source

pytestmark = pytest.mark.real_model

# An Ollama name and tag, which must not be taken for a hosted provider's.
NAME = "mistral:7b"
OLLAMA_CONTEXT = 256
# Several threads wait for each other, which on a busy machine is many times slower.
THREADS = "1"
CASES = [{"id": f"c{n}", "input": {"q": f"Is {n} odd?"}, "ungraded": True} for n in range(3)]
WITH_AN_OPTIONAL_KEY = {
    "type": "object",
    "properties": {"odd": {"type": "boolean"}, "size": {"enum": ["small", "large"]}},
    "required": ["odd"],
}


def program(variable, name):
    return os.getenv(variable) or shutil.which(name) or pytest.skip(f"needs {name} on PATH, or its path in {variable}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command, ready_at, log, environment=None):
    # In a group of its own, since Ollama starts a process for each model.
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment, start_new_session=True) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while not is_up(ready_at):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def is_up(url):
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def weights(smol):
    # conda-forge's llama-server runs this five times as fast as BF16.
    source = Source(smol, "Q8_0")
    list(make_gguf(source))
    return gguf_path(source)


@pytest.fixture(scope="module")
def llama_server(weights, tmp_path_factory):
    port = free_port()
    command = [program("LLAMA_SERVER", "llama-server"), "-m", weights, "--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    with running([*command, "-c", "2048", "-t", THREADS], f"{url}/health", tmp_path_factory.mktemp("llama") / "log"):
        yield url


@pytest.fixture(scope="module")
def ollama(weights, tmp_path_factory):
    command, home, address = program("OLLAMA", "ollama"), tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    environment = {"HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    environment |= {"OLLAMA_CONTEXT_LENGTH": str(OLLAMA_CONTEXT), "PATH": os.environ["PATH"]}
    (home / "Modelfile").write_text(f"FROM {weights}\nPARAMETER num_thread {THREADS}\n")
    with running([command, "serve"], f"http://{address}", home / "log", environment):
        subprocess.run([command, "create", NAME], cwd=home, env=environment, check=True, capture_output=True)
        yield f"http://{address}"
    # It holds a copy of the weights.
    shutil.rmtree(home / ".ollama")


def run(project, url, output):
    keys = {"model": {"name": NAME, "url": url}, "decoding": {"max_tokens": 48}}
    return project.suite(CASES, contract=contract(output=output), **keys).run()


@pytest.mark.parametrize("server", ["llama_server", "ollama"])
def test_schemas_and_choices(project, request, server):
    url = request.getfixturevalue(server)
    assert run(project, url, {"schema": WITH_AN_OPTIONAL_KEY}).assert_green().metric("validity") == 1
    choices = run(project, url, {"choices": ["sí", "no"]}).assert_green()
    assert choices.metric("validity") == 1 and ("sent as a schema" in choices.text) == (server == "ollama")


def test_llama_server_takes_a_grammar_and_no_regex(project, llama_server):
    assert run(project, llama_server, {"grammar": 'root ::= [0-9] "!"'}).assert_green().metric("validity") == 1
    run(project, llama_server, {"regex": "[0-9]"}).assert_red("does not enforce a regex")


def test_llama_server_refuses_a_long_prompt(llama_server):
    assert "HTTP 400" in answers(NAME, [ask("ship " * 3000)], url=llama_server)[0].error


def test_each_way_in_which_ollama_cuts_a_prompt_is_an_error(ollama):
    def chat(first, last):
        turns = [("user", "ship " * first), ("assistant", "Yes."), ("user", "port " * last)]
        return Request([{"role": role, "content": text} for role, text in turns], max_tokens=2)

    long_answer = Constraint("schema", json.dumps(closed(digits={"enum": ["0123456789" * 2]})))
    requests = {
        "to its context of 256": ask("ship " * 300, max_tokens=2),
        "while it answered": ask("ship " * 240, constraint=long_answer, max_tokens=16),
        "dropped the first turns": chat(200, 60),
        None: chat(100, 60),
    }
    for phrase, generation in zip(requests, answers(NAME, list(requests.values()), url=ollama), strict=True):
        assert generation.error is None if phrase is None else phrase in generation.error
