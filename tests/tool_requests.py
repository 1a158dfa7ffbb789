"""Requests with tools, for the tests of servers, hosted models and functions."""

import json

from projects import closed

from pytest_llmcontract import Constraint, Request

STRING = {"type": "string"}


def tool(name, parameters=None, description="Does it."):
    function = {"name": name, "description": description, "parameters": parameters or closed()}
    return {"type": "function", "function": function}


DIM = tool("light.dim", closed(room=STRING), "Dims the light in a room.")
FIND = tool("find_person", closed(person=STRING), "Finds the room that a person is in.")
HEAT = tool("heat", closed(room=STRING, degrees={"type": "number"}) | {"required": ["room"]})
_FIND_ANN = {"name": "find_person", "arguments": '{"person": "Ann"}'}
AFTER_A_RESULT = [
    {"role": "user", "content": "Find the room that Ann is in, and then dim the light in that room."},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call00001", "type": "function", "function": _FIND_ANN}],
    },
    {"role": "tool", "tool_call_id": "call00001", "content": '{"room": "attic"}'},
]


def offering(tools, chat="x", *, constrained=False, **settings):
    if constrained:
        schemas = {each["function"]["name"]: each["function"]["parameters"] for each in tools}
        settings["constraint"] = Constraint("tools", json.dumps(schemas))
    messages = [{"role": "user", "content": chat}] if isinstance(chat, str) else chat
    return Request(messages, tools=tools, **{"max_tokens": 64} | settings)


def calls_of(generation):
    assert (generation.error, generation.unreadable) == (None, None), generation
    return [(call["name"], call["arguments"]) for call in json.loads(generation.calls)]
