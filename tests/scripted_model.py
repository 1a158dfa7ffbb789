"""A model that tries to write a given text, behind a checkpoint's real tokenizer and template."""

import itertools

import numpy as np
from tiny_models import generate_here

from pytest_llmcontract.decoding.backends.local.llama_cpp import NumpyLogits
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.model_worker import ModelWorker
from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer


class ScriptedModel:
    """It wants the next of its `wishes` that it has not got yet. Failing that it stops, or takes the first ID."""

    context_length, weight_bytes = 4096, 0

    def __init__(self, settings):
        self.tokenizer = checkpoint_tokenizer(settings.source.path)
        self.wishes, self.written, self._got = [], [], 0
        self._numbers = itertools.count()

    def prepare(self, prompts, max_tokens, batch):
        return 1

    def start(self, prompts):
        return [next(self._numbers)], self._logits()

    def extend(self, sequences, tokens):
        self.written += tokens
        self._got += self.wishes[self._got : self._got + 1] == tokens
        return self._logits()

    def release(self, sequence):
        self._got = 0

    def _logits(self):
        scores = np.zeros((1, len(self.tokenizer.vocabulary.tokens)), np.float32)
        scores[0, min(self.tokenizer.vocabulary.stop)] = 1
        scores[0, self.wishes[self._got : self._got + 1]] = 2
        return NumpyLogits(scores)


def reply(folder, wish, request, **settings):
    """The generation, and the text that the model was fed after its prompt."""
    worker = ModelWorker(f"{__name__}:ScriptedModel", LocalSettings(Source(folder), **settings))
    model = worker._model
    model.wishes = model.tokenizer.encode(wish)
    (generation,) = generate_here(worker, [request])
    return generation, b"".join(model.tokenizer.vocabulary.tokens[token] for token in model.written).decode()
