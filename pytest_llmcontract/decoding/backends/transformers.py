"""The transformers back end: loads a checkpoint, and picks the way to hold its sequences."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from pytest_llmcontract.decoding.backends.torch_packed import PackedSequences, supports_packing
from pytest_llmcontract.decoding.backends.torch_support import TorchLogits, context_length, on_device
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.sequences import Logits, Sequences
from pytest_llmcontract.models.chat import TokenizedPrompt
from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.models.tokenizer import Tokenizer, checkpoint_tokenizer
from pytest_llmcontract.support.machine import cores
from pytest_llmcontract.support.text import clip, some
from pytest_llmcontract.values import UserError


def load(settings: LocalSettings) -> Sequences:
    source, adapter = settings.source, settings.adapter
    torch.set_grad_enabled(False)
    torch.set_num_threads(cores())
    try:
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            source.path,
            dtype=settings.dtype or "auto",
            device_map="cuda" if torch.cuda.is_available() else None,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        # transformers would fill the gaps with random numbers, and only warn.
        if report["missing_keys"]:
            raise UserError(f"the checkpoint lacks {some(sorted(report['missing_keys']))}")
        if adapter:
            network = _merged(network, adapter)
    except (OSError, ValueError) as error:
        raise UserError(clip(" ".join(str(error).split()), 400)) from None
    tokenizer = checkpoint_tokenizer(source.path)
    network.eval()
    return PackedSequences(network, tokenizer) if supports_packing(network) else SeparateSequences(network, tokenizer)


def _merged(network: Any, adapter: Source) -> Any:
    import peft

    settings = peft.PeftConfig.from_pretrained(str(adapter.path))
    adapted = peft.get_peft_model(network, settings)
    report = adapted.load_adapter(str(adapter.path), "default")
    if report.missing_keys or report.unexpected_keys:
        raise UserError(f"the adapter does not fit the model: {some([*report.missing_keys, *report.unexpected_keys])}")
    return adapted.merge_and_unload()


class SeparateSequences:
    """For any architecture: each sequence has the model's own kind of cache, and a call to itself."""

    def __init__(self, network: Any, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.context_length = context_length(network)
        self._network = network
        self._caches: dict[int, Any] = {}
        self._numbers = itertools.count()

    def prepare(self, prompts: Sequence[TokenizedPrompt], max_tokens: int, batch: int | None) -> int:
        self._caches.clear()
        return batch or 4

    def start(self, prompts: Sequence[TokenizedPrompt]) -> tuple[list[int], Logits]:
        sequences = [next(self._numbers) for _ in prompts]
        return sequences, self._feed(sequences, [prompt.tokens for prompt in prompts])

    def extend(self, sequences: Sequence[int], tokens: Sequence[int]) -> Logits:
        return self._feed(sequences, [[token] for token in tokens])

    def fork(self, sequence: int) -> int:
        twin = next(self._numbers)
        with on_device():
            self._caches[twin] = copy.deepcopy(self._caches[sequence])
        return twin

    def release(self, sequence: int) -> None:
        del self._caches[sequence]

    def _feed(self, sequences: Sequence[int], runs: Sequence[Sequence[int]]) -> Logits:
        rows = []
        with on_device():
            for sequence, run in zip(sequences, runs, strict=True):
                tokens = torch.tensor([run], device=self._network.device)
                output = self._network(tokens, **self._caches.get(sequence, {}), use_cache=True, logits_to_keep=1)
                # The name of the cache argument differs between architectures and releases.
                self._caches[sequence] = {k: v for k, v in output.items() if isinstance(v, transformers.Cache)}
                if not self._caches[sequence]:
                    raise UserError("this architecture returns no cache, so it cannot be decoded")
                rows.append(output.logits[0, -1])
            return TorchLogits(torch.stack(rows), self.tokenizer)
