"""Each decoding feature, on real weights."""

import csv
import dataclasses
import json
import random
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from projects import case, closed, contract
from tiny_models import SMOL, answers, ask, generate, generate_here

from pytest_llmcontract import Constraint, Model
from pytest_llmcontract.decoding.backends.local import llama_cache, llama_cpp
from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.model_worker import ModelWorker
from pytest_llmcontract.models.gguf_store import make_gguf
from pytest_llmcontract.models.resolve import resolve
from pytest_llmcontract.support.file_store import FileStore
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.values import Reasoning

pytestmark = pytest.mark.real_model

ROOT = Path(__file__).parents[1]
WORD = Constraint("schema", json.dumps(closed(word={"type": "string", "maxLength": 12})))


@pytest.fixture(scope="module")
def decoder():
    with closing(Decoders()) as decoders:
        yield decoders(Model(SMOL))


@pytest.mark.parametrize("engine", ["llguidance", "xgrammar"])
@pytest.mark.parametrize("temperature", [0, 1.5])
def test_each_kind_of_constraint_holds(decoder, engine, temperature):
    patterns = {
        WORD: r'\{"word": ".*"\}',
        Constraint("regex", r"\d{3}-[A-Z]{2}"): r"\d{3}-[A-Z]{2}",
        Constraint("choices", json.dumps(["größe", "晴れ", "🦔"])): "größe|晴れ|🦔",
        Constraint("grammar", 'root ::= "(" root ")" | [a-z]{1,4} "s"'): r"\(*[a-z]{1,4}s\)*",
    }
    requests = [
        ask("Name an animal.", constraint=each, engine=engine, temperature=temperature, max_tokens=90)
        for each in patterns
    ]
    for generation, pattern in zip(generate(decoder, requests), patterns.values(), strict=True):
        assert re.fullmatch(pattern, generation.text) and not generation.truncated, generation


def test_the_cap_truncates_but_a_closed_grammar_does_not(decoder):
    four, two = (
        ask("Pick a number.", constraint=Constraint("regex", pattern), max_tokens=2) for pattern in ("40(96)+", "40")
    )
    assert [(each.text, each.truncated) for each in generate(decoder, [four, two])] == [("40", True), ("40", False)]


def test_a_prompt_that_is_too_long_is_that_cases_error(decoder):
    long, short = generate(decoder, [ask("word " * 9000, case_id="novel"), ask("Hello")])
    assert 'case "novel" is too long' in long.error and short.text


def test_samples_follow_their_seed(decoder):
    texts = [
        each.text for each in generate(decoder, [ask("Tell a story.", temperature=1, seed=seed) for seed in (1, 2, 1)])
    ]
    assert texts[0] == texts[2] != texts[1]


def test_the_trace_shows_the_first_override(decoder):
    request = ask("What is the capital of France?", constraint=Constraint("regex", "The capital of Peru"))
    plain, traced = generate(decoder, [request, dataclasses.replace(request, trace=True)])
    step = traced.trace["steps"][traced.trace["first_override"]]
    assert (plain.text, plain.trace) == (traced.text, None)
    assert step["wanted"] == step["before"][0][0] == " France" and step["after"][0][0] == step["token"]


@pytest.mark.parametrize(("end", "budget"), [("</think>", 8), (" is", 40)])
def test_thinking_is_free_and_what_follows_is_constrained(end, budget):
    (reply,) = answers(
        SMOL, [ask("What is the capital of France?", constraint=WORD, max_tokens=40)], reasoning=Reasoning(end, budget)
    )
    assert reply.thinking.startswith("The capital of France") and end not in reply.thinking
    assert json.loads(reply.text).keys() == {"word"}


@pytest.mark.parametrize("quantisation", ["", ":Q8_0", ":Q4_K_M"])
def test_an_answer_is_the_same_alone_or_in_any_batch(quantisation):
    """Traces hold each step's probabilities, so they differ long before a text does."""
    with (ROOT / "suites" / "triage.csv").open(encoding="utf-8") as file:
        tickets = [row["ticket"] for row in csv.DictReader(file)]
    system = "You read support tickets, and reply with one word in JSON. " * 6
    questions = [*tickets[:4], " ".join(tickets[4:9]), " ".join(tickets[4:12])]
    requests = [
        ask(question, system if n else None, constraint=constraint, temperature=n % 2, seed=n, trace=True, max_tokens=8)
        for n, question in enumerate(questions)
        for constraint in (WORD, None)
    ]
    together = answers(SMOL + quantisation, requests)
    order = random.Random(0).sample(range(len(requests)), len(requests))
    assert not any(each.error for each in together)
    assert answers(SMOL + quantisation, [requests[n] for n in order], batch=5) == [together[n] for n in order]
    assert answers(SMOL + quantisation, requests[::2], batch=1) == together[::2]


LONG_SYSTEM = " ".join(f"Rule {n}: reply to a ticket of kind {n * 7 % 31} with one word." for n in range(21))


def after_a_long_prompt():
    """Questions from 1 to over 64 tokens, after two long prompts that end at different places in their tiles."""
    return [
        ask("Help" + " me now" * words, LONG_SYSTEM + " Be brief." * (n % 3 == 0), probabilities=True, max_tokens=3)
        for n, words in enumerate([0, 1, 2, 5, 5, 8, 12, 13, 13, 20, 28, 29, 30, 40])
    ]


@pytest.mark.parametrize("quantisation", ["", ":Q4_K_M"])
def test_short_questions_after_a_long_prompt_are_the_same_to_the_bit_in_any_batch(quantisation):
    requests = after_a_long_prompt()
    together = answers(SMOL + quantisation, requests)
    assert all(each.probability for each in together)
    assert answers(SMOL + quantisation, requests[::-1], batch=1) == together[::-1]
    assert answers(SMOL + quantisation, requests[1::2], batch=3) == together[1::2]


