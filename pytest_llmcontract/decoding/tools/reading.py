"""Gives a local model's generation the calls that its text holds."""

import dataclasses
from collections.abc import Sequence

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.models.tools.formats import ToolFormat
from pytest_llmcontract.models.tools.parser import Unreadable, read_calls
from pytest_llmcontract.values import Generation, Json, Tool


def schemas_by_name(tools: Sequence[Tool]) -> dict[str, Json]:
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}


def with_calls(generation: Generation, form: ToolFormat, tools: Sequence[Tool]) -> Generation:
    if generation.error is not None:
        return generation
    if not generation.text.strip() and form.find_trigger(generation.thinking or "") is not None:
        return dataclasses.replace(generation, unreadable="the reply has a call in its thinking, and nothing after it")
    try:
        calls = read_calls(generation.text, form, schemas_by_name(tools))
    except Unreadable as fault:
        return dataclasses.replace(generation, unreadable=str(fault))
    return dataclasses.replace(generation, calls=jsontext.dumps(calls))
