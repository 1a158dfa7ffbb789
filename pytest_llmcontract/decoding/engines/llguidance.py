"""The llguidance engine."""

import json
from functools import lru_cache
from itertools import zip_longest

import llguidance
import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.engines import LONG_ENUM, MAX_WHITESPACE, Grammar, unpack
from pytest_llmcontract.decoding.engines.loosen import compile_nearest
from pytest_llmcontract.languages import gbnf, patterns, pointer, schemas
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.models.tokenizer import Vocabulary
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Constraint, Json, UserError

# The worker's deadline bounds the time, so the limits need only stop runaway memory.
_LIMITS = llguidance.LLParserLimits(
    max_items_in_row=200_000,
    initial_lexer_fuel=50_000_000,
    step_lexer_fuel=50_000_000,
    step_max_items=50_000_000,
    max_lexer_states=1_000_000,
    max_grammar_size=5_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)
# Forcing would allow only the canonical tokens of fixed text. A mask should be the language and no more.
_HEADER = '%llguidance {"no_forcing": true}\n'
_MOST_MEMBERS = 40_000
_SPACE = rf"[\x20\x0A\x0D\x09]{{0,{MAX_WHITESPACE}}}"
_SEPARATORS = {
    "spaced": {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False},
    "compact": {"item_separator": ",", "key_separator": ":", "whitespace_flexible": False},
    "flexible": {"whitespace_pattern": _SPACE.replace("{0,", "{1,")},
}


class LlguidanceEngine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        wrapper = llguidance.TokenizerWrapper(_Tokens(vocabulary))
        self._tokenizer = llguidance.LLTokenizer(wrapper, eos_token=sorted(vocabulary.stop))

    def compile(self, constraint: Constraint) -> Grammar:
        unenforced: tuple[str, ...] = ()
        if constraint.kind == "schema":
            options = _SEPARATORS[constraint.whitespace]
            matcher, unenforced = compile_nearest(
                constraint.value, lambda schema: self._matcher(_json_grammar(schema, options)), _ignores
            )
        elif constraint.kind == "grammar":
            rules = gbnf.parse(constraint.source)
            matcher = self._matcher(_HEADER + gbnf.to_lark(rules, as_one_terminal=gbnf.is_regular(rules)))
        elif constraint.kind == "regex":
            matcher = self._matcher(
                f"{_HEADER}start: /{llguidance.regex_to_lark(patterns.spelt_out(constraint.source), '')}/"
            )
        else:
            texts = " | ".join(json.dumps(choice, ensure_ascii=False) for choice in constraint.value)
            matcher = self._matcher(f"{_HEADER}start: CHOICE\nCHOICE: {texts}")
        return Grammar(
            lambda: _Matcher(matcher.deep_copy(), self._vocabulary),
            unenforced,
            takes=lambda tokens: matcher.validate_tokens(tokens) == len(tokens),
        )

    def _matcher(self, grammar: str) -> llguidance.LLMatcher:
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0, limits=_LIMITS)
        _raise_if_failed(matcher)
        return matcher


def _json_grammar(schema: Json, options: Json) -> str:
    if schema is False:
        raise UserError("no value meets the schema")
    options = {**options, "json_allow_general_unicode_escapes": True}
    schema = {} if schema is True else schemas.transform(schema, _long_enum_as_pattern)
    parts = (f"%json {json.dumps(part | {'x-guidance': options})}" for part in _split_at_a_long_enum(schema))
    return f"{_HEADER}start: {' | '.join(parts)}"


def _split_at_a_long_enum(schema: Schema) -> list[Schema]:
    """Numbers have no patterns. So each of several schemas takes some, which is exact for a field that occurs once."""
    for at, node in schemas.walk(schema):
        steps = iter(at)
        # Both "properties" and "anyOf" are followed by a step that picks one child.
        occurs_once = all(keyword in ("properties", "anyOf", "allOf") for keyword, _ in zip_longest(steps, steps))
        if occurs_once and len(members := node.get("enum", ())) > _MOST_MEMBERS:
            shares = (members[first : first + _MOST_MEMBERS] for first in range(0, len(members), _MOST_MEMBERS))
            return [pointer.replaced(schema, (*at, "enum"), share) for share in shares]
    return [schema]


def _long_enum_as_pattern(node: Schema, _: object) -> Schema:
    """llguidance refuses a schema of 50,000 parts. Each member of an enum is one, and so is a whole pattern."""
    texts = [member for member in node.get("enum", ()) if isinstance(member, str)]
    if len(texts) < LONG_ENUM:
        return node
    others = [member for member in node["enum"] if not isinstance(member, str)]
    strings = {"type": "string", "pattern": f"^(?:{'|'.join(map(patterns.escaped, texts))})$"}
    either = {"anyOf": [strings, {"enum": others}]} if others else strings
    return {key: value for key, value in node.items() if key != "enum"} | {"allOf": [*node.get("allOf", []), either]}


def _ignores(keyword: str, node: Schema) -> bool:
    return keyword in ("pattern", "format") and _refuses_string(keyword, str(node[keyword]))


@lru_cache(maxsize=1024)
def _refuses_string(keyword: str, value: str) -> bool:
    grammar = _json_grammar({"type": "string", keyword: value}, {})
    return llguidance.LLMatcher.validate_grammar_with_warnings(grammar, limits=_LIMITS)[0]


def _raise_if_failed(matcher: llguidance.LLMatcher) -> None:
    if matcher.is_error():
        raise UserError("llguidance: " + clip(matcher.get_error().strip().partition("\n")[0], 300))


class _Tokens:
    """A vocabulary in the shape that llguidance's TokenizerWrapper reads."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens = vocabulary.tokens
        self.eos_token_id = min(vocabulary.stop)
        self.special_token_ids = sorted(vocabulary.special)
        self._bytes = {text[0]: token for token, text in enumerate(vocabulary.tokens) if len(text) == 1}

    def __call__(self, text: bytes) -> list[int]:
        return [self._bytes[byte] for byte in text]


class _Matcher:
    def __init__(self, matcher: llguidance.LLMatcher, vocabulary: Vocabulary) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary

    def accept(self, token: int) -> bool:
        if token in self._vocabulary.special or not self._vocabulary.tokens[token]:
            return token in self._vocabulary.stop and self._matcher.is_accepting()
        taken = self._matcher.try_consume_tokens([token]) == 1
        _raise_if_failed(self._matcher)
        return taken

    def allowed(self) -> NDArray[np.bool_]:
        bitmask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        _raise_if_failed(self._matcher)
        return unpack(bitmask, len(self._vocabulary.tokens))

    def rewind(self, count: int) -> None:
        self._matcher.rollback(count)
        _raise_if_failed(self._matcher)

    def is_closed(self) -> bool:
        return self._matcher.is_stopped() and not self._matcher.is_error()
