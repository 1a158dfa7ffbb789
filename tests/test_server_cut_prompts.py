"""Servers that cut a long prompt and answer anyway. In these mocks a word is a token."""

import json

import pytest
from mock_servers import completion, failure, serving
from tiny_models import answers, ask

from pytest_llmcontract import Request


@pytest.fixture
def mock(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


def words(count, word="ship"):
    return " ".join([word] * count)


def counts(body):
    return [len(turn["content"].split()) for turn in body["messages"]]


def cutting(context, keep=None):
    """Drops the oldest turns, as Ollama does, and then cuts the rest."""

    def respond(body):
        turns = counts(body)
        while len(turns) > 1 and sum(turns) > context:
            turns.pop(0)
        return completion("4", prompt_tokens=sum(turns) if sum(turns) <= context else keep or context)

    return respond


def cut(mock, requests, **settings):
    found = answers("m", requests, url=mock.url, **settings)
    assert all(each.text == "4" or "cut the prompt" in each.error for each in found)
    return [each.error is not None for each in found]


def chat(*sizes):
    roles = ["user", "assistant"] * len(sizes)
    return Request([{"role": role, "content": words(size)} for role, size in zip(roles, sizes, strict=False)])


@pytest.mark.parametrize("keep", [4096, 2050])
@pytest.mark.parametrize("order", [1, -1])
def test_a_cut_prompt_is_an_error_however_little_was_lost(mock, keep, order):
    mock.respond = cutting(4096, keep)
    sizes = [10, 2050, 4000, 4095, 4097, 6212, 6212][::order]
    assert cut(mock, [ask(words(size)) for size in sizes], batch=1) == [size > 4096 for size in sizes]


def test_a_shorter_prompt_of_more_tokens_is_still_checked(mock):
    mock.respond = cutting(4096)
    assert cut(mock, [ask(words(4000, "extraordinary")), ask(words(4200, "7"))], batch=1) == [False, True]


def test_dropped_turns_are_a_cut(mock):
    mock.respond = cutting(1000)
    requests = [chat(300, 5, 600), chat(300, 5, 800), chat(20, 5, 990), chat(1200, 5, 10)]
    assert cut(mock, requests, batch=1) == [False, True, True, True]


def test_a_count_far_too_small_needs_no_second_call(mock):
    mock.respond = cutting(2048)
    assert cut(mock, [ask("the ship left port at dawn " * 1480)]) == [True] and len(mock.seen) == 1


def test_runs_of_spaces_are_not_taken_for_a_cut(mock):
    mock.respond = cutting(4096)
    assert cut(mock, [ask(("cell" + " " * 200) * 300)]) == [False]


def test_few_whole_prompts_are_sent_twice(mock):
    mock.respond = cutting(4096)
    assert not any(cut(mock, [ask(words(500 + n * 37 % 100)) for n in range(100)]))
    assert len(mock.seen) <= 115


def test_a_server_that_refuses_a_longer_prompt_has_not_cut_this_one(mock):
    mock.respond = lambda body: failure(400, "too long") if sum(counts(body)) > 1000 else cutting(1000)(body)
    assert cut(mock, [ask(words(1000))]) == [False]


@pytest.mark.parametrize("usage", [{}, {"prompt_tokens": 1000}])
def test_a_server_that_does_not_count_is_named(mock, usage):
    mock.respond = lambda body: completion("4", **usage)
    short, long = answers("m", [ask("x"), ask(words(2000))], url=mock.url)
    assert (short.note, long.text) == (None, "4") and "does not count" in long.note


@pytest.mark.parametrize("hidden", [failure(404, "not found"), (200, {}, "<html>")])
def test_ollama_behind_a_proxy_that_hides_its_own_api(mock, hidden):
    def respond(body):
        if mock.current.path.startswith("/api/"):
            return hidden
        return 200, {}, json.dumps(json.loads(cutting(1000)(body)[2]) | {"system_fingerprint": "fp_ollama"})

    mock.respond = respond
    assert cut(mock, [chat(300, 5, 600), chat(300, 5, 800)]) == [False, True]
