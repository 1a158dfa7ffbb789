"""Joins and trims transformers' caches, which it offers no call for. In a cache every row ends at the last column."""

from typing import Any

import torch
import transformers
from transformers import cache_utils

# Exact types: a subclass has state that these functions would miss.
_ATTENTION = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
_RECURRENT = (
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)


def _has_only(cache: Any, kinds: tuple[type, ...]) -> bool:
    layers = (*kinds, cache_utils.DummyLayer)
    return type(cache) is transformers.DynamicCache and all(type(layer) in layers for layer in cache.layers)


def holds_only_keys_and_values(cache: Any) -> bool:
    return _has_only(cache, _ATTENTION)


def holds_only_states(cache: Any) -> bool:
    return _has_only(cache, (cache_utils.LinearAttentionLayer,))


def can_join(cache: Any) -> bool:
    return _has_only(cache, _ATTENTION + _RECURRENT)


def resize(cache: Any, width: int) -> None:
    """Adds or removes columns of padding on the left."""
    for layer in cache.layers:
        if isinstance(layer, cache_utils.DynamicLayer) and layer.is_initialized:
            kept = width
            if layer.is_sliding:
                layer.cumulative_length, kept = width, min(width, layer.sliding_window - 1)
            if more := kept - layer.keys.shape[-2]:
                layer.keys, layer.values = (
                    torch.nn.functional.pad(states, (0, 0, more, 0)) for states in (layer.keys, layer.values)
                )
        if isinstance(layer, cache_utils.LinearAttentionLayer):
            layer.cumulative_length_linear.fill_(width)


def append_rows(cache: Any, other: Any) -> None:
    """Both must have one width."""
    for layer, more in zip(cache.layers, other.layers, strict=True):
        if isinstance(layer, cache_utils.DynamicLayer) and layer.is_initialized:
            layer.keys, layer.values = torch.cat([layer.keys, more.keys]), torch.cat([layer.values, more.values])
        if isinstance(layer, cache_utils.LinearAttentionLayer):
            for ours, theirs in (
                (layer.conv_states, more.conv_states),
                (layer.recurrent_states, more.recurrent_states),
            ):
                ours.update({at: torch.cat([state, theirs[at]]) for at, state in ours.items() if state is not None})


def from_prefix(prefix: Any, paddings: list[int], config: Any) -> Any:
    """A cache as wide as `prefix`, in which each row holds its padding and then as much of the prefix as fits."""
    cache = transformers.DynamicCache(config=config)
    for index, layer in enumerate(prefix.layers):
        if isinstance(layer, cache_utils.DynamicLayer) and layer.is_initialized:
            columns = torch.arange(layer.keys.shape[-2]) - torch.tensor(paddings)[:, None]
            columns = columns.clamp(min=0).to(layer.keys.device)
            cache.update(*(states[0][:, columns].transpose(0, 1) for states in (layer.keys, layer.values)), index)
    return cache
