"""Finds the devices at hand, without importing any back end."""

import ctypes
import importlib.util
import os
from functools import cache
from pathlib import Path


def device(backend: str) -> str:
    if backend == "transformers":
        return "cuda" if _ships("torch", "*torch_cuda*") and cuda_devices() else "cpu"
    if _ships("llama_cpp", "*ggml-cuda*") and cuda_devices():
        return "cuda"
    return "metal" if _ships("llama_cpp", "*ggml-metal*") else "cpu"


def _ships(package: str, library: str) -> bool:
    spec = importlib.util.find_spec(package)
    return bool(spec and spec.origin and any((Path(spec.origin).parent / "lib").glob(library)))


@cache
def cuda_devices() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


def gpu_for(process: int | None) -> int | None:
    """The GPU of an xdist worker, where there are several to share out."""
    return process % cuda_devices() if process is not None and cuda_devices() > 1 else None


def worker_environment(gpu: int | None) -> dict[str, str]:
    environment = {
        # Without this, llama.cpp's K-quant kernel changes at 8 rows, and answers change with the batch.
        "GGML_CPU_TILED_MM_FORCE": "1",
        # By default a thread spins for milliseconds at each barrier, which is ruinous when a core is shared.
        "GOMP_SPINCOUNT": os.getenv("GOMP_SPINCOUNT", "3000"),
        # Idle thread pools would spin on the cores that the model needs.
        "OPENBLAS_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    if gpu is not None:
        visible = os.getenv("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
    return environment
