"""No secret in a model's settings is shown or stored, even when the server says it back."""

import base64
import html
import json
from urllib.parse import quote, quote_plus

import httpx
import pytest
from mock_servers import completion, serving
from projects import SUITE, numbered
from tiny_models import answers, ask

from pytest_llmcontract import Constraint
from pytest_llmcontract.decoding.backends.remote.secrets import Secrets, public_url

KEY = "sk-live/Ab+3=9 x&Qz7Lm2Rt"


@pytest.fixture
def mock(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


@pytest.mark.parametrize(
    ("reply", "arm", "with_password"),
    [
        (lambda echo: (400, {}, echo), "constrained", False),
        (lambda echo: (503, {}, echo), "free", True),
        (lambda echo: (200, {}, json.dumps({"error": echo})), "free", False),
        (lambda echo: (200, {}, echo), "free", True),
        (lambda echo: completion(echo), "constrained", False),
        (lambda echo: completion(echo, beside={"reasoning": echo}), "free", True),
        (lambda echo: completion(None, echo, {"refusal": echo}), "free", False),
    ],
    ids=["400", "503", "error in a 200", "no completion", "probe", "answer", "refusal"],
)
def test_no_secret_reaches_the_terminal_or_a_file(project, mock, monkeypatch, reply, arm, with_password):
    def respond(body):
        header = mock.current.headers["Authorization"]
        return reply(json.dumps([mock.current.path, header, body["api_key"], body["user"]]))

    mock.respond = respond
    monkeypatch.setenv("THE_KEY", "sk-HUSH-environment")
    # A password takes the key's place in the Authorization header.
    root = mock.root.replace("//", "//me:HUSH-word@") if with_password else mock.root
    url = f"{root}/HUSH0path1234567/v1?key=HUSH%2Fquery&HUSH0bare1234567"
    model = {"name": "m", "url": url, "api_key_env": "THE_KEY", "revision": 1}
    model["extra_body"] = {
        "api_key": "HUSH-in-body",
        "user": {"auth": {"id": "HUSH-nested"}, "tenant": "HUSH-of-any-name"},
    }
    project.suite(numbered(1), model=model, arms=[arm], gates={"g": {"metric": "accuracy", "min": 1}})
    run = project.run("--junitxml=j.xml", "--log-level=INFO", "-o", "junit_logging=all", "-l").assert_red("***")
    written = [file for file in project.path.rglob("*") if file.is_file() and file.name != SUITE]
    for secret in ("HUSH", base64.b64encode(b"me:HUSH-word").decode()):
        assert secret not in run.text
        assert not [file for file in written if secret.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda key: json.dumps(json.dumps(key).replace("/", "\\/").replace("&", "\\u0026")),
        lambda key: quote(key, safe=""),
        lambda key: quote(quote(key, safe="")).lower().replace("ab", "Ab").replace("qz7lm2rt", "Qz7Lm2Rt"),
        quote_plus,
        html.escape,
        lambda key: key[:16] + "...",
        lambda key: "..." + key[-12:],
        lambda key: "x" * 385 + key,
    ],
)
def test_a_secret_is_masked_however_it_is_spelt_or_cut(spell):
    said = Secrets(None, {}, KEY).quote(spell(KEY))
    assert "***" in said and "live" not in said and "Qz7" not in said


def test_a_short_secret_is_masked_in_messages_as_a_word():
    secrets = Secrets(httpx.URL("http://u:pw42@127.0.0.1/?key=abc"), {"max_tokens": 100_000, "pin_key": 12345678})
    assert secrets.mask("pw42 key=abc abcdef 100000 12345678") == "*** key=*** abcdef 100000 ***"


def test_answers_keep_settings_that_are_no_secret(mock, monkeypatch):
    monkeypatch.setenv("THE_KEY", "none")
    text = "none, priority, SKU-1234567890, 2024-10-21"
    mock.respond = lambda body: completion(text)
    settings = {
        "api_key_env": "THE_KEY",
        "extra_body": {"guided_choice": ["SKU-1234567890"], "service_tier": "priority"},
    }
    generation = answers("m", [ask("x")], url=f"{mock.url}?api-version=2024-10-21", **settings)[0]
    assert (generation.text, generation.note) == (text, None)


def test_an_answer_with_a_secret_is_an_error_and_the_servers_model_is_masked(mock):
    choices = [{"message": {"content": f"It is {KEY}"}}]
    mock.respond = lambda body: (200, {}, json.dumps({"model": f"m for {KEY}", "choices": choices}))
    generation = answers("m", [ask("x")], url=mock.url, extra_body={"token": KEY})[0]
    assert (generation.text, generation.served_model) == ("", "m for ***")
    assert generation.error == "the answer holds a secret from the model's settings: It is ***"


def test_a_list_of_keys_is_secret_and_a_value_that_the_prompt_holds_is_not(mock):
    mock.respond = lambda body: completion("acme-support-2" if "team" in str(body["messages"]) else "HUSH12345678")
    extra_body = {"api_keys": ["HUSH12345678"], "metadata": {"team": "acme-support-2"}}
    requests = [ask("Is the team acme-support-2?"), ask("Which team?"), ask("x")]
    named, *leaks = answers("m", requests, url=mock.url, extra_body=extra_body)
    assert named.text == "acme-support-2"
    assert [each.error.endswith("settings: ***") for each in leaks] == [True, True]


def test_a_probes_quote_is_masked_before_it_is_cut(mock):
    mock.respond = lambda body: completion("x" * 190 + "a plain phrase")
    request = ask("x", constraint=Constraint("regex", "a"))
    assert "plain" not in answers("m", [request], url=mock.url, extra_body={"tenant": "a plain phrase"})[0].error


@pytest.mark.parametrize(
    "path", ["/v1", "/openai/deployments/gpt-4o-mini-2024-07-18", "/v1beta/openai", "/models/Llama-3.1-8B-Instruct/v1"]
)
def test_an_ordinary_address_is_recorded_whole(path):
    assert public_url(httpx.URL(f"https://u:p@example.test{path}?key=k#f")) == f"https://example.test{path}"
