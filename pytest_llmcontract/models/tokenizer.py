"""What decoding needs to know of a tokenizer, and how a checkpoint provides it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_llmcontract.models.resolve import read_json
from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.values import Json, UserError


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

    @property
    def adds_leading_space(self) -> bool:
        return self.vocabulary.tokens[self.encode_plain("a")[0]].startswith(b" ")


def checkpoint_tokenizer(folder: Path) -> Tokenizer:
    import llguidance
    import tokenizers

    if not (folder / "tokenizer.json").exists():
        raise UserError(f"the checkpoint {folder} has no tokenizer.json")
    source = read_text(folder / "tokenizer.json")
    backend = tokenizers.Tokenizer.from_str(source)
    backend.no_padding()
    backend.no_truncation()

    def encode(text: str, *, plain: bool) -> list[int]:
        backend.encode_special_tokens = plain
        return list(backend.encode(text, add_special_tokens=False).ids)

    settings = read_json(folder, "special_tokens_map.json") | read_json(folder, "tokenizer_config.json")
    spellings = {key: value.get("content") if isinstance(value, dict) else value for key, value in settings.items()}
    named = {key: value for key, value in spellings.items() if key.endswith("_token") and isinstance(value, str)}
    declared = _declared_stop_tokens(folder) | {backend.token_to_id(named.get("eos_token", ""))}
    stop = {token for token in declared if token is not None and 0 <= token < backend.get_vocab_size()}
    if not stop:
        raise UserError(f"the checkpoint {folder} names no end-of-text token")

    byte_source = llguidance.LLTokenizer(source, eos_token=min(stop), slices=[])
    tokens = [byte_source.decode_bytes([token]) for token in range(byte_source.vocab_size)]
    added = backend.get_added_tokens_decoder()
    for token, entry in added.items():
        tokens[token] = entry.content.encode()
    special = {token for token, entry in added.items() if entry.special}
    return Tokenizer(
        Vocabulary(tokens, frozenset(special | stop), frozenset(stop)),
        lambda text: encode(text, plain=False),
        lambda text: encode(text, plain=True),
        _template(folder, settings),
        named,
    )


def _declared_stop_tokens(folder: Path) -> set[Json]:
    declared = [read_json(folder, name).get("eos_token_id") for name in ("config.json", "generation_config.json")]
    return {token for entry in declared for token in (entry if isinstance(entry, list) else [entry])}


def _template(folder: Path, settings: Mapping[str, Json]) -> str | None:
    if (folder / "chat_template.jinja").exists():
        return read_text(folder / "chat_template.jinja")
    template = settings.get("chat_template") or read_json(folder, "chat_template.json").get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return str(template) if template else None
