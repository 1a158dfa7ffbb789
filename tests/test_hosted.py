"""Hosted models, against mocks of OpenAI, Anthropic and Google on loopback."""

import asyncio
import importlib.metadata
import json
import math
import time
from contextlib import closing
from types import SimpleNamespace

# Imported here, since an in-process pytester run would unload them, and they take seconds to import again.
import pydantic_ai.models.anthropic
import pydantic_ai.models.google
import pydantic_ai.models.openai  # noqa: F401
import pytest
from mock_providers import SERVED, Anthropic, Google, MockProvider, OpenAI, OpenAIChat, Said
from mock_servers import serving
from projects import SUITE, case, closed, contract, numbered
from tiny_models import answers, ask

from pytest_llmcontract import Constraint, Model, Request
from pytest_llmcontract.decoding import backends
from pytest_llmcontract.decoding.backends import choose_backend
from pytest_llmcontract.decoding.backends.remote import hosted_endpoint, hosted_http
from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.values import Reasoning, UserError

KEY = "sk-HUSH-0123456789"
URL = "http://127.0.0.1:1"
INTEGER = {"type": "integer"}
APIS = {"openai": OpenAI, "openai-chat": OpenAIChat, "anthropic": Anthropic, "google": Google}


def only(*names):
    return pytest.mark.parametrize("provider", names, indirect=True)


@pytest.fixture(params=APIS)
def provider(request, monkeypatch):
    api = APIS[request.param]()
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv(api.key_variable, KEY)
    with serving(monkeypatch) as server:
        yield MockProvider(api, server)


def several(provider, requests, name=None, **settings):
    return answers(name or provider.api.name, requests, **{"url": provider.url} | settings)


def one(provider, request=None, **settings):
    return several(provider, [request or ask("x")], **settings)[0]


def under(schema):
    return ask("x", constraint=Constraint("schema", json.dumps(schema)))


def test_a_conversation_goes_out_and_its_answer_comes_back(provider):
    turns = [("system", "Be brief."), ("user", "1?"), ("assistant", "odd"), ("user", "2?")]
    provider.answer = lambda asked: Said(["ev", "en"], thinking="Hm.")
    request = Request([{"role": role, "content": text} for role, text in turns], max_tokens=20, temperature=0.5)
    generation = one(provider, request, reasoning=Reasoning("</think>", 100))
    assert (generation.text, generation.thinking, generation.tokens) == ("even", "Hm.", 3)
    assert generation.served_model == SERVED
    (asked,) = provider.asked
    assert (asked.turns, asked.max_tokens) == (turns, 120)
    if isinstance(provider.api, Anthropic):
        assert "was not sent temperature" in generation.note
    else:
        assert asked.settings["temperature"] == 0.5 and "temperature" not in (generation.note or "")
    assert provider.paths[0].startswith(provider.api.path) and provider.keys[0].endswith(KEY)


@only("openai", "anthropic", "google")
def test_a_suite_with_a_plain_class_is_gated(project, provider):
    project.write(
        "models.py", "from pydantic import BaseModel\nclass Sum(BaseModel):\n    n: int\n    carry: int = 0\n"
    )
    keys = {
        "contract": contract(output={"pydantic": "models.py:Sum"}),
        "gates": {"g": {"metric": "accuracy", "min": 1}},
    }
    project.suite([case("a", {"n": 4})], model={"name": provider.api.name, "url": provider.url}, **keys)
    provider.answer = lambda asked: Said([json.dumps(dict.fromkeys(asked.schema["required"]) | {"n": 4})])
    run = project.run("-W", "error::UserWarning").assert_green()
    # Only OpenAI's strict mode has no optional keys.
    assert ("had to write carry" in run.text) == isinstance(provider.api, OpenAI) and provider.asked[-1].strict
    provider.answer = lambda asked: Said(['{"n": 5}'])
    assert project.run().assert_red().outcomes == ["wrong"]


