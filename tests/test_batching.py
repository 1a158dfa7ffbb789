"""Both ways of batching on transformers, against the model's own attention on one sequence at a time."""

import collections

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from tiny_models import ask, generate_here, on_transformers, small_checkpoint

from pytest_llmcontract.decoding import hardware
from pytest_llmcontract.decoding.backends.local import torch_padded
from pytest_llmcontract.decoding.backends.local.torch_packed import PackedSequences
from pytest_llmcontract.decoding.backends.local.torch_padded import PaddedSequences
from pytest_llmcontract.decoding.backends.local.torch_support import TorchLogits
from pytest_llmcontract.decoding.sequences import Noise
from pytest_llmcontract.models.chat import Chat, TokenizedPrompt
from pytest_llmcontract.models.tokenizer import Tokenizer, Vocabulary, checkpoint_tokenizer

ARCHITECTURES = ["gemma3", "gemma4", "qwen3.5", "qwen3-moe", "gpt-oss", "phi3", "smollm3", "mistral3", "qwen3-vl"]
ARCHITECTURES += ["olmo2", "granite4-mamba", "mamba"]
QUESTIONS = [f"{n}: " + "Why is the sky blue, and the grass green?"[: 3 * n] for n in range(16)]
DEVICE = "cpu" if hardware.device("transformers") == "cpu" else "cuda"


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def reference(folder, dtype=torch.float32):
    multimodal = hasattr(transformers.AutoConfig.from_pretrained(folder), "vision_config")
    loader = transformers.AutoModelForImageTextToText if multimodal else transformers.AutoModelForCausalLM
    return loader.from_pretrained(folder, dtype=dtype).to(DEVICE)


def alone(folder, requests):
    """Greedy texts with no batch, no padding and no cache."""
    network, tokenizer = reference(folder), checkpoint_tokenizer(folder)
    vocabulary = tokenizer.vocabulary
    for request in requests:
        prompt, reply = list(Chat(tokenizer, {}).encode(request.messages).tokens), []
        while len(reply) < request.max_tokens:
            scores = network(torch.tensor([prompt + reply], device=DEVICE), use_cache=False).logits[0, -1]
            if (token := int(scores[: len(vocabulary.tokens)].argmax())) in vocabulary.stop:
                break
            reply.append(token)
        yield b"".join(vocabulary.tokens[token] for token in reply).decode(errors="replace")


def count_passes(worker):
    passes = []
    worker._model._network.register_forward_hook(lambda _, inputs, __: passes.append(inputs[0].shape))
    return passes


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_every_architecture_is_batched_and_answers_as_alone(tmp_path, kind):
    worker = on_transformers(small_checkpoint(tmp_path, kind))
    requests = [ask(question, "Be brief.", max_tokens=8) for question in QUESTIONS]
    passes = count_passes(worker)
    together = [generation.text for generation in generate_here(worker, requests)]
    assert len(passes) <= 20
    assert together == list(alone(tmp_path, requests)) and len(set(together)) > 1


@pytest.mark.parametrize("kind", ["gemma4", "qwen3.5", "gpt-oss", "phi3", "granite4-mamba"])
def test_sequences_may_join_fork_and_leave_a_batch(tmp_path, kind):
    worker = on_transformers(small_checkpoint(tmp_path, kind))
    requests = [
        ask(question, "Be brief.", max_tokens=2 + n * 5 % 9, temperature=0.7, seed=seed)
        for n, question in enumerate(QUESTIONS[::2])
        for seed in (1, 2)
    ]
    one_by_one = [generate_here(worker, [request])[0] for request in requests]
    passes = count_passes(worker)
    assert generate_here(worker, requests, batch=5) == one_by_one
    assert len(passes) < sum(generation.tokens for generation in one_by_one) / 2


