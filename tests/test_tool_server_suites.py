"""Whole suites with tools, on a mock server and on a function."""

import json

import pytest
from mock_servers import asked, calling, completion, failure, sent_tools, serving, tools_objection, with_tools
from projects import case, contract
from tool_requests import AFTER_A_RESULT, DIM, FIND, HEAT

GATES = {"g": {"metric": "accuracy", "min": 1}}


@pytest.fixture
def mock(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


def run(project, mock, cases):
    model = {"name": "m", "url": mock.url}
    return project.suite(cases, contract=contract(output={"tools": [DIM, HEAT]}), model=model, gates=GATES).run()


def test_calls_and_words_pass_through_a_strict_server(project, mock):
    both = calling(("light_dim", '{"room": "den"}'), ("heat", '{"room": "den", "degrees": null}'))
    answer = with_tools(lambda body: both if asked(body) == "cosy" else completion("No."))
    mock.respond = lambda body: failure(400, why) if (why := tools_objection(sent_tools(body))) else answer(body)
    expect = [{"name": name, "arguments": {"room": "den"}} for name in ("heat", "light.dim")]
    assert "math_factorial" in run(project, mock, [case("cosy", expect), case("chat", [])]).assert_green().text


@pytest.mark.parametrize(
    ("respond", "outcome"),
    [
        (lambda body: completion("No.", prompt_tokens=len(asked(body).split())), "error"),
        (with_tools(lambda body: completion('<tool_call>{"name": "heat"')), "unparseable"),
        (with_tools(lambda body: calling(("heat", '{"ro'), finish="length")), "truncated"),
        (with_tools(lambda body: calling(("cool", "{}"))), "invalid"),
    ],
)
def test_a_case_that_expects_no_call_is_red_unless_the_model_chose_words(project, mock, respond, outcome):
    mock.respond = respond
    assert run(project, mock, [case("chat", [])]).assert_red().outcomes == [outcome]


def test_a_second_step_on_a_function(project):
    project.write("chat.py", f"def messages(values):\n    return {json.dumps(AFTER_A_RESULT)}\n")
    call = '{"name": "light.dim", "arguments": request.messages[-1]["content"]}'
    project.write("app.py", f"def reply(request):\n    return [{call}]\n")
    own = {"prompt": {"code": "chat.py:messages"}, "output": {"tools": [FIND, DIM]}}
    cases = [case("ann", [{"name": "light.dim", "arguments": {"room": "attic"}}])]
    assert project.suite(cases, contract=own, model="python:app.py:reply", gates=GATES).run().assert_green().rows
