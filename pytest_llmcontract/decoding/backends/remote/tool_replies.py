"""The reply to a request with tools, as a generation. A call that has gone wrong must never pass for words."""

import dataclasses
import re

from pytest_llmcontract.decoding.backends.remote.endpoint import Call, Refused, ToolOffer
from pytest_llmcontract.decoding.backends.remote.server_replies import is_malformed_call
from pytest_llmcontract.decoding.backends.remote.tool_names import plain_names
from pytest_llmcontract.decoding.replies import Finish, Reply, WrittenCall, with_calls
from pytest_llmcontract.languages.tool_calls import stray_call
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Generation, Request

_EMPTY = "the reply has neither text nor a tool call"
_START_OF_A_CALL = re.compile(r'"name"\s*:\s*"[^"]*"\s*,\s*"(?:arguments|parameters)"\s*:')


def settled(reply: Reply, call: Call) -> Reply:
    """Servers differ in the finish reason that they give beside calls, and beside a call that they could not read."""
    if is_malformed_call(reply.finish_name):
        return dataclasses.replace(reply, finish=Finish.STOP, broken_call=reply.finish_name)
    if reply.calls and reply.finish in (Finish.STOP, Finish.TOOL_CALL):
        # Ollama says tool_calls even where the limit has cut a further call, and drops that one.
        at_limit = (reply.completion_tokens or 0) >= call.max_tokens
        return dataclasses.replace(reply, finish=Finish.LENGTH if at_limit else Finish.STOP)
    return reply


def problem_with_calls(reply: Reply, call: Call) -> str | None:
    """Why this reply says nothing about the model's skill."""
    has_an_attempt = bool(reply.calls or _unread_call(reply, call, reply.text or "", reply.thinking))
    if reply.finish is Finish.TOOL_CALL:
        return None if has_an_attempt else f'the reply\'s finish reason is "{reply.finish_name}", but it has no call'
    if has_an_attempt and reply.finish is Finish.STOP and not reply.refusal:
        return None
    # Only the count tells a silent model from a server that dropped its call.
    is_silence = reply.completion_tokens is not None and not reply.wrote_something
    is_empty = reply.is_blank and reply.finish is Finish.STOP and not is_silence
    return reply.problem() or (_EMPTY if is_empty else None)


def read_calls(generation: Generation, reply: Reply, call: Call, request: Request) -> Generation:
    assert call.tools
    if unread := _unread_call(reply, call, generation.text, generation.thinking):
        return dataclasses.replace(generation, unreadable=unread)
    if not (reply.calls or reply.is_blank or generation.text.strip() or generation.truncated):
        raise Refused(f"{_EMPTY} after its thinking")
    return with_calls(generation, [_read_back(each, call.tools) for each in reply.calls], request.tools)


def ignored_settings(reply: Reply, offer: ToolOffer, request: Request) -> list[str]:
    notes = []
    if reply.ignores_strict and any(tool.strict for tool in offer.tools):
        notes.append("the provider has no strict mode for these tools, so their schemas are only hints")
    if request.tool_choice == "required" and not reply.calls and reply.finish is Finish.STOP and not reply.is_blank:
        notes.append("the server does not enforce tool_choice: required, and let the model answer without a call")
    if not request.parallel and len(reply.calls) > 1:
        notes.append("the server does not enforce parallel: false, and let the model make several calls")
    return notes


def _read_back(written: WrittenCall, offer: ToolOffer) -> WrittenCall:
    tool = next((each for each in offer.tools if each.name == written.name), None)
    return WrittenCall(written.name, tool.parameters.read_back(written.arguments)) if tool else written


def _unread_call(reply: Reply, call: Call, words: str, thinking: str | None) -> str | None:
    """How the model began a call that the server did not pass on as one."""
    names = [*(call.tools.names if call.tools else ()), *plain_names(call).values()]
    if reply.broken_call:
        return f"the server could not read the model's call: {clip(reply.broken_call, 400)}"
    if stray := stray_call(words, names):
        return stray
    if reply.transcript is None:
        return None
    written = reply.transcript.replace((thinking or "").strip(), "", 1)
    passed_on = sum(1 + len(_START_OF_A_CALL.findall(each.arguments)) for each in reply.calls)
    if len(_START_OF_A_CALL.findall(written)) > passed_on or (not reply.calls and stray_call(written, names)):
        return f"the server dropped a call that it could not read. The model wrote: {clip(written, 400)}"
    return None
