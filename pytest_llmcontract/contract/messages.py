"""Reads a chat that a case or the application's own function gives, in OpenAI's form."""

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Json, Message, ToolCall


def read_messages(chat: Json) -> list[Message]:
    """Raises ValueError, which names the turn."""
    if not (isinstance(chat, list) and chat):
        raise ValueError("should be a list of {role, content} messages")
    messages: list[Message] = []
    unanswered: list[str] = []
    for number, turn in enumerate(chat, 1):
        try:
            messages.append(_message(turn, unanswered))
        except ValueError as error:
            raise ValueError(f"should be a list of {{role, content}} messages, but turn {number} {error}") from None
    if unanswered:
        raise ValueError(f'ends before the call "{unanswered[0]}" has its result. Add a message with the role "tool".')
    return messages


def _message(turn: Json, unanswered: list[str]) -> Message:
    if not (isinstance(turn, dict) and isinstance(turn.get("role"), str)):
        raise ValueError("has no role")
    # An SDK's message has each field that it could have, with None in most.
    message = {key: value for key, value in turn.items() if value not in (None, [])}
    if turn["role"] == "tool":
        answered = message["tool_call_id"] = jsontext.spelling(message.get("tool_call_id", [*unanswered, ""][0]))
        if answered not in unanswered:
            raise ValueError(
                f'is the result of the call "{answered}", but no call with that ID is waiting for a result'
            )
        unanswered.remove(answered)
    elif unanswered:
        raise ValueError(f'comes before the result of the call "{unanswered[0]}"')
    if calls := message.get("tool_calls"):
        if turn["role"] != "assistant" or not isinstance(calls, list):
            raise ValueError("has tool_calls, which must be a list, and is allowed only in an assistant message")
        message["tool_calls"] = [_call(call, digest([turn, n])) for n, call in enumerate(calls)]
        unanswered += [call["id"] for call in message["tool_calls"]]
    return message | {"content": _content(turn.get("content"), turn["role"], bool(calls))}  # type: ignore[return-value]


def _content(content: Json, role: str, has_calls: bool) -> str:
    if isinstance(content, str) or (content is None and has_calls):
        return content or ""
    if isinstance(content, list) and content and all(isinstance(part, dict) and "type" in part for part in content):
        if all(part["type"] == "text" and isinstance(part.get("text"), str) for part in content):
            return "\n".join(part["text"] for part in content)
        if role != "tool":
            raise ValueError("has a part that is not text")
    if role == "tool" and content is not None:
        return jsontext.dumps(content)
    raise ValueError("has no text as its content")


def _call(call: Json, seed: str) -> ToolCall:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ValueError("has a call with no name")
    arguments = function.get("arguments") or {}
    try:
        is_object = isinstance(jsontext.loads(arguments) if isinstance(arguments, str) else arguments, dict)
    except ValueError:
        is_object = False
    if not is_object:
        raise ValueError(f'calls "{function["name"]}" with arguments that are not a JSON object')
    return {
        # Nine letters and digits, which is all that Mistral takes.
        "id": jsontext.spelling(call.get("id") or seed[:9]),
        "type": "function",
        "function": {"name": function["name"], "arguments": jsontext.spelling(arguments)},
    }


def call_turns(calls: str, result: str, seed: str) -> list[Message]:
    """The assistant's turn for a JSON array of `{name, arguments}`, and the same result for each call."""
    made = [_call(call, digest([seed, n])) for n, call in enumerate(jsontext.loads(calls))]
    results = [Message(role="tool", content=result, tool_call_id=call["id"]) for call in made]
    return [Message(role="assistant", content="", tool_calls=made), *results]


def as_text(message: Message) -> str:
    """A turn's words and calls, for a reader."""
    calls = [f"{call['function']['name']}({call['function']['arguments']})" for call in message.get("tool_calls", ())]
    return "\n".join([*filter(None, [message["content"]]), *calls])
