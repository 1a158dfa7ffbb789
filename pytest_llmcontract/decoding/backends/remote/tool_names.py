"""Renames the tools whose names a server refuses, and gives the reply's calls their own names back."""

import dataclasses
import itertools
import re
from collections.abc import Iterable

from pytest_llmcontract.decoding.backends.remote.endpoint import BadRequest, Call, Send
from pytest_llmcontract.decoding.replies import Reply
from pytest_llmcontract.values import Message, ToolCall

# What OpenAI, Anthropic and Google all take.
_LONGEST = 64
_PLAIN = re.compile(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{_LONGEST - 1}}}")
_RENAMED = "the server refuses some tools' names, so the model saw a name such as math.factorial as math_factorial"


class ToolRenamer:
    """The model reads a tool's name, so one is changed only if the same call is refused with it and served without."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._refused: set[frozenset[str]] = set()

    def send(self, call: Call) -> Reply:
        renamed = plain_names(call)
        if frozenset(renamed) not in self._refused:
            try:
                return self._send(call)
            except BadRequest:
                if not renamed:
                    raise
        reply = self._send(_with_names(call, renamed))
        self._refused.add(frozenset(renamed))
        own = {plain: name for name, plain in renamed.items()}
        calls = tuple(dataclasses.replace(each, name=own.get(each.name, each.name)) for each in reply.calls)
        return dataclasses.replace(reply, calls=calls, notes=(*reply.notes, _RENAMED))


def plain_names(call: Call) -> dict[str, str]:
    """A name that no other tool has, for each one in the tools or the history that a server may refuse."""
    earlier = [each["function"]["name"] for turn in call.messages for each in turn.get("tool_calls", ())]
    names = dict.fromkeys([*(call.tools.names if call.tools else ()), *earlier])
    renamed: dict[str, str] = {}
    for name in names:
        if not _PLAIN.fullmatch(name):
            renamed[name] = _unused(re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name), [*names, *renamed.values()])
    return renamed


def _unused(name: str, taken: Iterable[str]) -> str:
    endings = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    used = set(taken)
    return next(each for ending in endings if (each := name[: _LONGEST - len(ending)] + ending) not in used)


def _with_names(call: Call, renamed: dict[str, str]) -> Call:
    def earlier(each: ToolCall) -> ToolCall:
        name = each["function"]["name"]
        return {**each, "function": {**each["function"], "name": renamed.get(name, name)}}

    messages: list[Message] = [
        {**turn, "tool_calls": [*map(earlier, turn["tool_calls"])]} if "tool_calls" in turn else turn
        for turn in call.messages
    ]
    if call.tools is None:
        return dataclasses.replace(call, messages=messages)
    tools = tuple(dataclasses.replace(tool, name=renamed.get(tool.name, tool.name)) for tool in call.tools.tools)
    return dataclasses.replace(call, messages=messages, tools=dataclasses.replace(call.tools, tools=tools))
