"""From the log-probabilities of an answer's tokens to the probabilities of the answer and of its fields."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.spans import value_spans


class ScoredToken(NamedTuple):
    text: bytes
    """Empty for the token that ends the reply."""
    logprob: float


def whole_probability(tokens: Sequence[ScoredToken]) -> float:
    return min(1.0, math.exp(sum(token.logprob for token in tokens)))


def field_probabilities(tokens: Sequence[ScoredToken]) -> dict[str, float]:
    """For each value inside a JSON answer, the product over the tokens that have a part in it."""
    text = b"".join(token.text for token in tokens)
    try:
        jsontext.loads(text.decode(errors="replace"))
    except ValueError:
        return {}
    ends = list(accumulate(len(token.text) for token in tokens))
    return {
        pointer.spell(at): whole_probability(tokens[bisect_right(ends, start) : bisect_left(ends, end) + 1])
        for at, start, end in value_spans(text)
        if at
    }
