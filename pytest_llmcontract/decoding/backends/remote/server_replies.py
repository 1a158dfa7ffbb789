"""Reads an OpenAI-compatible chat completion. Nothing in it is trusted to have the right type."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass

from pytest_llmcontract.decoding.backends.remote.logprobs import read_logprobs
from pytest_llmcontract.decoding.backends.remote.wire_json import as_written, read_json
from pytest_llmcontract.decoding.replies import Finish, Reply, WrittenCall
from pytest_llmcontract.values import Json

# OpenAI's words first, then those of other servers and of the providers behind proxies.
_FINISH_NAMES = {
    Finish.STOP: ("stop", "", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed"),
    Finish.LENGTH: ("length", "max_tokens", "model_length"),
    Finish.FILTERED: ("content_filter", "content_filtered", "safety", "recitation", "refusal"),
    Finish.TOOL_CALL: ("tool_calls", "function_call", "tool_use"),
    Finish.FAILED: ("error", "abort", "insufficient_system_resource"),
}
_THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_CALL_FIELDS = ("tool_calls", "function_call")
# How llama-server and Ollama say that the model's output does not parse. Their other faults are not the model's.
_PARSE_FAILURE = re.compile(
    r"Failed to parse input at pos|does not match the expected \S+ format"
    r"|error parsing tool call|XML syntax error|failed to parse XML|expected element type <"
)
_ODD_COUNTS = (
    "some of the server's token counts are not integers. "
    'Counts such as "12" were read as numbers, and the others were ignored'
)


class NotACompletion(ValueError):
    pass


@dataclass(frozen=True)
class ReportedError:
    """An error in a reply's body, whatever the HTTP status."""

    text: str
    status: int
    """The HTTP status that it gives as its code, or else 500."""
    is_out_of_credit: bool
    """OpenAI says this with a 429, but no wait will help."""


def reported_error(reply: Json) -> ReportedError | None:
    if not isinstance(reply, dict):
        return None
    error = reply.get("error") or _first_choice(reply).get("error") or (reply.get("object") == "error" and reply)
    if not error:
        return None
    details = error if isinstance(error, dict) else {}
    codes = [details.get(key) for key in ("code", "status", "type")]
    status = next((number for number in map(_count, codes) if number and 400 <= number < 600), None)
    is_rate_limit = "rate_limit_exceeded" in codes or "rate_limit_error" in codes
    return ReportedError(json.dumps(error), status or (429 if is_rate_limit else 500), "insufficient_quota" in codes)


def failed_call(reply: Json, tool_names: Collection[str]) -> Reply | None:
    """The reply that an error stands for, if it says that the server could not read the model's call."""
    if not (reported := reported_error(reply)):
        return None
    error = read_json(reported.text)
    details = error if isinstance(error, dict) else {"message": error}
    message = _string(details.get("message")) or ""
    if details.get("code") != "tool_use_failed":
        return Reply(None, broken_call=message) if reported.status == 500 and _PARSE_FAILURE.search(message) else None
    # Groq gives what the model wrote, and also refuses a well-formed call to a tool that it was not offered.
    written = _string(details.get("failed_generation")) or ""
    if (call := _call(read_json(written))).name and call.name not in tool_names:
        return Reply(None, calls=(call,))
    return Reply(None, broken_call=f"tool_use_failed: {written or message}")


