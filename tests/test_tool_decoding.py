"""Local models with tools: what the grammar allows, under each engine, and what real weights make of it."""

import dataclasses
import json
import random
from contextlib import closing

import numpy as np
import pytest
from projects import closed
from scripted_model import reply
from tiny_models import (
    SMOL,
    answers,
    ask,
    generate,
    generate_here,
    make_checkpoint,
    on_transformers,
    small_checkpoint,
    small_tokenizer,
)
from tool_templates import DIM, DIM_DEN, NESTED_TAGS, NOTE, SCHEMAS, STYLES, THINKS, asking, earlier

from pytest_llmcontract import Constraint, Model
from pytest_llmcontract.decoding.backends.local import decoder as local
from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.decoding.engines import load_engine
from pytest_llmcontract.decoding.tools.grammar import ToolCompiler
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.models.chat import Chat
from pytest_llmcontract.models.gguf_store import gguf_path
from pytest_llmcontract.models.resolve import TOOL_TEMPLATE_FILE, Source, resolve
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.models.tools.parser import read_calls
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.values import UserError

GRANITE = "ibm-granite/granite-4.0-350m"
ENGINES = ["llguidance", "xgrammar"]
DEN = {"name": "dim", "arguments": {"room": "den", "level": 7}}
FINAL = "<|channel|>final<|message|>"
# Tokens that reach across the parts of a call, as those of real vocabularies do.
WORDS = [
    '{"',
    '": "',
    '", "',
    '"}}\n',
    '":',
    "}}",
    "}]",
    ">\n",
    "\n</",
    'den"',
    "den",
    "dim",
    "ab",
    "a\n",
    "a<",
    "é",
    "12",
]
WORDS += ['a"', "',", "')", "\\n", "</parameter>", "parameter", "true", "7}", "room", " the"]


@pytest.fixture
def answer(tmp_path):
    def run(style, wish, engine="llguidance", **settings):
        return reply(STYLES.get(style, style).folder(tmp_path), wish, asking(engine=engine, **settings))[0]

    return run


def valid_calls(generation, schemas=SCHEMAS):
    assert (generation.error, generation.unreadable, generation.truncated) == (None, None, False), generation
    return all_valid(json.loads(generation.calls), schemas)


def all_valid(calls, schemas):
    for call in calls:
        assert Validator(schemas[call["name"]]).problem(call["arguments"]) is None, call
    return calls


def compiled(folder, engine, schemas=SCHEMAS, choice="required", whitespace="spaced"):
    tokenizer = checkpoint_tokenizer(folder)
    form, vocabulary = Chat(tokenizer, {}).tool_format("m"), tokenizer.vocabulary
    compiler = ToolCompiler(form, vocabulary, engine, load_engine(engine, vocabulary).compile)
    return (
        compiler.compile(Constraint("tools", json.dumps(schemas), whitespace), choice, parallel=True),
        form,
        tokenizer,
    )


@pytest.mark.parametrize("engine", [*ENGINES, None])
@pytest.mark.parametrize("style", STYLES)
def test_the_model_is_free_to_call_or_to_answer_in_words(answer, style, engine):
    call, words = STYLES[style].reply, FINAL * (style == "channels") + "Is 1 < 2? {Yes}, [dim] as I am."
    called, spoke = answer(style, call, engine), answer(style, words, engine)
    assert (called.text, valid_calls(called)) == (call, [DEN])
    assert (spoke.text, spoke.calls) == (words, "[]")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("right", "wrong"), [("dim", "dam"), ("den", "attic"), ("7", "70")])
def test_a_call_that_has_begun_keeps_to_a_name_and_its_schema(answer, style, engine, right, wrong):
    wish = STYLES[style].reply.replace(right, wrong)
    assert wrong in answer(style, wish, None).calls
    assert valid_calls(answer(style, wish, engine, schemas={"dim": DIM}, parallel=False))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("style", STYLES)
