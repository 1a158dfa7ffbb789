"""Reads the tool calls that a user's function returns. Each ValueError says what it returned."""

from collections.abc import Mapping, Sequence

from pytest_llmcontract.decoding.replies import WrittenCall, with_calls
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Generation, Json, Tool

_SHAPE = 'A call is {"name": NAME, "arguments": a dict or JSON text}, or one of OpenAI\'s tool calls'


def returned_calls(calls: list[object], tools: Sequence[Tool]) -> Generation:
    """A wrong shape is the function's fault, and an error. Arguments that are broken text are the model's."""
    return with_calls(Generation(), [_written(call, number) for number, call in enumerate(calls, 1)], tools)


def check_calls(generation: Generation, tools: Sequence[Tool]) -> None:
    if generation.calls is None and generation.unreadable is None:
        return
    if not tools:
        raise ValueError('a Generation that sets "calls" or "unreadable", but the contract has no tools')
    if not isinstance(generation.unreadable, str | None) or generation.unreadable == "":
        raise ValueError('a Generation whose "unreadable" is not a non-empty string that gives the reason')
    if generation.calls is not None and not _is_array_of_calls(generation.calls):
        raise ValueError('a Generation whose calls is not JSON text like [{"name": NAME, "arguments": {...}}]')


def _written(call: object, number: int) -> WrittenCall:
    function = _field(call, "function") or call
    name, arguments = _field(function, "name"), _field(function, "arguments")
    if not (name and isinstance(name, str) and isinstance(arguments, str | Mapping)):
        raise ValueError(f"a list whose item {number} is not a call: {clip(repr(call), 80)}. {_SHAPE}")
    try:
        text = arguments if isinstance(arguments, str) else jsontext.dumps(jsontext.from_python(dict(arguments)))
    except ValueError as fault:
        raise ValueError(f"a call of {name} whose arguments cannot be written as JSON: {fault}") from None
    return WrittenCall(name, text)


def _field(value: object, name: str) -> object:
    """An SDK's object has attributes where a dict has keys."""
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _is_array_of_calls(text: object) -> bool:
    try:
        calls: Json = jsontext.loads(text) if isinstance(text, str) else None
    except ValueError:
        return False
    return isinstance(calls, list) and all(
        isinstance(_field(call, "name"), str) and isinstance(_field(call, "arguments"), dict) for call in calls
    )
