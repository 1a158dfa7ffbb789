"""Tool calls through an OpenAI-compatible server, against mocks on loopback."""

import copy
import json

import pytest
from mock_servers import (
    asked,
    calling,
    completion,
    failure,
    probe_call,
    sent_tools,
    serving,
    tools_objection,
    with_tools,
)
from projects import closed
from tiny_models import answers
from tool_requests import AFTER_A_RESULT, DIM, FIND, HEAT, STRING, calls_of, offering, tool

from pytest_llmcontract import Constraint, Request
from pytest_llmcontract.values import Reasoning

KEY = "sk-test-0123456789"
HALL = '{"room": "hall"}'
HEAT_HALL = '<tool_call>{"name": "heat", "arguments": {"room": "hall"}}</tool_call>'


@pytest.fixture
def mock(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


def one(mock, request, **settings):
    return answers("m", [request], url=mock.url, **settings)[0]


def given(mock, reply, request=None, **settings):
    mock.respond = with_tools(lambda body: reply)
    return one(mock, request or offering([HEAT, tool("wait")]), **settings)


def cases_sent(mock):
    return [body for body, _ in mock.seen if body and asked(body) == "x"]


def like_openai(answer):
    def respond(body):
        earlier = [call["function"]["name"] for turn in body["messages"] for call in turn.get("tool_calls", ())]
        objection = tools_objection(sent_tools(body), earlier)
        return failure(400, objection) if objection else with_tools(answer)(body)

    return respond


def like_ollama(reply, written=None):
    """The reply as Ollama's, which has what the model wrote if the request asks for log probabilities."""

    def respond(body):
        if body is None:
            return failure(404, "only the OpenAI-compatible API is here")
        call = probe_call(sent_tools(body))
        whole = json.loads((calling(call) if call else reply)[2]) | {"system_fingerprint": "fp_ollama"}
        if body.get("logprobs") and written and not call:
            whole["choices"][0]["logprobs"] = {"content": [{"token": character} for character in written]}
        return 200, {}, json.dumps(whole)

    return respond


def words_in(*parts):
    return len(json.dumps(parts).split())


def test_a_free_arm_sends_the_tools_as_they_are(mock):
    mock.respond = with_tools(lambda body: calling(("light.dim", HALL), ("heat", '{"degrees": 19.50}'), text="On it."))
    generation = one(mock, offering([DIM, HEAT]))
    ((body, _),) = mock.seen
    assert (body["tools"], body["tool_choice"], body["parallel_tool_calls"]) == ([DIM, HEAT], "auto", True)
    assert generation.calls.endswith('{"name": "heat", "arguments": {"degrees": 19.50}}]')
    assert (len(calls_of(generation)), generation.text, generation.note) == (2, "On it.", None)


def test_a_constrained_arm_is_strict_and_a_null_is_a_key_left_out(mock):
    mock.respond = like_openai(lambda body: calling(("heat", '{"room": "hall", "degrees": null}')))
    no_parameters = tool("wait", {"type": "object", "properties": {}})
    generation = one(mock, offering([HEAT, no_parameters], constrained=True, tool_choice="required", parallel=False))
    (body,) = cases_sent(mock)
    assert [strict for _, strict in sent_tools(body).values()] == [True, True]
    assert (body["tool_choice"], body["parallel_tool_calls"]) == ("required", False)
    assert calls_of(generation) == [("heat", {"room": "hall"})] and "each optional argument" in generation.note


def test_a_null_in_a_free_arm_stays_for_the_contract_to_judge(mock):
    generation = given(mock, calling(("heat", '{"room": "hall", "degrees": null}')))
    assert calls_of(generation) == [("heat", {"room": "hall", "degrees": None})]


def test_the_constraint_is_what_strict_mode_gets(mock):
    narrowed = closed(room={"type": "string", "enum": ["hall"]})
    request = offering([DIM], constraint=Constraint("tools", json.dumps({"light.dim": narrowed})))
    assert "lists of allowed values" in given(mock, calling(("light.dim", HALL)), request).note
    assert sent_tools(cases_sent(mock)[0]) == {"light.dim": (narrowed, True)}


@pytest.mark.parametrize(
    ("parameters", "is_strict", "phrase"),
    [
        (closed(tags={"type": "array", "items": STRING, "uniqueItems": True}), True, "does not support uniqueItems"),
        (closed(counts={"type": "object", "additionalProperties": STRING}), False, "the tool odd cannot be rewritten"),
        ({"anyOf": [closed(a=STRING), closed(b=STRING)]}, False, "not one plain object"),
    ],
)
def test_a_tool_that_strict_mode_cannot_take_is_named_and_the_others_stay_strict(mock, parameters, is_strict, phrase):
    mock.respond = like_openai(lambda body: calling(("odd", "{}")))
    assert phrase in one(mock, offering([tool("odd", parameters), FIND], constrained=True)).note
    assert [strict for _, strict in sent_tools(cases_sent(mock)[-1]).values()] == [is_strict, True]


def test_a_server_that_refuses_strict_gets_the_tools_as_written(mock):
    def respond(body):
        return failure(400, "unknown field: strict") if "strict" in str(body) else calling(("heat", HALL))

    mock.respond = respond
    generation = one(mock, offering([HEAT], constrained=True))
    assert calls_of(generation) and "sent without strict" in generation.note
    assert cases_sent(mock)[-1]["tools"] == [HEAT]


def test_one_cases_refusal_does_not_weaken_the_others(mock):
    mock.respond = with_tools(
        lambda body: failure(400, "too long") if asked(body) == "long" else calling(("heat", HALL))
    )
    requests = [offering([HEAT], question, constrained=True) for question in ("long", "x")]
    refused, served = answers("m", requests, batch=1, url=mock.url)
    assert "too long" in refused.error and calls_of(served)
    assert sent_tools(cases_sent(mock)[0])["heat"][1] is True


@pytest.mark.parametrize(
    ("to_the_probe", "phrase"),
    [
        (calling(("record", '{"probe": "hello"}')), "does not enforce a tool's"),
        (completion("No."), "could not confirm"),
    ],
)
def test_a_constrained_arm_that_may_not_be_enforced_has_a_note(mock, to_the_probe, phrase):
    mock.respond = lambda body: calling(("heat", HALL)) if asked(body) == "x" else to_the_probe
    assert phrase in one(mock, offering([HEAT], constrained=True)).note


def test_strict_is_probed_under_the_contracts_own_tool_choice(mock):
    def respond(body):
        if asked(body) == "x":
            return calling(("find_person", "{}"))
        return calling(probe_call(sent_tools(body)) if body["tool_choice"] == "required" else ("record", "{}"))

    mock.respond = respond
    requests = [offering([FIND], constrained=True, tool_choice=choice) for choice in ("required", "auto")]
    required, auto = answers("m", requests, url=mock.url)
    assert required.note is None and "does not enforce" in auto.note


def test_settings_that_the_server_ignores_have_a_note(mock):
    words = given(mock, completion("No."), offering([HEAT], tool_choice="required"))
    assert calls_of(words) == [] and "does not enforce tool_choice" in words.note
    two = given(mock, calling(("heat", HALL), ("heat", HALL)), offering([HEAT], parallel=False))
    assert len(calls_of(two)) == 2 and "does not enforce parallel" in two.note


def test_parallel_tool_calls_is_left_out_only_if_it_is_what_is_refused(mock):
    refusal = failure(400, "Unsupported parameter: 'parallel_tool_calls'")
    mock.respond = lambda body: refusal if "parallel_tool_calls" in body else calling(("heat", HALL))
    assert "refuses parallel_tool_calls" in one(mock, offering([HEAT])).note
    mock.seen.clear()
    assert "too long" in given(mock, failure(400, "too long: {parallel_tool_calls: true}")).error
    assert all("parallel_tool_calls" in body for body in cases_sent(mock))


def test_extra_body_may_remove_a_field_but_not_choose_the_tools(mock):
    assert "extra_body sets tool_choice" in given(mock, completion("No."), extra_body={"tool_choice": "none"}).error
    assert calls_of(given(mock, calling(("heat", HALL)), extra_body={"tool_choice": None}))
    assert "tool_choice" not in cases_sent(mock)[0]


@pytest.mark.parametrize("constrained", [False, True])
def test_refused_names_are_changed_and_changed_back(mock, constrained):
    names = ["math.factorial", "math_factorial", "math factorial", "größe", "a" * 70, "a" * 71]
    mock.respond = like_openai(lambda body: calling(*((name, "{}") for name in sent_tools(body))))
    generation = one(mock, offering([tool(name) for name in names], constrained=constrained))
    assert [name for name, _ in calls_of(generation)] == names and "refuses some tools' names" in generation.note
    assert all(strict == constrained for _, strict in sent_tools(cases_sent(mock)[-1]).values())


@pytest.mark.parametrize("tools", [[DIM], []])
def test_a_refused_name_is_changed_in_the_history_too(mock, tools):
    history = copy.deepcopy(AFTER_A_RESULT)
    history[1]["tool_calls"][0]["function"]["name"] = "light.dim"
    mock.respond = like_openai(lambda body: completion(body["messages"][1]["tool_calls"][0]["function"]["name"] + "!"))
    assert one(mock, offering(tools, history)).text == "light_dim!"
    assert history[1]["tool_calls"][0]["function"]["name"] == "light.dim"


def test_a_history_goes_with_a_schema_and_no_tools(mock):
    request = Request(AFTER_A_RESULT, constraint=Constraint("schema", json.dumps(closed(room=STRING))))
    generation = given(mock, completion(HALL), request)
    body, _ = mock.seen[-1]
    assert (generation.text, generation.calls) == (HALL, None)
    assert body["messages"] == AFTER_A_RESULT and not body.keys() & {"tools", "tool_choice", "parallel_tool_calls"}


def with_object(arguments):
    status, headers, text = calling(("heat", "HERE"))
    return status, headers, text.replace('"HERE"', arguments)


def groq(written):
    return failure(400, "Failed to call a function.", code="tool_use_failed", failed_generation=written)


HEATED = '[{"name": "heat", "arguments": {"room": "hall"}}]'
LEGACY = {"function_call": {"name": "heat", "arguments": HALL}}
READABLE = [
    (calling(("heat", HALL), finish="stop"), HEATED),
    (calling(("heat", HALL), finish=None, text=""), HEATED),
    (completion(None, "function_call", LEGACY), HEATED),
    (
        completion([{"type": "text", "text": "Ok."}, {"type": "tool_use", "name": "heat", "input": json.loads(HALL)}]),
        HEATED,
    ),
    (with_object('{"degrees": 1.10, "n": 1E2}'), '[{"name": "heat", "arguments": {"degrees": 1.10, "n": 1E2}}]'),
    (calling(("wait", "")), '[{"name": "wait", "arguments": {}}]'),
    (calling(("wait", None)), '[{"name": "wait", "arguments": {}}]'),
    (calling(("cool", '{"room": 7}')), '[{"name": "cool", "arguments": {"room": 7}}]'),
    (groq('{"name": "cool", "arguments": {}}'), '[{"name": "cool", "arguments": {}}]'),
    (completion("I cannot heat that."), "[]"),
    (completion("No.", beside={"tool_calls": []}), "[]"),
    (completion("", completion_tokens=1), "[]"),
]


@pytest.mark.parametrize(("reply", "calls"), READABLE)
def test_each_way_to_give_calls_is_read(mock, reply, calls):
    generation = given(mock, reply)
    assert (generation.calls, generation.unreadable, generation.error, generation.truncated) == (
        calls,
        None,
        None,
        False,
    )


UNREADABLE = [
    (calling(("heat", '{"room": "a", "room": "b"}')), "twice"),
    (with_object('{"room": "a", "room": "b"}'), "twice"),
    (with_object('{"degrees": NaN}'), "NaN"),
    (with_object('{"degrees": 1e999}'), "not JSON"),
    (with_object('{"a":' * 100 + "1" + "}" * 100), "nests deeper"),
    (with_object('["hall"]'), "not an object"),
    (calling(("heat", HALL), ("heat", '{"room": "ha')), "not JSON"),
    (calling(("heat", json.dumps(HALL))), "not an object"),
    (calling(("heat", "")), "not JSON"),
    (calling((None, HALL)), "names no tool"),
    (completion(None, "tool_calls", {"tool_calls": ["heat"]}), "names no tool"),
    (completion(HEAT_HALL), "not in the model's format"),
    (completion(HEAT_HALL, "tool_calls"), "not in the model's format"),
    (calling(("heat", HALL), text='<tool_call>{"name": "he'), "not in the model's format"),
    (failure(500, "Failed to parse input at pos 12: <tool_call>{"), "could not read"),
    (failure(500, "The model produced output that does not match the expected peg-native format"), "could not read"),
    (failure(500, "error parsing tool call: raw='{', err=unexpected end of JSON input"), "could not read"),
    ((500, {}, '{"error": "XML syntax error on line 7: unexpected EOF"}'), "could not read"),
    (groq("<function=heat{"), "<function=heat{"),
    (groq('{"name": "heat", "arguments": {"room": "hall"}}'), "tool_use_failed"),
    (groq(""), "Failed to call"),
    (completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL"), "MALFORMED"),
    ((200, {}, '{"choices": [{"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}'), "MALF"),
]


@pytest.mark.parametrize(("reply", "phrase"), UNREADABLE)
def test_a_broken_call_is_unreadable_and_is_not_tried_again(mock, reply, phrase):
    generation = given(mock, reply)
    assert (generation.calls, generation.error, len(cases_sent(mock))) == (None, None, 1)
    assert phrase in generation.unreadable


ERRORS = [
    (completion(None, "tool_calls"), "has no call"),
    (completion("Let me see.", "tool_calls", {"tool_calls": []}), "has no call"),
    (completion(None), "null"),
    (completion(""), "neither text nor a tool call"),
    (completion("\n", completion_tokens=30), "neither text nor a tool call"),
    (completion(None, beside={"reasoning_content": HEAT_HALL}), "went to reasoning_content"),
    (calling(("heat", HALL), finish="content_filter"), "content_filter"),
    (calling(("heat", HALL), finish="paused"), "paused"),
    (failure(500, "Failed to parse tools: no name"), "HTTP 500"),
    (failure(400, "m does not support tools"), "does not support tools"),
]


@pytest.mark.parametrize(("reply", "phrase"), ERRORS)
def test_what_says_nothing_of_the_model_is_an_error(mock, reply, phrase):
    generation = given(mock, reply)
    assert phrase in generation.error and generation.calls is None


def test_a_failure_to_parse_is_an_error_where_there_are_no_tools(mock):
    assert "HTTP 500" in given(mock, failure(500, "Failed to parse input at pos 1"), offering([])).error


@pytest.mark.parametrize(
    "reply",
    [
        calling(("heat", '{"room": "ha'), finish="length"),
        calling(("heat", HALL), finish="length"),
        calling(("heat", HALL), completion_tokens=64),
        completion("<tool_call>{", "length"),
    ],
)
def test_a_reply_that_reaches_the_limit_is_truncated(mock, reply):
    generation = given(mock, reply)
    assert generation.truncated and (generation.error, generation.note) == (None, None)


def test_a_call_that_is_only_thought_of_is_no_call(mock):
    thinks = {"reasoning": Reasoning("</think>", 100)}
    assert calls_of(given(mock, completion(f"<think>{HEAT_HALL}? No.</think>I will not."), **thinks)) == []
    assert "neither text nor a tool call" in given(mock, completion("<think>Hm.</think>\n"), **thinks).error


@pytest.mark.parametrize(
    ("reply", "written"),
    [
        (completion("", completion_tokens=20), None),
        (completion("Sure. ", completion_tokens=20), 'Sure. <tool_call>{"name": "cool"'),
        (calling(("heat", HALL)), HEAT_HALL + HEAT_HALL.replace("heat", "cool")),
    ],
)
def test_a_call_that_ollama_drops_is_unreadable(mock, reply, written):
    mock.respond = like_ollama(reply, written)
    generation = one(mock, offering([HEAT]))
    assert generation.unreadable and generation.calls is None


def test_ollama_is_never_said_to_enforce_and_its_thinking_is_no_call(mock):
    mock.respond = like_ollama(completion("No.", beside={"reasoning": HEAT_HALL}), f"<think>{HEAT_HALL}</think>No.")
    generation = one(mock, offering([HEAT], constrained=True))
    assert calls_of(generation) == [] and "does not enforce" in generation.note
    assert cases_sent(mock)[0]["tools"] == [HEAT]


@pytest.mark.parametrize("constrained", [False, True])
def test_a_server_that_drops_the_tools_gives_errors_and_is_probed_once(mock, constrained):
    mock.respond = lambda body: completion("Hello!", prompt_tokens=words_in(body["messages"]))
    for generation in answers("m", [offering([HEAT], constrained=constrained)] * 10, url=mock.url):
        assert "does not give the model its tools" in generation.error
    assert len(mock.seen) == 10 + 3 + constrained


def test_a_model_that_is_too_weak_to_call_is_scored(mock):
    mock.respond = lambda body: completion("Hello!", prompt_tokens=words_in(body["messages"], body["tools"]))
    assert calls_of(one(mock, offering([HEAT]))) == []


@pytest.mark.parametrize(
    ("chat", "drops"),
    [
        (AFTER_A_RESULT, lambda turns: turns[-1]["role"] != "user"),
        ([{"role": "system", "content": "Hi."}, AFTER_A_RESULT[0]], lambda turns: turns[0]["role"] == "system"),
    ],
)
def test_a_template_that_drops_the_tools_from_some_chats_is_found_out(mock, chat, drops):
    def respond(body):
        return completion("Hi!", prompt_tokens=words_in(body["messages"], drops(body["messages"]) or body["tools"]))

    mock.respond = respond
    plain, other = answers("m", [offering([HEAT]), offering([HEAT], chat)], url=mock.url)
    assert calls_of(plain) == [] and "does not give the model its tools" in other.error


@pytest.mark.parametrize("usage", [{}, {"prompt_tokens": 9}])
def test_without_true_counts_words_are_scored_only_if_some_reply_has_a_call(mock, usage):
    mock.respond = lambda body: calling(("heat", HALL)) if asked(body) == "Heat." else completion("No.", **usage)
    assert "could not confirm that the server gives" in one(mock, offering([HEAT])).error
    words, call = answers("m", [offering([HEAT]), offering([HEAT], "Heat.")], batch=1, url=mock.url)
    assert calls_of(words) == [] and calls_of(call)


def test_a_model_that_thinks_is_given_room_in_the_probes(mock):
    def respond(body):
        is_cut = asked(body) != "x" and body["max_tokens"] < 1000
        return completion(None, "length") if is_cut else with_tools(lambda body: completion("No."))(body)

    mock.respond = respond
    generation = one(mock, offering([FIND], constrained=True))
    assert calls_of(generation) == [] and generation.note is None


@pytest.mark.parametrize(
    "reply",
    [
        calling(("heat", json.dumps({"room": KEY}))),
        calling(("heat", '{"room": "\\u0073' + KEY[1:] + '"}')),
        calling(("heat", '{"room": "' + KEY)),
        calling((KEY, "{}")),
        groq(f"<function=heat {KEY}"),
    ],
)
def test_a_secret_in_a_call_is_an_error(mock, monkeypatch, reply):
    monkeypatch.setenv("TOOLS_KEY", KEY)
    generation = given(mock, reply, api_key_env="TOOLS_KEY")
    assert "holds a secret" in generation.error and KEY[3:] not in repr(generation)


def test_a_value_that_the_tools_list_is_no_secret(mock):
    request = offering([tool("pick", closed(id={"enum": ["tenant-12345"]}))])
    generation = given(mock, calling(("pick", '{"id": "tenant-12345"}')), request, extra_body={"user": "tenant-12345"})
    assert calls_of(generation) == [("pick", {"id": "tenant-12345"})]


@pytest.mark.parametrize(("context", "is_cut"), [(200, True), (2000, False)])
def test_a_prompt_that_is_long_only_for_its_tools_is_checked_for_cuts(mock, context, is_cut):
    def respond(body):
        return calling(("heat", HALL), prompt_tokens=min(context, words_in(body["messages"], body.get("tools"))))

    mock.respond = respond
    generation = one(mock, offering([HEAT, tool("long", description="word " * 400)], AFTER_A_RESULT))
    assert ("cut the prompt" in (generation.error or "")) == is_cut
