"""What both ways of running a transformers model need."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pytest_llmcontract.decoding.sequences import NOT_NUMBERS, OutOfMemory
from pytest_llmcontract.models.tokenizer import Tokenizer
from pytest_llmcontract.values import UserError


@contextmanager
def on_device() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OutOfMemory(str(error)) from None


def context_length(network: Any) -> int:
    return int(getattr(network.config.get_text_config(), "max_position_embeddings", None) or 2**20)


class TorchLogits:
    """Scores stay on the device. Masks and noise go there, and token IDs come back."""

    def __init__(self, scores: torch.Tensor, tokenizer: Tokenizer) -> None:
        self._scores = scores[:, : len(tokenizer.vocabulary.tokens)].float()
        top = self._scores.max(dim=1)
        self._greedy: list[int] = top.indices.masked_fill(top.values.isnan(), -1).tolist()

    def best(self, row: int, noise: NDArray[np.float32] | None = None, allowed: NDArray[np.bool_] | None = None) -> int:
        if self._greedy[row] < 0:
            raise UserError(NOT_NUMBERS)
        if noise is None and allowed is None:
            return self._greedy[row]
        scores = self._scores[row]
        if noise is not None:
            scores = scores + torch.from_numpy(noise).to(scores.device)
        if allowed is not None:
            scores = scores.where(torch.from_numpy(allowed).to(scores.device), -torch.inf)
        return int(scores.argmax())

    def scores(self, row: int) -> NDArray[np.float32]:
        return self._scores[row].cpu().numpy()
