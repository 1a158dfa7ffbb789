"""The engines against the independent judges."""

import itertools
import json
import random
import re
from contextlib import closing

import pytest
from projects import closed

from pytest_llmcontract import Constraint
from pytest_llmcontract.contract.outputs.grammar import GrammarOutput
from pytest_llmcontract.contract.outputs.regex import RegexOutput
from pytest_llmcontract.decoding.engines import load_engine
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.languages import gbnf
from pytest_llmcontract.models.tokenizer import checkpoint_tokenizer
from pytest_llmcontract.values import UserError

ENGINES = ["llguidance", "xgrammar"]
TEXTS = ["".join(letters) for length in range(6) for letters in itertools.product("abé", repeat=length)]


@pytest.fixture(scope="module")
def checker():
    with closing(GrammarChecker()) as each:
        yield each


def accepted(checker, engine, constraint, texts):
    check = checker.check(engine, constraint, texts)
    assert check.refusal is None
    return [text for text in texts if text not in check.blocked]


def random_grammar(chance):
    def item(depth, rule):
        atoms = ['"a"', '"b"', '"ab"', '"é"', '""', "[ab]", "[^a]", "[a-z]", ".", *["one", "two"][rule:]]
        atom = f"({choice(depth + 1, rule)})" if depth < 2 and chance.random() < 0.2 else chance.choice(atoms)
        return atom + chance.choice(["", "", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}"])

    def choice(depth, rule):
        return " | ".join(
            " ".join(item(depth, rule) for _ in range(chance.choice([0, 1, 1, 2, 2, 3, 3])))
            for _ in range(chance.randint(1, 2))
        )

    recursion = chance.choice(["", ' | "a" root "b"', ' | "b" root'])
    return f"root ::= {choice(0, 0)}{recursion}\none ::= {choice(1, 1)}\ntwo ::= {choice(1, 2)}"


@pytest.mark.parametrize("seed", range(30))
def test_both_engines_take_just_what_the_parser_takes(checker, seed):
    source = random_grammar(random.Random(seed))
    texts = TEXTS[:40] + random.Random(seed).sample(TEXTS[40:], 40)
    parser = GrammarOutput(source)
    valid = [text for text in texts if parser.problem(text) is None]
    for engine in ENGINES:
        assert accepted(checker, engine, Constraint("grammar", source), texts) == valid, (engine, source)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("constraint", "good", "bad"),
    [
        (Constraint("grammar", 'root ::= word "s"\nword ::= [a-z]+'), ["cats", "ss"], ["cat", "s"]),
        (Constraint("grammar", 'root ::= word "s" | "(" root ")"\nword ::= [a-z]+'), ["(cats)"], ["(cat)"]),
        (Constraint("grammar", r'root ::= [\]\-^/\\&]+ "\"\n\x41" # note'), [']-^/\\&"\nA'], ['a"\nA']),
        (
            Constraint("choices", json.dumps(["größe", "晴れ", "🦔", "a", "ab", 'q"\\'])),
            ["größe", "🦔", "a", "ab", 'q"\\'],
            ["晴", "abb"],
        ),
        (Constraint("grammar", 'root ::= gap "a" ( | "b" |) ()\ngap ::= | " "\nnone ::='), ["a", " ab"], ["b"]),
        (Constraint("regex", r"\d{2}/[a-z]+"), ["12/ab"], ["1/ab"]),
        (
            Constraint("schema", json.dumps(closed(b={}, a={}))),
            ['{"b": 1, "a": 2}'],
            ['{"a": 2, "b": 1}', '{"b":1,"a":2}'],
        ),
        (Constraint("schema", json.dumps(closed(a={})), "compact"), ['{"a":1}'], ['{"a": 1}']),
        (Constraint("schema", json.dumps(closed(a={})), "flexible"), ['{\n  "a": 1\n}'], ["{" + "\n" * 50 + '"a": 1}']),
        (Constraint("schema", '{"type": "object", "properties": {"a": {}}}'), ['{"a": 1, "b": 2}'], ["1"]),
        (Constraint("schema", '{"type": "integer"}'), [str(2**31), str(2**53 + 1), str(2**63)], ["1.5"]),
    ],
)
def test_languages(checker, engine, constraint, good, bad):
    assert accepted(checker, engine, constraint, good + bad) == good


