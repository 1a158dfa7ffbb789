"""A llama.cpp context whose key-value cells are only ever appended.

Attention adds up a sequence's cells in the order in which they lie, and rounding depends on that order. So a
freed cell is not reused until the cache is compacted: a spare sequence holds it until then.
"""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.backends.local.llama_model import LlamaModel, last_errors
from pytest_llmcontract.decoding.sequences import OutOfMemory
from pytest_llmcontract.support.machine import cores
from pytest_llmcontract.support.worker import heartbeat

MAX_ROWS = 512
TILE = 64
"""The tiled attention kernel takes this many keys at a time, and is used only for a call of this many rows."""
MAX_SEQUENCES = 256 - 3
"""llama.cpp's limit, less the three that this module keeps for itself."""
_NO_ROOM, _ALLOCATION_FAILED = 1, -2


@llama.ggml_abort_callback  # type: ignore[untyped-decorator]
def _after_each_operation(_: object) -> bool:
    """On a CPU, ggml asks after each operation whether to stop. So a slow call shows that it is not hung."""
    heartbeat()
    return False


_NO_CALLBACK = llama.ggml_abort_callback()
# A smaller call is quick, and would feel the cost of the callback.
_WATCHED_ROWS = 32


class Row(NamedTuple):
    sequence: int
    position: int
    token: int
    scored: bool


