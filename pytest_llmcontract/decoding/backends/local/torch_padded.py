"""Batches for any architecture, as `generate` makes them: padded on the left, with the model's own attention."""

import copy
import inspect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from pytest_llmcontract.decoding.backends.local import torch_cache
from pytest_llmcontract.decoding.backends.local.torch_support import (
    TOKENS_PER_CALL,
    TorchLogits,
    context_length,
    free_bytes,
    on_device,
)
from pytest_llmcontract.decoding.sequences import Logits
from pytest_llmcontract.models.chat import TokenizedPrompt, shared_length
from pytest_llmcontract.models.tokenizer import Tokenizer
from pytest_llmcontract.values import UserError

_DEFAULT_BATCH = {"cpu": 32, "cuda": 128}
# A call's masks, and in some architectures its scores, are as large as its tokens times their context.
_SCORES_PER_HEAD = 2**24
# The name differs between architectures, and a model ignores a wrong one without a word.
_CACHE_ARGUMENTS = ("past_key_values", "cache", "cache_params")
_NO_CACHE = "this model's architecture returns no key-value cache, which decoding needs"


@dataclass
class _Batch:
    """Sequences that share a cache, and so a call of the model."""

    rows: list[int]
    """The sequence in each row of the cache."""
    cache: Any
    width: int
    """The columns that the cache holds, padding included."""


