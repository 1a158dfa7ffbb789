"""Which checkpoints can be converted to GGUF. It is a list of what has been compared with transformers."""

from pathlib import Path

from pytest_llmcontract.models.resolve import read_json
from pytest_llmcontract.values import Json, UserError

FAMILIES = {"LlamaForCausalLM": "llama", "Qwen2ForCausalLM": "qwen2", "Qwen3ForCausalLM": "qwen3"}


def convertible_config(folder: Path) -> dict[str, Json]:
    """The checkpoint's config, with `family`, `head_dim` and `rope` worked out."""
    config = read_json(folder, "config.json")
    if not config:
        raise UserError(f"{folder} is not a checkpoint: it has no config.json")
    architecture = (config.get("architectures") or [config.get("model_type")])[0]
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope_type = rope.get("rope_type") or rope.get("type") or "default"
    family = FAMILIES.get(architecture)
    obstacles = {
        f"its architecture is {architecture}, not one of {', '.join(FAMILIES)}": family is None,
        f'it uses "{rope_type}" RoPE scaling': rope_type not in ("default", "linear")
        and (rope_type, family) != ("llama3", "llama"),
        "it uses sliding-window attention": config.get("use_sliding_window"),
        "its weights are already quantised": config.get("quantization_config"),
        f"its activation is {config.get('hidden_act')}": config.get("hidden_act", "silu") != "silu",
    }
    for obstacle, present in obstacles.items():
        if present:
            raise UserError(
                f"the checkpoint cannot be converted for llama.cpp: {obstacle}. Give a GGUF file of it, or "
                "install pytest-llmcontract[transformers] and pass --llm-backend transformers."
            )
    return config | {
        "family": family,
        "head_dim": config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"],
        "num_key_value_heads": config.get("num_key_value_heads") or config["num_attention_heads"],
        "rope": {"rope_theta": config.get("rope_theta", 10_000.0), **rope, "rope_type": rope_type},
    }
