"""Reads an OpenAI-compatible chat completion. Nothing in it is trusted to have the right type."""

import json
from dataclasses import dataclass

from pytest_llmcontract.decoding.replies import Finish, Reply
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
_ODD_COUNTS = "the server's token counts are not all whole numbers, so digits in quotes were read and others ignored"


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


def read_completion(reply: Json) -> Reply:
    """Raises NotACompletion."""
    choice = _first_choice(reply) if isinstance(reply, dict) else {}
    finish_name = str(choice.get("finish_reason") or "")
    finish = next((each for each, names in _FINISH_NAMES.items() if finish_name.lower() in names), Finish.UNKNOWN)
    # Azure leaves the message out when its filter has stopped the reply.
    message = choice.get("message") or ({} if finish is Finish.FILTERED else None)
    if not isinstance(message, dict):
        raise NotACompletion
    parts = _parts(message.get("content"))
    texts = [parts.pop(kind) for kind in ("text", "output_text") if kind in parts]
    others = parts | {name: _text(message[name]) for name in ("refusal", *_THINKING_FIELDS) if message.get(name)}
    others = {name: text for name, text in others.items() if text.strip() or name not in ("refusal", *_THINKING_FIELDS)}
    filled = [name for name in (*_CALL_FIELDS, "audio") if message.get(name)]
    usage = reply["usage"] if isinstance(reply.get("usage"), dict) else {}
    counts = [usage.get("prompt_tokens"), usage.get("completion_tokens")]
    return Reply(
        "".join(texts) if texts else None,
        finish,
        finish_name,
        thinking=next((others[name] for name in _THINKING_FIELDS if name in others), None),
        refusal=others.get("refusal"),
        other_fields=(*filled, *others),
        prompt_tokens=_count(counts[0]),
        completion_tokens=_count(counts[1]),
        served_model=_string(reply.get("model")),
        fingerprint=_string(reply.get("system_fingerprint")),
        notes=(_ODD_COUNTS,) if any(count != _count(count) for count in counts) else (),
    )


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
