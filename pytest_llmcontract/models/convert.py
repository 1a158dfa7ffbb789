"""Writes a safetensors checkpoint as a GGUF file, at its own precision and without torch."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import gguf
import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.models.architectures import convertible_config
from pytest_llmcontract.models.resolve import Source, read_json
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.values import Json, Place, UserError

# NumPy has no bfloat16, so those tensors travel as their bits.
_STORAGE = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}
_FILE_TYPES = {"F32": "ALL_F32", "F16": "MOSTLY_F16", "BF16": "MOSTLY_BF16"}
_ROTATES_PAIRS = {"llama", "granite", "smollm3"}

_Stored: TypeAlias = tuple[str, NDArray[np.generic], str]
"""A tensor of a checkpoint: its name, data and precision."""


@dataclass(frozen=True)
class _Tensor:
    data: NDArray[np.generic]
    precision: str
    rotary_heads: int = 0
    """For Q and K in some families: llama.cpp rotates neighbouring pairs, where transformers rotates halves."""

    @property
    def written_precision(self) -> str:
        return self.precision if self.data.ndim > 1 else "F32"

    def written(self) -> NDArray[np.generic]:
        data = self.data
        if self.rotary_heads:
            data = data.reshape(self.rotary_heads, 2, -1, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        if self.written_precision == self.precision:
            return data
        if self.precision == "BF16":
            return np.left_shift(data.astype(np.uint32), 16).view(np.float32)
        return data.astype(np.float32)


def convert(source: Source, target: Path) -> Iterator[tuple[int, int]]:
    """Yields the tensors written so far, and their total."""
    config = convertible_config(source.path)
    tensors = _tensors(source, config)
    writer = gguf.GGUFWriter(target, config["family"])
    _describe_network(writer, config)
    writer.add_file_type(gguf.LlamaFileType[_FILE_TYPES[tensors["token_embd.weight"].precision]])
    _describe_tokenizer(writer, source.path, config["vocab_size"])
    for name, tensor in tensors.items():
        storage = np.dtype(_STORAGE[tensor.written_precision])
        size = tensor.data.size * storage.itemsize
        kind = getattr(gguf.GGMLQuantizationType, tensor.written_precision)
        writer.add_tensor_info(name, tensor.data.shape, storage, size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for done, tensor in enumerate(tensors.values(), 1):
        writer.write_tensor_data(tensor.written())
        yield done, len(tensors)
    writer.close()


def _tensors(source: Source, config: Mapping[str, Json]) -> dict[str, _Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config["family"].upper()], config["num_hidden_layers"])
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    tensors = {}
    for file in source.weights():
        for theirs, data, precision in _as_in_llama(_read_safetensors(file)):
            if theirs.endswith(".inv_freq"):
                continue
            ours = names.get_name(theirs, try_suffixes=(".weight", ".bias"))
            if ours is None:
                raise Place(file).error(f"cannot convert the unknown tensor {theirs}")
            rotary_heads = heads.get(ours.split(".")[-2], 0) if config["family"] in _ROTATES_PAIRS else 0
            tensors[ours] = _Tensor(data, precision, rotary_heads)
    # llama.cpp takes the embeddings as the head whenever there is no head, which is right only if tied.
    if "output.weight" not in tensors and not config.get("tie_word_embeddings"):
        raise UserError(f"the checkpoint {source.path} has no lm_head, and its embeddings are not tied")
    if config["rope"]["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = _Tensor(_llama3_rope_factors(config["rope"], config["head_dim"]), "F32")
    return tensors


def _as_in_llama(stored: Iterator[_Stored]) -> Iterator[_Stored]:
    """Granite 4 has other names for its feed-forward layers, and keeps two of their matrices as one."""
    for name, data, precision in stored:
        if "shared_mlp.input_linear" in name:
            for part, half in zip(("mlp.gate_proj", "mlp.up_proj"), np.split(data, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", part), half, precision
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), data, precision


def _read_safetensors(file: Path) -> Iterator[_Stored]:
    try:
        content = np.memmap(file, np.uint8, "r")
        body = 8 + int.from_bytes(content[:8].tobytes(), "little")
        for name, entry in json.loads(content[8 : min(body, 2**27)].tobytes()).items():
            if name == "__metadata__":
                continue
            if entry["dtype"] not in _STORAGE:
                raise Place(file).error(f"cannot convert {name}, whose type is {entry['dtype']}")
            start, end = entry["data_offsets"]
            data = content[body + start : body + end].view(_STORAGE[entry["dtype"]])
            yield name, data.reshape(entry["shape"]), entry["dtype"]
    except ValueError:
        raise Place(file).error("the safetensors file is damaged or cut off") from None


def _llama3_rope_factors(rope: Mapping[str, Json], head_dim: int) -> NDArray[np.float32]:
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    turns = rope["original_max_position_embeddings"] / wavelengths
    unscaled = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (unscaled + (1 - unscaled) / rope["factor"]), np.float32)


def _describe_network(writer: gguf.GGUFWriter, config: Mapping[str, Json]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(config["rope"]["rope_theta"])
    if config["rope"]["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config["rope"]["factor"])
    if config["family"] == "granite":
        writer.add_attention_scale(config.get("attention_multiplier", 1.0))
        writer.add_embedding_scale(config.get("embedding_multiplier", 1.0))
        writer.add_residual_scale(config.get("residual_multiplier", 1.0))
        writer.add_logit_scale(config.get("logits_scaling", 1.0))


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, width: int) -> None:
    """Makes the file usable alone where it can. Decoding a checkpoint uses its tokenizer.json anyway."""
    settings = read_json(folder, "tokenizer.json")
    pre_tokenizer = _pre_tokenizer_name(settings)
    if pre_tokenizer is None:
        writer.add_tokenizer_model("none")
        return
    tokenizer = checkpoint_tokenizer(folder)
    entries = {index: (text, gguf.TokenType.NORMAL) for text, index in settings["model"]["vocab"].items()}
    for added in settings["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = (added["content"], kind)
    table = [entries.get(index, (f"[PAD{index}]", gguf.TokenType.UNUSED)) for index in range(width)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([text for text, _ in table])
    writer.add_token_types([kind for _, kind in table])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in settings["model"]["merges"]])
    writer.add_add_bos_token(False)
    named = {name: tokenizer.encode(text)[0] for name, text in tokenizer.named_tokens.items() if text}
    if "bos_token" in named:
        writer.add_bos_token_id(named["bos_token"])
    stop = sorted(tokenizer.vocabulary.stop, key=lambda token: token != named.get("eos_token"))
    for add, token in zip(
        (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id), stop, strict=False
    ):
        add(token)
    if tokenizer.template:
        writer.add_chat_template(tokenizer.template)


def _pre_tokenizer_name(settings: Mapping[str, Json]) -> str | None:
    """llama.cpp's name for the way that text is split before merging, if it is one that we know."""
    declared = settings.get("pre_tokenizer") or {}
    steps = declared.get("pretokenizers", [declared])
    kinds = [step.get("type") for step in steps]
    if settings.get("model", {}).get("type") != "BPE" or not settings["model"].get("merges"):
        return None
    if kinds == ["Digits", "ByteLevel"] and steps[0]["individual_digits"]:
        return "smollm"
    if kinds == ["Split", "ByteLevel"]:
        words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
        rest = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        return {words + rest: "qwen2", words + "{1,3}" + rest: "llama-bpe"}.get(steps[0]["pattern"].get("Regex"))
    return "gpt-2" if kinds == ["ByteLevel"] and not steps[0].get("add_prefix_space") else None
