"""Turns messages into prompt tokens, through the model's own chat template."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pytest_llmcontract.models.thinking_format import ThinkingFormat, thinking_format
from pytest_llmcontract.models.tokenizer import Tokenizer
from pytest_llmcontract.values import Json, Message, UserError

TEMPLATE_DATE = datetime.datetime(2025, 1, 1)
"""What a template that prints today's date gets, so that the prompt is the same each day."""

# A Unicode noncharacter. Put inside a special token's spelling, it marks that spelling as text.
_QUOTE = "\ufdd0"
_SURROGATE = re.compile("[\ud800-\udfff]")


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
        self._source = tokenizer.template
        self._template = _compile(tokenizer.template)
        vocabulary = tokenizer.vocabulary
        spellings = {vocabulary.tokens[token].decode(errors="replace") for token in vocabulary.special} - {""}
        longest_first = sorted(spellings, key=len, reverse=True)
        self._special = re.compile("(" + "|".join(map(re.escape, longest_first)) + ")")
        self._tokens = lru_cache(maxsize=32)(self._tokenize)
        self._keeps_system = self._probe_system()

    def encode(self, messages: Sequence[Message]) -> TokenizedPrompt:
        if any(_SURROGATE.search(message["content"]) for message in messages):
            raise UserError("the prompt holds half of a surrogate pair, which is no character")
        note = None
        if not self._keeps_system and len(messages) > 1 and messages[0]["role"] == "system":
            merged = f"{messages[0]['content']}\n\n{messages[1]['content']}"
            messages = [{**messages[1], "content": merged}, *messages[2:]]
            note = "the chat template takes no system message, so it was put into the first user turn"
        quoted: list[Message] = [{**message, "content": self._quote(message["content"])} for message in messages]
        tokens = self._tokens(self._render(quoted))
        without_question = self._tokens(self._render([*quoted[:-1], {**quoted[-1], "content": "-"}]))
        thinking = thinking_format(self._source, self._render, quoted)
        return TokenizedPrompt(tokens, shared_length(tokens[:-1], without_question), note, thinking)

    def _tokenize(self, text: str) -> tuple[int, ...]:
        tokens = self._encode_quoted(text) if _QUOTE in text else self._tokenizer.encode(text)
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

    def _render(self, messages: Sequence[Mapping[str, object]], generation_prompt: bool = True) -> str:
        finished = {} if generation_prompt else {"add_generation_prompt": False}
        try:
            return self._template.render(self._variables | finished, messages=messages)
        except (jinja2.TemplateError, TypeError) as error:
            raise UserError(f"the model's chat template refuses these messages: {error}") from None

    def _probe_system(self) -> bool:
        probe: list[Message] = [{"role": "system", "content": "SYSTEM-PROBE"}, {"role": "user", "content": "Hello"}]
        try:
            return "SYSTEM-PROBE" in self._render(probe)
        except UserError:
            return False


def _compile(source: str) -> jinja2.Template:
    def raise_exception(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals.update(raise_exception=raise_exception, strftime_now=TEMPLATE_DATE.strftime)
    # transformers' `generation` block only marks text for training, so a plain block does as well.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", source)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise UserError(f"the model's chat template does not parse: {error}") from None
