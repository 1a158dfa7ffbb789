"""Which model the command line really reaches."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from projects import SUITE, numbered

from pytest_llmcontract import Model
from pytest_llmcontract.decoding.backends import choose_backend
from pytest_llmcontract.session.settings import Options, read_settings
from pytest_llmcontract.suite.overrides import Overrides
from pytest_llmcontract.suite.suite import read_suite

URL = "http://127.0.0.1:9/v1"
GATES = {"g": {"metric": "accuracy", "versus": "baseline", "min": 0}}


def models(project, written, **given):
    project.suite(model=written, gates=GATES).write("folder/config.json", "{}")
    given |= {key: Model(given[key], project.path) for key in given.keys() & {"model", "baseline"}}
    return [arm.model for arm in read_suite(project.path / SUITE, Overrides(**given)).every_arm.values()]


@pytest.mark.parametrize(("written", "given"), [("a/b", {"url": URL}), ({"name": "served", "url": URL}, {})])
@pytest.mark.parametrize(
    ("name", "backend"),
    [("old.gguf", "llama.cpp"), ("folder:Q8_0", "llama.cpp"), ("python:old.py:reply", "python"), ("older", "server")],
)
def test_a_baseline_on_this_machine_is_not_sent_to_the_candidates_server(project, written, given, name, backend):
    assert list(map(choose_backend, models(project, written, baseline=name, **given))) == ["server", backend]


def test_a_candidate_on_this_machine_is_not_sent_to_the_suites_server(project):
    served = {"name": "served", "url": URL}
    assert choose_backend(models(project, served, model="new.gguf")[0]) == "llama.cpp"
    assert choose_backend(models(project, served, model="new.gguf", url=URL)[0]) == "server"


@pytest.mark.parametrize(
    ("written", "revision"),
    [({}, None), ({"url": "http://127.0.0.1:8/v1"}, None), ({"url": URL}, "r"), ({"backend": "server"}, "r")],
)
def test_only_a_servers_own_revision_turns_on_its_cache(project, written, revision):
    assert models(project, {"name": "a/b", "revision": "r"} | written, url=URL)[0].revision == revision


def test_a_server_cannot_apply_an_adapter(project):
    project.suite(model={"name": "a/b", "adapter": "lora"}).run(f"--llm-url={URL}").assert_red(
        "cannot apply the adapter"
    )


@pytest.mark.parametrize(("answers_as", "verdict"), [(None, "pass"), ("the-one-loaded", "inconclusive")])
def test_a_server_that_answers_to_any_name_is_no_baseline(project, answers_as, verdict):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
            choice = {"message": {"content": '{"a": 0}'}, "finish_reason": "stop"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"model": answers_as or asked, "choices": [choice]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        project.suite(numbered(1), model="new", arms=["free"], gates=GATES)
        run = project.run(f"--llm-url=http://127.0.0.1:{server.server_port}", "--llm-baseline=old")
        server.shutdown()
    assert run.gate()["verdict"] == verdict


@pytest.mark.parametrize(("name", "kept"), [("openai:b", True), ("anthropic:b", False), ("org/repo", False)])
def test_a_providers_key_and_address_stay_with_that_provider(project, name, kept):
    model = models(project, {"name": "openai:a", "api_key_env": "KEY", "extra_body": {"a": 1}}, model=name)[0]
    assert (model.api_key_env, model.extra_body) == (("KEY", {"a": 1}) if kept else (None, {}))


@pytest.mark.parametrize(("url", "shown"), [(URL, URL), ("http://127.0.0.1:9/k3y0123456789abc/v1", '"$URL"')])
def test_the_rerun_command_holds_no_key(tmp_path, url, shown):
    assert read_settings(Options({"url": url}, {}, tmp_path, tmp_path)).command.endswith(f"--llm-url={shown}")
