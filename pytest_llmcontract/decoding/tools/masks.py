"""Finds all the tokens that may come next in a call."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.tools.arguments import Arguments
from pytest_llmcontract.decoding.tools.syntax import Byte, Character, Fits, Reading, choices, take
from pytest_llmcontract.models.tokenizer import Vocabulary

# A string that can go on with more bytes than this has too many tokens to try one by one.
_FEW = 16


class _Tokens:
    """Some tokens in the order of their bytes, so that those with one start are side by side."""

    def __init__(self, vocabulary: Vocabulary, tokens: Iterable[int], *, is_text: bool = True) -> None:
        self._ids = sorted((token for token in tokens if vocabulary.tokens[token]), key=vocabulary.tokens.__getitem__)
        self._texts = [vocabulary.tokens[token] for token in self._ids]
        self._is_text = is_text

    def taken_by(self, readings: Iterable[Reading], fits: Fits) -> Iterator[int]:
        waiting = [(list(readings), b"", 0, len(self._ids))]
        while waiting:
            current, start, low, high = waiting.pop()
            while low < high and self._texts[low] == start:
                yield self._ids[low]
                low += 1
            options = [choice for reading in current for choice in choices(reading)] if low < high else []
            while low < high:
                byte = self._texts[low][len(start)]
                end = bisect_left(self._texts, start + bytes([byte + 1]), low, high) if byte < 255 else high
                if after := set(take(options, byte, fits, is_text=self._is_text)):
                    waiting.append((list(after), start + bytes([byte]), low, end))
                low = end


class Masks:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._splits: dict[frozenset[int], tuple[NDArray[np.bool_], _Tokens]] = {}

    def allowed(self, readings: Iterable[Reading], tools: Mapping[str, Arguments], fits: Fits) -> NDArray[np.bool_]:
        """Without the stop tokens."""
        mask = np.zeros(len(self._vocabulary.tokens), np.bool_)
        narrow = []
        for reading in (readings := list(readings)):
            if found := self._inside_string(reading, tools, fits):
                plain, others = found
                mask |= plain
                mask[list(others.taken_by([reading], fits))] = True
            else:
                narrow.append(reading)
        mask[[*self._text.taken_by(narrow, fits), *self._special.taken_by(readings, fits)]] = True
        return mask

    def _inside_string(
        self, reading: Reading, tools: Mapping[str, Arguments], fits: Fits
    ) -> tuple[NDArray[np.bool_], _Tokens] | None:
        """The engine's own mask settles the tokens that are mere text. The others are still to be tried."""
        options = choices(reading)
        inside = [(each.node, each.after) for each in options if isinstance(each.node, Character) and not each.checks]
        if len(inside) != 1:
            return None
        node, (_, tool, json) = inside[0]
        if sum(fits(tool, json + bytes([byte])) for byte in range(256) if byte not in node.risky) <= _FEW:
            return None
        if not all(byte in self._single for byte in json):
            return None
        if (mask := tools[tool].tokens_after([self._single[byte] for byte in json])) is None:
            return None
        exits = (each.node.members for each in options if isinstance(each.node, Byte))
        is_plain, others = self._split(node.risky.union(*exits))
        return mask & is_plain, others

    def _split(self, risky: frozenset[int]) -> tuple[NDArray[np.bool_], _Tokens]:
        if risky not in self._splits:
            vocabulary = self._vocabulary
            is_plain = np.fromiter(map(risky.isdisjoint, vocabulary.tokens), np.bool_)
            is_plain[list(vocabulary.special)] = False
            self._splits[risky] = is_plain, self._ordinary(lambda token: not is_plain[token])
        return self._splits[risky]

    def _ordinary(self, wanted: Callable[[int], bool] = lambda token: True) -> _Tokens:
        vocabulary = self._vocabulary
        tokens = (token for token in range(len(vocabulary.tokens)) if token not in vocabulary.special)
        return _Tokens(vocabulary, filter(wanted, tokens))

    @cached_property
    def _text(self) -> _Tokens:
        return self._ordinary()

    @cached_property
    def _special(self) -> _Tokens:
        return _Tokens(self._vocabulary, self._vocabulary.special - self._vocabulary.stop, is_text=False)

    @cached_property
    def _single(self) -> dict[int, int]:
        tokens, special = self._vocabulary.tokens, self._vocabulary.special
        return {text[0]: token for token, text in enumerate(tokens) if len(text) == 1 and token not in special}