class PaddedSequences:
    def __init__(self, network: Any, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.context_length, self.weight_bytes = context_length(network), int(network.get_memory_footprint())
        self._network = network
        self._config = network.config.get_text_config(decoder=True)
        self._parameters = inspect.signature(network.forward).parameters
        self._cache_argument = next((name for name in _CACHE_ARGUMENTS if name in self._parameters), "")
        if not self._cache_argument:
            raise UserError(_NO_CACHE)
        rope = getattr(self._config, "rope_parameters", None) or {}
        # LongRoPE (Phi-3) rotates all rows of a call another way once any is longer than this.
        long_rope = rope.get("rope_type") == "longrope"
        self._short_limit = rope["original_max_position_embeddings"] if long_rope else self.context_length
        self._recurrent_only = False
        with on_device():
            probe = _Batch([], None, 0)
            self._forward(probe, [[0]], 1)
        self._attention_only = torch_cache.holds_only_keys_and_values(probe.cache)
        self._recurrent_only = torch_cache.holds_only_states(probe.cache)
        # Any other kind of cache may hold state that depends on the padding, or that `reorder_cache` misses.
        self._one_by_one = not torch_cache.can_join(probe.cache) or "attention_mask" not in self._parameters
        self._numbers = itertools.count()
        self._tokens: dict[int, list[int]] = {}
        self._batches: list[_Batch] = []
        self._forked_from: dict[int, int] = {}
        self._prefix = _Batch([], None, 0)

    def prepare(self, prompts: Sequence[TokenizedPrompt], max_tokens: int, batch: int | None) -> int:
        self._tokens, self._batches, self._forked_from, self._prefix = {}, [], {}, _Batch([], None, 0)
        shared = min(shared_length(prompts[0].tokens, prompt.tokens[:-1]) for prompt in prompts)
        longest = max(len(prompt.tokens) for prompt in prompts)
        # A recurrent state cannot be cut at another token for each row, as keys and values can.
        if shared and len(prompts) > 1 and self._attention_only and longest <= self._short_limit:
            # Made without the config, a cache keeps what has slid out of a window too.
            self._prefix.cache = transformers.DynamicCache()
            with on_device():
                self._feed(self._prefix, [prompts[0].tokens[:shared]])
        room = free_bytes(self._network) // 3 // (self._bytes_per_token() * (longest + max_tokens))
        return max(1, batch or min(room, _DEFAULT_BATCH[self._network.device.type]))

    def _bytes_per_token(self) -> int:
        """As if every layer had full attention. If the guess is too low, the batch is halved."""
        config = self._config
        groups = getattr(config, "num_attention_heads", 1) / (getattr(config, "num_key_value_heads", None) or 1)
        width = self._network.get_input_embeddings().embedding_dim / max(1, min(groups, 4))
        return int(2 * getattr(config, "num_hidden_layers", 1) * width * self._network.dtype.itemsize)

    def start(self, prompts: Sequence[TokenizedPrompt]) -> tuple[list[int], Logits]:
        sequences = [next(self._numbers) for _ in prompts]
        with on_device():
            self._keep_rows(list(self._tokens))
            self._tokens.update(zip(sequences, (list(prompt.tokens) for prompt in prompts), strict=True))
            return sequences, self._logits(sequences, self._read(sequences))

    def extend(self, sequences: Sequence[int], tokens: Sequence[int]) -> Logits:
        with on_device():
            # As in `generate`, a sequence that outgrows the short rotation is read again from its start.
            outgrown = [sequence for sequence in sequences if len(self._tokens[sequence]) == self._short_limit]
            self._keep_rows([sequence for sequence in sequences if sequence not in outgrown])
            self._join_batches()
            for sequence, token in zip(sequences, tokens, strict=True):
                self._tokens[sequence].append(token)
            scores: dict[int, torch.Tensor] = {}
            for batch in self._batches:
                last = self._forward(batch, [self._tokens[sequence] for sequence in batch.rows], batch.width + 1)
                scores.update(zip(batch.rows, last, strict=True))
            return self._logits(sequences, scores | self._read(outgrown))

    def fork(self, sequence: int) -> int:
        twin = next(self._numbers)
        self._tokens[twin] = list(self._tokens[sequence])
        if self._one_by_one:
            batch = next(batch for batch in self._batches if batch.rows == [sequence])
            with on_device():
                self._batches.append(_Batch([twin], copy.deepcopy(batch.cache), batch.width))
        else:
            self._forked_from[twin] = self._forked_from.get(sequence, sequence)
        return twin

    def release(self, sequence: int) -> None:
        del self._tokens[sequence]

    def _logits(self, sequences: Sequence[int], scores: dict[int, torch.Tensor]) -> Logits:
        return TorchLogits(torch.stack([scores[sequence] for sequence in sequences]), self.tokenizer)

    def _is_long(self, sequence: int) -> bool:
        return len(self._tokens[sequence]) > self._short_limit

    def _read(self, sequences: Sequence[int]) -> dict[int, torch.Tensor]:
        """Puts these sequences into new batches, and returns the scores after each one's last token."""
        scores: dict[int, torch.Tensor] = {}
        for rows in self._of_like_length(sequences):
            texts = [self._tokens[sequence] for sequence in rows]
            batch = _Batch(rows, None, 0)
            if self._prefix.width and not self._is_long(rows[0]):
                paddings = [len(texts[0]) - len(text) for text in texts]
                cache = torch_cache.from_prefix(self._prefix.cache, paddings, self._network.config)
                batch = _Batch(rows, cache, self._prefix.width)
            scores.update(zip(rows, self._feed(batch, texts), strict=True))
            self._batches.append(batch)
        return scores

    def _of_like_length(self, sequences: Sequence[int]) -> Iterator[list[int]]:
        """Groups for one call each, longest first, so that a long prompt does not have many short ones padded to it."""
        budget = 4 * TOKENS_PER_CALL[self._network.device.type]
        longest_first = sorted(sequences, key=lambda sequence: -len(self._tokens[sequence]))
        for _, side in itertools.groupby(longest_first, self._is_long):
            waiting = list(side)
            while waiting:
                length = len(self._tokens[waiting[0]])
                count = 1 if self._one_by_one else max(1, budget // (length - self._prefix.width))
                yield waiting[:count]
                del waiting[:count]

    def _feed(self, batch: _Batch, texts: Sequence[Sequence[int]]) -> torch.Tensor:
        width = max(map(len, texts))
        # A recurrent layer need not take many tokens on top of a state, and LongRoPE must see the last position.
        in_parts = self._attention_only and width <= self._short_limit
        step = max(1, _SCORES_PER_HEAD // (len(texts) * width)) if in_parts else width
        while True:
            scores = self._forward(batch, texts, min(width, batch.width + step))
            if batch.width == width:
                return scores

    def _forward(self, batch: _Batch, texts: Sequence[Sequence[int]], until: int) -> torch.Tensor:
        """Runs the model on the columns that the cache lacks, up to `until`. Returns each row's last scores."""
        device = self._network.device
        width = max(until, *map(len, texts))
        paddings = [width - len(text) for text in texts]
        columns = range(batch.width, until)
        tokens = [[text[max(0, at - padding)] for at in columns] for text, padding in zip(texts, paddings, strict=True)]
        positions = torch.arange(until, device=device) - torch.tensor(paddings, device=device)[:, None]
        optional = {
            # A model with no attention at all, such as Mamba, takes a mask of only the new tokens.
            "attention_mask": (positions[:, batch.width if self._recurrent_only else 0 :] >= 0).long(),
            "position_ids": positions[:, batch.width :].clamp(min=0),
            "logits_to_keep": 1,
        }
        output = self._network(
            torch.tensor(tokens, device=device),
            use_cache=True,
            **{self._cache_argument: batch.cache},
            **{name: value for name, value in optional.items() if name in self._parameters},
        )
        caches = [value for value in output.values() if isinstance(value, transformers.Cache)]
        if not caches:
            raise UserError(_NO_CACHE)
        batch.cache, batch.width = caches[0], until
        scores: torch.Tensor = output.logits[:, -1]
        return scores

    def _keep_rows(self, sequences: Sequence[int]) -> None:
        """Applies the forks and releases since the last step, in the way that beam search does."""
        for batch in self._batches:
            row_of = {sequence: row for row, sequence in enumerate(batch.rows)}
            kept = sorted((row_of[s], each) for each in sequences if (s := self._forked_from.get(each, each)) in row_of)
            rows = [row for row, _ in kept]
            if rows and rows != list(range(len(batch.rows))):
                batch.cache.reorder_cache(torch.tensor(rows))
            batch.rows = [sequence for _, sequence in kept]
        self._batches, self._forked_from = [batch for batch in self._batches if batch.rows], {}

    def _join_batches(self) -> None:
        """Sequences that started at different times go on in one call, with no more padding than they need."""
        if self._one_by_one:
            return
        sides: dict[bool, list[_Batch]] = {}
        for batch in self._batches:
            sides.setdefault(self._is_long(batch.rows[0]), []).append(batch)
        self._batches = []
        for side in sides.values():
            width = max(len(self._tokens[sequence]) for batch in side for sequence in batch.rows)
            for batch in side:
                if batch.width != width:
                    torch_cache.resize(batch.cache, width)
            for batch in side[1:]:
                torch_cache.append_rows(side[0].cache, batch.cache)
            self._batches.append(_Batch([sequence for batch in side for sequence in batch.rows], side[0].cache, width))
