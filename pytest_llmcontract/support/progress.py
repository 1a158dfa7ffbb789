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

    @contextmanager
    def task(self, title: str, unit: str) -> Iterator[Callable[[float, float], None]]:
        """Yields `update(done, total)`. Work that ends before the first interval shows nothing."""
        stream = self._stream
        live = stream is not None and stream.isatty()
        started = shown = time.monotonic()

        def update(done: float, total: float) -> None:
            nonlocal shown
            now = time.monotonic()
            if stream is None or now - shown < (_TERMINAL_SECONDS if live else _LOG_SECONDS):
                return
            from tqdm import tqdm

            meter = tqdm.format_meter(
                done,
                total,
                now - started,
                ncols=0,
                prefix=printable(title),
                unit=unit,
                unit_scale=unit == "B",
            )
            # A live line goes below pytest's own, and is taken away again at the end.
            stream.write(("\n" if shown == started or not live else "\r") + meter + ("\x1b[K" if live else ""))
            stream.flush()
            shown = now

        try:
            yield update
        finally:
            if stream is not None and shown != started:
                stream.write("\r\x1b[K" if live else "\n")
                stream.flush()
