"""Probabilities on real weights, against transformers' own scoring."""

import dataclasses
import json
import math
import re
from itertools import accumulate

import pytest
from projects import SUITE, case, closed, contract
from tiny_models import SMOL, answers, ask

from pytest_llmcontract import Constraint
from pytest_llmcontract.decoding import request_state
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.model_worker import ModelWorker
from pytest_llmcontract.models.resolve import Source

pytestmark = pytest.mark.real_model

CITIES = ["Paris", "Parma", "Rome", "Oslo"]
AS_JSON = [json.dumps({"city": city, "large": large}) for city in CITIES for large in (True, False)]
LANGUAGES = {
    Constraint("choices", json.dumps(CITIES)): CITIES,
    Constraint("schema", json.dumps(closed(city={"enum": CITIES}, large={"type": "boolean"}))): AS_JSON,
    None: None,
}
SYSTEM = "You answer questions about the cities of Europe, briefly and in plain words. " * 6
REQUESTS = [
    ask(
        f"What is the capital of {land}?",
        system,
        constraint=constraint,
        probabilities=True,
        max_tokens=24,
        seed=1,
        temperature=heat,
    )
    for constraint in LANGUAGES
    for land, system, heat in (("France", None, 0), ("Italy", SYSTEM, 0), ("Norway", SYSTEM, 0.7))
]


@pytest.fixture(scope="module")
def reference(smol):
    """The log-probability of each token of a reply. What the grammar allows is worked out from its list of texts."""
    import torch
    import transformers

    network = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    spellings = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])

    def score(request, tokens):
        prompt = tokenizer.apply_chat_template(request.messages, add_generation_prompt=True)["input_ids"]
        with torch.no_grad():
            logits = network(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :]
        for at, token in enumerate(tokens):
            if texts := LANGUAGES[request.constraint]:
                so_far = tokenizer.decode(tokens[:at])
                starts = {text[len(so_far) : end] for text in texts if text.startswith(so_far) for end in range(40)}
                logits[at, [not each or each not in starts for each in spellings]] = -math.inf
            yield spellings[token], float(logits[at].log_softmax(0)[token])

    return score


@pytest.mark.parametrize(
    ("loader", "precision", "engine", "tolerance"),
    [
        ("transformers:load", None, "xgrammar", 1e-3),
        ("transformers:load", None, "llguidance", 1e-3),
        ("llama_cpp:LlamaSequences", "F32", "llguidance", 0.02),
        ("llama_cpp:LlamaSequences", None, "llguidance", 0.3),
    ],
)
def test_they_agree_with_transformers_in_float32(monkeypatch, smol, reference, loader, precision, engine, tolerance):
    from tiny_models import generate_here

    from pytest_llmcontract.models.gguf_store import make_gguf

    source, picked = Source(smol, precision), {}
    list(make_gguf(source))
    finish = request_state.RequestState._finish

    def noting_tokens(state, **how):
        stop = [min(state._vocabulary.stop - {0})] * (len(state._scored) > len(state.tokens))
        picked[state.index] = state.tokens + stop
        finish(state, **how)

    monkeypatch.setattr(request_state.RequestState, "_finish", noting_tokens)
    worker = ModelWorker(f"pytest_llmcontract.decoding.backends.local.{loader}", LocalSettings(source, dtype="float32"))
    requests = [dataclasses.replace(request, engine=engine) for request in REQUESTS]
    gaps = []
    for index, generation in enumerate(generate_here(worker, requests)):
        scored = list(reference(requests[index], picked[index]))
        gaps.append(abs(math.log(generation.probability) - sum(logprob for _, logprob in scored)))
        if generation.probabilities:
            ends = list(accumulate(len(text) for text, _ in scored))
            start, end = len('{"city":'), generation.text.index(",")
            own = sum(logprob for (text, logprob), at in zip(scored, ends, strict=True) if start < at < end + len(text))
            gaps.append(abs(math.log(generation.probabilities["/city"]) - own))
    assert len(gaps) == len(REQUESTS) + 3 and max(gaps) < tolerance


def test_they_do_not_depend_on_the_batch_and_change_no_answer():
    together = answers(SMOL, REQUESTS)
    assert answers(SMOL, REQUESTS[::-1], batch=1) == together[::-1]
    plain = answers(SMOL, [dataclasses.replace(request, probabilities=False) for request in REQUESTS])
    assert [(each.text, each.probability) for each in plain] == [(each.text, None) for each in together]


def test_the_grammars_overrides_and_the_models_size_are_recorded(project, capsys):
    cases = [case(f"What is the capital of {land}?", "The capital of France is Paris.") for land in ("France", "Peru")]
    keys = contract(output={"regex": r"The capital of France is Paris\."})
    gates = {"g": {"metric": "override_rate", "max": 0.5}, "right": {"metric": "accuracy", "min": 1}}
    run = project.suite(cases, model=SMOL, contract=keys, gates=gates).run("-v", apart=True).assert_green()
    assert [row["overridden"] for row in run.rows] == [False, True] and "seconds" not in run.rows[0]
    assert re.search(r"269 MB of weights, \d+ MB of memory at the peak, [\d.]+ tokens a second", run.text)
    tables = []
    for _ in range(2):
        assert project.cli("compare", SUITE, SMOL, "no-such-file.gguf", f"{SMOL}:Q8_0") == 0
        tables.append(capsys.readouterr().out)
    assert f"Recommended: {SMOL}:Q8_0" in tables[0] and "\n0 generated, 4 cached" in tables[1]
    assert tables[0].splitlines()[:4] == tables[1].splitlines()[:4]
    project.suite(cases, model=SMOL, contract=keys, gates={"g": {"metric": "latency_p50", "max": 99}})
    project.run(apart=True).assert_red("a local model decodes in batches")
