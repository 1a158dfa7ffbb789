"""Measures what each request takes of the machine, in a local model's worker."""

import sys
import time
from collections.abc import Iterable

from pytest_llmcontract.support import machine
from pytest_llmcontract.values import LocalUsage


class UsageMeter:
    """Shares out the time of each step equally among the requests in flight."""

    def __init__(self, device: str, weight_bytes: int) -> None:
        self._device, self._weight_bytes = device, weight_bytes
        self._last = time.perf_counter()
        self._share = 0.0
        """What a request would have been given, had it been in flight from the start."""
        self._entered: dict[int, float] = {}

    def step(self, entered: Iterable[int], ended: Iterable[int]) -> dict[int, LocalUsage]:
        """The usage of those that ended."""
        if self._entered:
            before, self._last = self._last, time.perf_counter()
            self._share += (self._last - before) / len(self._entered)
        shares = {index: self._share - self._entered.pop(index) for index in ended}
        self._entered = dict.fromkeys(entered, self._share) | self._entered
        peak = self._peak_memory() if shares else None
        return {index: LocalUsage(seconds, self._weight_bytes, peak) for index, seconds in shares.items()}

    def _peak_memory(self) -> int | None:
        if self._device == "cpu":
            return machine.peak_memory()
        # llama.cpp does not say what it holds on a GPU.
        torch = sys.modules.get("torch") if self._device == "cuda" else None
        return sum(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count()))) if torch else None
