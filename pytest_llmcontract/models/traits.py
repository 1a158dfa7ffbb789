"""What a model's files say about how it will be decoded, read without loading it."""

from dataclasses import dataclass

from pytest_llmcontract.models.gguf_metadata import read_metadata
from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.models.thinking_format import may_think
from pytest_llmcontract.models.tokenizer import checkpoint_template, is_rebuilt, prefixes_a_space, read_pipeline
from pytest_llmcontract.values import UserError


@dataclass(frozen=True)
class Traits:
    may_think: bool = False
    sentencepiece: bool = False
    """Whether the tokenizer puts a space before a text, or has settings that override its tokenizer.json."""


def read_traits(source: Source) -> Traits:
    if source.is_gguf:
        metadata = read_metadata(source.weights()[0])
        template = metadata.get("tokenizer.chat_template")
        spaced = metadata.get("tokenizer.ggml.add_space_prefix", metadata.get("tokenizer.ggml.model") == "llama")
        return Traits(may_think(str(template or "")), bool(spaced))
    try:
        pipeline = read_pipeline(source.path)
        sentencepiece = prefixes_a_space(pipeline) or is_rebuilt(source.path, pipeline)
        return Traits(may_think(checkpoint_template(source.path) or ""), sentencepiece)
    except UserError:
        # The model will not load either, and that error names the file.
        return Traits()