def test_whatever_the_grammar_lets_end_is_valid_and_its_masks_are_exact(tmp_path, style, engine):
    schemas = SCHEMAS | {"any": {"type": "object", "additionalProperties": {"type": ["number", "string"]}}}
    grammar, form, tokenizer = compiled(STYLES[style].folder(tmp_path, words=WORDS), engine, schemas)
    vocabulary, chance = tokenizer.vocabulary, random.Random(0)
    # Signs end strings and lists, so they are favoured.
    weights = np.array([1 if len(text) == 1 and text not in b"\"'<>{}[](),:\n" else 25 for text in vocabulary.tokens])
    ended = 0
    for _ in range(8):
        matcher, tokens = grammar.start(), []
        while len(tokens) < 250 and not vocabulary.stop.intersection(tokens[-1:]):
            allowed = matcher.allowed()
            assert not any(map(matcher.accept, np.flatnonzero(~allowed)[chance.randrange(16) :: 16]))
            tokens += chance.choices(range(len(allowed)), allowed * weights)
            assert matcher.accept(tokens[-1])
        if tokens[-1] in vocabulary.stop:
            text = b"".join(vocabulary.tokens[token] for token in tokens[:-1]).decode()
            assert all_valid(read_calls(text, form, schemas), schemas)
            ended += 1
    assert ended


@pytest.mark.parametrize("style", ["added tags", "special tags", "spelt tags", "bare", "parameters"])
def test_words_may_come_before_a_call(answer, style):
    wish = "I will {try} <this>.\n" + STYLES[style].reply
    generation = answer(style, wish)
    assert (generation.text, valid_calls(generation)) == (wish, [DEN])


@pytest.mark.parametrize("style", ["added tags", "bare", "parameters"])
@pytest.mark.parametrize("wish", ['dim(room="den")', '```json\n{"function": "dim", "args": {}}', "So: [TOOL_CALLS]"])
def test_a_call_in_a_wrong_form_is_unreadable_when_free_and_a_call_when_constrained(answer, style, wish):
    assert "not in the model's format" in answer(style, wish, None).unreadable
    assert valid_calls(answer(style, wish, schemas={"dim": DIM}))


@pytest.mark.parametrize("style", STYLES)
def test_required_forces_a_call(answer, style):
    assert valid_calls(answer(style, "No.", schemas={"dim": DIM}, tool_choice="required", parallel=False))


def test_parallel_decides_how_many_calls_there_may_be(answer):
    twice = f"{DIM_DEN}\n{DIM_DEN}"
    assert valid_calls(answer("added tags", twice)) == [DEN, DEN]
    assert valid_calls(answer("added tags", twice, parallel=False)) == [DEN]


def test_a_line_break_after_a_call_does_not_force_another(answer):
    assert valid_calls(answer("added tags", DIM_DEN + "\nDone.")) == [DEN]


def takes(grammar, tokenizer, text):
    return all(map(grammar.start().accept, [*tokenizer.encode(text), min(tokenizer.vocabulary.stop)]))


@pytest.mark.parametrize("engine", ENGINES)
def test_between_tags_a_string_keeps_to_its_schema(tmp_path, engine):
    grammar, _, tokenizer = compiled(STYLES["parameters"].folder(tmp_path), engine)

    def takes_pairs(*pairs):
        inside = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in pairs)
        return takes(grammar, tokenizer, f"<tool_call>\n<function=notes.add>\n{inside}</function>\n</tool_call>")

    assert takes_pairs(("text", 'a "b"\n</c> \\'), ("code", "007"))
    assert not takes_pairs(("text", "a"), ("code", "7"))
    assert not takes_pairs(("code", "007"))
    assert not takes_pairs(("text", "a\n<parameter=code>\n007"))
    assert not takes_pairs(("text", "<|im_start|>"))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("arguments", ['{"a": 1, "a": 2}', '{"a": {"b": 1, "b": 2}}', '{"a": 1e999}'])