def test_a_long_prompt_is_read_from_disk_and_a_bad_file_is_a_miss(tmp_path, monkeypatch):
    read = []
    decode = llama_cache.Cache.decode
    monkeypatch.setattr(llama_cache.Cache, "decode", lambda cache, rows: read.extend(rows) or decode(cache, rows))
    source = resolve(SMOL, Progress())
    list(make_gguf(source))

    def run(requests, model="m"):
        read.clear()
        settings = LocalSettings(source, prefix_store=FileStore(tmp_path, model))
        found = generate_here(ModelWorker(f"{llama_cpp.__name__}:LlamaSequences", settings), requests)
        return found, any(row.position == 200 for row in read)

    requests = [each for each in after_a_long_prompt() if each.messages[0]["content"] == LONG_SYSTEM]
    short, long = requests[:1], requests[-1:]
    (first, *_, last), has_read = run([*requests[:2], *long])
    (file,) = tmp_path.iterdir()
    assert has_read and run([*short, *long]) == ([first, last], False) and run(long) == ([last], False)
    assert run(short, model="other weights") == ([first], True)
    file.write_bytes(file.read_bytes()[:-9] + b"123456789")
    assert [run(short), run(short)] == [([first], True), ([first], False)]


def test_an_aligned_arm_returns_the_callers_form(project):
    schema = closed(total={"type": "string", "pattern": "^[1-9][0-9]{0,2}$"}, size={"enum": ["S", "L"]})
    align = {"/total": {"as": "integer", "key": "sum"}, "/size": {"values": {"S": "small", "L": "large"}}}
    cases = [{"id": f"c{n}", "input": {"q": f"What is {n} + 3?"}, "ungraded": True} for n in range(8)]
    run = project.suite(cases, model=SMOL, contract=contract(schema, align=align), decoding={"temperature": 1}).run(
        apart=True
    )
    for row in run.assert_green().rows:
        said = json.loads(row["text"])
        assert row["value"] == {"total": str(said["sum"]), "size": said["size"][0].upper()}


def test_a_registry_cannot_be_left_and_other_arms_run(project):
    project.write("ids.txt", "52.203-7\n52.219-14\n252.204-7012")
    keys = contract(closed(id={"type": "string"}), registries={"/id": {"file": "ids.txt"}})
    cases = [case("Which clause covers dragons?", {"id": "52.203-7"})]
    arms = {"constrained": {}, "retry": {"attempts": 2}, "resample": {"attempts": 2}}
    project.suite(
        cases, model=SMOL, contract=keys, arms=arms, decoding={"max_tokens": 24}, gates={"g": {"metric": "accuracy"}}
    )
    run = project.run(apart=True).assert_measured()
    assert (run.metric("validity"), run.metric("fabrication_rate")) == (1, 0)
    assert (run.metric("mean_attempts", "retry"), run.metric("mean_tokens", "resample") > 24) == (2, True)


def test_init_gives_a_verdict_with_nothing_edited(project):
    assert project.cli("init") == 0
    assert project.run(apart=True).assert_green().suite["work"] == {"generated": 20, "cached": 0}


def test_the_triage_gates_refuse_a_worse_model(project):
    run = project.run(
        str(ROOT / "suites" / "triage.suite.yaml"),
        f"--llm-model={SMOL}",
        "--llm-no-cache",
        "-p",
        "no:cacheprovider",
        apart=True,
    )
    run.assert_red("gate[right-enough]  FAIL", '/category  expected "')
    assert run.metric("validity") == 1


def test_packing_and_growing_the_cache_changes_no_answer():
    requests = [ask(f"Write a long story about {n} cats.", temperature=1, seed=n, max_tokens=200) for n in range(12)]
    assert answers(SMOL, requests, batch=8)[::6] == answers(SMOL, requests[::6])


def test_a_small_judge_is_measured_cached_and_found_out(project):
    study = ROOT / "suites" / "studies"
    judge = {"model": SMOL, "checks": str(study / "judge-checks.csv")}
    compare = {"/a": {"judge": "Do both describe the same purchase?"}}
    project.suite(
        [case("c", {"a": "a sofa"})],
        {"c": {"a": "a bed"}},
        contract=contract(closed(a={"type": "string"}), compare=compare),
        judge=judge,
    )
    first, second = (project.run(apart=True).assert_red("contract[judge]", "cannot be trusted") for _ in range(2))
    (errors,) = first.suite["judge"]["checks"]
    assert (errors["wrong_pairs"], errors["right_pairs"]) == (24, 24) and first.outcomes[0] in ("correct", "wrong")
    assert [run.suite["judge"]["work"]["generated"] for run in (first, second)] == [49, 0]
    assert second.suite["judge"]["checks"] == [errors]


@pytest.mark.parametrize("path", sorted((ROOT / "suites").glob("*.suite.yaml")), ids=lambda path: path.name)
def test_run_gives_the_plugins_summary_of_each_everyday_suite(project, path):
    """Both use the cache of `make check`, so only a first run differs, in what it had to generate."""
    by_pytest = project.run(str(path), "-p", "no:cacheprovider", apart=True).assert_green().summary
    script = "import json, sys, pytest_llmcontract as p; print(json.dumps(p.run(sys.argv[1]).summary))"
    by_run = json.loads(subprocess.check_output([sys.executable, "-c", script, path]))
    work = [sum(summary["suites"][0].pop("work").values()) for summary in (by_pytest, by_run)]
    assert by_run == by_pytest and work[0] == work[1]
