"""Many sequences in one row of a transformers model, with no padding and one copy of their shared prefix.

The model sees a flat list of tokens with their positions. Only attention knows whose they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from pytest_llmcontract.decoding.backends.local.torch_support import (
    TOKENS_PER_CALL,
    TorchLogits,
    context_length,
    devices_of,
    free_bytes,
    on_device,
)
from pytest_llmcontract.decoding.sequences import Logits
from pytest_llmcontract.models.chat import TokenizedPrompt, shared_length
from pytest_llmcontract.models.tokenizer import Tokenizer

# Architectures in which tokens meet only in plain or sliding-window softmax attention.
_PACKABLE = {"llama", "mistral", "qwen2", "qwen3", "gemma3_text"}
_IMPLEMENTATION = "llmcontract_packed"
_DEFAULT_BATCH = {"cpu": 128, "cuda": 512}
_SCORES_PER_HEAD = 2**22


def supports_packing(network: Any) -> bool:
    rope_type = (getattr(network.config, "rope_parameters", None) or {}).get("rope_type")
    # These two scale by the longest position in the call, which would tie a sequence to its neighbours.
    independent = rope_type not in ("dynamic", "longrope")
    return network.config.model_type in _PACKABLE and independent and len(devices_of(network)) == 1


@dataclass(frozen=True)
class _Layout:
    """Where one call's tokens go. Attention works on a grid of slots by the longest run."""

    slots: torch.Tensor
    """The slot of each row of the grid."""
    row: torch.Tensor
    column: torch.Tensor
    offset: torch.Tensor
    """Each token's place among its slot's own keys."""
    distance: torch.Tensor
    """From each cell of the grid back to each key, the prefix's first. Negative for a key in its future."""
    first_slot: int | None
    """Set where the slots are consecutive, so that their keys can be read in place."""


