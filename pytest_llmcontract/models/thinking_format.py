"""Works out from a chat template whether a reply starts with thinking, and what marks its start and end."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from pytest_llmcontract.values import Message, UserError

Render: TypeAlias = Callable[[Sequence[Mapping[str, object]], bool], str]
"""Messages, and whether to add the generation prompt, to text."""

# The keys of an assistant message in which templates look for its thinking.
_FIELDS = ("reasoning_content", "reasoning", "thinking")
_READS_A_FIELD = re.compile(rf"""[.'"](?:{"|".join(_FIELDS)})\b""")
_TAG = re.compile(r"([<\[◁])/?((?:\w+[:|])?(?:think(?:ing)?|thought|THINK)(?::\w+)?[>\]▷])")
_QUESTION, _THOUGHT, _ANSWER = "QUESTION-PROBE", "THOUGHT-PROBE", "ANSWER-PROBE"


@dataclass(frozen=True)
class ThinkingFormat:
    start: str
    """What the model writes if it chooses to think. Empty where the prompt has opened the thinking already."""
    end: str
    header: str = ""
    """What comes before the answer of a model that does not think."""
    starts_like_an_answer: bool = False
    """Whether the first token of `start` may also be the first of an answer."""

    def before(self, words_header: str) -> "ThinkingFormat":
        """For a reply that may be a tool call. Whether to write the header of words is then up to the model."""
        if not words_header:
            return self
        end, header = (text.rstrip().removesuffix(words_header).rstrip() for text in (self.end, self.header))
        return ThinkingFormat(self.start if header else self.start.lstrip(), end or self.end, header, not header)


_CHANNELS = (
    # gpt-oss
    ThinkingFormat(
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|channel|>final<|message|>",
    ),
    # Gemma 4, whose template writes thinking only beside a tool call.
    ThinkingFormat("<|channel>thought", "<channel|>"),
)


def may_think(template: str) -> bool:
    """Whether `thinking_format` can find anything, for any messages. The cache key relies on that."""
    return bool(_READS_A_FIELD.search(template) or _formats_named_in(template))


def thinking_format(template: str, render: Render, messages: Sequence[Message]) -> ThinkingFormat | None:
    """The format of the reply to these messages. They count, since some templates obey a "/no_think" in them."""
    if not may_think(template):
        return None
    asked = [*messages[:-1], {**messages[-1], "content": f"{messages[-1]['content']} {_QUESTION}"}]

    def after_question(*reply: Mapping[str, str]) -> str:
        try:
            return render([*asked, *reply], not reply).rpartition(_QUESTION)[2]
        except UserError:
            return ""

    prompt = after_question()
    answer = {"role": "assistant", "content": _ANSWER}
    with_thought = after_question(answer | dict.fromkeys(_FIELDS, _THOUGHT))
    before, _, rest = with_thought.partition(_THOUGHT)
    end = rest.partition(_ANSWER)[0].strip() if _ANSWER in rest else ""
    if end and prompt.startswith(before.rstrip()):
        written = prompt.removeprefix(before.rstrip()).strip()
        closed = end in written or (written and end.startswith(written))
        return None if closed else ThinkingFormat("", end)
    if end and before.startswith(prompt):
        start, direct = before.removeprefix(prompt).rstrip(), after_question(answer)
        header = direct.removeprefix(prompt).partition(_ANSWER)[0] if direct.startswith(prompt) else ""
        # An empty thinking block is how the template writes a past turn, and not a header that a reply needs.
        if header.strip() and start.strip() not in header:
            return ThinkingFormat(start, end, header)
        return ThinkingFormat(start.strip(), end)
    return _from_markers(_formats_named_in(template), prompt)


def _formats_named_in(template: str) -> list[ThinkingFormat]:
    channels = [each for each in _CHANNELS if each.start[: each.start.index(">") + 1] in template]
    tags = dict.fromkeys(_TAG.findall(template))
    return channels + [ThinkingFormat(bracket + name, f"{bracket}/{name}") for bracket, name in tags]


def _from_markers(formats: Sequence[ThinkingFormat], prompt: str) -> ThinkingFormat | None:
    """For a template that never writes a past turn's thinking. `prompt` is what follows the question."""
    for each in formats:
        closed_at = prompt.rfind(each.header or each.end)
        if prompt.rfind(each.start) > closed_at:
            return ThinkingFormat("", each.end)
        if closed_at >= 0:
            return None
    if not formats:
        return None
    first = formats[0]
    opener = first.start[: first.start.find(">") + 1]
    written = opener if prompt.endswith(opener) else ""
    return ThinkingFormat(first.start.removeprefix(written), first.end, first.header.removeprefix(written))
