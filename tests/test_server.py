"""The server back end, against mocks on loopback and a real llama-server."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from projects import closed, contract, numbered
from tiny_models import answers, ask

from pytest_llmcontract import Constraint
from pytest_llmcontract.decoding.backends import server_client
from pytest_llmcontract.models.gguf_store import gguf_path, make_gguf
from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.support.machine import cores

PROBE = "zq7xkv4"
KEY = "sk-test-0123456789"


def completion(text, finish="stop", **usage):
    return 200, {}, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish}], "usage": usage})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((body, self.headers.get("Authorization")))
        if (reply := self.server.respond(body)) is None:
            return
        status, headers, text = reply
        self.send_response(status)
        for name, value in ({"Content-Length": len(text)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setattr(server_client, "_FIRST_WAIT", 0.01)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("constraint", "field"),
    [
        (Constraint("regex", "a+"), ["structured_outputs", "regex"]),
        (Constraint("regex", "a+"), ["regex"]),
        (Constraint("grammar", 'root ::= "a"'), ["structured_outputs", "grammar"]),
        (Constraint("grammar", 'root ::= "a"'), ["ebnf"]),
        (Constraint("grammar", 'root ::= "a"'), ["grammar"]),
        (Constraint("schema", '{"type": "integer"}'), ["response_format", "json_schema", "schema"]),
    ],
)
def test_the_probe_finds_the_servers_own_field(mock, constraint, field):
    def respond(body):
        for key in field:
            body = body.get(key, {})
        return completion("Hello" if not body else PROBE if PROBE in str(body) else json.dumps(body))

    mock.respond = respond
    assert json.loads(answers("m", [ask("x", constraint=constraint)], url=mock.url)[0].text) == constraint.value


def test_a_server_that_ignores_the_constraint_is_red_though_every_answer_is_right(project, mock):
    mock.respond = lambda body: completion('{"a": 0}')
    project.suite(numbered(1), model="m").run(f"--llm-url={mock.url}").assert_red(
        "does not enforce a schema constraint"
    )


FAULTS = {
    "500": (500, {}, "oops"),
    "429": (429, {"Retry-After": 0}, "slow down"),
    "half a reply": (200, {"Content-Length": 999}, '{"choices": ['),
    "not JSON": (200, {}, "<html>"),
    "nothing": None,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried_and_a_lasting_one_is_an_error(mock, fault):
    mock.respond = lambda body: FAULTS[fault] if len(mock.seen) < 3 else completion("fine")
    assert answers("m", [ask("x")], url=mock.url)[0].text == "fine"
    mock.respond, mock.seen = lambda body: FAULTS[fault], []
    assert all(each.error for each in answers("m", [ask("x")] * 100, batch=2, url=mock.url))
    assert len(mock.seen) <= 10 * 5


def test_retry_after_is_honoured(mock):
    times = []
    mock.respond = lambda body: (
        times.append(time.monotonic()) or ((429, {"Retry-After": 1}, "") if len(times) < 2 else completion(""))
    )
    answers("m", [ask("x")], url=mock.url)
    assert times[1] - times[0] >= 1


def test_silence_times_out(mock):
    mock.respond = lambda body: time.sleep(0.5)
    assert "Timeout" in answers("m", [ask("x")], url=mock.url, timeout=0.05)[0].error


def test_concurrency_is_bounded(mock):
    barrier, inside, most = threading.Barrier(3, timeout=10), [], []

    def respond(body):
        inside.append(1)
        most.append(len(inside))
        barrier.wait()
        inside.pop()
        return completion("ok")

    mock.respond = respond
    assert {each.text for each in answers("m", [ask("x")] * 12, batch=3, url=mock.url)} == {"ok"}
    assert max(most) == 3


def test_cut_replies_and_cut_prompts(mock):
    mock.respond = lambda body: completion("40", "length", prompt_tokens=512, completion_tokens=2)
    short, long = answers("m", [ask("x"), ask("word " * 5000)], url=mock.url)
    assert short.truncated and "cut the prompt" in long.error


def test_the_key_is_sent_and_never_written(project, mock, monkeypatch):
    monkeypatch.setenv("THE_KEY", KEY)
    mock.respond = lambda body: (401, {}, f"bad key {KEY}") if len(mock.seen) > 1 else completion(KEY)
    model = {"name": "m", "url": mock.url, "api_key_env": "THE_KEY", "revision": 1}
    run = (
        project.suite(numbered(2), model=model, arms=["free"])
        .run("--junitxml=j.xml", "--llm-batch=1", "-l")
        .assert_red("HTTP 401")
    )
    assert mock.seen[0][1] == f"Bearer {KEY}"
    assert KEY not in run.text
    assert not [file for file in project.path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


@pytest.fixture
def llama_server(smol):
    program = os.getenv("LLAMA_SERVER") or shutil.which("llama-server")
    if not program:
        pytest.skip("needs llama-server on PATH, or its path in LLAMA_SERVER")
    list(make_gguf(Source(smol)))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        program,
        "-m",
        gguf_path(Source(smol)),
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "-c",
        "2048",
        "-t",
        str(cores()),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=6)) as client:
                while not client.get(f"http://127.0.0.1:{port}/health").is_success:
                    time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.real_model
def test_a_real_llama_server(project, llama_server):
    cases = [{"id": f"c{n}", "input": {"q": f"Is {n} odd?"}, "ungraded": True} for n in range(3)]
    keys = {"model": {"name": "smol", "url": llama_server}, "decoding": {"max_tokens": 48}}
    for output in (
        {"schema": closed(odd={"type": "boolean"})},
        {"choices": ["sí", "no"]},
        {"grammar": 'root ::= [0-9] "!"'},
    ):
        assert (
            project.suite(cases, contract=contract(output=output), **keys).run().assert_green().metric("validity") == 1
        )
    project.suite(cases, contract=contract(output={"regex": "[0-9]"}), **keys).run().assert_red(
        "does not enforce a regex"
    )