def test_a_model_with_a_cache_class_of_its_own_still_runs_and_forks(tmp_path):
    worker = on_transformers(small_checkpoint(tmp_path, "own-cache"))
    greedy = [ask(question, max_tokens=length) for question in QUESTIONS[:2] for length in (2, 4)]
    sampled = ask(QUESTIONS[0], max_tokens=4, temperature=2)
    *together, fork = generate_here(worker, [*greedy, sampled])
    assert [generation.text for generation in together] == list(alone(tmp_path, greedy))
    assert fork == generate_here(worker, [sampled])[0] != together[1]


def test_a_shared_prompt_is_read_once_and_a_long_one_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_padded, "_SCORES_PER_HEAD", 2**16)
    worker = on_transformers(small_checkpoint(tmp_path, "gpt-oss"))
    requests = [ask(question, "Be brief. " * 40, max_tokens=2) for question in QUESTIONS[::3]]
    passes = count_passes(worker)
    assert [generation.text for generation in generate_here(worker, requests)] == list(alone(tmp_path, requests))
    assert max(columns for _, columns in passes) < 200 and sum(rows * columns for rows, columns in passes) < 900


def test_answers_of_one_token_leave_no_cache_behind(tmp_path):
    worker = on_transformers(small_checkpoint(tmp_path, "olmo2"))
    generate_here(worker, [ask(question, max_tokens=1) for question in QUESTIONS], batch=4)
    assert sum(len(batch.rows) for batch in worker._model._batches) <= 4


def with_large_biases(folder):
    """The real Qwen2 has Q and K biases of about 170, in the dimensions that RoPE turns least."""
    file = folder / "model.safetensors"
    weights = safetensors.torch.load_file(file)
    for name, tensor in weights.items():
        if name.endswith(("q_proj.bias", "k_proj.bias")):
            tensor.view(-1, 16)[:, 7] = 170
            # Otherwise the rounding of Q and K themselves would hide that of the scores.
            weights[name.replace("bias", "weight")].view(-1, 16, 64)[:, 7] = 0
    safetensors.torch.save_file(weights, file, {"format": "pt"})
    return folder


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("kind", ["llama", "sliding", "qwen2", "qwen3", "mixed"])
def test_each_way_of_batching_is_as_exact_as_the_models_own_attention(tmp_path, kind, dtype):
    folder = with_large_biases(small_checkpoint(tmp_path, kind))
    tokenizer, random = checkpoint_tokenizer(folder), np.random.default_rng(0)
    prompts = [TokenizedPrompt((*range(3, 15), *random.integers(3, 259, 2 + n).tolist())) for n in range(12)]

    def own_scores(network):
        rows = [network(torch.tensor([[*prompt.tokens, 77]], device=DEVICE)).logits[0, -2:, :259] for prompt in prompts]
        return torch.stack(rows).float().cpu().numpy()

    exact, own = own_scores(reference(folder, torch.float64)), own_scores(reference(folder, dtype))
    for way in (PackedSequences, PaddedSequences):
        model = way(reference(folder, dtype), tokenizer)
        model.prepare(prompts, 2, None)
        sequences, first = model.start(prompts)
        second = model.extend(sequences, [77] * len(prompts))
        ours = np.array([[first.scores(row), second.scores(row)] for row in range(len(prompts))])
        assert np.abs(ours - exact).mean() <= 1.5 * np.abs(own - exact).mean() + 1e-6, way


def test_sampling_on_the_device_is_fair_with_and_without_a_mask():
    tokenizer = Tokenizer(Vocabulary([b"a", b"b", b"c"], frozenset(), frozenset()), list, list, None, {})
    logits = TorchLogits(torch.tensor([[0.6, 0.3, 0.1]], device=DEVICE).log() * 2, tokenizer)
    for allowed, shares in ((None, [0.6, 0.3, 0.1]), (np.array([False, True, True]), [0, 0.75, 0.25])):
        picks = collections.Counter(logits.best(0, Noise(2, n % 50, n // 50), allowed) for n in range(2000))
        assert [picks[token] / 2000 for token in range(3)] == pytest.approx(shares, abs=0.04)
