"""Tells a reply in words from a tool call that has gone wrong, which must never count as an abstention."""

import re
from collections.abc import Iterable
from functools import lru_cache

from pytest_llmcontract.support.text import clip

_MARKER = re.compile(
    r"<[^<>\s]{0,12}(?:tool.?calls?|function.?calls?|python_tag)[^<>\s]{0,12}>|<function=|\[TOOL_CALLS\]", re.I
)
_KEY = r"""["'](?:name|function|tool|action|recipient)(?:_?name)?["']\s*:"""
# A call of any tool, offered or not: as JSON, or as Python at the start of the reply.
_ANY_CALL = re.compile(
    rf"""{_KEY}.{{0,300}}?["'](?:arguments|parameters|args|\w+_input)["']\s*:|\A[\s`\[]*[\w.]+\(\w+=""", re.S
)
# Ways to call a tool that is on offer, whose name takes the place of NAME. "lock(s)" and "dim (verb)" are words.
_CALLS_BY_NAME = [
    rf"""{_KEY}\s*["'](?:\w+\.)?NAME["']""",
    r"""(?<!\w)NAME(?:\(\s*(?:\w+\s*[=:]|[{"'\d)])|\s?\{)""",
    r"""\{\s*["']NAME["']\s*:""",
    r"(?:to=(?:\w+\.)?|Action: ?|call:)NAME(?!\w)",
    r"""<(?:\w+ name=["'])?NAME["']?>""",
]


def stray_call(words: str, tool_names: Iterable[str]) -> str | None:
    """Why these words, which were not read as a call, are still an attempt at one."""
    names = tuple(tool_names)
    found = _MARKER.search(words) or _ANY_CALL.search(words) or (_by_name(names).search(words) if names else None)
    if found is None:
        return None
    return f"the reply has a call that is not in the model's format: {clip(words[found.start() :], 80)}"


def unfinished_thought(words: str) -> str | None:
    """A reply that ends inside its thinking has not chosen to call nothing."""
    is_open = words.lstrip().startswith("<think>") and "</think>" not in words
    return "the reply ends inside its thinking, with neither a call nor an answer" if is_open else None


@lru_cache(maxsize=1024)
def _by_name(names: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(_CALLS_BY_NAME).replace("NAME", f"(?:{'|'.join(map(re.escape, names))})"))
