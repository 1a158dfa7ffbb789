"""Tells a reply in words from a tool call that has gone wrong, which must never count as an abstention."""

import re
from collections.abc import Iterable

from pytest_llmcontract.support.text import clip

_MARKER = re.compile(
    r"<[^<>\s]{0,12}(?:tool.?calls?|function.?calls?|python_tag)[^<>\s]{0,12}>|<function=|\[TOOL_CALLS\]", re.I
)
_NAME_AND_ARGUMENTS = re.compile(
    r"""["'](?:name|function|tool)["']\s*:.{0,300}?["'](?:arguments|parameters|args)["']\s*:""", re.S
)


def stray_call(words: str, tool_names: Iterable[str]) -> str | None:
    """Why these words, which were not read as a call, are still an attempt at one."""
    names = "|".join(map(re.escape, tool_names))
    named = rf"""["'](?:name|function|tool)["']\s*:\s*["'](?:{names})["']|\A[\s`\[]*(?:{names})\s*[({{]"""
    found = _MARKER.search(words) or _NAME_AND_ARGUMENTS.search(words) or (re.search(named, words) if names else None)
    if found is None:
        return None
    return f"the reply has a call that is not in the model's format: {clip(words[found.start() :], 80)}"