class Cache:
    def __init__(self, model: LlamaModel, sequences: int, cells: int) -> None:
        self.sequences = sequences
        self._model = model
        self._freed_cells, self._padding, self._spare = range(sequences, sequences + 3)
        self._context: object = None
        self._memory: object = None
        self._open(cells)
        self._batch = llama.llama_batch_init(MAX_ROWS, 0, 1)
        self._filler_tile: bytes | None = None

    @property
    def is_open(self) -> bool:
        """False after it has failed to grow."""
        return bool(self._context)

    def _open(self, cells: int) -> None:
        if self._context:
            llama.llama_free(self._context)
        settings = llama.llama_context_default_params()
        settings.n_ctx = cells
        settings.n_batch = settings.n_ubatch = MAX_ROWS
        settings.n_seq_max = settings.n_outputs_max = self.sequences + 3
        settings.n_threads = settings.n_threads_batch = cores()
        settings.kv_unified = settings.swa_full = settings.no_perf = True
        self._context = llama.llama_init_from_model(self._model.handle, settings)
        if not self._context:
            raise OutOfMemory(last_errors())
        self._memory = llama.llama_get_memory(self._context)

    def close(self) -> None:
        llama.llama_batch_free(self._batch)
        if self._context:
            llama.llama_free(self._context)

    def share(self, source: int, target: int, length: int = -1) -> None:
        """Gives `target` the first `length` tokens of `source`, or all of them. Nothing is copied."""
        llama.llama_memory_seq_cp(self._memory, source, target, -1, length)

    def is_whole(self, sequence: int) -> bool:
        """In a model with a sliding window, llama.cpp may reuse the cells that have slid out of it."""
        return bool(llama.llama_memory_seq_pos_min(self._memory, sequence) == 0)

    def drop(self, sequence: int) -> None:
        if not self._model.is_recurrent:
            self.share(sequence, self._freed_cells)
        llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def save(self, sequence: int, length: int) -> bytes:
        """The keys and values of the sequence's first tokens."""
        self.share(sequence, self._padding, length)
        state = (ctypes.c_uint8 * llama.llama_state_seq_get_size(self._context, self._padding))()
        llama.llama_state_seq_get_data(self._context, state, len(state), self._padding)
        self.drop(self._padding)
        return bytes(state)

    def restore(self, state: bytes, sequences: Sequence[int]) -> None:
        """Appends a copy of saved tokens for each of these empty sequences, side by side."""
        address = ctypes.cast(state, ctypes.POINTER(ctypes.c_uint8))  # type: ignore[arg-type]
        size = len(state) * len(sequences) // self._model.bytes_per_token()
        for tries in range(3):
            if all(llama.llama_state_seq_set_data(self._context, address, len(state), each) for each in sequences):
                return
            for sequence in sequences:
                self.drop(sequence)
            self._compact(size * tries)
        raise RuntimeError(f"llama.cpp could not restore a sequence: {last_errors()}")

    def decode_in_tiles(self, holder: int, questions: Sequence[Sequence[Row]]) -> NDArray[np.float32]:
        """Reads short questions in one call of the tiled kernel, each in a tile of its own.

        They are the rows of empty sequences, and all follow the same first tokens of `holder`. The picture is in
        docs/local-decoding.md.
        """
        filler, prefix = self._padding, questions[0][0].position
        sequences = [question[0].sequence for question in questions]
        # Any numbers will do, since no question attends to a filler.
        self._filler_tile = self._filler_tile or self.save(holder, TILE)
        # The first copy ends the prefix's last tile. The last is for the filler's own rows.
        self.restore(self._filler_tile, [self._spare, *sequences, filler])
        llama.llama_memory_seq_rm(self._memory, filler, -1, -1)
        llama.llama_memory_seq_cp(self._memory, self._spare, filler, 0, -prefix % TILE)
        self.drop(self._spare)
        for sequence, question in zip(sequences, questions, strict=True):
            llama.llama_memory_seq_cp(self._memory, sequence, filler, len(question), -1)
            # This leaves a gap of just the question's size, and llama.cpp fills gaps in order.
            llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)
            self.share(holder, sequence, prefix)
        rows = [row for question in questions for row in question]
        # The filler's cells count only if it has a row. With runs of one length, each would be read apart.
        count = max(1, TILE - len(rows))
        count += count == len(questions[0])
        logits = self.decode([*rows, *(Row(filler, TILE + at, rows[0].token, False) for at in range(count))])
        self.drop(filler)
        return logits

    def decode(self, rows: Sequence[Row]) -> NDArray[np.float32]:
        """The logits of the scored rows, which last until the next call."""
        rows = list(rows)
        scored = [index for index, row in enumerate(rows) if row.scored]
        wanted = slice(len(scored))
        # A product with a single row goes to another kernel, which rounds differently.
        padded = len(rows) == 1
        if padded:
            rows.append(Row(self._padding, 0, rows[0].token, rows[0].scored))
        elif len(scored) == 1:
            other = 0 if scored[0] else 1
            rows[other] = rows[other]._replace(scored=True)
            wanted = slice(1 - other, 2 - other)
        batch = self._batch
        batch.n_tokens = len(rows)
        for index, row in enumerate(rows):
            batch.seq_id[index][0], batch.pos[index], batch.token[index], batch.logits[index] = row
            batch.n_seq_id[index] = 1
        callback = _after_each_operation if len(rows) >= _WATCHED_ROWS else _NO_CALLBACK
        while (status := self._run(callback)) == _NO_ROOM:
            self._compact()
        if status == _ALLOCATION_FAILED:
            raise OutOfMemory(last_errors())
        if status:
            raise RuntimeError(f"llama_decode returned {status}: {last_errors()}")
        if padded:
            self.drop(self._padding)
        if not scored:
            return np.empty((0, self._model.width), np.float32)
        shape = (max(2, len(scored)), self._model.width)
        return np.ctypeslib.as_array(llama.llama_get_logits(self._context), shape)[wanted]

    def _run(self, callback: object) -> int:
        heartbeat()
        llama.llama_set_abort_callback(self._context, callback, None)
        return int(llama.llama_decode(self._context, self._batch))

    def _compact(self, more: int = 0) -> None:
        """Saved state holds only the cells in use, in order, and they are restored side by side."""
        full_size = llama.llama_state_get_size(self._context)
        llama.llama_memory_seq_rm(self._memory, self._freed_cells, -1, -1)
        try:
            state = np.empty(llama.llama_state_get_size(self._context), np.uint8)
        except MemoryError as error:
            raise OutOfMemory(str(error)) from None
        address = state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
        llama.llama_state_get_data(self._context, address, state.size)
        if more or state.size > 0.6 * full_size:
            self._open(llama.llama_n_ctx(self._context) * 3 // 2 + MAX_ROWS + more)
        if not llama.llama_state_set_data(self._context, address, state.size):
            raise RuntimeError(f"llama.cpp could not restore its cache: {last_errors()}")