@pytest.mark.parametrize("engine", ENGINES)
def test_what_an_engine_drops_is_named(checker, engine):
    fields = {
        "a": {"type": "array", "uniqueItems": True},
        "b": {"not": {"const": 1}},
        "c": {"type": "string", "pattern": "^(?!x)[a-z]$"},
    }
    fields |= {"d": {"oneOf": [{"type": "integer"}, {"minimum": 2}]}, "e": {"type": "string", "pattern": "^[a-z]$"}}
    check = checker.check(engine, Constraint("schema", json.dumps(closed(**fields))))
    assert {re.sub("^/properties", "", at) for at in check.unenforced} == {
        "/a/uniqueItems",
        "/b/not",
        "/c/pattern",
        "/d/oneOf",
    }


@pytest.mark.parametrize("engine", ENGINES)
def test_bounds_on_numbers_are_enforced_or_named(checker, engine):
    check = checker.check(engine, Constraint("schema", '{"type": "number", "maximum": 1.5}'), ["1.25", "1.75"])
    assert list(check.blocked) == ["1.75"] or check.unenforced == ("/maximum",)


@pytest.mark.parametrize("engine", ENGINES)
def test_fifty_thousand_ids(checker, engine):
    ids = [f"ID-{number}" for number in range(50_000)] + ['a.b "é" (c)', None]
    constraint = Constraint("schema", json.dumps(closed(id={"enum": ids})))
    texts = [
        json.dumps({"id": each}, ensure_ascii=False) for each in ("ID-4", *ids[-3:], "ID-50000", "ID-", 'axb "é" (c)')
    ]
    assert accepted(checker, engine, constraint, texts) == texts[:4]
    assert accepted(checker, engine, Constraint("choices", json.dumps(ids[:-1])), ["ID-4", "ID-"]) == ["ID-4"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "source",
    [r"\w+", r"\W", r"[\w-]{2}", r"[^\w]", r"[\W_]", r"\d+", r"\D", r"a\sb", r"\S+", "a.b", r"[.]\\w", r"(?a)\w+"],
)
def test_a_pattern_means_the_same_to_the_engines_and_the_judge(checker, engine, source):
    texts = ["Zürich", "晴れ", "é", "é-", "_", "-", "٣", "7", "🦔", "a b", "a\u00a0b", "a\nb", "a\rb", ".\\w", "ab"]
    output = RegexOutput(source)
    valid = [text for text in texts if output.problem(text) is None]
    assert valid and accepted(checker, engine, output.own_constraint(None), texts) == valid


@pytest.mark.parametrize("engine", ENGINES)
def test_the_mask_is_what_accept_takes(smol, engine):
    tokenizer = checkpoint_tokenizer(smol)
    grammar = load_engine(engine, tokenizer.vocabulary).compile(
        Constraint("schema", json.dumps(closed(category={"type": "string"})))
    )
    tokens = tokenizer.encode('{"category": "ok"}')
    for length in range(len(tokens) + 1):

        def matcher(length=length):
            fresh = grammar.start()
            assert all(map(fresh.accept, tokens[:length]))
            return fresh

        allowed = matcher().allowed()
        tried = [*range(300), *allowed.nonzero()[0][:50].tolist(), *tokens]
        assert [matcher().accept(token) for token in tried] == allowed[tried].tolist()
    assert matcher().is_closed()


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ('a ::= "x"', 1, 'no rule named "root"'),
        ('root ::= "x"\n  | wrod\nword ::= "y"', 2, 'Did you mean "word"'),
        ('root ::= ("x"', 1, "never closed"),
        ('root ::= "x"{3,1}', 1, "a minimum above its maximum"),
    ],
)
def test_a_bad_grammar_is_refused(source, line, cause):
    with pytest.raises(gbnf.GrammarError, match=cause) as refusal:
        gbnf.parse(source)
    assert refusal.value.line == line


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"type": "string", "pattern": "^[^;]{2,150}$"}, '"ab"'),
        (
            {"oneOf": [{"oneOf": [closed(a={"type": "integer"}), closed(a={"type": "number"})]}, {"type": "null"}]},
            "null",
        ),
        ({"type": "object", "required": ["a"]}, '{"a": 1}'),
    ],
)
def test_schemas_that_have_broken_compilers(checker, engine, schema, text):
    assert accepted(checker, engine, Constraint("schema", json.dumps(schema)), [text]) == [text]


def test_a_matcher_that_has_failed_is_not_taken_for_finished(smol):
    matcher = (
        load_engine("llguidance", checkpoint_tokenizer(smol).vocabulary).compile(Constraint("regex", "a+")).start()
    )
    matcher._matcher.consume_token(500)
    assert matcher._matcher.is_stopped() and not matcher.is_closed()
    with pytest.raises(UserError, match="llguidance"):
        matcher.allowed()