def test_what_engines_allow_and_strict_json_does_not_is_refused(tmp_path, engine, arguments):
    grammar, _, tokenizer = compiled(STYLES["name and text"].folder(tmp_path), engine, {"f": {"type": "object"}})
    assert takes(grammar, tokenizer, '[TOOL_CALLS]f[ARGS]{"a": {"a": 1e99}, "b": [{"b": 1}, {"b": 2}]}')
    assert not takes(grammar, tokenizer, "[TOOL_CALLS]f[ARGS]" + arguments)


@pytest.mark.parametrize(
    ("whitespace", "taken"), [("spaced", [1, 0, 0]), ("compact", [0, 1, 0]), ("flexible", [1, 1, 1])]
)
def test_arguments_are_spaced_as_the_contract_says(tmp_path, whitespace, taken):
    grammar, _, tokenizer = compiled(STYLES["name and text"].folder(tmp_path), "llguidance", whitespace=whitespace)
    texts = [json.dumps(DEN["arguments"], **each) for each in ({}, {"separators": (",", ":")}, {"indent": 2})]
    assert [takes(grammar, tokenizer, "[TOOL_CALLS]dim[ARGS]" + text) for text in texts] == taken


@pytest.mark.parametrize("engine", ENGINES)
def test_keywords_that_are_not_enforced_are_named(tmp_path, engine):
    schemas = {"a/b": closed(tags={"type": "array", "uniqueItems": True})}
    grammar, _, _ = compiled(small_tokenizer(tmp_path), engine, schemas)
    assert grammar.unenforced == ("/a~1b/properties/tags/uniqueItems",)