def read_completion(reply: Json) -> Reply:
    """Raises NotACompletion."""
    choice = _first_choice(reply) if isinstance(reply, dict) else {}
    finish_name = str(choice.get("finish_reason") or "")
    finish = next((each for each, names in _FINISH_NAMES.items() if finish_name.lower() in names), Finish.UNKNOWN)
    if finish is Finish.FAILED:
        # OpenRouter keeps the provider's own reason here.
        finish_name = _string(choice.get("native_finish_reason")) or finish_name
    # Azure leaves the message out when its filter has stopped the reply, and Gemini when a call is malformed.
    may_be_missing = finish is Finish.FILTERED or is_malformed_call(finish_name)
    message = choice.get("message") or ({} if may_be_missing else None)
    if not isinstance(message, dict):
        raise NotACompletion
    parts = _parts(message.get("content"))
    texts = [parts.pop(kind) for kind in ("text", "output_text") if kind in parts]
    others = parts | {name: _text(message[name]) for name in ("refusal", *_THINKING_FIELDS) if message.get(name)}
    others = {name: text for name, text in others.items() if text.strip() or name not in ("refusal", *_THINKING_FIELDS)}
    filled = [name for name in (*_CALL_FIELDS, "audio") if message.get(name)]
    usage = reply["usage"] if isinstance(reply.get("usage"), dict) else {}
    counts = [usage.get("prompt_tokens"), usage.get("completion_tokens")]
    read, written, total = map(_count, [*counts, usage.get("total_tokens")])
    tokens = choice["logprobs"].get("content") if isinstance(choice.get("logprobs"), dict) else None
    return Reply(
        "".join(texts) if texts else None,
        finish,
        finish_name,
        thinking=next((others[name] for name in _THINKING_FIELDS if name in others), None),
        refusal=others.get("refusal"),
        other_fields=(*filled, *others),
        prompt_tokens=read,
        completion_tokens=written,
        served_model=_string(reply.get("model")),
        fingerprint=_string(reply.get("system_fingerprint")),
        notes=(_ODD_COUNTS,) if any(count != _count(count) for count in counts) else (),
        calls=_calls(message),
        transcript=_transcript(tokens),
        logprobs=read_logprobs(tokens),
        hidden_tokens=max(0, total - read - written) if total and read and written else 0,
    )


def is_malformed_call(finish_name: str) -> bool:
    return "malformed_function_call" in finish_name.lower()


def chat_calls(reply: Json) -> tuple[WrittenCall, ...]:
    """The calls in a reply, if it is a chat completion."""
    message = _first_choice(reply).get("message") if isinstance(reply, dict) else None
    return _calls(message) if isinstance(message, dict) else ()


def _calls(message: dict[str, Json]) -> tuple[WrittenCall, ...]:
    def read(entries: Json) -> list[WrittenCall]:
        listed = entries if isinstance(entries, list) else [entries] if entries else []
        return [_call(each.get("function", each) if isinstance(each, dict) else each) for each in listed]

    calls, content = read(message.get("tool_calls")), message.get("content")
    # Some proxies repeat a call in the older field, or pass on Anthropic's parts as they are.
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    in_parts = [part | {"arguments": part.get("input")} for part in parts if part.get("type") == "tool_use"]
    others = [*read(message.get("function_call")), *read(in_parts)]
    return (*calls, *(call for call in others if call.name not in {each.name for each in calls}))


def _call(function: Json) -> WrittenCall:
    """It has no name if it is not a call at all."""
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return WrittenCall("", as_written(function))
    arguments = function.get("arguments")
    text = "" if arguments is None else arguments if isinstance(arguments, str) else as_written(arguments)
    return WrittenCall(function["name"], text)


def _transcript(tokens: Json) -> str | None:
    if not (tokens and isinstance(tokens, list)):
        return None
    return "".join(_string(token.get("token")) or "" for token in tokens if isinstance(token, dict))


def _first_choice(reply: dict[str, Json]) -> dict[str, Json]:
    choices = reply.get("choices")
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}


def _parts(content: Json) -> dict[str, str]:
    """The content's text by the type of its parts. A plain string is one part."""
    found: dict[str, str] = {}
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        text: Json
        if isinstance(part, str):
            kind, text = "text", part
        elif isinstance(part, dict) and isinstance(part.get("type", ""), str):
            kind = part.get("type", "text")
            text = part.get("text", part.get(kind))
            if kind in ("text", "output_text") and not isinstance(text, str):
                raise NotACompletion
        else:
            raise NotACompletion
        found[kind] = found.get(kind, "") + _text(text)
    return found


def _text(value: Json) -> str:
    """Mistral gives thinking as a list of parts of its own."""
    pieces = value if isinstance(value, list) else [value]
    return "".join(_string(piece.get("text") if isinstance(piece, dict) else piece) or "" for piece in pieces)


def _string(value: Json) -> str | None:
    return value if isinstance(value, str) else None


def _count(value: Json) -> int | None:
    digits = str(value).removesuffix(".0") if isinstance(value, str | int | float) else ""
    return int(digits) if digits.isdecimal() and len(digits) < 13 else None
