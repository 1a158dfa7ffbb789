"""Turns messages into prompt tokens, through the model's own chat template."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pytest_llmcontract.models.template import Template
from pytest_llmcontract.models.thinking_format import Render, ThinkingFormat, thinking_format
from pytest_llmcontract.models.tokenizer import Tokenizer
from pytest_llmcontract.models.tools import history
from pytest_llmcontract.models.tools.derivation import PROBE_TOOL
from pytest_llmcontract.models.tools.formats import ToolFormat
from pytest_llmcontract.models.tools.template import ToolTemplate
from pytest_llmcontract.values import Json, Message, Tool, UserError

# A Unicode noncharacter. Put inside a special token's spelling, it marks that spelling as text.
_QUOTE = "\ufdd0"
# As `tojson` may spell it, and Python does in a list or a mapping.
_ESCAPED_QUOTE = "\\ufdd0"
_SURROGATE = re.compile("[\ud800-\udfff]")
# Tokenizers also add runs of white space and whole words, which are text.
_CONTROL = re.compile(r"[^\w\s].*\w.*[^\w\s]|<.+>")


@dataclass(frozen=True)
class TokenizedPrompt:
    tokens: tuple[int, ...]
    history: int = 0
    """How many tokens come before the last message's text."""
    note: str | None = None
    """How the messages had to be changed, if they were."""
    thinking: ThinkingFormat | None = None


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


