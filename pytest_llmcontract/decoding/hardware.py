"""Finds the devices at hand, without importing any back end into this process."""

import ctypes
import importlib.util
import os
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

from pytest_llmcontract.support.machine import memory
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.support.worker import Worker
from pytest_llmcontract.values import UserError

# Each back end's package, and the library that a build of it has for each kind of GPU.
_BUILDS = {
    "transformers": ("torch", {"cuda": "*torch_cuda*", "rocm": "*torch_hip*"}),
    "llama.cpp": (
        "llama_cpp",
        {
            "cuda": "*ggml-cuda*",
            "metal": "*ggml-metal*",
            "rocm": "*ggml-hip*",
            "sycl": "*ggml-sycl*",
            "vulkan": "*ggml-vulkan*",
        },
    ),
}
_DRIVER = "libcuda.so.1"
_PROBE_SECONDS = 300


def device(backend: str) -> str:
    """Where the back end will run. A build for a GPU is not enough: the driver may be too old for it."""
    built_for = _built_for(backend)
    return built_for if built_for and _gpu_fault(backend) is None else "cpu"


def unused_gpu(backend: str) -> str | None:
    """A note for the report, if the back end runs on the CPU beside an NVIDIA GPU."""
    if not cuda_devices() or device(backend) != "cpu":
        return None
    cause = _gpu_fault(backend) if _built_for(backend) else f"{_BUILDS[backend][0]} was built without CUDA"
    return f"a CUDA GPU is present, but {backend} ran on the CPU: {cause}"


def _built_for(backend: str) -> str | None:
    package, libraries = _BUILDS[backend]
    kinds = (kind for kind, library in libraries.items() if _ships(package, library))
    return next((kind for kind in kinds if kind != "cuda" or cuda_devices()), None)


def _ships(package: str, library: str) -> bool:
    spec = importlib.util.find_spec(package)
    return bool(spec and spec.origin and any((Path(spec.origin).parent / "lib").glob(library)))


@cache
def cuda_devices() -> int:
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return 0
    count = ctypes.c_int()
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


@cache
def _gpu_fault(backend: str) -> str | None:
    """Why the back end cannot use the GPU that it was built for. None if it can."""
    with closing(Worker(f"{__name__}:_Probe")) as worker:
        try:
            list(worker.stream("use_gpu", backend, idle_timeout=_PROBE_SECONDS))
        except UserError as error:
            return clip(str(error), 300)
    return None


class _Probe:
    def use_gpu(self, backend: str) -> Iterator[None]:
        if backend == "transformers":
            import torch

            # A kernel has to run: a build may see a GPU, and have no code for its generation.
            torch.ones(1, device="cuda").add_(1).item()
        else:
            import llama_cpp

            llama_cpp.llama_backend_init()
            if not llama_cpp.llama_supports_gpu_offload():
                raise UserError("it finds no GPU that this build of it can use")
        yield None


def device_memory(kind: str, gpus: int = 1) -> int:
    """The bytes that this many devices of a kind hold. Main memory stands in for a GPU that is not NVIDIA's."""
    if kind != "cuda":
        return memory()
    driver, handle, size = ctypes.CDLL(_DRIVER), ctypes.c_int(), ctypes.c_size_t()
    driver.cuDeviceGet(ctypes.byref(handle), 0)
    driver.cuDeviceTotalMem_v2(ctypes.byref(size), handle)
    return size.value * gpus


def fits_one_gpu(weights: int, gpu_memory: int) -> bool:
    """With a quarter left for the cache."""
    return weights <= gpu_memory * 3 // 4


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
