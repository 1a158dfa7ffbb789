"""What the token loop needs of a loaded model. Each local back end offers just this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from pytest_llmcontract.models.chat import TokenizedPrompt
    from pytest_llmcontract.models.tokenizer import Tokenizer


NOT_NUMBERS = "the model's logits are not numbers (NaN)"


class OutOfMemory(Exception):
    """The device cannot hold this many sequences. They are all lost; a smaller batch may fit."""


@dataclass(frozen=True)
class Noise:
    """Names one draw of Gumbel noise, which each back end makes where its scores are.

    The best noisy token is a fair sample, with or without a mask, so arms agree where they can.
    """

    temperature: float
    seed: int
    position: int


class Logits(Protocol):
    """Next-token scores, a row for each sequence of a step. They last until the next step."""

    def best(self, row: int, noise: Noise | None = None, allowed: "NDArray[np.bool_] | None" = None) -> int:
        """The allowed token with the highest score plus noise."""

    def logprob(self, row: int, token: int, allowed: "NDArray[np.bool_] | None") -> float:
        """The token's log-probability among those allowed, with no temperature."""

    def scores(self, row: int) -> "NDArray[np.float32]": ...


class Sequences(Protocol):
    """A loaded model and the token sequences that it has in flight. Each is known by a number."""

    tokenizer: "Tokenizer"
    context_length: int
    weight_bytes: int

    def prepare(self, prompts: "Sequence[TokenizedPrompt]", max_tokens: int, batch: int | None) -> int:
        """Drops every sequence, makes room for these prompts, and says how many may be in flight.

        It raises OutOfMemory only if there is no room for even one.
        """

    def start(self, prompts: "Sequence[TokenizedPrompt]") -> tuple[list[int], Logits]: ...

    def extend(self, sequences: Sequence[int], tokens: Sequence[int]) -> Logits: ...

    def fork(self, sequence: int) -> int: ...

    def release(self, sequence: int) -> None: ...
