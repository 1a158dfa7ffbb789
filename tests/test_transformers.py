"""The transformers back end against plain `generate`. It runs on CUDA where there is one."""

import json
import shutil

import pytest
import torch
import transformers
import xgrammar
from projects import closed
from tiny_models import answers, ask, generate_here, make_checkpoint, on_transformers
from xgrammar.contrib.hf import LogitsProcessor

from pytest_llmcontract import Constraint
from pytest_llmcontract.decoding import hardware
from pytest_llmcontract.decoding.backends.local.torch_packed import PackedSequences
from pytest_llmcontract.values import UserError

SCHEMA = json.dumps(closed(colour={"enum": ["red", "green"]}, why={"type": "string"}))
QUESTIONS = [
    "Grass?",
    "What colour is a ripe tomato, usually?",
    "And a frog?",
    "Name the colour of a fire engine. " * 4,
]
REQUESTS = [
    ask(
        question,
        "You name colours, in JSON.",
        constraint=constraint,
        engine=constraint and "xgrammar",
        max_tokens=10 + n,
    )
    for n, question in enumerate(QUESTIONS)
    for constraint in (Constraint("schema", SCHEMA), None)
]


@pytest.fixture(autouse=True)
def _gradients_stay_on():
    with torch.enable_grad():
        yield


def one_at_a_time(folder, tokenizer_from, adapter=None):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_from)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if adapter:
        network.load_adapter(str(adapter))
    width = network.config.vocab_size
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=width))
    grammar = compiler.compile_json_schema(SCHEMA, any_whitespace=False)
    for request in REQUESTS:
        prompt = tokenizer.apply_chat_template(request.messages, add_generation_prompt=True, return_tensors="pt")
        processors = [LogitsProcessor(grammar)] if request.constraint else []
        settings = {"do_sample": False, "suppress_tokens": list(range(len(tokenizer), width)) or None}
        output = network.generate(**prompt, max_new_tokens=request.max_tokens, logits_processor=processors, **settings)
        yield tokenizer.decode(output[0, prompt["input_ids"].shape[1] :]).removesuffix("<|im_end|>")


def texts(loaded, batch=None):
    return [generation.text for generation in generate_here(loaded, REQUESTS, batch)]


@pytest.mark.parametrize("kind", ["llama", "qwen3", "sliding", "mixed", "hybrid"])
def test_batched_equals_alone(tmp_path, smol, kind):
    loaded = on_transformers(make_checkpoint(tmp_path, kind, smol))
    assert texts(loaded) == texts(loaded, batch=3) == list(one_at_a_time(tmp_path, smol))


@pytest.mark.real_model
def test_real_weights_in_a_worker_with_either_engine(smol):
    other = ask("Grass?", constraint=Constraint("choices", '["red", "green"]'), engine="llguidance")
    *ours, choice = answers(smol, [*REQUESTS, other], backend="transformers", dtype="float32")
    assert [generation.text for generation in ours] == list(one_at_a_time(smol, smol))
    assert choice.text in ("red", "green")


def test_an_adapter_is_applied_and_one_that_does_not_fit_is_refused(tmp_path, tiny, smol):
    import peft

    settings = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False, lora_alpha=64)
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(tiny), settings).save_pretrained(
        tmp_path / "lora"
    )
    assert (
        texts(on_transformers(tiny))
        != texts(on_transformers(tiny, tmp_path / "lora"))
        == list(one_at_a_time(tiny, smol, tmp_path / "lora"))
    )
    with pytest.raises(UserError, match="does not fit"):
        on_transformers(make_checkpoint(tmp_path / "deeper", "llama", smol, num_hidden_layers=3), tmp_path / "lora")


def test_the_batch_is_halved_when_memory_runs_out(tiny, monkeypatch):
    loaded, forward, refused = on_transformers(tiny), PackedSequences._forward, []
    roomy = texts(loaded)

    def cramped(self, runs):
        if len(self._slots) > 2:
            refused.append(len(self._slots))
            raise torch.OutOfMemoryError("no room")
        return forward(self, runs)

    monkeypatch.setattr(PackedSequences, "_forward", cramped)
    assert texts(loaded, batch=8) == roomy and refused


def test_the_models_own_sampling_defaults_do_not_apply(tmp_path, tiny):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / "generation_config.json").write_text('{"do_sample": true, "temperature": 5.0, "repetition_penalty": 9.0}')
    assert texts(on_transformers(folder)) == texts(on_transformers(tiny))


def test_xdist_workers_share_out_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(hardware, "cuda_devices", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    given = [hardware.worker_environment(hardware.gpu_for(worker))["CUDA_VISIBLE_DEVICES"] for worker in range(3)]
    assert given == ["4", "7", "4"]
