"""Text in the language of a GBNF grammar."""

import re
from functools import cached_property
from typing import Any

import regex

from pytest_llmcontract.contract.outputs.text import TextOutput
from pytest_llmcontract.languages import gbnf, jsontext
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.support.usercode import guarded
from pytest_llmcontract.values import Constraint, Json, Place

_SHORT_TEXT = 40
_QUICK_SECONDS = 0.1


class GrammarOutput(TextOutput):
    def __init__(self, source: str, timeout: float = 10) -> None:
        self._source, self._timeout = source, timeout
        self._rules = gbnf.parse(source)

    def canonical(self) -> list[Json]:
        return ["grammar", gbnf.tokens(self._source)]

    @cached_property
    def _parser(self) -> Any:
        import lark

        return lark.Lark(gbnf.to_lark(self._rules), parser="earley", ambiguity="forest")

    @cached_property
    def _pattern(self) -> "regex.Pattern[str] | None":
        return regex.compile(gbnf.to_pattern(self._rules))

    def _matches_quickly(self, text: str) -> bool:
        """Backtracking is a hundred times as fast as Earley's parser, or else it gets nowhere and is given up."""
        try:
            return bool(self._pattern and self._pattern.fullmatch(text, timeout=_QUICK_SECONDS))
        except (TimeoutError, MemoryError, RecursionError):
            self._pattern = None
            return False

    def text_problem(self, text: str) -> str | None:
        if len(text) > _SHORT_TEXT and self._matches_quickly(text):
            return None

        from lark.exceptions import UnexpectedCharacters, UnexpectedInput

        with guarded("parsing the output by its grammar", self._timeout):
            try:
                self._parser.parse(text)
            except UnexpectedCharacters as error:
                rest = jsontext.show(text[error.pos_in_stream or 0 :][:30])
                return f"the grammar does not allow {rest} at character {error.pos_in_stream}"
            except UnexpectedInput:
                return "the text ends before the grammar does"
        return None

    def own_constraint(self, abstention: str | None) -> Constraint:
        source = self._source
        return Constraint("grammar", source if abstention is None else gbnf.with_alternative(source, abstention))


def read_grammar(node: Node, timeout: float) -> GrammarOutput:
    inline = re.search(r"\w\s*::=", node.value)
    file = None if inline else node.file(node.value)
    try:
        return GrammarOutput(read_text(file) if file else node.value, timeout)
    except gbnf.GrammarError as error:
        where = Place(file, error.line) if file else node.place
        raise where.error((f"line {error.line} of the grammar: " if not file else "") + str(error)) from None
