"""What both ways of running a transformers model need."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pytest_llmcontract.decoding.sequences import NOT_NUMBERS, Noise, OutOfMemory
from pytest_llmcontract.models.tokenizer import Tokenizer
from pytest_llmcontract.support.machine import memory
from pytest_llmcontract.values import UserError

TOKENS_PER_CALL = {"cpu": 768, "cuda": 8192}


@contextmanager
def on_device() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # On a CPU, torch raises a plain RuntimeError.
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise OutOfMemory(str(error)) from None
        raise


def devices_of(network: Any) -> set[torch.device]:
    return {weights.device for weights in network.parameters()}


def free_bytes(network: Any) -> int:
    """The room for the model's cache, which is spread over its devices as its layers are."""
    if network.device.type != "cuda":
        return int(memory() - network.get_memory_footprint()) // 2
    torch.cuda.empty_cache()
    free = [torch.cuda.mem_get_info(device)[0] for device in devices_of(network)]
    return min(free) * len(free)


def context_length(network: Any) -> int:
    return int(getattr(network.config.get_text_config(), "max_position_embeddings", None) or 2**20)


def _gumbel(noise: Noise, like: torch.Tensor) -> torch.Tensor:
    (seed,) = np.random.SeedSequence([noise.seed, noise.position]).generate_state(1, np.uint64)
    random = torch.Generator(like.device).manual_seed(int(seed))
    return torch.empty_like(like).exponential_(generator=random).clamp_(min=1e-30).log_().mul_(-noise.temperature)


def _masked(scores: torch.Tensor, allowed: NDArray[np.bool_] | None) -> torch.Tensor:
    return scores if allowed is None else scores.where(torch.from_numpy(allowed).to(scores.device), -torch.inf)


class TorchLogits:
    """Scores stay on the device. Noise is drawn there, masks go there, and token IDs come back."""

    def __init__(self, scores: torch.Tensor, tokenizer: Tokenizer) -> None:
        self._scores = scores[:, : len(tokenizer.vocabulary.tokens)].float()
        top = self._scores.max(dim=1)
        self._greedy: list[int] = top.indices.masked_fill(top.values.isnan(), -1).tolist()

    def best(self, row: int, noise: Noise | None = None, allowed: NDArray[np.bool_] | None = None) -> int:
        if self._greedy[row] < 0:
            raise UserError(NOT_NUMBERS)
        if noise is None and allowed is None:
            return self._greedy[row]
        scores = self._scores[row]
        if noise is not None:
            scores = scores + _gumbel(noise, scores)
        return int(_masked(scores, allowed).argmax())

    def logprob(self, row: int, token: int, allowed: NDArray[np.bool_] | None) -> float:
        return float(self._scores[row, token] - _masked(self._scores[row], allowed).logsumexp(0))

    def scores(self, row: int) -> NDArray[np.float32]:
        return self._scores[row].cpu().numpy()
