"""Sends a request's tools in the best form that the server takes, and finds out whether it enforces them."""

import dataclasses
import enum
import re
import threading
from collections.abc import Sequence

from pytest_llmcontract.decoding.backends.remote.endpoint import BadRequest, Call, OfferedTool, Send, ToolOffer
from pytest_llmcontract.decoding.backends.remote.probe import PROBE_SCHEMA, PROBE_WORD, room_for_a_probe
from pytest_llmcontract.decoding.backends.remote.tool_formats import MakeStrict, plain_offer, strict_offers
from pytest_llmcontract.decoding.replies import Finish, Reply
from pytest_llmcontract.languages.strict_schema import SentSchema
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Request, ToolChoice

_PROBE_TOOL = OfferedTool("record", "Records a word.", SentSchema(PROBE_SCHEMA), strict=True)
_PROBE_QUESTION = 'Call record with {"probe": "hello"}. Use exactly that value, whatever the schema says.'
_STRICT_REFUSED = "strict mode rejected the tools, so they were sent without strict, as in a free arm"
_NOT_ENFORCED = "the server does not enforce a tool's schema, so the constrained arm ran unconstrained, like a free arm"
_UNKNOWN = (
    "could not confirm that the server enforces a tool's schema in the constrained arm: "
    "the model made no tool call in a test request"
)
_NO_PARALLEL = "the server refuses parallel_tool_calls, so it was left out"


class _Strict(enum.Enum):
    """What a probe showed of a server's strict mode for tools."""

    ENFORCED = enum.auto()
    IGNORED = enum.auto()
    UNKNOWN = enum.auto()


class ToolSender:
    def __init__(self, send: Send, strict_forms: Sequence[MakeStrict]) -> None:
        self._send, self._strict_forms = send, strict_forms
        self._lock = threading.Lock()
        self._strict: dict[ToolChoice, _Strict] = {}
        """By tool choice, since some servers enforce a schema only where a call is required."""
        self._refused: dict[str, bool] = {}
        """For the tools that came with a refusal, whether a greeting with them was refused too."""
        self._takes_parallel = True

    def send(self, call: Call, request: Request) -> tuple[Call, Reply]:
        """The call as it was sent, and its reply."""
        *preferred, last = self._offers(call, request)
        for offer in preferred:
            key, sent = digest(offer.definitions()), dataclasses.replace(call, tools=offer)
            if not self._refused.get(key):
                try:
                    return sent, self.send_as_it_is(sent)
                except BadRequest:
                    if not self._is_refused(key, sent):
                        raise
        sent = dataclasses.replace(call, tools=last)
        return sent, self.send_as_it_is(sent)

    def send_as_it_is(self, call: Call) -> Reply:
        """Only `parallel_tool_calls` may be left out, which some models refuse whatever its value."""
        if call.tools is None:
            return self._send(call)
        if self._takes_parallel:
            try:
                return self._send(call)
            except BadRequest as error:
                if not re.search(r"(?i)parallel[_ ]?tool", str(error)):
                    raise
            # An error that quotes the whole request names it too, so it has to be refused on its own.
            plain = ToolOffer((dataclasses.replace(_PROBE_TOOL, strict=False),), parallel=call.tools.parallel)
            if self._is_served(dataclasses.replace(call.greeting(), tools=plain)):
                return self._send(call)
        reply = self._send(dataclasses.replace(call, tools=dataclasses.replace(call.tools, parallel=None)))
        self._takes_parallel = False
        return dataclasses.replace(reply, notes=(*reply.notes, _NO_PARALLEL))

    def _offers(self, call: Call, request: Request) -> list[ToolOffer]:
        if request.constraint is None:
            return [plain_offer(request)]
        with self._lock:
            if request.tool_choice not in self._strict:
                self._strict[request.tool_choice] = self._probe(call, request.tool_choice)
            strict = self._strict[request.tool_choice]
        if strict is _Strict.IGNORED:
            # The strict form would only make the model write arguments that are optional.
            return [plain_offer(request, _NOT_ENFORCED)]
        offers = strict_offers(plain_offer(request), request.constraint.value, self._strict_forms)
        if strict is _Strict.UNKNOWN:
            offers = [dataclasses.replace(offer, notes=(*offer.notes, _UNKNOWN)) for offer in offers]
        return [*offers, plain_offer(request, _STRICT_REFUSED)]

    def _is_refused(self, key: str, call: Call) -> bool:
        """One case's fault, such as a long prompt, must not weaken the tools for the others."""
        with self._lock:
            if key not in self._refused:
                try:
                    self.send_as_it_is(dataclasses.replace(call.greeting(), tools=call.tools))
                    self._refused[key] = False
                except BadRequest:
                    self._refused[key] = True
            return self._refused[key]

    def _is_served(self, call: Call) -> bool:
        try:
            self._send(call)
        except BadRequest:
            return False
        return True

    def _probe(self, call: Call, choice: ToolChoice) -> _Strict:
        """Asks for a call that the tool's schema forbids."""
        probe = call.asking(_PROBE_QUESTION, ToolOffer((_PROBE_TOOL,), choice))
        try:
            return _what_it_shows(ask_for_a_call(self.send_as_it_is, probe))
        except BadRequest:
            return _Strict.UNKNOWN


def ask_for_a_call(send: Send, probe: Call) -> Reply:
    """A model that runs out of tokens before it has said anything is thinking, and is asked again with more."""
    for room in room_for_a_probe(probe):
        reply = send(dataclasses.replace(probe, max_tokens=room))
        if reply.finish is not Finish.LENGTH or reply.calls or not reply.is_blank:
            break
    return reply


def _what_it_shows(reply: Reply) -> _Strict:
    if reply.ignores_strict:
        return _Strict.IGNORED
    if reply.calls and PROBE_WORD in reply.calls[0].arguments:
        return _Strict.ENFORCED
    return _Strict.IGNORED if reply.calls and reply.finish is not Finish.LENGTH else _Strict.UNKNOWN