def test_choices_and_arrays_are_sent_inside_an_object(provider):
    provider.answer = lambda asked: Said([json.dumps({"answer": "sí" if "enum" in str(asked.schema) else [1, 2]})])
    requests = [ask("x", constraint=Constraint("choices", '["sí", "no"]')), under({"type": "array", "items": INTEGER})]
    assert [each.text for each in several(provider, requests)] == ["sí", "[1, 2]"]


@only("openai")
def test_a_regex_or_a_grammar_is_refused_before_any_call(provider):
    requests = [ask("x", constraint=Constraint(kind, 'root ::= "a"')) for kind in ("regex", "grammar")]
    assert all("free arm" in each.error for each in several(provider, requests)) and not provider.asked


@pytest.mark.parametrize(
    ("provider", "lost"),
    [("openai", "uniqueItems"), ("anthropic", "exclusiveMinimum"), ("google", "exclusiveMinimum")],
    indirect=["provider"],
)
def test_keywords_that_a_provider_is_not_sent_are_named(provider, lost):
    items = {"type": "array", "uniqueItems": True, "items": INTEGER | {"exclusiveMinimum": 0}}
    provider.api.objection = lambda asked: None
    assert lost in one(provider, under(closed(a=items))).note


def test_a_map_is_never_closed_into_an_empty_object(provider):
    schema = closed(counts={"type": "object", "additionalProperties": INTEGER})
    value = {"counts": {"k": 1}}
    provider.answer = lambda asked: Said(call=value) if asked.tool else Said([json.dumps(value)])
    generation, asked = one(provider, under(schema)), provider.asked[-1]
    assert json.loads(generation.text) == value and "only as a hint" in generation.note
    assert (asked.schema or asked.tool)["properties"]["counts"]["additionalProperties"] == INTEGER


def test_a_model_without_structured_output_calls_a_tool(provider):
    provider.before = lambda asked: asked.schema and provider.refuse(400, "this model has no structured output")
    provider.answer = lambda asked: Said(["Calling it."], call={"a": 1})
    generation = one(provider, under(closed(a=INTEGER)))
    assert json.loads(generation.text) == {"a": 1} and "sent as a tool" in generation.note


@only("anthropic")
def test_a_model_newer_than_the_library_gets_structured_output(provider):
    provider.answer = lambda asked: Said(['{"a": 1}'])
    generation = one(provider, under(closed(a=INTEGER)), name="anthropic:claude-yet-to-come")
    assert generation.text == '{"a": 1}' and provider.asked[-1].schema and "tool" not in generation.note


def test_a_provider_that_ignores_the_schema_is_an_error(provider):
    provider.before = lambda asked: Said(['{"a": 1}'])
    assert "does not enforce a schema" in one(provider, under(closed(a=INTEGER))).error


def test_what_is_not_an_answer_is_an_error(provider):
    replies = [Said(["12"], "filter"), Said(thinking="4"), Said(), Said(["See."], call={"a": 1}), Said(["12"], "odd")]
    replies += [Said(["40"], "length"), Said(finish="length", thinking="Let me see")]
    provider.answer = lambda asked: replies[int(asked.question)]
    *errors, cut, thinking = several(provider, [ask(str(n)) for n in range(len(replies))])
    for generation, phrase in zip(errors, ["content_filter", "thinking", "no content", "tool_calls", ""], strict=True):
        assert phrase in generation.error
    assert cut.truncated and thinking.truncated and "reasoning: {max_tokens" in thinking.note


@only("google")
def test_a_blocked_prompt_is_an_error(provider):
    provider.answer = lambda asked: (200, {}, json.dumps({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}))
    assert "content_filter" in one(provider).error


