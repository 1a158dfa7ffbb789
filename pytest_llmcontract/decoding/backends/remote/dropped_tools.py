"""Notices that a server does not show the model its tools, which would turn every reply into an abstention."""

import dataclasses
import threading
from dataclasses import dataclass

from pytest_llmcontract.decoding.backends.remote.endpoint import BadRequest, Call, OfferedTool, Refused, Send, ToolOffer
from pytest_llmcontract.decoding.backends.remote.tool_sender import ask_for_a_call
from pytest_llmcontract.decoding.replies import Reply
from pytest_llmcontract.languages.strict_schema import SentSchema
from pytest_llmcontract.values import Message

_PARAMETERS = SentSchema({"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]})
# The question does not give the name, so a model that writes it has seen the tool.
_TOOL = OfferedTool("record_zq7", "Records a word.", _PARAMETERS)
_QUESTION = 'Use your tool to record the word "hello".'
_MORE_WORDS = " It keeps one word for later." * 8
_FEWEST_MORE_TOKENS = 24
_FEW_TOKENS = 16
_SYSTEM: Message = {"role": "system", "content": "Be brief."}
_EARLIER_STEP: list[Message] = [
    {
        "role": "assistant",
        "content": "",
        # Mistral's templates take only IDs of nine letters and digits.
        "tool_calls": [{"id": "probe0001", "type": "function", "function": {"name": "wake", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "probe0001", "content": "Awake. Now record the word."},
]
_CURE = "Check that the server has tool calling turned on, and that the model's chat template takes tools"
_NOTHING_SHOWS = (
    "could not confirm that the server gives the model its tools: "
    f"no reply has a tool call, and a test request returned neither a call nor a usable count of prompt tokens. {_CURE}"
)


@dataclass(frozen=True)
class _Shape:
    """What a chat template may look at when it decides whether to print the tools."""

    has_system_turn: bool
    ends_with_a_result: bool


class DroppedToolsCheck:
    """A prompt that holds the tools counts more tokens when a tool's description grows, however weak the model is."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._shown: dict[_Shape, bool | None] = {}
        """None where the probes could not tell."""
        self._has_seen_a_call = False

    def is_in_doubt(self, call: Call, reply: Reply) -> bool:
        """Whether only the other replies can tell. Raises Refused if the tools are shown to be dropped."""
        if reply.calls:
            self._has_seen_a_call = True
            return False
        shape = _Shape(call.messages[0]["role"] == "system", call.messages[-1]["role"] == "tool")
        with self._lock:
            if shape not in self._shown:
                try:
                    self._shown[shape] = self._probe(call, shape)
                except BadRequest:
                    self._shown[shape] = None
        if self._shown[shape] is False:
            when = " after a tool's result" if shape.ends_with_a_result else ""
            evidence = "in a test request, a longer tool description added no tokens to the prompt"
            raise Refused(f"the server does not give the model its tools{when}: {evidence}. {_CURE}")
        return self._shown[shape] is None

    def remaining_doubt(self) -> str | None:
        """The error for the replies that were in doubt, once the others have come."""
        return None if self._has_seen_a_call else _NOTHING_SHOWS

    def _probe(self, call: Call, shape: _Shape) -> bool | None:
        def asking(question: str, tool: OfferedTool) -> Call:
            probe = call.asking(question, ToolOffer((tool,)))
            turns = [_SYSTEM] * shape.has_system_turn + probe.messages + _EARLIER_STEP * shape.ends_with_a_result
            return dataclasses.replace(probe, messages=turns)

        def counts_more(longer: Call) -> bool:
            tokens = self._send(dataclasses.replace(longer, max_tokens=_FEW_TOKENS)).prompt_tokens
            return (tokens or 0) >= (reply.prompt_tokens or 0) + _FEWEST_MORE_TOKENS

        reply = ask_for_a_call(self._send, asking(_QUESTION, _TOOL))
        if any(_TOOL.name in text for text in reply.writings()):
            return True
        if not reply.prompt_tokens:
            return None
        if counts_more(asking(_QUESTION, dataclasses.replace(_TOOL, description=f"{_TOOL.description}{_MORE_WORDS}"))):
            return True
        # Some proxies give the same count for every prompt.
        return False if counts_more(asking(_QUESTION + _MORE_WORDS, _TOOL)) else None
