"""The server back end, against mocks on loopback: the probe, faults, replies and the cache."""

import json
import threading
import time

import pytest
from mock_servers import PROBE, asked, completion, enforcing, failure, is_greeting, sent_schema, serving
from projects import closed, contract, numbered
from tiny_models import answers, ask

from pytest_llmcontract import Constraint, Model
from pytest_llmcontract.decoding.backends.remote import retries, server
from pytest_llmcontract.decoding.backends.remote.endpoint import Transient, Unavailable
from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.values import Reasoning

KEY = "sk-test-0123456789"
SCHEMA = Constraint("schema", json.dumps(closed(n={"type": "integer"})))
CHOICES = Constraint("choices", '["odd", "even"]')


@pytest.fixture
def mock(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


def one(mock, request=None, **settings):
    return answers("m", [request or ask("x")], url=mock.url, **settings)[0]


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
    "an error inside a 200": (200, {}, '{"error": {"code": 502, "message": "upstream failed"}}'),
    "an error beside an answer": (200, {}, '{"choices": [{"message": {"content": "4"}, "error": {"code": 503}}]}'),
    "no choices": (200, {}, '{"choices": []}'),
    "a number as content": completion(4),
    "aborted": completion("4", "abort"),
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


@pytest.mark.parametrize("status", [400, 401, 403, 404])
@pytest.mark.parametrize("constraint", [None, SCHEMA, CHOICES])
def test_a_refusal_is_reported_as_what_it_is(mock, status, constraint):
    mock.respond = lambda body: failure(status, "no such tenant")
    error = one(mock, ask("x", constraint=constraint)).error
    assert f"HTTP {status}" in error and "no such tenant" in error
    assert "enforce" not in error and "test request" not in error
    assert len(mock.seen) <= 2


@pytest.mark.parametrize(
    "reply",
    [failure(401, "bad key"), failure(429, "pay up", code="insufficient_quota"), failure(200, "who?", code=401)],
)
def test_a_fault_of_the_account_is_not_retried_and_stops_the_run(mock, reply):
    mock.respond = lambda body: reply
    assert all(each.error for each in answers("m", [ask("x")] * 50, batch=1, url=mock.url))
    assert len(mock.seen) == 8


class FakeTime(retries.Retrier):
    seconds = 0.0

    def _now(self):
        return self.seconds

    def _sleep(self, seconds):
        self.seconds += seconds


@pytest.mark.parametrize("retry_after", [None, 0, 1, 60])
def test_a_per_minute_quota_is_outlasted_and_a_lasting_limit_is_not(retry_after):
    def quota_back_after(seconds):
        retrier, tries = FakeTime(), []

        def attempt():
            tries.append(retrier.seconds)
            if retrier.seconds < seconds:
                raise Transient("HTTP 429", 429, retry_after)
            return tries

        return retrier.call(attempt)

    tries = quota_back_after(61)
    assert 61 <= tries[-1] <= 120 and len(tries) <= 12
    with pytest.raises(Unavailable, match="HTTP 429"):
        quota_back_after(121)


def test_a_wait_that_is_too_long_is_named(mock):
    mock.respond = lambda body: (429, {"Retry-After": 3600}, "tomorrow")
    assert "a wait of 3,600 s" in one(mock).error and len(mock.seen) == 1


CALL = [{"type": "function", "function": {"name": "output", "arguments": "4"}}]
NOT_ANSWERS = [
    (completion("12", "content_filter"), "content_filter"),
    (completion(None, "content_filter"), "content_filter"),
    ((200, {}, '{"choices": [{"finish_reason": "content_filter"}]}'), "content_filter"),
    (completion("12", "SAFETY"), "content_filter: SAFETY"),
    (completion("12", "guardrail_intervened"), "guardrail_intervened"),
    (completion(None), "null"),
    (completion([]), "null"),
    (completion("", completion_tokens=40), "wrote 40 tokens"),
    (completion(None, beside={"reasoning_content": "4"}), "went to reasoning_content"),
    (completion("\n", beside={"reasoning": "4"}), "went to reasoning"),
    (completion([{"type": "thinking", "thinking": [{"type": "text", "text": "4"}]}]), "went to thinking"),
    (completion(None, "tool_calls", {"tool_calls": CALL}), "went to tool_calls"),
    (completion("Let me see.", "tool_calls", {"tool_calls": CALL}), "went to tool_calls"),
    (completion("", beside={"tool_calls": CALL}), "went to tool_calls"),
    (completion(None, beside={"refusal": "I cannot"}), "not an answer: I cannot"),
    (completion([{"type": "refusal", "refusal": "I cannot"}]), "not an answer: I cannot"),
]


def test_what_is_not_an_answer_is_an_error_and_is_not_asked_again(mock):
    mock.respond = lambda body: NOT_ANSWERS[int(asked(body))][0]
    found = answers("m", [ask(str(n)) for n in range(len(NOT_ANSWERS))], url=mock.url)
    for generation, (_, phrase) in zip(found, NOT_ANSWERS, strict=True):
        assert phrase in generation.error and generation.text == ""
    assert len(mock.seen) == len(NOT_ANSWERS)


def test_saying_nothing_is_an_answer_only_where_it_could_be_one(mock):
    mock.respond = enforcing(lambda body: completion("", completion_tokens=1))
    free, constrained = answers("m", [ask("x"), ask("x", constraint=SCHEMA)], url=mock.url)
    assert (free.text, free.error) == ("", None) and "no content" in constrained.error


def test_a_filtered_reply_cannot_pass_a_gate(project, mock):
    mock.respond = lambda body: completion("12", "content_filter")
    keys = {"contract": contract(output={"regex": "[0-9]+"}), "gates": {"g": {"metric": "validity", "min": 1}}}
    cases = [{"id": "a", "input": {"q": "A long number?"}, "ungraded": True}]
    run = project.suite(cases, model={"name": "m", "url": mock.url}, arms=["free"], **keys).run()
    assert run.assert_red("content_filter").outcomes == ["error"]


def test_a_baseline_that_answers_null_does_not_make_the_candidate_look_good(project, mock):
    mock.respond = lambda body: completion(None if body["model"] == "old" else '{"a": 0}')
    gates = {"g": {"metric": "accuracy", "versus": "baseline", "min": -0.05}}
    project.suite(numbered(4), model={"name": "new", "url": mock.url}, arms=["free"], gates=gates)
    project.run("--llm-baseline=old").assert_red("INCONCLUSIVE", "no content")


def test_content_in_parts_is_read(mock):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    mock.respond = lambda body: completion([thought, {"type": "text", "text": "4"}, {"type": "text", "text": "2"}])
    generation = one(mock)
    assert (generation.text, generation.thinking, generation.served_model) == ("42", "Hm.", "the-one-loaded")


@pytest.mark.parametrize(("count", "read"), [("3", 3), (3.0, 3), ("many", None), (-1, None), (True, None), ([], None)])
def test_token_counts_of_any_type(mock, count, read):
    mock.respond = lambda body: completion("4", completion_tokens=count, prompt_tokens=count)
    generation = one(mock)
    assert (generation.text, generation.tokens) == ("4", read) and type(generation.tokens) is type(read)
    assert ("token counts" in (generation.note or "")) == (count != 3)


@pytest.mark.parametrize("max_tokens", [16, 2000])
def test_the_probe_has_room_to_think(mock, max_tokens):
    answer = enforcing(lambda body: completion('{"n": 4}'))
    thinking = completion("", "length", {"reasoning_content": "Let me see"})
    mock.respond = lambda body: answer(body) if body["max_tokens"] >= 1000 else thinking
    generation = one(mock, ask("x", constraint=SCHEMA, max_tokens=max_tokens))
    assert generation.error is None
    if max_tokens == 16:
        assert generation.truncated and "reasoning: {max_tokens" in generation.note
    else:
        assert generation.text == '{"n": 4}'


def test_a_probe_that_gets_no_answer_does_not_blame_the_constraint(mock):
    mock.respond = lambda body: completion("<think>Let me see", "length")
    error = one(mock, ask("x", constraint=SCHEMA), reasoning=Reasoning("</think>", 10)).error
    assert "had not answered after 4,096 tokens" in error and "enforce" not in error


@pytest.mark.parametrize("status", [None, 400, 500])
def test_choices_go_through_a_schema_where_there_is_no_grammar_field(mock, status):
    def answer(body):
        ((key, allowed),) = sent_schema(body)["properties"].items()
        return completion(json.dumps({key: allowed["enum"][1]}))

    def respond(body):
        unknown = body.keys() & {"structured_outputs", "ebnf", "grammar"}
        return failure(status, f"Unrecognized request argument: {unknown}") if status and unknown else enforce(body)

    enforce, mock.respond = enforcing(answer), respond
    generation = one(mock, ask("x", constraint=CHOICES))
    assert generation.text == "even" and "choices were sent as a schema" in generation.note
    assert "test request" in one(mock, ask("x", constraint=Constraint("grammar", 'root ::= "a"'))).error


def test_choices_use_the_grammar_field_where_there_is_one(mock):
    mock.respond = lambda body: completion("Hello" if "grammar" not in body else PROBE if is_greeting(body) else "odd")
    generation = one(mock, ask("x", constraint=CHOICES))
    assert (generation.text, generation.note) == ("odd", None)
    assert mock.seen[-1][0]["grammar"] == 'root ::= "odd" | "even"'


def test_a_bug_of_ours_is_not_the_models_error(mock, monkeypatch):
    mock.respond = lambda body: completion("4")
    monkeypatch.setattr(server, "read_completion", lambda reply: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        one(mock)


def test_cache_keys_are_those_of_the_first_release():
    model = Model(
        "m", url="http://127.0.0.1:1/v1?key=k", revision="1", extra_body={"top_k": 1}, reasoning=Reasoning("e", 8)
    )
    decoders = Decoders()
    keys = [decoders(model).cache_key(ask("x", constraint=each))[:16] for each in (None, SCHEMA, CHOICES)]
    decoders.close()
    assert keys == ["1b1e91c0d6166046", "b90e468079ad55c1", "8cd784a73bd4c96a"]


@pytest.mark.parametrize(("tokens", "truncated"), [(19, False), (20, True)])
def test_with_no_finish_reason_the_count_shows_a_cut(mock, tokens, truncated):
    mock.respond = lambda body: completion("12", None, completion_tokens=tokens)
    assert one(mock, ask("x", max_tokens=20)).truncated is truncated


@pytest.mark.parametrize(
    ("said", "finish", "answer", "is_error"),
    [
        ("<think>12 or 13</think> 12", "stop", "12", False),
        ("<think>It is 12", "stop", "", True),
        ("\n<think>It is 12", "length", "", False),
        ('{"tag": "</think>"}', "stop", '{"tag": "</think>"}', False),
    ],
)
def test_thinking_is_never_graded_as_the_answer(mock, said, finish, answer, is_error):
    mock.respond = lambda body: completion(said, finish)
    generation = one(mock, reasoning=Reasoning("</think>", 10))
    assert (generation.text, bool(generation.error), generation.truncated) == (answer, is_error, finish == "length")