def test_a_passing_fault_is_retried_by_us_alone_and_a_lasting_one_is_an_error(provider):
    faults = [provider.refuse(500, "oops"), (200, {}, provider.api.error(500, "oops")), (200, {}, "<html>")]
    faults += [(200, {"Content-Length": 999}, "{"), (200, {}, "[]")]
    provider.answer = lambda asked: faults[int(asked.question)]
    for generation in several(provider, [ask(str(n)) for n in range(len(faults))]):
        assert "(gave up after attempt 5)" in generation.error
    assert len(provider.asked) == 5 * len(faults)
    script = [Said(["fine"]), provider.refuse(429, "slow down"), *faults[:4]]
    provider.answer = lambda asked: script.pop()
    assert one(provider).text == "fine"


@only("google")
def test_the_wait_in_googles_error_is_honoured(provider):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.3s"}]
    error = {
        "code": 429,
        "status": "RESOURCE_EXHAUSTED",
        "message": "You exceeded your current quota",
        "details": details,
    }
    times = []
    provider.answer = lambda asked: (
        times.append(time.monotonic()) or (Said(["4"]) if times[1:] else (429, {}, json.dumps({"error": error})))
    )
    assert one(provider).text == "4" and times[1] - times[0] >= 0.3


def test_silence_times_out(provider):
    provider.server.respond = lambda body: time.sleep(0.3)
    assert "Timeout" in one(provider, timeout=0.05).error


@pytest.mark.parametrize("status", [400, 401])
def test_a_refusal_is_reported_as_what_it_is(provider, status):
    provider.before = lambda asked: provider.refuse(status, "no such tenant")
    error = one(provider, under(closed(a=INTEGER))).error
    assert f"HTTP {status}" in error and "no such tenant" in error and "enforce" not in error


@only("openai", "openai-chat", "google")
def test_a_refused_temperature_is_left_out_and_named(provider):
    provider.before = lambda asked: "temperature" in asked.settings and provider.refuse(400, "temperature is not taken")
    generation = one(provider)
    assert generation.text == "Hello!" and "refuses temperature" in generation.note


@only("openai")
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_setting_that_the_library_leaves_out_is_named(provider):
    generation = one(provider, name="openai:o3", template_args={"enable_thinking": False})
    assert "temperature" not in provider.asked[0].settings
    assert "was not sent temperature" in generation.note and "template_args" in generation.note


def test_a_cut_prompt_is_an_error(provider):
    provider.before = lambda asked: Said(["4"], prompt_tokens=min(4096, len(asked.question.split())))
    whole, cut = several(provider, [ask("ship " * 4000), ask("ship " * 6212)])
    assert whole.text == "4" and "cut the prompt" in cut.error


@pytest.mark.parametrize(
    ("provider", "extra_body", "arrived"),
    [
        ("openai", {"text": {"verbosity": "low"}, "temperature": None}, "'verbosity': 'low'"),
        ("anthropic", {"output_config": {"effort": "low"}}, "'effort': 'low'"),
        ("google", {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}, "temperature": None}}, "budget': 0"),
    ],
    indirect=["provider"],
)
def test_extra_body_is_merged_beside_the_schema(provider, extra_body, arrived):
    assert one(provider, under(closed(a=INTEGER)), extra_body=extra_body).error is None
    asked = provider.asked[-1]
    assert asked.schema and arrived in str(asked.settings) and "temperature" not in asked.settings


def test_no_secret_reaches_the_terminal_or_a_file(project, provider):
    def respond(body):
        current = provider.server.current
        echo = json.dumps([current.path, current.headers[provider.api.key_header], body["token"]])
        assert echo.count("HUSH") == 3
        return provider.refuse(400, echo) if "c0" in str(body) else (200, {}, provider.api.write(Said([echo])))

    provider.server.respond = respond
    model = {"name": provider.api.name, "url": f"{provider.url}?key=HUSH-query", "revision": 1}
    project.suite(numbered(2), model=model | {"extra_body": {"token": "HUSH-in-body"}}, arms=["free"])
    run = project.run("--junitxml=j.xml", "--log-level=DEBUG", "-o", "junit_logging=all").assert_red("HTTP 400", "***")
    assert run.outcomes == ["error", "error"] and "HUSH" not in run.text
    written = [file for file in project.path.rglob("*") if file.is_file() and file.name != SUITE]
    assert not [file for file in written if b"HUSH" in file.read_bytes()]


