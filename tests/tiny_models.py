"""Small checkpoints with random weights, and ways to get answers out of any model."""

import copy
import json
import shutil
from contextlib import closing

from pytest_llmcontract import Model, Request
from pytest_llmcontract.decoding import events, hardware
from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.model_worker import ModelWorker
from pytest_llmcontract.models.resolve import Source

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
_MIXED = {"sliding_window": 8, "head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]}
_GRANITE = {"attention_multiplier": 0.1, "embedding_multiplier": 3.0, "residual_multiplier": 0.4, "logits_scaling": 2.0}
_GRANITE_4 = _GRANITE | {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 96}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_state": 8, "mamba_chunk_size": 16}
_LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
_MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2], "partial_rotary_factor": 1.0}
_LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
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
    "mixed": ("gemma3_text", _MIXED),
    "hybrid": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 32}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "granite3": ("granite", _GRANITE),
    "granite4": (
        "granitemoehybrid",
        _GRANITE_4 | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"},
    ),
    "granite4-mamba": ("granitemoehybrid", _GRANITE_4 | _MAMBA | {"layer_types": ["mamba", "attention"]}),
    "mamba": ("mamba", {"tie_word_embeddings": False}),
    "own-cache": ("minimax", {"num_local_experts": 2, "head_dim": 16, "block_size": 16}),
    "olmo2": ("olmo2", {}),
    "gemma3": ("gemma3_text", _MIXED),
    "gemma4": (
        "gemma4_text",
        _MIXED
        | {"num_hidden_layers": 4, "layer_types": _MIXED["layer_types"] * 2, "num_kv_shared_layers": 2}
        | {
            "tie_word_embeddings": False,
            "global_head_dim": 32,
            "hidden_size_per_layer_input": 8,
            "vocab_size_per_layer_input": 512,
        },
    ),
    "qwen3.5": (
        "qwen3_5_text",
        _LINEAR | {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"], "rope_parameters": _MROPE},
    ),
    "qwen3-moe": ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}),
    "gpt-oss": ("gpt_oss", _MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    # Prompts of the tests lie on both sides of where its rotation changes.
    "phi3": ("phi3", {"original_max_position_embeddings": 64, "rope_parameters": _LONG_ROPE}),
    "mistral3": ("mistral", {"sliding_window": None, "head_dim": 16}),
    "qwen3-vl": ("qwen3_vl_text", {"head_dim": 16, "rope_parameters": _MROPE}),
}
_EYES = {"hidden_size": 16, "intermediate_size": 16}
# The family of the whole checkpoint, and its vision settings, where the above is only its text side.
_MULTIMODAL = {
    "gemma3": ("gemma3", _EYES | {"num_hidden_layers": 1, "num_attention_heads": 2}),
    "mistral3": ("mistral3", _EYES | {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2}),
    "qwen3-vl": (
        "qwen3_vl",
        _EYES | {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "deepstack_visual_indexes": []},
    ),
}

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
SMALL_VOCABULARY = 300


def small_tokenizer(folder, template=None, special=(), added=(), stops=(), words=()):
    """One token for each byte, and SmolLM2's three control tokens. It loads far faster than a real one.

    `stops` are more special tokens, which end a reply. `words` are ordinary tokens that no text is encoded to.
    """
    import tokenizers

    controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    pieces = [*controls, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    as_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces += [as_bytes.pre_tokenize_str(word)[0][0] for word in words]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({piece: n for n, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens([*controls, *special, *stops])
    backend.add_tokens(list(added))
    folder.mkdir(exist_ok=True)
    backend.save(str(folder / "tokenizer.json"))
    template = template or TURNS + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>", "chat_template": template}))
    if stops:
        ends = {"eos_token_id": list(map(backend.token_to_id, stops))}
        (folder / "generation_config.json").write_text(json.dumps(ends))
    return folder


def small_checkpoint(folder, kind, **settings):
    """A checkpoint with `small_tokenizer`."""
    return make_checkpoint(folder, kind, small_tokenizer(folder / "tokenizer"), vocab_size=SMALL_VOCABULARY, **settings)


def make_checkpoint(folder, kind, tokenizer_from, seed=0, **settings):
    import torch
    import transformers

    family, own = KINDS[kind]
    # The logits are wider than the tokenizer, as Qwen's are.
    tokens = {"vocab_size": 49152 + 64, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(_SIZES | tokens | own | settings))
    if kind in _MULTIMODAL:
        whole, vision = _MULTIMODAL[kind]
        config = transformers.AutoConfig.for_model(whole, text_config=config.to_dict(), vision_config=dict(vision))
        config.tie_word_embeddings = config.text_config.tie_word_embeddings = False
        network = transformers.AutoModelForImageTextToText.from_config(config)
    else:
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


def on_transformers(folder, adapter=None, dtype="float32"):
    """What a worker process would hold, in this process. It is on CUDA where there is one."""
    settings = LocalSettings(Source(folder), adapter and Source(adapter), dtype, device=hardware.device("transformers"))
    return ModelWorker("pytest_llmcontract.decoding.backends.local.transformers:load", settings)


def generate_here(worker, requests, batch=None):
    steps = [event for event in worker.generate(dict(enumerate(requests)), batch) if isinstance(event, events.Step)]
    ended = {index: generation for step in steps for index, generation in step.ended.items()}
    return [ended[index] for index in range(len(requests))]
