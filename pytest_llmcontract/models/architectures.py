"""Which checkpoints can be converted to GGUF. It is a list of what has been compared with transformers."""

from collections.abc import Mapping
from pathlib import Path

from pytest_llmcontract.models.resolve import read_json
from pytest_llmcontract.values import Json, UserError

# transformers' class, and llama.cpp's architecture.
FAMILIES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "llama",
    "Qwen2ForCausalLM": "qwen2",
    "Qwen3ForCausalLM": "qwen3",
    "SmolLM3ForCausalLM": "smollm3",
    "GraniteForCausalLM": "granite",
    "GraniteMoeHybridForCausalLM": "granite",
}
# What transformers takes where config.json is silent, if that is not what it takes for Llama.
_DEFAULTS: dict[str, dict[str, Json]] = {
    "MistralForCausalLM": {"sliding_window": 4096},
    "SmolLM3ForCausalLM": {"tie_word_embeddings": True, "rope_theta": 2e6},
    "GraniteMoeHybridForCausalLM": {"num_local_experts": 8, "shared_intermediate_size": 1024},
}
_USEFUL_CONTEXT = 4096


class NotConvertible(UserError):
    def __init__(self, obstacle: str) -> None:
        super().__init__(
            f"the checkpoint cannot be converted for llama.cpp: {obstacle}. Give a GGUF file of it, or "
            "install pytest-llmcontract[transformers] and pass --llm-backend transformers."
        )
        self.obstacle = obstacle


def convertible_config(folder: Path) -> dict[str, Json]:
    """The checkpoint's config, with `family`, `head_dim` and `rope` worked out."""
    config = read_json(folder, "config.json")
    if not config:
        raise UserError(f"{folder} is not a checkpoint: it has no config.json")
    architecture = (config.get("architectures") or [config.get("model_type")])[0]
    if architecture not in FAMILIES:
        raise NotConvertible(f"its architecture is {architecture}")
    config = _DEFAULTS.get(architecture, {}) | config
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope_type = rope.get("rope_type") or rope.get("type") or "default"
    config |= {
        "family": FAMILIES[architecture],
        "head_dim": config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"],
        "num_key_value_heads": config.get("num_key_value_heads") or config["num_attention_heads"],
        "rope": {"rope_theta": config.get("rope_theta", 10_000.0), **rope, "rope_type": rope_type},
    }
    for obstacle, present in _obstacles(architecture, config).items():
        if present:
            raise NotConvertible(obstacle)
    if architecture == "MistralForCausalLM":
        # llama.cpp gives this family no window. In a context no longer than the window, that makes no difference.
        config["max_position_embeddings"] = min(config["max_position_embeddings"], config["sliding_window"] or 2**31)
    if architecture == "GraniteMoeHybridForCausalLM":
        config["intermediate_size"] = config["shared_intermediate_size"]
    return config


def _obstacles(architecture: str, config: Mapping[str, Json]) -> dict[str, object]:
    rope_type = config["rope"]["rope_type"]
    obstacles: dict[str, object] = {
        f'it uses "{rope_type}" RoPE scaling': rope_type not in ("default", "linear")
        and (rope_type, config["family"]) != ("llama3", "llama"),
        "it uses sliding-window attention": config.get("use_sliding_window"),
        "its weights are already quantised": config.get("quantization_config"),
        f"its activation is {config.get('hidden_act')}": config.get("hidden_act", "silu") != "silu",
    }
    if architecture == "MistralForCausalLM" and (window := config["sliding_window"]):
        too_short = window < min(_USEFUL_CONTEXT, config["max_position_embeddings"])
        obstacles[f"it uses a sliding window of {window} tokens"] = too_short
    if architecture == "SmolLM3ForCausalLM":
        layers = range(1, config["num_hidden_layers"] + 1)
        rotates = config.get("no_rope_layers") or [n % config.get("no_rope_layer_interval", 4) for n in layers]
        # llama.cpp has this pattern built in.
        obstacles["the layers that skip RoPE are not exactly every fourth one"] = any(
            bool(rotates[n - 1]) != bool(n % 4) for n in layers
        )
        obstacles["its layers have biases"] = config.get("attention_bias") or config.get("mlp_bias")
    if architecture == "GraniteMoeHybridForCausalLM":
        obstacles |= {
            "it has Mamba layers": not set(config.get("layer_types") or ["mamba"]) <= {"attention", "full_attention"},
            "it is a mixture of experts": config["num_local_experts"],
            "it has no RoPE": config.get("position_embedding_type") != "rope",
        }
    return obstacles
