"""The llama.cpp back end. On a CPU, a sequence's logits are the same to the bit in any batch.

llama.cpp has two attention kernels, which round differently: a fast, tiled one for 64 or more tokens of a
sequence, and a plain one. So which kernel sees a token is decided by its own prompt, never by its neighbours.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import groupby
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.backends.local.llama_cache import MAX_ROWS, MAX_SEQUENCES, TILE, Cache, Row
from pytest_llmcontract.decoding.backends.local.llama_model import LlamaModel
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.sequences import NOT_NUMBERS, Logits, Noise, OutOfMemory
from pytest_llmcontract.models.chat import TokenizedPrompt, shared_length
from pytest_llmcontract.models.gguf_store import gguf_path
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.support.machine import memory
from pytest_llmcontract.values import UserError

# A last message this short costs less in the plain kernel than a whole tile does in the fast one.
_SHORT_QUESTION = 40
# After this many tokens, it pays to give a short last message a tile of its own.
_LONG_HISTORY = 2 * TILE
# Each row reads the mask of every tile in its call, so a larger call would not pay.
_QUESTION_ROWS = 6 * TILE
# A shorter prompt is read again about as fast as a model loads.
_STORED_HISTORY = 4 * TILE
_DEFAULT_BATCH = 64
_RECURRENT_BATCH = 16

Part = TypeVar("Part")


class LlamaSequences:
    def __init__(self, settings: LocalSettings) -> None:
        source = settings.source
        with ThreadPoolExecutor(1) as thread:
            loading = thread.submit(LlamaModel, gguf_path(source), on_gpu=settings.device != "cpu")
            self.tokenizer = loading.result().tokenizer() if source.is_gguf else checkpoint_tokenizer(source.path)
        self._model = loading.result()
        self.context_length, self.weight_bytes = self._model.context_length, self._model.size
        self._cache: Cache
        self._lengths: dict[int, int] = {}
        self._prefix_tokens: Sequence[int] = ()
        self._free: list[int] = []
        self._prefix_holder = self._reader = -1
        self._shared_histories: set[tuple[int, ...]] = set()
        # The other kinds of model, and the GPUs' kernels, lay out their cells in other ways.
        self._has_tiles = settings.device == "cpu" and not (self._model.is_recurrent or self._model.has_window)
        self._store = settings.prefix_store if self._has_tiles else None

    def prepare(self, prompts: Sequence[TokenizedPrompt], max_tokens: int, batch: int | None) -> int:
        histories = Counter(prompt.tokens[: prompt.history] for prompt in prompts)
        shared = 0 if self._model.is_recurrent else min(shared_length(prompts[0].tokens, p.tokens) for p in prompts)
        own = sum(len(prompt.tokens) - shared for prompt in prompts) // len(prompts)
        if self._has_tiles and shared < (shortest := min(map(len, histories))) and shortest >= TILE:
            # Arms with different long prompts each hold theirs once.
            own = (sum(map(len, histories)) + sum(len(p.tokens) - p.history for p in prompts)) // len(prompts)
            shared = shortest
        # The cache may grow to twice what is in use, and is copied once while it is compacted.
        room = (memory() - self._model.size) // 6 // self._model.bytes_per_token() // (own + TILE + max_tokens)
        default = _RECURRENT_BATCH if self._model.is_recurrent else _DEFAULT_BATCH
        capacity = max(1, min(batch or min(default, room), MAX_SEQUENCES - 2))
        # A job of one new case has one history for each arm.
        self._shared_histories = {history for history, count in histories.items() if count > 1 or len(histories) <= 2}
        if hasattr(self, "_cache") and self._cache.is_open and self._cache.sequences == capacity + 2:
            for sequence in list(self._lengths):
                self.release(sequence)
            return capacity
        if hasattr(self, "_cache"):
            self._cache.close()
            del self._cache
        while not hasattr(self, "_cache"):
            likely = shared + min(capacity, len(prompts)) * (own + min(max_tokens, TILE))
            try:
                self._cache = Cache(self._model, capacity + 2, likely + MAX_ROWS)
            except OutOfMemory:
                if capacity == 1:
                    raise
                capacity //= 2
        self._prefix_holder, self._reader, *self._free = range(capacity + 2)
        self._lengths, self._prefix_tokens = {}, ()
        return capacity

    def start(self, prompts: Sequence[TokenizedPrompt]) -> tuple[list[int], Logits]:
        sequences = [self._free.pop() for _ in prompts]
        logits: dict[int, NDArray[np.float32]] = {}
        plain: list[Row] = []

        def keep(rows: Sequence[Row], scores: NDArray[np.float32]) -> None:
            logits.update(zip((row.sequence for row in rows if row.scored), scores.copy(), strict=True))

        pairs = zip(sequences, prompts, strict=True)
        for history, group in groupby(pairs, key=lambda pair: pair[1].tokens[: pair[1].history]):
            questions: list[list[Row]] = []
            for sequence, prompt in group:
                self._lengths[sequence] = len(prompt.tokens)
                if self._takes_a_tile(prompt):
                    questions.append(_rows(sequence, prompt.tokens, len(history)))
                    continue
                self._hold_if_long(history)
                tiled = _tiled_length(prompt)
                for call in self._tiled_calls(sequence, prompt.tokens, tiled):
                    keep(call, self._cache.decode(call))
                plain += _rows(sequence, prompt.tokens, tiled)
            if questions:
                self._hold(history)
                for part in _even_parts(questions, _QUESTION_ROWS // max(map(len, questions))):
                    keep([each[-1] for each in part], self._cache.decode_in_tiles(self._prefix_holder, part))
        for call in _even_parts(plain, TILE - 1):
            keep(call, self._cache.decode(call))
        return sequences, self._logits(np.stack([logits[sequence] for sequence in sequences]))

    def _takes_a_tile(self, prompt: TokenizedPrompt) -> bool:
        return self._has_tiles and prompt.history >= _LONG_HISTORY and len(prompt.tokens) - prompt.history < TILE

    def _hold_if_long(self, history: tuple[int, ...]) -> None:
        if self._store and len(history) >= _STORED_HISTORY:
            self._hold(history)

    def _hold(self, history: tuple[int, ...]) -> None:
        """Makes the prefix holder start with these tokens: as it is, from disk, or by reading them."""
        if (known := shared_length(self._prefix_tokens, history)) == len(history):
            return
        store = self._store if len(history) - known >= _STORED_HISTORY else None
        if store and (state := store.get(history)):
            self._cache.drop(self._prefix_holder)
            self._cache.restore(state, [self._prefix_holder])
            self._prefix_tokens = history
            return
        # One more token, so that none of the history's is scored.
        for call in self._tiled_calls(self._reader, (*history, 0), len(history)):
            self._cache.decode(call)
        self._cache.drop(self._reader)
        if store and history in self._shared_histories:
            store.put(history, self._cache.save(self._prefix_holder, len(history)))

    def _tiled_calls(self, sequence: int, tokens: Sequence[int], tiled: int) -> Iterator[list[Row]]:
        """The calls that read the first `tiled` tokens. Once they are made, the prefix holder has those tokens."""
        known = self._share_prefix(sequence, tokens, tiled)
        yield from _even_parts(_rows(sequence, tokens, known)[: tiled - known], MAX_ROWS)
        if tiled > known and not self._model.is_recurrent:
            self._cache.drop(self._prefix_holder)
            self._cache.share(sequence, self._prefix_holder)
            self._prefix_tokens = tokens[:tiled]

    def _share_prefix(self, sequence: int, tokens: Sequence[int], tiled: int) -> int:
        """Shares what it can of the last tiled prompt, but leaves no run that is too short for a tile."""
        if not self._cache.is_whole(self._prefix_holder):
            return 0
        known = shared_length(self._prefix_tokens, tokens[: min(tiled, len(tokens) - 1)])
        if known < tiled:
            known = min(known, tiled - TILE)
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
    return length if length >= TILE else 0


def _rows(sequence: int, tokens: Sequence[int], start: int) -> list[Row]:
    return [Row(sequence, at, tokens[at], at == len(tokens) - 1) for at in range(start, len(tokens))]


def _even_parts(rows: list[Part], limit: int) -> list[list[Part]]:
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
