"""Our messages as pydantic-ai's, and its response as our reply."""

from itertools import zip_longest

from pydantic_ai import messages as parts
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse

from pytest_llmcontract.decoding.backends.remote.endpoint import Refused
from pytest_llmcontract.decoding.backends.remote.logprobs import read_logprobs
from pytest_llmcontract.decoding.backends.remote.wire_json import as_written, objects_under
from pytest_llmcontract.decoding.replies import Finish, Reply, WrittenCall
from pytest_llmcontract.values import Json, Message

_FINISHES = {
    "stop": Finish.STOP,
    "length": Finish.LENGTH,
    "content_filter": Finish.FILTERED,
    "tool_call": Finish.TOOL_CALL,
    "error": Finish.FAILED,
}


def history(messages: list[Message]) -> list[ModelMessage]:
    turns: list[ModelMessage] = []
    tool_names: dict[str, str] = {}
    for message in messages:
        if message["role"] == "assistant":
            calls = [
                parts.ToolCallPart(call["function"]["name"], call["function"]["arguments"], call["id"])
                for call in message.get("tool_calls", ())
            ]
            tool_names |= {call.tool_call_id: call.tool_name for call in calls}
            words = [parts.TextPart(message["content"])] if message["content"] or not calls else []
            turns.append(ModelResponse([*words, *calls]))
        else:
            earlier = turns.pop().parts if turns and isinstance(turns[-1], ModelRequest) else []
            turns.append(ModelRequest([*earlier, _request_part(message, tool_names)]))
    return turns


def _request_part(message: Message, tool_names: dict[str, str]) -> parts.ModelRequestPart:
    """`tool_names` has the tool of each earlier call, by the call's ID."""
    role, text = message["role"], message["content"]
    if role == "user":
        return parts.UserPromptPart(text)
    if role in ("system", "developer"):
        return parts.SystemPromptPart(text)
    if role != "tool":
        raise Refused(f'a hosted model cannot be sent a message with the role "{role}"')
    if (call_id := message.get("tool_call_id", "")) not in tool_names:
        raise Refused(f'a message with the role "tool" answers the call "{call_id}", which no earlier turn makes')
    return parts.ToolReturnPart(tool_names[call_id], text, call_id)


def written_calls(response: ModelResponse, body: Json) -> tuple[WrittenCall, ...]:
    """Anthropic and Google give arguments as an object, whose repeated keys and spellings only the body still has."""
    objects = list(objects_under(("input", "args"), body))
    calls = []
    for call in response.tool_calls:
        arguments = call.args
        if not isinstance(arguments, str):
            arguments = as_written(objects.pop(objects.index(arguments)) if arguments in objects else arguments or {})
        calls.append(WrittenCall(call.tool_name, arguments))
    return tuple(calls)


def read_response(response: ModelResponse, *, answer_in_tool_call: bool) -> Reply:
    details = response.provider_details or {}
    finish_name = str(details.get("finish_reason") or details.get("block_reason") or response.finish_reason or "")
    finish = _FINISHES.get(response.finish_reason or "", Finish.UNKNOWN if finish_name else Finish.STOP)
    texts = [part.content for part in response.parts if isinstance(part, parts.TextPart)]
    calls = response.tool_calls
    if answer_in_tool_call and len(calls) == 1:
        texts, calls = [calls[0].args if isinstance(calls[0].args, str) else calls[0].args_as_json_str()], []
        finish = Finish.STOP if finish is Finish.TOOL_CALL else finish
    elif calls and finish is Finish.STOP:
        # OpenAI's Responses API and Google have no finish reason for a call.
        finish = Finish.TOOL_CALL
    return Reply(
        "".join(texts) if texts else None,
        finish,
        finish_name,
        thinking=response.thinking or None,
        refusal=str(details["refusal"]) if details.get("refusal") else None,
        other_fields=("thinking",) if response.thinking is not None else (),
        prompt_tokens=_count(response.usage.input_tokens),
        completion_tokens=_count(response.usage.output_tokens),
        served_model=response.model_name if isinstance(response.model_name, str) else None,
        logprobs=read_logprobs(_logprobs(response)),
    )


def _logprobs(response: ModelResponse) -> Json:
    """In OpenAI's form. Its Responses API has them with each text, and Google has a form of its own."""
    texts = [part for part in response.parts if isinstance(part, parts.TextPart)]
    in_texts = [token for part in texts for token in (part.provider_details or {}).get("logprobs") or ()]
    found = (response.provider_details or {}).get("logprobs") or in_texts
    if not isinstance(found, dict):
        return found

    def token(candidate: Json) -> Json:
        # Protocol buffers leave out a value of 0.
        return {"token": candidate["token"] or "", "logprob": candidate["log_probability"] or 0}

    pairs = zip_longest(found["chosen_candidates"] or (), found["top_candidates"] or ())
    return [
        token(taken) | {"top_logprobs": list(map(token, (top and top["candidates"]) or ()))}
        for taken, top in pairs
        if taken
    ]


def _count(tokens: object) -> int | None:
    """The SDKs do not check a reply's types, and pydantic-ai gives 0 for a count that is missing."""
    return tokens if isinstance(tokens, int) and tokens > 0 else None