@only("openai", "anthropic")
def test_the_sdks_custom_headers_are_secrets(provider, monkeypatch):
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, "X-Gateway: HUSH-0gateway\nX-Proxy: Bearer HUSH-0proxy")
    echo = lambda: provider.server.current.headers["X-Gateway"] + " HUSH-0proxy"  # noqa: E731
    provider.answer = lambda asked: provider.refuse(400, echo()) if asked.question == "a" else Said([echo()])
    for generation in several(provider, [ask("a"), ask("b")]):
        assert "*** ***" in generation.error and "HUSH" not in str(generation)


@pytest.mark.parametrize("text", ["<think>no</think>yes", "<think>yes", '{"a": "x<think>y</think>"}'])
def test_an_answer_keeps_what_looks_like_thinking(provider, text):
    provider.answer = lambda asked: Said([text])
    assert one(provider).text == text


@only("openai")
def test_an_incomplete_message_in_a_completed_response_is_an_error(provider):
    reply = json.loads(provider.api.write(Said(["12"])))
    reply["output"][-1]["status"] = "incomplete"
    provider.answer = lambda asked: (200, {}, json.dumps(reply))
    assert '"incomplete"' in one(provider).error


def test_api_key_env_names_another_key_and_a_proxy_may_need_none(provider, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "another-key")
    one(provider, api_key_env="OTHER_KEY")
    monkeypatch.delenv(provider.api.key_variable)
    assert one(provider).text == "Hello!" and provider.keys[0].endswith("another-key")


def test_a_missing_key_is_named(provider, monkeypatch):
    monkeypatch.delenv(provider.api.key_variable)
    # There is no url here, so no call may leave, even if the missing key goes unnoticed.
    monkeypatch.setattr(hosted_http.ProviderHttp, "send", lambda *_, **__: pytest.fail("a call was made"))
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(UserError, match=f"needs a key. Set {provider.api.key_variable}"):
        one(provider, url=None)


@only("openai-chat")
def test_other_providers(provider):
    provider.api.read = lambda body: SimpleNamespace(
        schema=None, tool=None, tools={}, earlier_names=[], strict=False, question="x"
    )
    assert one(provider, name="deepseek:deepseek-chat", backend="hosted").text == "Hello!"
    with pytest.raises(UserError, match='no provider "opnai"'):
        one(provider, name="opnai:gpt", backend="hosted")
    with pytest.raises(UserError, match="PROVIDER:NAME"):
        one(provider, name="gpt-4.1", backend="hosted")


@only("openai")
def test_a_revision_turns_the_cache_on(project, provider, monkeypatch):
    provider.answer = lambda asked: Said(['{"a": 0}'])
    project.suite(numbered(1), model={"name": provider.api.name, "url": provider.url, "revision": 1})
    project.run().assert_green()
    provider.asked.clear()
    monkeypatch.delenv(provider.api.key_variable)
    project.run().assert_green()
    assert not provider.asked


def test_each_setting_that_can_change_an_answer_is_in_the_cache_key():
    changes = [{}, {"revision": "2"}, {"name": "openai:b"}, {"url": URL}, {"extra_body": {"a": 1}}]
    changes += [{"reasoning": Reasoning("e", 1)}, {"revision": None}]
    with closing(Decoders()) as decoders:
        keys = [decoders(Model(**{"name": "openai:a", "revision": "1"} | each)).cache_key(ask("x")) for each in changes]
    assert len(set(keys)) == len(keys) and keys[-1] is None


@only("openai")
def test_it_works_inside_a_running_event_loop(provider):
    async def in_a_notebook():
        return one(provider)

    assert asyncio.run(in_a_notebook()).text == "Hello!"