class Chat:
    def __init__(self, tokenizer: Tokenizer, template_args: Mapping[str, Json]) -> None:
        if tokenizer.template is None:
            raise UserError("the model has no chat template. Use an instruction-tuned model.")
        self._tokenizer = tokenizer
        self._variables = {**tokenizer.named_tokens, "add_generation_prompt": True, **template_args}
        self._template = Template(tokenizer.template, self._variables)
        self._special = re.compile(f"({_any_of(self._spellings(tokenizer.vocabulary.special))})")
        self._tokens = lru_cache(maxsize=32)(self._tokenize)
        self._tool_tokens = lru_cache(maxsize=32)(self._tokenize_in_parts)
        self._quoted_tools = lru_cache(maxsize=32)(lambda text: self._as_text(json.loads(text)))
        self._keeps_system = _keeps_system(self._template.render)

    def encode(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> TokenizedPrompt:
        if tools or history.has_tool_turns(messages):
            return self._encode_with_tools(messages, tools)
        _refuse_surrogates(message["content"] for message in messages)
        turns, notes = (list(messages), []) if self._keeps_system else _without_system(list(messages))
        quoted = [{**turn, "content": self._quote(turn["content"])} for turn in turns]
        return _prompt(quoted, self._template.source, self._template.render, self._tokens, notes)

    @cached_property
    def tool_template(self) -> ToolTemplate:
        source = self._tokenizer.tool_template
        template = Template(source, self._variables) if source else self._template
        return ToolTemplate(template, self._spellings(self._tokenizer.vocabulary.stop), self.control_tokens)

    def tool_format(self, model: str) -> ToolFormat:
        try:
            return self.tool_template.form
        except UserError as error:
            raise UserError(
                f'the tool-call format of model "{model}" cannot be read from its chat template: {error}. '
                "To test its tool calls, run the model on a server that parses them, and set the model's url."
            ) from None

    @cached_property
    def control_tokens(self) -> set[str]:
        """The spellings of special tokens, and of added ones such as `<tool_call>`."""
        added = filter(_CONTROL.fullmatch, self._spellings(self._tokenizer.added))
        return self._spellings(self._tokenizer.vocabulary.special).union(added)

    def _encode_with_tools(self, messages: Sequence[Message], tools: Sequence[Tool]) -> TokenizedPrompt:
        template = self.tool_template
        shown = self._quoted_tools(json.dumps(tools))
        # The system's and the assistant's words are the contract's own, and may use tags such as <think>.
        quoted = [
            self._as_text(turn)
            | ({"content": self._quote(turn["content"])} if turn["role"] in ("system", "assistant") else {})
            for turn in history.parsed(messages)
        ]
        turns, notes = template.adapt(quoted, shown)
        if not self._keeps_system_with_tools:
            turns, more = _without_system(turns)
            notes += more

        def render(turns: Sequence[Mapping[str, object]], generation_prompt: bool) -> str:
            return template.render(turns, shown, generation_prompt)

        prompt = _prompt(turns, template.source, render, self._tool_tokens, notes)
        if tools and prompt.thinking:
            return dataclasses.replace(prompt, thinking=prompt.thinking.before(template.form.words_header))
        return prompt

    @cached_property
    def _keeps_system_with_tools(self) -> bool:
        return _keeps_system(lambda turns, prompt: self.tool_template.render(turns, [PROBE_TOOL], prompt))

    @cached_property
    def _control_start(self) -> re.Pattern[str]:
        return re.compile(f"(?={_any_of(self.control_tokens)}).", re.S)

    def _as_text(self, value: Json) -> Json:
        """`value` with each control token in its strings and keys marked as text."""
        if isinstance(value, dict):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._as_text, value))
        return self._control_start.sub(rf"\g<0>{_QUOTE}", value) if isinstance(value, str) else value

    def _spellings(self, tokens: Iterable[int]) -> set[str]:
        return {self._tokenizer.vocabulary.tokens[token].decode(errors="replace") for token in tokens} - {""}

    def _tokenize(self, text: str) -> tuple[int, ...]:
        return self._opened(self._encode_quoted(text) if _QUOTE in text else self._tokenizer.encode(text))

    def _tokenize_in_parts(self, text: str) -> tuple[int, ...]:
        """No setting makes a tokenizer read an added token as text, so it never sees the two halves together."""
        _refuse_surrogates([text])
        first, *rest = text.replace(_ESCAPED_QUOTE, _QUOTE).split(_QUOTE)
        inside = [token for part in rest for token in self._tokenizer.encode_inside(part)]
        return self._opened(self._tokenizer.encode(first) + inside)

    def _opened(self, tokens: list[int]) -> tuple[int, ...]:
        leading = self._tokenizer.leading_token
        return tuple(tokens if leading is None or tokens[:1] == [leading] else [leading, *tokens])

    def _quote(self, content: str) -> str:
        return self._special.sub(lambda found: found[0][0] + _QUOTE + found[0][1:], content)

    def _encode_quoted(self, text: str) -> list[int]:
        tokenizer, pieces = self._tokenizer, self._special.split(text)
        tokens = tokenizer.encode_plain(pieces[0].replace(_QUOTE, ""))
        for special, quoted in zip(pieces[1::2], pieces[2::2], strict=True):
            marker, piece = tokenizer.encode(special), quoted.replace(_QUOTE, "")
            # Some SentencePiece tokenizers start a new text after each special token, and others do not.
            starts_anew = tokenizer.encode(special + "a") == marker + tokenizer.encode("a")
            plain = tokenizer.encode_plain(piece) if starts_anew else tokenizer.encode_inside(piece, plain=True)
            tokens += marker + plain
        return tokens


def _prompt(
    turns: list[Json], source: str, render: Render, tokenize: Callable[[str], tuple[int, ...]], notes: list[str]
) -> TokenizedPrompt:
    tokens = tokenize(render(turns, True))
    without_question = tokenize(render([*turns[:-1], {**turns[-1], "content": "-"}], True))
    thinking = thinking_format(source, render, turns)
    return TokenizedPrompt(tokens, shared_length(tokens[:-1], without_question), "; ".join(notes) or None, thinking)


def _any_of(spellings: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))


def _refuse_surrogates(texts: Iterable[str]) -> None:
    if any(map(_SURROGATE.search, texts)):
        raise UserError("the prompt is not valid Unicode: it has half of a surrogate pair")


def _without_system(turns: list[Json]) -> tuple[list[Json], list[str]]:
    if len(turns) < 2 or turns[0]["role"] != "system":
        return turns, []
    merged = {**turns[1], "content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}
    return [merged, *turns[2:]], ["the chat template takes no system message, so it was put into the first user turn"]


def _keeps_system(render: Render) -> bool:
    probe = [{"role": "system", "content": "SYSTEM-PROBE"}, {"role": "user", "content": "Hello"}]
    try:
        return "SYSTEM-PROBE" in render(probe, True)
    except UserError:
        return False
