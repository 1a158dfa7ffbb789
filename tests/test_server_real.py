"""A real llama-server and a real Ollama on loopback, with SmolLM2-135M, and with granite-4.0-350m for tools."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import jinja2
import pytest
from projects import closed, contract, needs
from tiny_models import answers, ask
from tool_requests import AFTER_A_RESULT, DIM, FIND, calls_of, offering, tool

from pytest_llmcontract import Constraint, Request
from pytest_llmcontract.models.gguf_store import gguf_path, make_gguf
from pytest_llmcontract.models.resolve import Source, resolve
from pytest_llmcontract.support.progress import Progress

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
GRANITE = "ibm-granite/granite-4.0-350m"
OLLAMA_TOOLS = "{{ range .Tools }}\n{{ json . }}{{ end }}"
OLLAMA_TURNS = """{{ range .Messages }}
{{- if eq .Role "tool" }}<|start_of_role|>user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response>
{{- else }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}
{{- end }}<|end_of_text|>
{{ end }}<|start_of_role|>assistant<|end_of_role|>"""


def program(variable, name):
    return os.getenv(variable) or shutil.which(name) or needs(f"{name} on PATH, or its path in {variable}")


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


def converted(folder):
    # conda-forge's llama-server runs this five times as fast as BF16.
    source = Source(folder, "Q8_0")
    list(make_gguf(source))
    return gguf_path(source)


@contextmanager
def serving_with_llama(weights, folder):
    port = free_port()
    command = [program("LLAMA_SERVER", "llama-server"), "-m", weights, "--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    with running([*command, "-c", "2048", "-t", THREADS], f"{url}/health", folder / "log"):
        yield url


@contextmanager
def serving_with_ollama(weights, home, context, template=None):
    command, address = program("OLLAMA", "ollama"), f"127.0.0.1:{free_port()}"
    environment = {"HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    environment |= {"OLLAMA_CONTEXT_LENGTH": str(context), "PATH": os.environ["PATH"]}
    own_template = f'TEMPLATE """{template}"""\n' if template else ""
    (home / "Modelfile").write_text(f"FROM {weights}\nPARAMETER num_thread {THREADS}\n{own_template}")
    with running([command, "serve"], f"http://{address}", home / "log", environment):
        subprocess.run([command, "create", NAME], cwd=home, env=environment, check=True, capture_output=True)
        yield f"http://{address}"
    # It holds a copy of the weights.
    shutil.rmtree(home / ".ollama")


@pytest.fixture(scope="module")
def weights(smol):
    return converted(smol)


@pytest.fixture(scope="module")
def llama_server(weights, tmp_path_factory):
    with serving_with_llama(weights, tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture(scope="module")
def ollama(weights, tmp_path_factory):
    with serving_with_ollama(weights, tmp_path_factory.mktemp("ollama"), OLLAMA_CONTEXT) as url:
        yield url


@pytest.fixture(scope="module")
def granite():
    return resolve(GRANITE, Progress()).path


@pytest.fixture(scope="module")
def granite_on_llama_server(granite, tmp_path_factory):
    with serving_with_llama(converted(granite), tmp_path_factory.mktemp("llama")) as url:
        yield url


def ollama_template(granite):
    """Ollama does not run a GGUF file's own template, and takes tools only if the one in the Modelfile prints them."""
    environment = jinja2.Environment()
    environment.filters["tojson"] = json.dumps
    own = environment.from_string((granite / "chat_template.jinja").read_text())
    system_turn = own.render(messages=[{"role": "user", "content": ""}], tools=[0]).partition("<|end_of_text|>")[0]
    return system_turn.replace("\n0\n", OLLAMA_TOOLS + "\n") + "<|end_of_text|>\n" + OLLAMA_TURNS


@pytest.fixture(scope="module")
def granite_on_ollama(granite, tmp_path_factory):
    template = ollama_template(granite)
    with serving_with_ollama(converted(granite), tmp_path_factory.mktemp("ollama"), 512, template) as url:
        yield url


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


