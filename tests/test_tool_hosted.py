"""Tool calls through hosted models, against mocks of OpenAI, Anthropic and Google on loopback."""

import json

import pytest
from mock_providers import Google, OpenAI, Said
from mock_servers import completion, serving
from projects import closed
from test_hosted import KEY, one, only, several
from test_hosted import provider as provider
from tiny_models import answers
from tool_requests import AFTER_A_RESULT, DIM, FIND, HEAT, STRING, calls_of, offering, tool

from pytest_llmcontract import Constraint, Request

HALL = '{"room": "hall"}'
STEPS = [("user", AFTER_A_RESULT[0]["content"]), ("call", "find_person", {"person": "Ann"})]
STEPS += [("result", AFTER_A_RESULT[2]["content"])]


@pytest.mark.parametrize("constrained", [False, True])
def test_tools_are_strict_only_in_the_constrained_arm(provider, constrained):
    def answer(asked):
        fillers = dict.fromkeys(asked.tools["heat"][0]["required"])
        return Said(["On it."], calls=[("heat", json.dumps(fillers | {"room": "hall"})), ("find_person", "{}")])

    provider.answer = answer
    generation = one(provider, offering([HEAT, FIND], constrained=constrained))
    assert calls_of(generation) == [("heat", {"room": "hall"}), ("find_person", {})] and generation.text == "On it."
    asked = provider.asked[-1]
    assert [strict for _, strict in asked.tools.values()] == [constrained] * 2 and not asked.required
    # Only OpenAI's strict mode has no optional keys.
    assert ("each optional argument" in (generation.note or "")) == (constrained and isinstance(provider.api, OpenAI))
    assert "enforce" not in (generation.note or "")


def test_tool_choice_and_parallel_are_sent(provider):
    provider.answer = lambda asked: Said(calls=[("heat", HALL)] * 2)
    generation = one(provider, offering([HEAT], tool_choice="required", parallel=False))
    (asked,) = provider.asked
    assert asked.required and asked.parallel is (None if isinstance(provider.api, Google) else False)
    assert "does not enforce parallel" in generation.note


@pytest.mark.parametrize("constrained", [False, True])
def test_a_second_step_with_a_dotted_name(provider, constrained):
    provider.answer = lambda asked: Said(calls=[([*asked.tools][-1], '{"room": "attic"}')])
    generation = one(provider, offering([FIND, DIM], AFTER_A_RESULT, constrained=constrained))
    assert calls_of(generation) == [("light.dim", {"room": "attic"})] and provider.asked[-1].turns == STEPS
    assert ("light.dim" in provider.asked[-1].tools) == isinstance(provider.api, Google)


def test_a_history_goes_with_a_schema_and_no_tools(provider):
    provider.answer = lambda asked: Said([HALL])
    request = Request(AFTER_A_RESULT, constraint=Constraint("schema", json.dumps(closed(room=STRING))))
    assert one(provider, request).text == HALL
    assert (provider.asked[-1].turns, provider.asked[-1].tools) == (STEPS, {})


@only("openai")
def test_a_result_that_answers_no_call_is_an_error(provider):
    assert "no earlier turn makes" in one(provider, offering([FIND], AFTER_A_RESULT[::2])).error


def test_each_kind_of_reply_has_its_outcome(provider):
    replies = [
        Said(["I cannot."]),
        Said(calls=[("heat", '{"degrees": 1.0}'), ("heat", '{"degrees": 1.00}'), ("wait", "{}")]),
        Said(calls=[("heat", '{"room": "a", "room": "b"}')]),
        Said(['<tool_call>{"name": "heat"']),
        Said(calls=[("heat", HALL)], finish="length"),
        Said(calls=[("heat", json.dumps({"room": KEY}))]),
        Said(),
    ]
    provider.answer = lambda asked: replies[int(asked.question)]
    requests = [offering([HEAT, tool("wait")], str(n)) for n in range(len(replies))]
    words, spelt, twice, leaked, cut, secret, empty = several(provider, requests)
    assert calls_of(words) == [] and words.text == "I cannot."
    assert '1.0}}, {"name": "heat", "arguments": {"degrees": 1.00}}' in spelt.calls and len(calls_of(spelt)) == 3
    assert "twice" in twice.unreadable and "not in the model's format" in leaked.unreadable
    assert cut.truncated and "holds a secret" in secret.error and "no content" in empty.error


@only("google")
def test_a_malformed_call_is_unreadable_and_is_not_tried_again(provider):
    provider.answer = lambda asked: Said(finish="MALFORMED_FUNCTION_CALL")
    assert "MALFORMED_FUNCTION_CALL" in one(provider, offering([HEAT])).unreadable
    assert [asked.question for asked in provider.asked].count("x") == 1


@only("openai-chat")
def test_a_call_that_the_provider_could_not_read_is_unreadable(provider):
    error = {"message": "Failed to call a function.", "code": "tool_use_failed", "failed_generation": "<function=heat{"}
    provider.answer = lambda asked: (400, {}, json.dumps({"error": error}))
    assert "<function=heat{" in one(provider, offering([HEAT])).unreadable


@only("google")
def test_a_model_with_no_strict_mode_has_a_note_however_obedient_it_is(provider):
    provider.answer = lambda asked: Said(calls=[("heat", HALL)])
    generation = one(provider, offering([HEAT], constrained=True), name="google:gemini-2.0-flash")
    assert calls_of(generation) and "does not enforce a tool's schema" in generation.note


@only("google")
def test_one_tool_with_no_strict_form_ends_googles_strict_mode_for_all(provider):
    provider.answer = lambda asked: Said(calls=[("heat", HALL)])
    takes_a_map = tool("count", closed(counts={"type": "object", "additionalProperties": STRING}))
    assert "only hints" in one(provider, offering([HEAT, takes_a_map], constrained=True)).note


def test_a_proxy_that_drops_the_tools_gives_errors(provider):
    provider.before = lambda asked: Said(["Hello!"], prompt_tokens=len(asked.question.split()))
    assert "does not give the model its tools" in one(provider, offering([HEAT])).error


def test_a_call_that_a_proxy_puts_in_the_older_field_is_seen(monkeypatch):
    _, headers, body = completion(
        "Ok.", beside={"role": "assistant", "function_call": {"name": "heat", "arguments": HALL}}
    )
    reply = json.loads(body) | {"id": "1", "created": 1, "object": "chat.completion", "usage": None}
    reply["choices"][0]["index"] = 0
    monkeypatch.setenv("PROXY_KEY", KEY)
    with serving(monkeypatch) as server:
        server.respond = lambda asked: (200, headers, json.dumps(reply))
        (generation,) = answers(
            "openai-chat:m", [offering([HEAT], constrained=False)], url=server.url, api_key_env="PROXY_KEY"
        )
    assert calls_of(generation) == [("heat", {"room": "hall"})]
