"""Keeps the GGUF files made from checkpoints, so that each is converted and quantised once."""

import ctypes
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from pytest_llmcontract.models.file_hashes import hash_files, model_home
from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.support.files import replacing
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import UserError

CONVERTER_VERSION = 1

StepCounts: TypeAlias = Iterator[tuple[int, int]]


def gguf_path(source: Source) -> Path:
    if source.is_gguf and not source.quantisation:
        return source.path
    content = hash_files(source.weights() + source.settings())[:24]
    return model_home() / "models" / f"{content}-v{CONVERTER_VERSION}-{source.quantisation or 'original'}.gguf"


class Converter:
    """`make_gguf`, in the shape that a worker process serves."""

    def __init__(self, source: Source) -> None:
        self.run = lambda: make_gguf(source)


def make_gguf(source: Source) -> StepCounts:
    """Makes `gguf_path(source)` if it is not there, yielding steps done and their total."""
    if gguf_path(source).exists():
        return
    if not source.quantisation:
        from pytest_llmcontract.models.convert import convert

        yield from _make_once(gguf_path(source), lambda scratch: convert(source, scratch))
        return
    file_type = _file_type(source.quantisation)
    original = Source(source.path)
    yield from make_gguf(original)
    yield from _make_once(gguf_path(source), lambda scratch: _quantise(gguf_path(original), scratch, file_type))


def _make_once(target: Path, write: Callable[[Path], StepCounts]) -> StepCounts:
    from filelock import FileLock, Timeout

    lock = FileLock(target.with_suffix(".lock"))
    while not lock.is_locked:
        try:
            lock.acquire(timeout=1)
        except Timeout:
            yield 0, 1
    try:
        for left_by_a_killed_run in target.parent.glob(f".{target.name}.*.tmp"):
            left_by_a_killed_run.unlink()
        if not target.exists():
            with replacing(target) as scratch:
                yield from write(scratch)
    finally:
        lock.release()


def _file_type(quantisation: str) -> int:
    import llama_cpp

    prefixes = ("LLAMA_FTYPE_MOSTLY_", "LLAMA_FTYPE_ALL_")
    types = {n.removeprefix(p): v for n, v in vars(llama_cpp).items() for p in prefixes if n.startswith(p)}
    if quantisation not in types:
        raise UserError(unknown("quantisation", quantisation, sorted(types)))
    return int(types[quantisation])


def _quantise(original: Path, target: Path, file_type: int) -> StepCounts:
    from concurrent.futures import ThreadPoolExecutor, wait

    import llama_cpp

    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = file_type
    with ThreadPoolExecutor(1) as pool:
        quantise = llama_cpp.llama_model_quantize
        job = pool.submit(quantise, os.fsencode(original), os.fsencode(target), ctypes.byref(settings))
        while wait([job], timeout=0.5).not_done:
            yield (target.stat().st_size >> 20 if target.exists() else 0), 0
    if job.result() != 0:
        raise UserError(
            f"llama.cpp could not quantise {original}. It may be quantised already, the type may need an "
            "importance matrix, or the disk may be full."
        )
