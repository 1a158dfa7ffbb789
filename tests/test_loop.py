"""The token loop's scheduling, on a scripted model."""

import random

import numpy as np
import pytest

from pytest_llmcontract import Request
from pytest_llmcontract.decoding.backends.local.llama_cpp import NumpyLogits
from pytest_llmcontract.decoding.loop import SharedSequence, TokenLoop
from pytest_llmcontract.decoding.request_state import RequestState
from pytest_llmcontract.models.chat import TokenizedPrompt
from pytest_llmcontract.models.tokenizer import Tokenizer, Vocabulary

TOKENIZER = Tokenizer(Vocabulary([b".", b"a", b"b", b"c"], frozenset({0}), frozenset({0})), list, list, None, {})


class Scripted:
    """Its scores are a function of a sequence's tokens."""

    def __init__(self):
        self.held, self.numbered, self.most, self.rows, self.largest_start = {}, 0, 0, 0, 0

    def _new(self, tokens):
        self.numbered += 1
        self.held[self.numbered] = tuple(tokens)
        self.most = max(self.most, len(self.held))
        return self.numbered

    def _logits(self, sequences):
        self.rows += len(sequences)
        rows = [np.random.default_rng(abs(hash(self.held[each]))).normal([-2, 0, 0, 0]) for each in sequences]
        return NumpyLogits(np.array(rows, np.float32))

    def start(self, prompts):
        self.largest_start = max(self.largest_start, sum(len(prompt.tokens) for prompt in prompts))
        sequences = [self._new(prompt.tokens) for prompt in prompts]
        return sequences, self._logits(sequences)

    def extend(self, sequences, tokens):
        for sequence, token in zip(sequences, tokens, strict=True):
            self.held[sequence] += (token,)
        return self._logits(sequences)

    def fork(self, sequence):
        return self._new(self.held[sequence])

    def release(self, sequence):
        del self.held[sequence]


def decode(prompts, samples, temperature, capacity):
    requests = [Request([], max_tokens=12, temperature=temperature, seed=seed) for seed in range(samples)]
    groups = [
        SharedSequence(
            TokenizedPrompt(tokens), [RequestState(0, request, None, TOKENIZER, None) for request in requests]
        )
        for tokens in prompts
    ]
    model = Scripted()
    list(TokenLoop(model, groups, capacity).run())
    assert not model.held and model.most <= capacity
    return [state.generation for group in groups for state in group.states], model


PROMPTS = [(n, 1, 2) for n in range(40)]


@pytest.mark.parametrize("capacity", [2, 5, 64])
def test_splits_and_waits_change_no_answer_and_keep_to_the_batch(capacity):
    assert decode(PROMPTS, 6, 0.5, capacity)[0] == decode(PROMPTS, 6, 0.5, 1)[0]


def test_requests_that_agree_cost_one_sequence():
    assert decode(PROMPTS, 6, 0, 8)[1].rows == decode(PROMPTS, 1, 0, 8)[1].rows


def test_long_prompts_start_a_few_at_a_time_and_still_fill_the_batch():
    prompts = [tuple(random.Random(n).choices(range(4), k=1500)) for n in range(16)]
    model = decode(prompts, 1, 0, 8)[1]
    assert (model.largest_start, model.most) == (3000, 8)
