"""What is timed and priced for each call, and the gates on it."""

import json
from types import SimpleNamespace

import pytest
from mock_servers import asked, completion, enforcing, failure, serving
from projects import case, numbered

from pytest_llmcontract.decoding.backends import function
from pytest_llmcontract.decoding.backends.remote import caller, server
from pytest_llmcontract.decoding.backends.remote.endpoint import TimedOut

PRICE = {"input": 2, "output": 10}


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when a test moves it."""
    clock = SimpleNamespace(now=0.0)
    clock.perf_counter = lambda: clock.now
    for module in (caller, function):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def mock(monkeypatch, clock):
    with serving(monkeypatch) as running:
        running.slowness, running.faults = 1, []

        def answer(body):
            if running.faults:
                clock.now += 100
                return running.faults.pop()
            number = int(asked(body)[1:])
            clock.now += running.slowness * (number + 1)
            return completion(json.dumps({"a": number}), prompt_tokens=100, completion_tokens=10 * (number + 1))

        running.respond = enforcing(answer)
        running.model = {"name": "m", "url": running.url, "revision": 1}
        yield running


def test_a_retry_and_our_own_queue_are_not_latency(project, mock):
    mock.faults = [failure(429, "slow down"), failure(503, "busy")]
    gates = {"g": {"metric": "latency_p50", "max": 5}, "tail": {"metric": "latency_p95", "max": 9.5}}
    run = (
        project.suite(model=mock.model, gates=gates)
        .run("--llm-batch=1")
        .assert_red("gate[tail]  FAIL  latency_p95 10 s")
    )
    assert [row["seconds"] for row in run.rows] == list(range(1, 11)) and run.gate()["verdict"] == "pass"
    assert "c9  correct" in run.text and project.cli("verify", "llm-results") == 0


def test_a_latency_gate_does_not_pass_on_the_caches_times(project, mock):
    project.suite(model=mock.model, gates={"g": {"metric": "latency_p95", "max": 10}}).run(
        "--llm-batch=1"
    ).assert_green()
    mock.slowness = 2
    assert project.run("--llm-batch=1").assert_red("latency_p95 20 s").suite["work"] == {"generated": 10, "cached": 0}
    assert project.suite(model=mock.model).run().suite["work"] == {"generated": 0, "cached": 10}


def test_nor_on_a_recorded_baselines(project, mock):
    project.suite(model=mock.model, gates={"g": {"metric": "latency_p50", "versus": "baseline", "max": 100}})
    project.run("--llm-update-baseline")
    project.run().assert_red("no latency was recorded", "--llm-baseline MODEL")


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_function_is_timed_whatever_it_says_itself(project, clock, kind):
    project.write(
        "m.py",
        f"""
        from pytest_llmcontract import Generation
        from pytest_llmcontract.decoding.backends import function
        {kind} reply(request):
            function.time.now += 3
            return Generation('{{"a": 0}}' if request.attempt else "?", seconds=0.1, tokens=5, prompt_tokens=100)
        """,
    )
    model = {"name": "python:m.py:reply", "price": PRICE}
    project.suite([case("c", {"a": 0})], model=model, arms=["retry"], gates={"g": {"metric": "latency_p50", "max": 5}})
    (row,) = project.run().assert_red("latency_p50 6 s").rows
    assert (row["attempts"], row["prompt_tokens"], row["tokens"], row["cost"]) == (2, 200, 10, 0.0005)


def test_a_new_price_holds_for_cached_replies_and_not_for_another_model(project, mock):
    gates = {"g": {"metric": "mean_cost", "max": 0.00075}}
    run = project.suite(model=mock.model | {"price": PRICE}, gates=gates).run().assert_green()
    assert (run.rows[0]["prompt_tokens"], run.rows[0]["cost"], run.gate()["value"]) == (100, 0.0003, 0.00075)
    project.run("--llm-model=larger").assert_red("no cost was recorded")
    run = project.suite(model=mock.model | {"price": PRICE | {"output": 11}}, gates=gates).run()
    assert run.assert_red("mean_cost 0.000805, needs <= 0.00075").suite["work"]["generated"] == 0


@pytest.mark.parametrize("usage", [{}, {"prompt_tokens": 0, "completion_tokens": 0}, {"prompt_tokens": 9}])
def test_one_reply_with_no_counts_is_not_free(project, mock, usage):
    mock.faults = [completion('{"a": 0}', **usage)]
    project.suite(numbered(3), model=mock.model | {"price": PRICE}, gates={"g": {"metric": "mean_cost", "max": 1}})
    project.run("--llm-batch=1").assert_red("no cost was recorded for 1 output")


def test_cost_is_compared_with_the_baselines(project, mock):
    gates = {"g": {"metric": "mean_cost", "versus": "baseline", "max": 0}}
    project.suite(model=mock.model | {"price": PRICE}, gates=gates).run("--llm-update-baseline").assert_measured()
    project.run().assert_green()
    project.suite(model=mock.model | {"price": PRICE | {"input": 3}}, gates=gates).run().assert_red("+0.0001")


@pytest.mark.parametrize(
    ("gate", "cause"),
    [
        ({"metric": "latency_p95", "min": 0}, "no result could fail"),
        ({"metric": "auroc", "min": 80}, "no result could pass"),
        ({"metric": "latency_p50", "max": 1, "confidence": 0.95}, "no reliable confidence interval"),
    ],
)
def test_a_gate_that_makes_no_sense_is_refused(project, gate, cause):
    project.suite(gates={"g": gate}).run().assert_red(cause)


def test_an_arm_with_no_grammar_has_no_override_rate(project):
    project.suite(arms=["free"], gates={"g": {"metric": "override_rate", "max": 0.1}}).run().assert_red("has a grammar")


def test_thinking_that_is_counted_apart_is_paid_for(project, mock):
    mock.faults = [completion('{"a": 0}', prompt_tokens=100, completion_tokens=2, total_tokens=2100)]
    assert project.suite(numbered(1), model=mock.model | {"price": PRICE}).run().rows[0]["cost"] == 0.0202


def test_a_try_that_timed_out_is_latency(project, mock, clock, monkeypatch):
    send, slow = server._ChatEndpoint.send, ["c0"]

    def stalling(endpoint, call):
        if call.messages[-1]["content"] in slow:
            clock.now += 30 * bool(slow.pop())
            raise TimedOut("no reply")
        return send(endpoint, call)

    monkeypatch.setattr(server._ChatEndpoint, "send", stalling)
    project.suite(numbered(1), model=mock.model, gates={"g": {"metric": "latency_p95", "max": 5}})
    project.run().assert_red("latency_p95 30 s")
