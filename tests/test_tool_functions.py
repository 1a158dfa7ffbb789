"""Tool calls from a function of the user's."""

import pytest
from tiny_models import answers
from tool_requests import AFTER_A_RESULT, DIM, FIND, calls_of, offering

IMPORTS = """
import json
from openai.types.chat import ChatCompletionMessageFunctionToolCall as ChatCall
from openai.types.responses import ResponseFunctionToolCall as ResponseCall
from pytest_llmcontract import Generation

FUNCTION = {"name": "light.dim", "arguments": '{"room": "hall"}'}
"""


@pytest.fixture
def returning(tmp_path):
    def run(expression, request=None, kind="def"):
        (tmp_path / "app.py").write_text(f"{IMPORTS}\n{kind} reply(request):\n    return {expression}\n")
        return answers("python:app.py:reply", [request or offering([DIM])], base=tmp_path)[0]

    return run


@pytest.mark.parametrize(
    "call",
    [
        '{"name": "light.dim", "arguments": {"room": "hall"}}',
        "FUNCTION",
        '{"id": "c", "type": "function", "function": FUNCTION}',
        'ChatCall(id="c", type="function", function=FUNCTION)',
        'ResponseCall(call_id="c", type="function_call", **FUNCTION)',
    ],
)
def test_each_form_of_a_call_is_read(returning, call):
    assert calls_of(returning(f"[{call}]")) == [("light.dim", {"room": "hall"})]


def test_an_empty_list_is_no_call(returning):
    assert calls_of(returning("[]")) == []


def test_text_is_left_for_the_contract_to_read(returning):
    generation = returning('"Hello."')
    assert (generation.text, generation.calls, generation.unreadable) == ("Hello.", None, None)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_second_step(returning, kind):
    call = '{"name": request.tools[1]["function"]["name"], "arguments": request.messages[-1]["content"]}'
    generation = returning(f"[{call}]", offering([FIND, DIM], AFTER_A_RESULT), kind)
    assert calls_of(generation) == [("light.dim", {"room": "attic"})]


def test_the_function_has_its_own_copy_of_the_tools(returning):
    assert calls_of(returning('request.tools[0]["function"]["parameters"].clear() or []')) == []
    assert DIM["function"]["parameters"]["required"] == ["room"]


@pytest.mark.parametrize("arguments", ['{"room": "ha', '{"room": 1, "room": 2}', "[]", ""])
def test_broken_arguments_are_the_models_fault(returning, arguments):
    generation = returning(f'[{{"name": "light.dim", "arguments": {arguments!r}}}]')
    assert (generation.calls, generation.error) == (None, None) and "arguments of light.dim" in generation.unreadable


@pytest.mark.parametrize(
    ("expression", "phrase"),
    [
        ("FUNCTION", "returned dict, not str or a list of calls"),
        ("None", "returned NoneType"),
        ('[FUNCTION, "light.dim"]', "item 2 is not a call"),
        ('[{"name": "light.dim", "args": {}}]', "item 1 is not a call"),
        ('[{"name": 7, "arguments": {}}]', "item 1 is not a call"),
        ('[{"name": "light.dim", "arguments": {"room": {1}}}]', "a set is not a JSON value"),
        ('[{"name": "light.dim", "arguments": {"room": float("nan")}}]', "cannot be written as JSON"),
        ("Generation(calls=[])", "calls is not JSON text"),
        ('Generation(calls="[7]")', "calls is not JSON text"),
        ('Generation(calls="[")', "calls is not JSON text"),
        ("Generation(unreadable=True)", '"unreadable" is not a non-empty string'),
    ],
)
def test_a_wrong_shape_is_an_error(returning, expression, phrase):
    assert phrase in returning(expression).error


def test_a_generation_may_carry_calls(returning):
    assert calls_of(returning('Generation("No.", calls="[]")')) == []


@pytest.mark.parametrize(("expression", "phrase"), [("[]", "list, not str"), ('Generation(calls="[]")', "no tools")])
def test_calls_are_an_error_where_there_are_no_tools(returning, expression, phrase):
    assert phrase in returning(expression, offering([])).error
