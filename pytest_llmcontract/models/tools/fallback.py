"""What stands in for the parts of tool calling that a chat template lacks."""

import re
from collections.abc import Sequence

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.models.tools.derivation import frame_of
from pytest_llmcontract.models.tools.formats import ARGUMENTS, MARKER, NAME, ToolFormat
from pytest_llmcontract.models.tools.variants import variants
from pytest_llmcontract.values import Tool

_CALL = f'{{"name": "{NAME}", "arguments": {ARGUMENTS}}}'
_SHOWN = re.compile(rf'({MARKER.pattern})\s*\{{"name": [^{{}}]*, "arguments": [^{{}}]*\}}\s*({MARKER.pattern})')
_LIST = re.compile(rf"({MARKER.pattern}) followed by a JSON list")

EXAMPLE = {"name": "tool_name", "arguments": {"argument_name": "value"}}


def _format(one: str, two: str) -> ToolFormat:
    return ToolFormat(tuple(frame_of(*outlines) for outlines in [(one, two), *variants(one, two, ())]))


def _between(start: str, end: str) -> ToolFormat:
    call = f"{start}\n{_CALL}\n{end}"
    return _format(call, f"{call}\n{call}")


STANDARD = _between("<tool_call>", "</tool_call>")


def described_in(prompt: str) -> ToolFormat | None:
    """The format that a prompt asks for, where the template never writes a call itself."""
    if found := _SHOWN.search(prompt):
        return _between(found[1], found[2])
    if found := _LIST.search(prompt):
        return _format(f"{found[1]}[{_CALL}]", f"{found[1]}[{_CALL}, {_CALL}]")
    return None


def instructions(tools: Sequence[Tool], example: str) -> str:
    listed = "\n".join(jsontext.dumps(tool["function"]) for tool in tools)
    return (
        f"You can call these tools:\n{listed}\n\n"
        f"If no tool is needed, answer in words. To call a tool, reply in this form, once for each call:\n{example}"
    )


def result(content: str) -> str:
    return f"<tool_response>\n{content}\n</tool_response>"
