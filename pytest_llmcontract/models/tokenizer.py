"""What decoding needs to know of a tokenizer, and how a checkpoint provides it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_llmcontract.models.file_hashes import hash_files, model_home
from pytest_llmcontract.models.resolve import TOOL_TEMPLATE_FILE, TOOL_USE, read_json
from pytest_llmcontract.support.file_store import FileStore
from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.support.machine import package_version
from pytest_llmcontract.values import Json, UserError

_STAGES = ("normalizer", "pre_tokenizer")


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[bytes]
    """Each token's bytes. A model's logits may be wider; the extra IDs are never picked."""
    special: frozenset[int]
    stop: frozenset[int]


@dataclass(frozen=True)
class Tokenizer:
    vocabulary: Vocabulary
    encode: Callable[[str], list[int]]
    """Reads the spellings of special tokens as those tokens, and adds none."""
    encode_plain: Callable[[str], list[int]]
    """Reads everything as text."""
    template: str | None
    named_tokens: Mapping[str, str]
    """`bos_token` and its kin, as a chat template uses them."""
    leading_token: int | None = None
    """A token that must open each prompt, whether or not the template writes it."""
    added: frozenset[int] = frozenset()
    """Tokens that are found by their spelling even in plain text."""
    tool_template: str | None = None
    """A separate template for prompts with tools, where the model has one."""

    @cached_property
    def adds_leading_space(self) -> bool:
        """SentencePiece puts a space before a text, and takes it off again when decoding."""
        return self.vocabulary.tokens[self.encode_plain("a")[0]].startswith(b" ")

    def encode_inside(self, text: str, *, plain: bool = False) -> list[int]:
        """For text that goes on from other text, and so gets no leading space."""
        encode = self.encode_plain if plain else self.encode
        if self.adds_leading_space:
            line_break, tokens = encode("\n"), encode("\n" + text)
            if tokens[: len(line_break)] == line_break:
                return tokens[len(line_break) :]
        return encode(text)


def checkpoint_tokenizer(folder: Path) -> Tokenizer:
    import tokenizers

    if not (folder / "tokenizer.json").exists():
        raise UserError(f"the checkpoint {folder} has no tokenizer.json")
    source = read_text(folder / "tokenizer.json")
    backend = tokenizers.Tokenizer.from_str(source)
    backend.no_padding()
    backend.no_truncation()
    settings = _settings(folder)
    if is_rebuilt(folder, read_pipeline(folder)):
        scheme = "always" if settings.get("legacy") else "first"
        backend.normalizer = None
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(
            prepend_scheme="never" if settings.get("add_prefix_space") is False else scheme, split=False
        )

    def encode(text: str, *, plain: bool) -> list[int]:
        backend.encode_special_tokens = plain
        return list(backend.encode(text, add_special_tokens=False).ids)

    spellings = {key: value.get("content") if isinstance(value, dict) else value for key, value in settings.items()}
    named = {key: value for key, value in spellings.items() if key.endswith("_token") and isinstance(value, str)}
    declared = _declared_stop_tokens(folder) | {backend.token_to_id(named.get("eos_token", ""))}
    stop = {token for token in declared if token is not None and 0 <= token < backend.get_vocab_size()}
    if not stop:
        raise UserError(f"the checkpoint {folder} names no end-of-text token")

    texts = _remembered(folder, ["tokens", package_version("llguidance")], lambda: _token_texts(source, min(stop)))
    tokens = [text.encode("latin-1") for text in texts]
    added = backend.get_added_tokens_decoder()
    for token, entry in added.items():
        tokens[token] = entry.content.encode()
    special = {token for token, entry in added.items() if entry.special}
    return Tokenizer(
        Vocabulary(tokens, frozenset(special | stop), frozenset(stop)),
        lambda text: encode(text, plain=False),
        lambda text: encode(text, plain=True),
        checkpoint_template(folder),
        named,
        added=frozenset(added.keys() - special),
        tool_template=checkpoint_template(folder, TOOL_USE),
    )


def _token_texts(source: str, stop: int) -> list[str]:
    """Each token's bytes, as Latin-1 so that JSON can hold them."""
    import llguidance

    tokenizer = llguidance.LLTokenizer(source, eos_token=stop, slices=[])
    return [tokenizer.decode_bytes([token]).decode("latin-1") for token in range(tokenizer.vocab_size)]


def read_pipeline(folder: Path) -> dict[str, Json]:
    """The steps of tokenizer.json that come before its vocabulary."""

    def read() -> Json:
        whole = read_json(folder, "tokenizer.json")
        return {stage: whole.get(stage) for stage in _STAGES}

    return dict(_remembered(folder, _STAGES, read))


def _remembered(folder: Path, name: Json, derive: Callable[[], Json]) -> Json:
    """Reading a tokenizer.json can take longer than decoding one new case."""
    store = FileStore(model_home() / "tokenizers", hash_files([folder / "tokenizer.json"]))
    if (content := store.get(name)) is None:
        store.put(name, content := json.dumps(derive()).encode())
    return json.loads(content)


def is_rebuilt(folder: Path, pipeline: Mapping[str, Json]) -> bool:
    """Whether `legacy` and `add_prefix_space` decide where spaces go, whatever tokenizer.json says.

    That is so for transformers' LlamaTokenizer. For Mistral and Phi-3 it reads tokenizer.json as it is.
    """
    return bool(
        "▁" in json.dumps(list(map(pipeline.get, _STAGES)), ensure_ascii=False)
        and str(_settings(folder).get("tokenizer_class")).removesuffix("Fast") == "LlamaTokenizer"
        and read_json(folder, "config.json").get("model_type") == "llama"
    )


def prefixes_a_space(pipeline: Mapping[str, Json]) -> bool:
    """`Tokenizer.adds_leading_space`, from the content of a tokenizer.json."""

    def prefixes(step: Json) -> bool:
        if step.get("type") == "Sequence":
            return any(map(prefixes, step.get("normalizers") or step.get("pretokenizers") or []))
        if step.get("type") == "Metaspace":
            return bool(step.get("prepend_scheme") != "never")
        return step.get("type") == "Prepend" or bool(step.get("add_prefix_space"))

    return any(prefixes(pipeline.get(stage) or {}) for stage in _STAGES)


def _settings(folder: Path) -> dict[str, Json]:
    return read_json(folder, "special_tokens_map.json") | read_json(folder, "tokenizer_config.json")


def _declared_stop_tokens(folder: Path) -> set[Json]:
    config = read_json(folder, "config.json")
    places = [config, config.get("text_config") or {}, read_json(folder, "generation_config.json")]
    declared = [place.get("eos_token_id") for place in places]
    return {token for entry in declared for token in (entry if isinstance(entry, list) else [entry])}


def checkpoint_template(folder: Path, name: str = "default") -> str | None:
    file = folder / (TOOL_TEMPLATE_FILE if name == TOOL_USE else "chat_template.jinja")
    if file.exists():
        return read_text(file)
    template = _settings(folder).get("chat_template") or read_json(folder, "chat_template.json").get("chat_template")
    named = (
        {each["name"]: each["template"] for each in template} if isinstance(template, list) else {"default": template}
    )
    return str(named[name]) if named.get(name) else None