class PackedSequences:
    def __init__(self, network: Any, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.context_length, self.weight_bytes = context_length(network), int(network.get_memory_footprint())
        self._network = network
        self._device: torch.device = network.device
        transformers.AttentionInterface.register(_IMPLEMENTATION, self._attend)
        network.set_attn_implementation(_IMPLEMENTATION)
        config = network.config
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._shape = (config.num_hidden_layers, 2, config.num_key_value_heads, head_size)
        self._prefix = self._own = self._allocate(0, 0)
        self._slots: dict[int, int] = {}
        self._lengths: dict[int, int] = {}
        self._numbered = 0
        self._layout: _Layout
        self._masks: dict[int | None, torch.Tensor] = {}

    def _allocate(self, slots: int, length: int) -> torch.Tensor:
        layers, both, heads, size = self._shape
        return torch.zeros(layers, both, slots, heads, length, size, dtype=self._network.dtype, device=self._device)

    def prepare(self, prompts: Sequence[TokenizedPrompt], max_tokens: int, batch: int | None) -> int:
        self._slots, self._lengths = {}, {}
        self._prefix, self._own = self._allocate(1, 0), self._allocate(0, 0)
        shared = min(shared_length(prompts[0].tokens, prompt.tokens[:-1]) for prompt in prompts)
        longest = max(len(prompt.tokens) for prompt in prompts) - shared + max_tokens
        room = free_bytes(self._network) // 3 // (self._allocate(1, 1).nbytes * longest)
        if shared:
            self._start_runs([prompts[0].tokens[:shared]])
            with on_device():
                self._prefix, self._own = self._own[:, :, :1, :, :shared].clone(), self._allocate(0, 0)
            self._slots, self._lengths = {}, {}
        return max(1, batch or min(room, _DEFAULT_BATCH[self._device.type]))

    def start(self, prompts: Sequence[TokenizedPrompt]) -> tuple[list[int], Logits]:
        return self._start_runs([prompt.tokens[self._prefix.shape[4] :] for prompt in prompts])

    def _start_runs(self, runs: Sequence[Sequence[int]]) -> tuple[list[int], Logits]:
        budget = TOKENS_PER_CALL[self._device.type]
        with on_device():
            self._reserve(len(self._slots) + len(runs), max(map(len, runs)))
            sequences = [self._new_sequence(0) for _ in runs]
            longest = max(map(len, runs))
            last: dict[int, torch.Tensor] = {}
            width = max(1, min(longest, budget, _SCORES_PER_HEAD // (longest + self._prefix.shape[4])))
            rows = max(1, min(budget // width, _SCORES_PER_HEAD // (width * (longest + self._prefix.shape[4]))))
            for at in range(0, longest, width):
                pieces = [(s, run[at : at + width]) for s, run in zip(sequences, runs, strict=True) if len(run) > at]
                for first in range(0, len(pieces), rows):
                    call = dict(pieces[first : first + rows])
                    last.update(zip(call, self._forward(call), strict=True))
            return sequences, TorchLogits(torch.stack([last[sequence] for sequence in sequences]), self.tokenizer)

    def extend(self, sequences: Sequence[int], tokens: Sequence[int]) -> Logits:
        with on_device():
            self._close_gaps()
            self._reserve(len(self._slots), max(self._lengths.values()) + 1)
            order = sorted(range(len(sequences)), key=lambda index: self._slots[sequences[index]])
            scores = self._forward({sequences[index]: [tokens[index]] for index in order})
            return TorchLogits(scores[torch.tensor(order, device=self._device).argsort()], self.tokenizer)

    def fork(self, sequence: int) -> int:
        with on_device():
            self._reserve(len(self._slots) + 1, 0)
            twin = self._new_sequence(self._lengths[sequence])
            self._copy(sequence, self._slots[twin])
        return twin

    def release(self, sequence: int) -> None:
        del self._slots[sequence], self._lengths[sequence]

    def _new_sequence(self, length: int) -> int:
        self._numbered += 1
        self._slots[self._numbered] = min(set(range(len(self._slots) + 1)) - set(self._slots.values()))
        self._lengths[self._numbered] = length
        return self._numbered

    def _copy(self, sequence: int, slot: int) -> None:
        used = slice(self._lengths[sequence])
        self._own[:, :, slot, :, used] = self._own[:, :, self._slots[sequence], :, used]

    def _close_gaps(self) -> None:
        gaps = set(range(len(self._slots))) - set(self._slots.values())
        for sequence in [sequence for sequence, slot in self._slots.items() if slot >= len(self._slots)]:
            self._copy(sequence, gap := gaps.pop())
            self._slots[sequence] = gap

    def _reserve(self, slots: int, length: int) -> None:
        """Grows by halves, so that memory follows what is generated and not the cap on it."""
        _, _, had_slots, _, had_length, _ = self._own.shape
        if slots > had_slots or length > had_length:
            slots = had_slots if slots <= had_slots else slots + slots // 4
            length = had_length if length <= had_length else length + max(48, length // 2)
            grown = self._allocate(slots, length)
            grown[:, :, :had_slots, :, :had_length] = self._own
            self._own = grown

    def _forward(self, runs: dict[int, Sequence[int]]) -> torch.Tensor:
        """Appends each run to its sequence, and returns the scores after each one's last token."""
        shared = self._prefix.shape[4]
        slots = [self._slots[sequence] for sequence in runs]
        cells = [
            (row, column, self._lengths[sequence] + column, token)
            for row, (sequence, run) in enumerate(runs.items())
            for column, token in enumerate(run)
        ]
        row, column, offset, tokens = torch.tensor(cells, device=self._device).unbind(1)
        starts = torch.tensor([self._lengths[sequence] for sequence in runs], device=self._device)
        for sequence, run in runs.items():
            self._lengths[sequence] += len(run)
        grid = starts[:, None] + torch.arange(max(map(len, runs.values())), device=self._device)
        keys = torch.arange(-shared, max(self._lengths[sequence] for sequence in runs), device=self._device)
        consecutive = slots == list(range(slots[0], slots[0] + len(slots)))
        slot_index = torch.tensor(slots, device=self._device)
        self._layout = _Layout(
            slot_index, row, column, offset, grid[..., None] - keys, slots[0] if consecutive else None
        )
        self._masks = {}
        ends = torch.tensor([len(run) for run in runs.values()], device=self._device).cumsum(0) - 1
        output = self._network(tokens[None], position_ids=(offset + shared)[None], use_cache=False, logits_to_keep=ends)
        scores: torch.Tensor = output.logits[0]
        return scores

    def _mask(self, window: int | None) -> torch.Tensor:
        if window not in self._masks:
            distance = self._layout.distance
            hidden = (distance < 0) | (distance >= window) if window else distance < 0
            self._masks[window] = hidden[None, :, None]
        return self._masks[window]

    def _attend(
        self,
        module: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        *_: object,
        **options: Any,
    ) -> tuple[torch.Tensor, None]:
        layout, own, prefix = self._layout, self._own[module.layer_idx], self._prefix[module.layer_idx, :, 0]
        rows, width, length = layout.distance.shape
        heads, shared, size = prefix.shape[1:]
        own[:, layout.slots[layout.row], :, layout.offset] = torch.stack([key[0], value[0]]).permute(2, 0, 1, 3)
        mine = layout.slots if layout.first_slot is None else slice(layout.first_slot, layout.first_slot + rows)
        own_keys, own_values = own[:, mine, :, : length - shared]

        # Query heads that share a key head become more rows of one product: [key head, row, group, column, size].
        # Scores are in float32: Qwen2's run to tens of thousands, where 16 bits cannot tell them apart.
        grid = query.new_zeros(heads, rows, query.shape[1] // heads, width, size, dtype=torch.float32)
        scaled = (query[0].float() * options["scaling"]).unflatten(0, (heads, -1))
        grid[:, layout.row, :, layout.column] = scaled.permute(2, 0, 1, 3)
        together, apart = grid.flatten(1, 3), grid.flatten(2, 3).transpose(0, 1)
        to_prefix = (together @ prefix[0].float().mT).view(*grid.shape[:4], shared)
        to_own = (apart @ own_keys.float().mT).transpose(0, 1).unflatten(2, (-1, width))
        scores = torch.cat([to_prefix, to_own], dim=-1)
        scores.masked_fill_(self._mask(options.get("sliding_window")), torch.finfo(scores.dtype).min)
        weights = scores.softmax(-1).to(value.dtype)
        mixed = (weights[..., :shared].flatten(1, 3) @ prefix[1]).view(grid.shape)
        from_own = weights[..., shared:].flatten(2, 3).transpose(0, 1) @ own_values
        mixed += from_own.transpose(0, 1).unflatten(2, (-1, width))
        return mixed[:, layout.row, :, layout.column].flatten(1, 2)[None], None