@only("openai")
@pytest.mark.parametrize(("module", "name"), [(hosted_endpoint, "read_response"), (hosted_http, "reported_error")])
def test_a_bug_of_ours_is_not_the_models_error(provider, monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_, **__: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        one(provider)


@pytest.mark.parametrize(
    ("name", "settings", "backend"),
    [
        ("openai:o3", {}, "hosted"),
        ("groq:openai/gpt-oss-20b", {}, "hosted"),
        ("openrouter:qwen/qwen3-8b:free", {}, "hosted"),
        ("anthropic:claude-sonnet-4-6", {"url": URL}, "hosted"),
        ("openai:gpt-4.1", {"url": URL, "backend": "server"}, "server"),
        ("mistral:7b", {"url": URL}, "server"),
        ("mistral:instruct", {"url": URL}, "server"),
        ("openai:latest", {"url": URL}, "server"),
        ("openai/gpt-oss-20b", {"url": URL}, "server"),
        ("org/repo:Q8_0", {}, "llama.cpp"),
        ("checkpoint:q4_k_m", {}, "llama.cpp"),
        ("checkpoint:BF16", {}, "llama.cpp"),
        ("python:app:reply", {}, "python"),
    ],
)
def test_the_name_chooses_the_back_end(name, settings, backend):
    assert choose_backend(Model(name, **settings)) == backend


@pytest.mark.parametrize(("backend", "extra"), [("hosted",) * 2, ("llama.cpp", "llama"), ("transformers",) * 2])
@pytest.mark.parametrize(
    ("origin", "command"),
    [
        ({"url": "{clone}", "dir_info": {}}, 'pip install "{path}[{extra}]"'),
        ({"url": "{clone}", "dir_info": {"editable": True}}, 'pip install -e "{path}[{extra}]"'),
        ({"url": "{clone}/gone", "dir_info": {}}, 'pip install "PATH/TO/CLONE[{extra}]"'),
        (None, 'pip install "PATH/TO/CLONE[{extra}]"'),
        (
            {"url": "https://example.test/r.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            'pip install "pytest-llmcontract[{extra}] @ git+https://example.test/r.git@abc"',
        ),
    ],
)
def test_a_missing_extra_gets_the_exact_command(monkeypatch, tmp_path, backend, extra, origin, command):
    (clone := tmp_path / "my clone").mkdir()
    recorded = origin and json.dumps(origin).replace("{clone}", clone.as_uri())
    monkeypatch.setattr(importlib.metadata, "distribution", lambda name: SimpleNamespace(read_text=lambda _: recorded))
    monkeypatch.setattr(backends, "package_version", lambda name: None)
    with closing(Decoders()) as decoders, pytest.raises(UserError) as error:
        decoders(Model("m", backend=backend))
    assert str(error.value).endswith(command.format(path=clone, extra=extra))


def test_probabilities_come_from_the_providers_that_have_them(provider):
    def answer(asked):
        wanted = asked.settings.get("top_logprobs") or asked.settings.get("logprobs")
        return Said(['{"n":', " 1", "}"], logprob=-0.5 if wanted else None)

    provider.answer = answer
    plain, scored = several(provider, [ask("x"), ask("y", probabilities=True)])
    assert plain.probability is None and plain.note == scored.note
    if isinstance(provider.api, Anthropic):
        assert scored.probability is None
    else:
        assert (scored.probability, scored.probabilities) == (math.exp(-1.5), {"/n": math.exp(-1)})


@only("openai")
@pytest.mark.parametrize(
    ("settings", "cost"),
    [({}, 9 * 2e-6 + 3 * 8e-6), ({"price": {"input": 1, "output": 0}}, 9e-6), ({"name": "openai:unheard-of"}, None)],
)
def test_a_hosted_model_has_its_list_price_unless_one_is_given(project, provider, settings, cost):
    provider.answer = lambda asked: Said(['{"a": 0}'])
    model = {"name": provider.api.name, "url": provider.url} | settings
    run = project.suite(numbered(1), model=model, gates={"g": {"metric": "mean_cost", "max": 1}}).run()
    assert run.gate()["value"] == pytest.approx(cost) and (run.code == 0) == (cost is not None)
