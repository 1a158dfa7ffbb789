"""The xgrammar engine."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import xgrammar
from numpy.typing import NDArray

from pytest_llmcontract.decoding.engines import LONG_ENUM, MAX_WHITESPACE, Engine, Grammar, load_engine, unpack
from pytest_llmcontract.decoding.engines.loosen import compile_nearest
from pytest_llmcontract.languages import gbnf, patterns, pointer, schemas
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.models.tokenizer import Vocabulary
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Constraint, Json, UserError

_WHITESPACE: dict[str, dict[str, Json]] = {
    "spaced": {"any_whitespace": False, "separators": (", ", ": ")},
    "compact": {"any_whitespace": False, "separators": (",", ":")},
    "flexible": {"any_whitespace": True, "max_whitespace_cnt": MAX_WHITESPACE},
}
_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"}
_FORMATS |= {"uri-reference", "uri-template", "json-pointer", "relative-json-pointer"}
_LOOKS_AROUND = re.compile(r"\(\?<?[=!]")


class XgrammarEngine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        # xgrammar takes a token with no bytes for a special one, and never allows it.
        tokens = [b"" if token in vocabulary.special else text for token, text in enumerate(vocabulary.tokens)]
        info = xgrammar.TokenizerInfo(tokens, stop_token_ids=sorted(vocabulary.stop))
        self._compiler = xgrammar.GrammarCompiler(info, cache_limit_bytes=256 * 2**20)

    @cached_property
    def _for_long_lists(self) -> Engine:
        """xgrammar works out a mask for each place in each choice beforehand, which takes minutes for a registry."""
        return load_engine("llguidance", self._vocabulary)

    def compile(self, constraint: Constraint) -> Grammar:
        if _longest_list(constraint) >= LONG_ENUM:
            return self._for_long_lists.compile(constraint)
        compiler = self._compiler
        unenforced: tuple[str, ...] = ()
        if constraint.kind == "schema":
            options = _WHITESPACE[constraint.whitespace] | {"strict_mode": False}
            compiled, dropped = compile_nearest(
                constraint.value,
                lambda schema: _refusing(compiler.compile_json_schema, json.dumps(schema), **options),
                _ignores,
            )
            unenforced = tuple(dict.fromkeys([*dropped, *_silently_loosened(constraint.value)]))
        elif constraint.kind == "regex":
            compiled = _refusing(compiler.compile_regex, patterns.spelt_out(constraint.source))
        else:
            source = (
                gbnf.choices(constraint.value) if constraint.kind == "choices" else gbnf.portable(constraint.source)
            )
            compiled = _refusing(compiler.compile_grammar, source)
        return Grammar(lambda: _Matcher(xgrammar.GrammarMatcher(compiled), self._vocabulary), unenforced)


def _longest_list(constraint: Constraint) -> int:
    if constraint.kind == "schema":
        return max((len(node.get("enum", ())) for _, node in schemas.walk(constraint.value)), default=0)
    return len(constraint.value) if constraint.kind == "choices" else 0


def _refusing(compile_source: Callable[..., Any], source: str, **options: Json) -> Any:
    try:
        return compile_source(source, **options)
    except (RuntimeError, ValueError) as error:
        cause = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", str(error).strip().partition("\n")[0])
        raise UserError("xgrammar: " + clip(cause, 300)) from None


def _ignores(keyword: str, node: Schema) -> bool:
    if keyword == "format":
        return node[keyword] not in _FORMATS
    if keyword == "pattern":
        return _LOOKS_AROUND.search(node[keyword]) is not None
    if keyword in ("minLength", "maxLength"):
        return "pattern" in node or node.get("format") in _FORMATS
    return keyword in ("multipleOf", "oneOf")


def _silently_loosened(schema: Json) -> list[str]:
    """Keywords that xgrammar takes without complaint, and enforces only in part."""
    found = []
    for at, node in schemas.walk(schema):
        combined = any(keyword in node for keyword in ("$ref", *schemas.BRANCHES))
        loose = {
            "allOf": len(node.get("allOf", [])) > 1,
            "required": combined or not set(node.get("required", [])) <= set(node.get("properties", {})),
            "properties": combined,
            "pattern": node.get("format") in _FORMATS,
        }
        found += [pointer.spell((*at, keyword)) for keyword, is_loose in loose.items() if is_loose and keyword in node]
    return found


class _Matcher:
    def __init__(self, matcher: xgrammar.GrammarMatcher, vocabulary: Vocabulary) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary

    def accept(self, token: int) -> bool:
        if token in self._vocabulary.special or not self._vocabulary.tokens[token]:
            return token in self._vocabulary.stop and self._matcher.is_completed()
        return bool(self._matcher.accept_token(token))

    def allowed(self) -> NDArray[np.bool_]:
        size = len(self._vocabulary.tokens)
        bitmask = np.empty((1, -(-size // 32)), np.int32)
        self._matcher.fill_next_token_bitmask(bitmask)
        return unpack(bitmask, size)

    def rewind(self, count: int) -> None:
        self._matcher.rollback(count)

    def is_closed(self) -> bool:
        return bool(self._matcher.is_completed() and self.allowed().sum() <= len(self._vocabulary.stop))
