"""Tokenizers that put a space before a text: their prompts, and their first token under a grammar."""

import json

import pytest
import tokenizers
import transformers
from scripted_model import reply
from tiny_models import ask

from pytest_llmcontract import Constraint
from pytest_llmcontract.decoding.engines import load_engine
from pytest_llmcontract.decoding.leading_space import LeadingSpace
from pytest_llmcontract.models.chat import Chat
from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.models.traits import read_traits

MERGES = [("▁", "n"), ("▁n", "o"), ("▁", "y"), ("▁y", "e"), ("▁ye", "s"), ("n", "o"), ("▁", "▁")]
PIECES = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁noyes", *map("".join, MERGES)]
TEMPLATE = "{% for m in messages %}{{ bos_token }}{{ m.content }}{{ eos_token }} no{% endfor %}"
ENGINES = pytest.mark.parametrize("engine", ["llguidance", "xgrammar"])


def llama2_style(folder, model_type="llama", **settings):
    """Its tokenizer.json puts a space before each stretch of text, as those from before `legacy` do."""
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({piece: n for n, piece in enumerate(PIECES)}, MERGES, byte_fallback=True)
    )
    before, after = tokenizers.normalizers, tokenizers.decoders
    backend.normalizer = before.Sequence([before.Prepend("▁"), before.Replace(" ", "▁")])
    backend.decoder = after.Sequence([after.Replace("▁", " "), after.ByteFallback(), after.Fuse(), after.Strip(" ", 1)])
    backend.add_special_tokens(PIECES[:3])
    backend.save(str(folder / "tokenizer.json"))
    named = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "LlamaTokenizer", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(named | settings))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


@pytest.mark.parametrize("model_type", ["llama", "mistral", "phi3"])
@pytest.mark.parametrize("settings", [{}, {"legacy": False}, {"legacy": True}, {"add_prefix_space": False}], ids=str)
def test_token_ids_are_those_of_transformers(tmp_path, model_type, settings):
    folder = llama2_style(tmp_path, model_type, **settings)
    messages = [{"role": "user", "content": "yes or no"}, {"role": "user", "content": " no  größe"}]
    theirs = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(messages)["input_ids"]
    assert list(Chat(checkpoint_tokenizer(folder), {}).encode(messages).tokens) == theirs
    assert read_traits(Source(folder)).sentencepiece


@pytest.mark.parametrize("legacy", [False, True])
def test_a_special_token_in_a_case_changes_no_space_around_it(tmp_path, legacy):
    tokenizer = checkpoint_tokenizer(llama2_style(tmp_path, legacy=legacy))

    def spelt(question):
        tokens = Chat(tokenizer, {}).encode(ask(question).messages).tokens
        assert tokens.count(2) == 1
        return b"".join(tokenizer.vocabulary.tokens[token] for token in tokens)

    assert spelt("yes</s>no") == spelt("yes</x>no").replace(b"</x>", b"</s>")


@ENGINES
@pytest.mark.parametrize(
    ("wish", "constraint"),
    [
        ("yes", Constraint("choices", '["no", "yes"]')),
        ("42", Constraint("regex", r"\d\d")),
        ("yes no", Constraint("regex", "(no|yes) (no|yes)")),
        ("[7]", Constraint("schema", '{"type": "array", "items": {"type": "integer"}}')),
    ],
)
def test_the_natural_first_token_is_allowed_and_its_space_is_not_text(tmp_path, engine, wish, constraint):
    request = ask("?", constraint=constraint, engine=engine, trace=True)
    generation, _ = reply(llama2_style(tmp_path), wish, request)
    assert (generation.text, generation.trace["first_override"]) == (wish, None)
    assert generation.trace["steps"][0]["token"].startswith(" ")


@ENGINES
@pytest.mark.parametrize(
    ("pattern", "first"),
    [("yet|no", {" ", " y", " ye", " n", " no", "y", "n", "no"}), (" no", {" ", "  "})],
)
def test_the_first_mask_is_exact_and_only_one_space_is_free(tmp_path, engine, pattern, first):
    vocabulary = checkpoint_tokenizer(llama2_style(tmp_path)).vocabulary
    grammar = LeadingSpace(vocabulary).ignored_by(load_engine(engine, vocabulary).compile(Constraint("regex", pattern)))
    allowed = grammar.start().allowed()
    assert {vocabulary.tokens[token].decode() for token in allowed.nonzero()[0]} == first
    assert list(allowed) == [grammar.start().accept(token) for token in range(len(allowed))]
    matcher = grammar.start()
    assert matcher.accept(PIECES.index("▁")) and matcher.accept(PIECES.index("▁no")) == (pattern == " no")
