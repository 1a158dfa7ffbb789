"""The transformers back end: loads a checkpoint onto its devices, and picks the way to hold its sequences."""

from typing import Any

import torch
import transformers

from pytest_llmcontract.decoding.backends.local.torch_packed import PackedSequences, supports_packing
from pytest_llmcontract.decoding.backends.local.torch_padded import PaddedSequences
from pytest_llmcontract.decoding.backends.local.torch_support import devices_of, on_device
from pytest_llmcontract.decoding.hardware import fits_one_gpu
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.sequences import OutOfMemory, Sequences
from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.support.machine import cores
from pytest_llmcontract.support.text import clip, some
from pytest_llmcontract.support.worker import heartbeat
from pytest_llmcontract.values import UserError


def load(settings: LocalSettings) -> Sequences:
    torch.set_grad_enabled(False)
    torch.set_num_threads(cores())
    try:
        with on_device():
            network = _network(settings).eval()
        for module in network.modules():
            if isinstance(module, transformers.GradientCheckpointingLayer):
                module.register_forward_hook(lambda *_: heartbeat())
        tokenizer = checkpoint_tokenizer(settings.source.path)
        return (PackedSequences if supports_packing(network) else PaddedSequences)(network, tokenizer)
    except OutOfMemory as error:
        raise UserError(f"it does not fit in memory: {clip(str(error))}") from None


def _network(settings: LocalSettings) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(settings.source.path, trust_remote_code=False)
        # Some multimodal checkpoints have no class for text alone. Given only text, they run only their text side.
        has_text_class = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        multimodal = not has_text_class and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        loader = transformers.AutoModelForImageTextToText if multimodal else transformers.AutoModelForCausalLM
        network, report = loader.from_pretrained(
            settings.source.path,
            dtype=settings.dtype or "auto",
            device_map=_device_map(settings),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        # transformers would fill the gaps with random numbers, and only warn.
        if report["missing_keys"]:
            raise UserError(f"the checkpoint lacks {some(sorted(report['missing_keys']))}")
        # "auto" leaves what does not fit in main memory or on disk, and the report would still say cuda.
        if settings.device != "cpu" and any(device.type != "cuda" for device in devices_of(network)):
            raise OutOfMemory("the GPUs have no room for all of its layers")
        return _merged(network, settings.adapter) if settings.adapter else network
    except (OSError, ValueError) as error:
        raise UserError(clip(" ".join(str(error).split()), 400)) from None


def _device_map(settings: LocalSettings) -> str | None:
    """One GPU if the model fits, since GPUs that share a model work only in turn."""
    if settings.device == "cpu":
        return None
    if not torch.cuda.is_available():
        raise UserError("torch found a GPU earlier in this run, but can no longer use it")
    alone = torch.cuda.device_count() == 1 or fits_one_gpu(settings.weight_bytes(), torch.cuda.mem_get_info(0)[0])
    return "cuda:0" if alone else "auto"


def _merged(network: Any, adapter: Source) -> Any:
    import peft

    settings = peft.PeftConfig.from_pretrained(str(adapter.path))
    adapted = peft.get_peft_model(network, settings)
    report = adapted.load_adapter(str(adapter.path), "default")
    if report.missing_keys or report.unexpected_keys:
        raise UserError(f"the adapter does not fit the model: {some([*report.missing_keys, *report.unexpected_keys])}")
    return adapted.merge_and_unload()
