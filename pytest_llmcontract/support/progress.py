"""Progress on long work: a live line on a terminal, and a rare plain one in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from pytest_llmcontract.support.text import printable

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 30.0


class Progress:
    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream
        self._meters: list[_Meter] = []

    @contextmanager
    def task(self, title: str, unit: str, total: float = 0) -> Iterator[Callable[[float, float], None]]:
        """Yields `update(done, total)`. Work that ends before the first interval shows nothing."""
        if self._stream is None:
            yield lambda done, total: None
            return
        self._meters.append(_Meter(self._stream, printable(title), unit, total))
        try:
            yield self._meters[-1].update
        finally:
            self._meters.pop().close()

    def tick(self) -> None:
        """Shows that the current task is alive, though nothing more is done."""
        for meter in self._meters[-1:]:
            meter.update(meter.done, meter.total)


class _Meter:
    def __init__(self, stream: TextIO, title: str, unit: str, total: float) -> None:
        self.done, self.total = 0.0, total
        self._stream, self._title, self._unit = stream, title, unit
        self._live = stream.isatty()
        self._started = self._shown = time.monotonic()

    def update(self, done: float, total: float) -> None:
        self.done, self.total = done, total
        now = time.monotonic()
        if now - self._shown < (_TERMINAL_SECONDS if self._live else _LOG_SECONDS):
            return
        from tqdm import tqdm

        elapsed, scaled = now - self._started, self._unit == "B"
        line = tqdm.format_meter(round(done), total, elapsed, 0, self._title, unit=self._unit, unit_scale=scaled)
        # The first line goes below pytest's own. A live one is then written over, and taken away at the end.
        self._write(("\n" if self._shown == self._started else "") + (f"\r{line}\x1b[K" if self._live else f"{line}\n"))
        self._shown = now

    def close(self) -> None:
        if self._live and self._shown != self._started:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
