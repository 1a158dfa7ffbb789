"""Our messages as pydantic-ai's, and its response as our reply."""

from pydantic_ai import messages as parts
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse

from pytest_llmcontract.decoding.backends.remote.endpoint import Refused
from pytest_llmcontract.decoding.replies import Finish, Reply
from pytest_llmcontract.values import Message

_FINISHES = {
    "stop": Finish.STOP,
    "length": Finish.LENGTH,
    "content_filter": Finish.FILTERED,
    "tool_call": Finish.TOOL_CALL,
    "error": Finish.FAILED,
}


def history(messages: list[Message]) -> list[ModelMessage]:
    turns: list[ModelMessage] = []
    for message in messages:
        role, text = message["role"], message["content"]
        if role == "assistant":
            turns.append(ModelResponse([parts.TextPart(text)]))
        elif role in ("system", "developer", "user"):
            part = parts.UserPromptPart(text) if role == "user" else parts.SystemPromptPart(text)
            earlier = turns.pop().parts if turns and isinstance(turns[-1], ModelRequest) else []
            turns.append(ModelRequest([*earlier, part]))
        else:
            raise Refused(f'a hosted model cannot be sent a message with the role "{role}"')
    return turns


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
    )


def _count(tokens: object) -> int | None:
    """The SDKs do not check a reply's types, and pydantic-ai gives 0 for a count that is missing."""
    return tokens if isinstance(tokens, int) and tokens > 0 else None
