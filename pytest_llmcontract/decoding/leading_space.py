"""Lets a SentencePiece model start its answer with a space, which its tokenizer does not count as text.

Such a model writes "positive" as the token " positive". A grammar that saw the space would refuse that token.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.engines import Grammar, Matcher
from pytest_llmcontract.models.tokenizer import Vocabulary


class LeadingSpace:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens = vocabulary.tokens
        self._ids = {text: token for token, text in enumerate(self.tokens) if text and token not in vocabulary.special}
        self.spaced = {
            token for token, text in enumerate(self.tokens) if text[:1] == b" " and token not in vocabulary.special
        }

    def ignored_by(self, grammar: Grammar) -> Grammar:
        first = _FirstToken(self, grammar)
        return Grammar(lambda: _Matcher(first), grammar.unenforced)

    def without_space(self, token: int) -> Iterator[int | None]:
        """Tokens that spell the rest of this one. The last is None if the vocabulary cannot."""
        rest = self.tokens[token][1:]
        while rest:
            size = next((size for size in range(len(rest), 0, -1) if rest[:size] in self._ids), len(rest))
            yield self._ids.get(rest[:size])
            rest = rest[size:]


class _FirstToken:
    """What all the generations of one grammar share."""

    def __init__(self, space: LeadingSpace, grammar: Grammar) -> None:
        self.grammar = grammar
        self._space = space

    def after(self, token: int) -> Matcher | None:
        """A new matcher that has taken this first token, if it is legal."""
        matcher = self.grammar.start()
        pieces = self._space.without_space(token) if token in self._space.spaced else [token]
        return matcher if all(piece is not None and matcher.accept(piece) for piece in pieces) else None

    @cached_property
    def allowed(self) -> NDArray[np.bool_]:
        plain = self.grammar.start().allowed()
        allowed = plain.copy()
        for token in self._space.spaced:
            pieces = list(self._space.without_space(token))
            # The engine's own mask settles most tokens, without a matcher for each.
            may_be = not pieces or (pieces[0] is not None and plain[pieces[0]])
            allowed[token] = may_be and (len(pieces) < 2 or self.after(token) is not None)
        return allowed


class _Matcher:
    def __init__(self, first: _FirstToken) -> None:
        self._first = first
        self._matcher: Matcher | None = None

    def accept(self, token: int) -> bool:
        if self._matcher:
            return self._matcher.accept(token)
        self._matcher = self._first.after(token)
        return self._matcher is not None

    def allowed(self) -> NDArray[np.bool_]:
        return self._matcher.allowed() if self._matcher else self._first.allowed

    def is_closed(self) -> bool:
        return (self._matcher or self._first.grammar.start()).is_closed()
