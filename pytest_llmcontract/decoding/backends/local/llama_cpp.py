"""The llama.cpp back end. On a CPU, a sequence's logits are the same to the bit in any batch.

llama.cpp has two attention kernels, which round differently: a fast, tiled one for 64 or more tokens of a
sequence, and a plain one. So which kernel sees a token is decided by its own prompt, never by its neighbours.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.backends.local.llama_cache import MAX_ROWS, MAX_SEQUENCES, Cache, Row
from pytest_llmcontract.decoding.backends.local.llama_model import LlamaModel
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.sequences import NOT_NUMBERS, Logits, Noise, OutOfMemory
from pytest_llmcontract.models.chat import TokenizedPrompt, shared_length
from pytest_llmcontract.models.gguf_store import gguf_path
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.support.machine import memory
from pytest_llmcontract.values import UserError

_TILE = 64
# A last message this short costs less in the plain kernel than a whole tile does in the fast one.
_SHORT_QUESTION = 40
_DEFAULT_BATCH = 64
_RECURRENT_BATCH = 16


class LlamaSequences:
    def __init__(self, settings: LocalSettings) -> None:
        source = settings.source
        self._model = LlamaModel(gguf_path(source), on_gpu=settings.device != "cpu")
        self.tokenizer = self._model.tokenizer() if source.is_gguf else checkpoint_tokenizer(source.path)
        self.context_length, self.weight_bytes = self._model.context_length, self._model.size
        self._cache: Cache
        self._lengths: dict[int, int] = {}
        self._prefix_tokens: Sequence[int] = ()
        self._free: list[int] = []
        self._prefix_holder = -1

    def prepare(self, prompts: Sequence[TokenizedPrompt], max_tokens: int, batch: int | None) -> int:
        shared = 0 if self._model.is_recurrent else min(shared_length(prompts[0].tokens, p.tokens) for p in prompts)
        own = sum(len(prompt.tokens) - shared for prompt in prompts) // len(prompts)
        # The cache may grow to twice what is in use, and is copied once while it is compacted.
        room = (memory() - self._model.size) // 6 // self._model.bytes_per_token() // (own + _TILE + max_tokens)
        default = _RECURRENT_BATCH if self._model.is_recurrent else _DEFAULT_BATCH
        capacity = max(1, min(batch or min(default, room), MAX_SEQUENCES - 1))
        if hasattr(self, "_cache") and self._cache.is_open and self._cache.sequences == capacity + 1:
            for sequence in list(self._lengths):
                self.release(sequence)
            return capacity
        if hasattr(self, "_cache"):
            self._cache.close()
            del self._cache
        while not hasattr(self, "_cache"):
            likely = shared + min(capacity, len(prompts)) * (own + min(max_tokens, _TILE))
            try:
                self._cache = Cache(self._model, capacity + 1, likely + MAX_ROWS)
            except OutOfMemory:
                if capacity == 1:
                    raise
                capacity //= 2
        self._prefix_holder, *self._free = range(capacity + 1)
        self._lengths, self._prefix_tokens = {}, ()
        return capacity

    def start(self, prompts: Sequence[TokenizedPrompt]) -> tuple[list[int], Logits]:
        sequences = [self._free.pop() for _ in prompts]
        logits: dict[int, NDArray[np.float32]] = {}
        plain: list[Row] = []

        def decode(rows: Sequence[Row]) -> None:
            scored = [row.sequence for row in rows if row.scored]
            logits.update(zip(scored, self._cache.decode(rows).copy(), strict=True))

        for sequence, prompt in zip(sequences, prompts, strict=True):
            tokens, tiled = prompt.tokens, _tiled_length(prompt)
            self._lengths[sequence] = len(tokens)
            known = self._share_prefix(sequence, tokens, tiled)
            rows = [Row(sequence, at, tokens[at], at == len(tokens) - 1) for at in range(known, len(tokens))]
            for call in _even_parts(rows[: tiled - known], MAX_ROWS):
                decode(call)
            if tiled > known and not self._model.is_recurrent:
                self._cache.drop(self._prefix_holder)
                self._cache.share(sequence, self._prefix_holder)
                self._prefix_tokens = tokens[:tiled]
            plain += rows[tiled - known :]
        for call in _even_parts(plain, _TILE - 1):
            decode(call)
        return sequences, self._logits(np.stack([logits[sequence] for sequence in sequences]))

    def _share_prefix(self, sequence: int, tokens: Sequence[int], tiled: int) -> int:
        """Shares what it can of the last tiled prompt, but leaves no run that is too short for a tile."""
        if not self._cache.is_whole(self._prefix_holder):
            return 0
        known = shared_length(self._prefix_tokens, tokens[: min(tiled, len(tokens) - 1)])
        if known < tiled:
            known = min(known, tiled - _TILE)
        if known:
            self._cache.share(self._prefix_holder, sequence, known)
        return known

    def extend(self, sequences: Sequence[int], tokens: Sequence[int]) -> Logits:
        # With one token each, llama.cpp attends to each sequence apart, so any number stay in the plain kernel.
        rows = [Row(s, self._lengths[s], token, True) for s, token in zip(sequences, tokens, strict=True)]
        for sequence in sequences:
            self._lengths[sequence] += 1
        return self._logits(self._cache.decode(rows))

    def fork(self, sequence: int) -> int:
        twin = self._free.pop()
        self._cache.share(sequence, twin)
        self._lengths[twin] = self._lengths[sequence]
        return twin

    def release(self, sequence: int) -> None:
        self._cache.drop(sequence)
        del self._lengths[sequence]
        self._free.append(sequence)

    def _logits(self, scores: NDArray[np.float32]) -> Logits:
        return NumpyLogits(scores[:, : len(self.tokenizer.vocabulary.tokens)])


def _tiled_length(prompt: TokenizedPrompt) -> int:
    length = prompt.history if len(prompt.tokens) - prompt.history < _SHORT_QUESTION else len(prompt.tokens)
    return length if length >= _TILE else 0


def _even_parts(rows: list[Row], limit: int) -> list[list[Row]]:
    count = -(-len(rows) // limit)
    return [rows[len(rows) * part // count : len(rows) * (part + 1) // count] for part in range(count)]


# A step asks again with a mask when its first choice is illegal.
@lru_cache(maxsize=1)
def _gumbel(noise: Noise, size: int) -> NDArray[np.float32]:
    waits = np.random.default_rng([noise.seed, noise.position]).standard_exponential(size, np.float32)
    scaled: NDArray[np.float32] = np.log(np.maximum(waits, 1e-30, out=waits), out=waits) * np.float32(
        -noise.temperature
    )
    return scaled


class NumpyLogits:
    def __init__(self, scores: NDArray[np.float32]) -> None:
        self._scores = scores

    def best(self, row: int, noise: Noise | None = None, allowed: NDArray[np.bool_] | None = None) -> int:
        scores = self._scores[row] if noise is None else self._scores[row] + _gumbel(noise, self._scores.shape[1])
        token = int((scores if allowed is None else np.where(allowed, scores, -np.inf)).argmax())
        if np.isnan(scores[token]):
            raise UserError(NOT_NUMBERS)
        return token

    def logprob(self, row: int, token: int, allowed: NDArray[np.bool_] | None) -> float:
        scores = self._scores[row] if allowed is None else self._scores[row][allowed]
        top = scores.max()
        return float(self._scores[row, token] - top - np.log(np.exp(scores - top).sum()))

    def scores(self, row: int) -> NDArray[np.float32]:
        return np.asarray(self._scores[row])
