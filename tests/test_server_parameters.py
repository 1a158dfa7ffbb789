"""Servers that refuse a standard parameter."""

import json

import pytest
from mock_servers import asked, completion, enforcing, failure, serving
from projects import numbered
from tiny_models import answers, ask

ALL = ("max_tokens", "temperature", "top_p", "seed")


@pytest.fixture
def mock(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


def refusing(names, word=lambda name, body: f"Unsupported parameter: '{name}'"):
    enforce = enforcing(lambda body: completion('{"a": 0}'))
    return lambda body: next((failure(400, word(name, body)) for name in names if name in body), None) or enforce(body)


@pytest.mark.parametrize("refused", [[name] for name in ALL] + [ALL])
@pytest.mark.parametrize("quotes_the_request", [False, True])
def test_only_what_is_refused_is_changed_and_each_answer_says_so(mock, refused, quotes_the_request):
    mock.respond = refusing(refused, lambda name, body: json.dumps(body)) if quotes_the_request else refusing(refused)
    found = answers("m", [ask("x")] * 40, batch=4, url=mock.url)
    last = mock.seen[-1][0]
    assert [name for name in ALL if name not in last] == list(refused)
    assert last.get("max_completion_tokens") == (12 if "max_tokens" in refused else None)
    for generation in found:
        assert [name for name in ALL if f"refuses {name}" in generation.note] == list(refused)
    assert len(mock.seen) <= 40 + 4 + 9


def test_the_probe_adapts_too_and_a_cached_run_still_says_so(project, mock):
    mock.respond = refusing(["max_tokens"])
    project.suite(numbered(1), model={"name": "m", "url": mock.url, "revision": 1})
    assert "the server refuses max_tokens" in project.run().assert_green().text
    mock.seen.clear()
    assert "the server refuses max_tokens" in project.run().assert_green().text and not mock.seen


def test_of_two_that_conflict_temperature_stays(mock):
    conflict = failure(400, "`temperature` and `top_p` cannot both be specified")
    mock.respond = lambda body: conflict if {"temperature", "top_p"} <= body.keys() else completion("4")
    assert answers("m", [ask("x")], url=mock.url)[0].text == "4"
    assert mock.seen[-1][0]["temperature"] == 0


def test_a_temperature_that_is_taken_is_still_sent(mock):
    refusal = failure(400, "'temperature' does not support 0 with this model")
    mock.respond = lambda body: refusal if body.get("temperature") == 0 else completion(str(body.get("temperature")))
    greedy, sampled = answers("m", [ask("x"), ask("x", temperature=0.5)], batch=1, url=mock.url)
    assert (greedy.text, sampled.text, sampled.note) == ("None", "0.5", None)


@pytest.mark.parametrize("too_large", [lambda body: body.get("max_tokens", 0) > 100, lambda body: asked(body) == "x"])
def test_a_limit_that_is_too_large_is_an_error_and_is_never_dropped(mock, too_large):
    mock.respond = lambda body: failure(400, "max_tokens is too large") if too_large(body) else completion("4")
    assert "max_tokens is too large" in answers("m", [ask("x", max_tokens=500)], url=mock.url)[0].error


def test_what_the_suite_sets_is_sent_as_it_is(mock):
    mock.respond = refusing(["temperature"])
    error = answers("m", [ask("x")], url=mock.url, extra_body={"temperature": 0.3, "seed": None})[0].error
    assert "HTTP 400" in error and "temperature" in error
    assert all(body["temperature"] == 0.3 and "seed" not in body for body, _ in mock.seen)


def test_a_refusal_with_no_cure_points_to_extra_body(mock):
    mock.respond = refusing(["max_tokens", "max_completion_tokens"])
    error = answers("m", [ask("x")], url=mock.url)[0].error
    assert "'max_tokens'" in error and "'max_completion_tokens'" in error and "extra_body" in error
    assert answers("m", [ask("x")], url=mock.url, extra_body={"max_tokens": None})[0].error is None
