"""Small checkpoints with random weights, and ways to get answers out of any model."""

import shutil
from contextlib import closing

from pytest_llmcontract import Model, Request
from pytest_llmcontract.decoding.decoders import Decoders

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
_SIZES |= {"num_key_value_heads": 2, "max_position_embeddings": 2048, "initializer_range": 0.2}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
KINDS = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama3": ("llama", {"rope_parameters": _LLAMA3_ROPE | {"original_max_position_embeddings": 32}}),
    "llama-linear": (
        "llama",
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}, "attention_bias": True},
    ),
    "qwen2": ("qwen2", {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "sliding": ("mistral", {"sliding_window": 8}),
    "mixed": (
        "gemma3_text",
        {"sliding_window": 8, "head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]},
    ),
    "hybrid": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
}


def make_checkpoint(folder, kind, tokenizer_from, seed=0, **settings):
    import torch
    import transformers

    family, own = KINDS[kind]
    # The logits are wider than the tokenizer, as Qwen's are.
    tokens = {"vocab_size": 49152 + 64, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **_SIZES | tokens | own | settings)
    network = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for weights in network.parameters():
            if weights.ndim == 1:
                weights += 0.2 * torch.randn_like(weights)
    network.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer_from / name, folder / name)
    return folder


def ask(question, system=None, **settings):
    turns = [{"role": "system", "content": system}] * bool(system)
    return Request([*turns, {"role": "user", "content": question}], **{"max_tokens": 12} | settings)


def generate(decoder, requests):
    found = dict(decoder.generate(requests))
    return [found[index] for index in range(len(requests))]


def answers(name, requests, batch=None, **settings):
    with closing(Decoders(batch)) as decoders:
        return generate(decoders(Model(str(name), **settings)), requests)