@pytest.mark.parametrize("server", ["granite_on_llama_server", "granite_on_ollama"])
def test_tools_give_a_call_words_and_a_second_step(request, server):
    requests = [
        offering([DIM], "Dim the hall and the den.", constrained=True),
        offering([DIM], "Say hello."),
        offering([FIND, DIM], AFTER_A_RESULT, constrained=True),
    ]
    both, words, second_step = answers(NAME, requests, batch=1, url=request.getfixturevalue(server))
    assert calls_of(both) == [("light.dim", {"room": "hall"}), ("light.dim", {"room": "den"})]
    assert calls_of(words) == [] and "Hello" in words.text
    assert calls_of(second_step) == [("light.dim", {"room": "attic"})]
    assert ("does not enforce a tool's schema" in (both.note or "")) == (server == "granite_on_ollama")


@pytest.mark.parametrize("server", ["granite_on_llama_server", "granite_on_ollama"])
def test_tools_cut_in_the_second_call_are_truncated(request, server):
    cut = offering([DIM], "Dim the hall and the den.", max_tokens=30)
    assert answers(NAME, [cut], url=request.getfixturevalue(server))[0].truncated


@pytest.mark.parametrize(
    ("server", "phrase"), [("llama_server", "does not give the model its tools"), ("ollama", "does not support tools")]
)
def test_tools_that_the_template_drops_are_an_error(request, server, phrase):
    (generation,) = answers(NAME, [offering([DIM], "Say hello.", max_tokens=8)], url=request.getfixturevalue(server))
    assert phrase in generation.error


def test_tools_whose_call_ollama_drops_are_unreadable(granite_on_ollama):
    # The model follows the earlier turns, and calls a tool that it no longer has.
    again = [*AFTER_A_RESULT, {"role": "user", "content": "Call find_person again, for Bob."}]
    (generation,) = answers(NAME, [offering([tool("wait")], again)], url=granite_on_ollama)
    assert generation.calls is None and "find_person" in generation.unreadable


def test_tools_and_a_long_history_that_fits_ollama_are_not_called_cut(granite_on_ollama):
    history = [*AFTER_A_RESULT[:2], AFTER_A_RESULT[2] | {"content": "Ann is in the attic. " * 20}]
    history += [{"role": "assistant", "content": "She is in the attic."}, {"role": "user", "content": "Dim it."}]
    (generation,) = answers(NAME, [offering([FIND, DIM], history, max_tokens=4)], url=granite_on_ollama)
    assert generation.error is None


@pytest.mark.parametrize("server", ["llama_server", "ollama"])
def test_a_servers_probabilities_are_near_those_of_the_same_weights_here(request, weights, server):
    schema = Constraint("schema", json.dumps(closed(odd={"type": "boolean"})))
    asks = [ask(f"Is {n} odd? Reply in JSON.", constraint=schema, probabilities=True, max_tokens=30) for n in (3, 8)]
    asks.append(ask("What is the capital of France?", probabilities=True, max_tokens=6))
    *theirs, free = answers(NAME, asks, url=request.getfixturevalue(server))
    assert free.probability == pytest.approx(answers(weights, asks[-1:])[0].probability, rel=0.2)
    for each in theirs:
        assert 0 < each.probability <= each.probabilities["/odd"] <= 1 and each.seconds > 0 < each.prompt_tokens


def test_llama_servers_probabilities_are_taken_under_the_grammar(weights, llama_server):
    shown = [("France", "Paris"), ("Italy", "Rome"), ("Peru", "Lima")]
    turns = [
        {"role": role, "content": text}
        for pair in shown
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    # The model would rather say Madrid, and the last answer's tokens split its characters.
    asked = {"Norway": '["Oslo", "Bergen"]', "Spain": '["Barcelona", "Berlin"]', "Japan": '["東京 🦔"]'}
    asks = [
        Request(
            [*turns, {"role": "user", "content": land}], constraint=Constraint("choices", choices), probabilities=True
        )
        for land, choices in asked.items()
    ]
    theirs, ours = answers(NAME, asks, url=llama_server), answers(weights, asks)
    assert [each.text for each in theirs] == [each.text for each in ours]
    assert theirs[0].probability == pytest.approx(ours[0].probability, abs=0.15)
    assert all(0 < one.probability <= 1.1 * other.probability for one, other in zip(theirs, ours, strict=True))
