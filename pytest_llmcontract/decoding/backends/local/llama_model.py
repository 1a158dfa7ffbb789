"""A GGUF model loaded by llama.cpp, and the tokenizer inside it."""

import ctypes
import os
from collections import deque
from pathlib import Path

import llama_cpp as llama

from pytest_llmcontract.models.resolve import TOOL_USE
from pytest_llmcontract.models.tokenizer import Tokenizer, Vocabulary
from pytest_llmcontract.values import UserError

_ERROR_LEVEL = 4  # GGML_LOG_LEVEL_ERROR
_errors: deque[str] = deque(maxlen=3)


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip())


def last_errors() -> str:
    return "; ".join(_errors)


class LlamaModel:
    def __init__(self, path: Path, *, on_gpu: bool, tokenizer_only: bool = False) -> None:
        llama.llama_log_set(_keep_errors, None)
        llama.llama_backend_init()
        if on_gpu and not llama.llama_supports_gpu_offload():
            raise UserError("llama.cpp found a GPU earlier in this run, but can no longer use it")
        settings = llama.llama_model_default_params()
        settings.n_gpu_layers = -1 if on_gpu else 0
        settings.vocab_only = tokenizer_only
        # Repacked weights use one kernel for groups of four rows and another for the rest.
        settings.use_extra_bufts = False
        self.handle = llama.llama_model_load_from_file(os.fsencode(path), settings)
        if not self.handle:
            raise UserError(f"llama.cpp cannot read {path}: {last_errors()}")
        self._vocab = llama.llama_model_get_vocab(self.handle)
        self.width: int = llama.llama_vocab_n_tokens(self._vocab)
        self.context_length: int = llama.llama_model_n_ctx_train(self.handle)
        self.size: int = llama.llama_model_size(self.handle)
        self.is_recurrent = bool(
            llama.llama_model_is_recurrent(self.handle) or llama.llama_model_is_hybrid(self.handle)
        )
        self.has_window = bool(llama.llama_model_n_swa(self.handle))

    def bytes_per_token(self) -> int:
        """The size of one token's keys and values, at 16 bits."""
        model = self.handle
        stated = self._metadata(f"{self._metadata('general.architecture')}.attention.key_length")
        head_size = int(stated or llama.llama_model_n_embd(model) // max(1, llama.llama_model_n_head(model)))
        return int(4 * head_size * max(1, llama.llama_model_n_head_kv(model)) * llama.llama_model_n_layer(model))

    def tokenizer(self) -> Tokenizer:
        vocab = self._vocab
        if llama.llama_vocab_type(vocab) == llama.LLAMA_VOCAB_TYPE_NONE:
            raise UserError("the GGUF file has no tokenizer")
        buffer = ctypes.create_string_buffer(4096)
        ids = range(self.width)
        tokens = [ctypes.string_at(buffer, llama.llama_token_to_piece(vocab, t, buffer, 4096, 0, True)) for t in ids]
        stop = frozenset(token for token in ids if llama.llama_vocab_is_eog(vocab, token))
        not_text = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN
        kinds = [llama.llama_vocab_get_attr(vocab, token) for token in ids]
        special = stop | {token for token in ids if kinds[token] & not_text}
        named = {"bos_token": llama.llama_vocab_bos(vocab), "eos_token": llama.llama_vocab_eos(vocab)}
        template = llama.llama_model_chat_template(self.handle, None)
        tool_template = llama.llama_model_chat_template(self.handle, TOOL_USE.encode())
        return Tokenizer(
            Vocabulary(tokens, special, stop),
            lambda text: self._encode(text, special=True),
            lambda text: self._encode(text, special=False),
            template.decode() if template else None,
            {name: tokens[token].decode() for name, token in named.items() if token >= 0},
            named["bos_token"] if llama.llama_vocab_get_add_bos(vocab) else None,
            frozenset(token for token in ids if kinds[token] & llama.LLAMA_TOKEN_ATTR_USER_DEFINED),
            tool_template.decode() if tool_template else None,
        )

    def _encode(self, text: str, *, special: bool) -> list[int]:
        data = text.encode()
        tokens = (llama.llama_token * (len(data) + 8))()
        count = llama.llama_tokenize(self._vocab, data, len(data), tokens, len(tokens), False, special)
        return list(tokens[:count])

    def _metadata(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(256)
        llama.llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer))
        return buffer.value.decode()
