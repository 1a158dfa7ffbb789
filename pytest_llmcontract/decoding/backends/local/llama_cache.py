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
MAX_SEQUENCES = 256 - 2
"""llama.cpp's limit, less the two that this module keeps for itself."""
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
        self._freed_cells, self._padding = sequences, sequences + 1
        self._context: object = None
        self._memory: object = None
        self._open(cells)
        self._batch = llama.llama_batch_init(MAX_ROWS, 0, 1)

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
        settings.n_seq_max = settings.n_outputs_max = self.sequences + 2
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

    def _compact(self) -> None:
        """Saved state holds only the cells in use, in order, and they are restored side by side."""
        full_size = llama.llama_state_get_size(self._context)
        llama.llama_memory_seq_rm(self._memory, self._freed_cells, -1, -1)
        try:
            state = np.empty(llama.llama_state_get_size(self._context), np.uint8)
        except MemoryError as error:
            raise OutOfMemory(str(error)) from None
        address = state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
        llama.llama_state_get_data(self._context, address, state.size)
        if state.size > 0.6 * full_size:
            self._open(llama.llama_n_ctx(self._context) * 3 // 2 + MAX_ROWS)
        if not llama.llama_state_set_data(self._context, address, state.size):
            raise RuntimeError(f"llama.cpp could not restore its cache: {last_errors()}")