@pytest.mark.parametrize("engine", ["llguidance", None])
@pytest.mark.parametrize(
    ("style", "wish"),
    [
        (THINKS, f"<think>Hm.</think>\n\n{DIM_DEN}"),
        (STYLES["channels"], f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{STYLES['channels'].reply}"),
    ],
    ids=["tags", "channels"],
)
def test_a_model_may_think_before_it_calls(answer, style, wish, engine):
    generation = answer(style, wish, engine)
    assert (generation.thinking, valid_calls(generation)) == ("Hm.", [DEN])


def test_a_call_that_never_leaves_the_thinking_is_no_abstention(answer):
    assert "in its thinking" in answer(THINKS, f"<think>{DIM_DEN}", None).unreadable
    assert valid_calls(answer(THINKS, f"<think>{DIM_DEN}", parallel=False))
    assert answer(THINKS, f"<think>Not {DIM_DEN}</think>No.", None).calls == "[]"


@pytest.fixture
def checkpoint(tmp_path, own_home):
    def make(style):
        folder = small_checkpoint(tmp_path, "llama")
        return style.folder(folder)

    return make


def test_transformers_with_xgrammar_writes_valid_calls_in_any_batch(checkpoint):
    worker = on_transformers(checkpoint(STYLES["parameters"]))
    settings = {"schemas": {"dim": DIM}, "tool_choice": "required", "parallel": False, "temperature": 1}
    requests = [asking("Dim.", "xgrammar", seed=seed, **settings) for seed in range(3)]
    together = generate_here(worker, requests)
    assert together == generate_here(worker, requests, 1) and all(map(valid_calls, together))


def test_a_format_that_cannot_be_read_is_an_error_of_the_whole_model(checkpoint):
    folder = checkpoint(NESTED_TAGS)
    with closing(Decoders()) as decoders:
        decoder = decoders(Model(str(folder)))
        for use in (
            lambda: generate(decoder, [asking()]),
            lambda: decoder.tool_round_trip(asking(engine="llguidance"), []),
        ):
            with pytest.raises(UserError, match=f'model "{folder}" cannot be read'):
                use()
        assert generate(decoder, [ask("Hello")])[0].error is None


def test_the_round_trip_needs_no_weights(tmp_path, smol, own_home):
    folder = make_checkpoint(tmp_path, "llama", smol)
    (folder / "chat_template.jinja").write_text(STYLES["parameters"].source)
    request = dataclasses.replace(asking(engine="llguidance"), engine=None)
    bright = {"name": "dim", "arguments": {"room": "den", "level": 70}}
    answers(folder, [ask("Hello")])
    converted = gguf_path(Source(folder))
    (folder / "model.safetensors").write_bytes(b"")
    for name in (folder, converted):
        with closing(Decoders()) as decoders:
            (fault,) = decoders(Model(str(name))).tool_round_trip(request, [[DEN, DEN], [bright]])
        assert "<parameter=level>\\n70" in fault


def test_only_requests_with_tools_have_their_version_in_the_cache_key(checkpoint, monkeypatch):
    folder = checkpoint(STYLES["added tags"])

    def keys():
        requests = [ask("?"), asking(), asking(schemas={}, history=earlier(("dim", {}, "ok")))]
        with closing(Decoders()) as decoders:
            return list(map(decoders(Model(str(folder))).cache_key, requests))

    first = keys()
    monkeypatch.setattr(local, "TOOLS_VERSION", local.TOOLS_VERSION + 1)
    second = keys()
    (folder / TOOL_TEMPLATE_FILE).parent.mkdir()
    (folder / TOOL_TEMPLATE_FILE).write_text(STYLES["bare"].source)
    assert [len(set(each)) for each in zip(first, second, keys(), strict=True)] == [1, 3, 3]


HOME = {"dim": DIM, "add_note": closed(text=NOTE["properties"]["text"])}
LOOKED_UP = earlier(("find_room", {"person": "Ada"}, "Ada is in the hall."))


@pytest.mark.real_model
def test_granites_prompt_is_the_one_that_transformers_makes():
    import transformers

    folder = resolve(GRANITE, Progress()).path
    request = asking("Größe?", history=LOOKED_UP)
    messages = json.loads(json.dumps(request.messages))
    function = messages[1]["tool_calls"][0]["function"]
    function["arguments"] = json.loads(function["arguments"])
    theirs = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, tools=request.tools, add_generation_prompt=True
    )
    ours = Chat(checkpoint_tokenizer(folder), {}).encode(request.messages, request.tools)
    assert (list(ours.tokens), ours.note) == (theirs["input_ids"], None)


@pytest.mark.real_model
def test_granite_calls_tools_and_answers_alike_in_any_batch():
    two_steps = {"schemas": HOME | {"find_room": closed(person={"type": "string"})}, "history": LOOKED_UP}
    cases = [
        ("Dim the den to level 7.", {"schemas": HOME}),
        ("Say hello.", {"schemas": HOME}),
        ("Find the room that Ada is in, then dim that room to level 2.", two_steps),
    ]
    requests = [asking(text, engine, max_tokens=40, **more) for text, more in cases for engine in (None, "llguidance")]
    found = answers(GRANITE, requests, 64)
    assert found[1::2] == answers(GRANITE, requests[1::2], 1)
    free, constrained = found[::2], [valid_calls(each, HOME) for each in found[1::2]]
    assert constrained[0] == [DEN] and free[0] == found[1]
    assert constrained[1] == [] and free[1].calls == "[]"
    assert constrained[2] == [{"name": "dim", "arguments": {"room": "hall", "level": 2}}]


@pytest.mark.real_model
def test_a_model_with_no_tools_in_its_template_calls_them_in_the_standard_format():
    settings = {"schemas": {"dim": DIM}, "tool_choice": "required", "parallel": False, "max_tokens": 80}
    for generation in answers(SMOL, [asking("Dim the den to level 7.", each, **settings) for each in ENGINES]):
        assert valid_calls(generation) and "does not support tools" in generation.note
