"""What is chosen for a local model: its back end, its device and its cache key. Also running out of memory or time."""

import dataclasses
import json
from contextlib import closing

import gguf
import llama_cpp
import pytest
import torch
from tiny_models import (
    SMOL,
    TURNS,
    answers,
    ask,
    generate,
    generate_here,
    on_transformers,
    small_checkpoint,
    small_tokenizer,
)

from pytest_llmcontract import Constraint, Model
from pytest_llmcontract.decoding import hardware
from pytest_llmcontract.decoding.backends import BACKENDS
from pytest_llmcontract.decoding.backends.local import llama_cache
from pytest_llmcontract.decoding.backends.local import transformers as torch_backend
from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.model_worker import ModelWorker
from pytest_llmcontract.models.gguf_store import gguf_path, make_gguf
from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.models.traits import Traits, read_traits
from pytest_llmcontract.support.worker import Worker, WorkerDied
from pytest_llmcontract.values import Reasoning, UserError

pytestmark = pytest.mark.usefixtures("own_home")
REQUESTS = [ask(f"Question {n}? " * 4, max_tokens=100, temperature=1, seed=n) for n in range(16)]
THINKS = TURNS + "<|im_start|>assistant\n<think>"
SLOW = """
import time
from pytest_llmcontract.support.worker import heartbeat

class Slow:
    def step(self, parts, shows_progress):
        for _ in range(parts):
            time.sleep(0.05)
            if shows_progress:
                heartbeat()
        yield "done"
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return small_checkpoint(tmp_path_factory.mktemp("small"), "llama")


@pytest.fixture
def decoders():
    with closing(Decoders()) as started:
        yield started


def on_llama(folder):
    list(make_gguf(Source(folder)))
    return ModelWorker(
        "pytest_llmcontract.decoding.backends.local.llama_cpp:LlamaSequences", LocalSettings(Source(folder))
    )


def test_what_cannot_be_converted_runs_on_transformers_and_says_so(tmp_path, decoders, monkeypatch):
    name = str(small_checkpoint(tmp_path, "olmo2"))
    decoder = decoders(Model(name))
    (generation,) = generate(decoder, [ask("?", constraint=Constraint("regex", "ok"))])
    assert (decoder.describe()["backend"], generation.text) == ("transformers", "ok")
    assert hardware.device("transformers") != "cpu" or "runs on transformers, since" in generation.note
    monkeypatch.setattr(hardware, "device", lambda backend: "cpu")
    for model in (Model(name, backend="llama.cpp"), Model(name + ":Q8_0")):
        with pytest.raises(UserError, match="cannot be converted.*Olmo2ForCausalLM"):
            decoders(model)
    monkeypatch.setitem(BACKENDS, "transformers", dataclasses.replace(BACKENDS["transformers"], packages=("absent",)))
    with pytest.raises(UserError, match=r"install.*\[transformers\]"):
        decoders(Model(name, dtype="float32"))


def test_a_model_that_nothing_new_applies_to_is_described_as_in_the_first_release(smol, decoders):
    """The description is most of the cache key."""
    description = decoders(Model(SMOL, backend="llama.cpp")).describe()
    assert list(description) == [
        *("backend", "device", "weights", "precision", "tokenizer", "adapter", "template", "reasoning", "versions")
    ]
    versions = description["versions"]
    assert list(versions) == ["llama-cpp-python", "tokenizers", "decoder", "converter"]
    assert (versions["decoder"], versions["converter"], description["reasoning"]) == (1, 1, None)


def test_a_model_that_is_decoded_in_a_new_way_gets_a_new_key(tmp_path, small, decoders):
    folder = small_tokenizer(small_checkpoint(tmp_path, "llama"), THINKS)
    for reasoning in (None, Reasoning("</think>", 9)):
        assert "thinking" in decoders(Model(str(folder), reasoning=reasoning)).describe()["versions"]
    assert "torch decoder" in decoders(Model(str(small), backend="transformers")).describe()["versions"]
    pipeline = json.loads((folder / "tokenizer.json").read_text())
    pipeline["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [{"type": "Metaspace"}]}
    (folder / "tokenizer.json").write_text(json.dumps(pipeline))
    assert "sentencepiece" in decoders(Model(str(folder), timeout=1)).describe()["versions"]


@pytest.mark.parametrize(
    ("kind", "prefix", "spaced"), [("llama", None, True), ("llama", False, False), ("gpt2", None, False)]
)
def test_a_gguf_file_tells_its_traits_without_being_loaded(tmp_path, kind, prefix, spaced):
    writer = gguf.GGUFWriter(path := tmp_path / "m.gguf", "llama")
    writer.add_block_count(2)
    writer.add_tokenizer_model(kind)
    writer.add_token_list(["a", "größe"])
    writer.add_token_scores([0.5, 1.5])
    if prefix is not None:
        writer.add_add_space_prefix(prefix)
    writer.add_chat_template(THINKS)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert read_traits(Source(path)) == Traits(may_think=True, sentencepiece=spaced)
    path.write_bytes(path.read_bytes()[:100])
    assert read_traits(Source(path)) == Traits()


def test_a_gguf_files_own_template_decides_its_reasoning(tmp_path):
    source = Source(small_tokenizer(small_checkpoint(tmp_path, "llama"), THINKS))
    pipeline = json.loads((tmp_path / "tokenizer.json").read_text())
    # Only a vocabulary with merges is written into the file.
    pipeline["model"]["vocab"]["ab"], pipeline["model"]["merges"] = 259, [["a", "b"]]
    (tmp_path / "tokenizer.json").write_text(json.dumps(pipeline))
    list(make_gguf(source))
    (generation,) = answers(gguf_path(source), [ask("?", constraint=Constraint("regex", "ok"))])
    assert generation.text == "ok" and generation.thinking and "think" in generation.note


@pytest.mark.skipif(bool(hardware.cuda_devices()), reason="it needs a machine on which CUDA fails")
@pytest.mark.parametrize(("has_cuda_build", "cause"), [(True, "finds no GPU"), (False, "built without CUDA")])
def test_a_gpu_that_is_not_used_is_named_and_not_recorded(small, decoders, monkeypatch, has_cuda_build, cause):
    monkeypatch.setattr(hardware, "cuda_devices", lambda: 1)
    monkeypatch.setattr(hardware, "_ships", lambda package, library: has_cuda_build and "ggml-cuda" in library)
    decoder = decoders(Model(str(small), backend="llama.cpp"))
    (generation,) = generate(decoder, [ask("?")])
    assert decoder.describe()["device"].startswith("cpu")
    assert "GPU is present, but llama.cpp ran on the CPU" in generation.note and cause in generation.note


@pytest.mark.parametrize(("gpus", "spare", "placed"), [(2, 2.0, "cuda:0"), (2, 1.1, "auto"), (1, 1.1, "cuda:0")])
def test_only_a_model_too_large_for_one_gpu_is_spread(small, monkeypatch, gpus, spare, placed):
    settings = LocalSettings(Source(small), dtype="bfloat16", device="cuda")
    assert settings.weight_bytes() == Source(small).size() // 2
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (int(settings.weight_bytes() * spare), 2**40))
    assert torch_backend._device_map(settings) == placed


def test_layers_left_on_the_cpu_are_not_passed_off_as_cuda(small, monkeypatch):
    monkeypatch.setattr(torch_backend, "_device_map", lambda settings: "cpu")
    with torch.enable_grad(), pytest.raises(UserError, match="does not fit in memory"):
        torch_backend.load(LocalSettings(Source(small), device="cuda"))


@pytest.mark.parametrize(("models_of_memory", "stays"), [(5, True), (3, False)])
def test_a_model_is_unloaded_only_to_fit_the_next(small, decoders, monkeypatch, models_of_memory, stays):
    monkeypatch.setattr(hardware, "device_memory", lambda *_: models_of_memory * Source(small).size())
    first, second = (decoders(Model(str(small), backend="llama.cpp", timeout=seconds)) for seconds in (100, 200))
    assert generate(first, REQUESTS[:1]) == generate(second, REQUESTS[:1])
    assert (first._worker._child is not None) == stays


@pytest.mark.parametrize(("step", "fault"), [("load", WorkerDied), ("generate", UserError)])
def test_a_model_that_has_no_room_beside_another_is_tried_alone(small, decoders, monkeypatch, step, fault):
    first, second = (decoders(Model(str(small), backend="llama.cpp", timeout=seconds)) for seconds in (100, 200))
    expected, stream = generate(first, REQUESTS[:1]), second._worker.stream

    def crowded(method, *arguments, **options):
        if method == step and first._worker._child:
            raise fault("out of memory")
        yield from stream(method, *arguments, **options)

    monkeypatch.setattr(second._worker, "stream", crowded)
    assert generate(second, REQUESTS[:1]) == expected


@pytest.mark.parametrize("cells", [800, 2700], ids=["at the start", "while growing"])
def test_a_cache_that_llama_cpp_cannot_allocate_halves_the_batch(small, monkeypatch, cells):
    requests = [
        dataclasses.replace(each, max_tokens=200, constraint=Constraint("regex", "[a-z]{190}"), engine="llguidance")
        for each in REQUESTS
    ]
    roomy, allocate, refused = generate_here(on_llama(small), requests), llama_cpp.llama_init_from_model, []

    def cramped(model, settings):
        refused.append(settings.n_ctx > cells)
        return None if refused[-1] else allocate(model, settings)

    monkeypatch.setattr(llama_cpp, "llama_init_from_model", cramped)
    assert generate_here(on_llama(small), requests, batch=16) == roomy
    assert any(refused) and refused[0] == (cells == 800)


def test_no_room_for_one_sequence_is_an_error(small, monkeypatch):
    monkeypatch.setattr(llama_cpp, "llama_init_from_model", lambda *_: None)
    with pytest.raises(UserError, match="out of memory with a single sequence"):
        generate_here(on_llama(small), REQUESTS)


def test_torch_running_out_of_main_memory_halves_the_batch(tmp_path):
    with torch.enable_grad():
        worker, refused = on_transformers(small_checkpoint(tmp_path, "olmo2")), []
        requests = [dataclasses.replace(each, max_tokens=3) for each in REQUESTS[:6]]
        roomy = generate_here(worker, requests)

        def cramped(_, inputs):
            if len(inputs[0]) > 2:
                refused.append(len(inputs[0]))
                torch.empty(2**60, dtype=torch.uint8)

        worker._model._network.register_forward_pre_hook(cramped)
        assert generate_here(worker, requests) == roomy and refused


def test_both_back_ends_show_progress_inside_one_call(small, monkeypatch):
    beats = []
    for module in (llama_cache, torch_backend):
        monkeypatch.setattr(module, "heartbeat", lambda module=module: beats.append(module))
    with torch.enable_grad():
        for worker in (on_llama(small), on_transformers(small)):
            generate_here(worker, [ask("word " * 40, max_tokens=1)])
    # Once for each operation, and once for each layer.
    assert beats.count(llama_cache) > 20 and beats.count(torch_backend) >= 2


def test_a_slow_step_is_hung_only_if_it_shows_no_progress(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(SLOW)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with closing(Worker("slow:Slow")) as worker:
        assert list(worker.stream("step", 0, True, idle_timeout=60)) == ["done"]
        assert list(worker.stream("step", 30, True, idle_timeout=1)) == ["done"]
        with pytest.raises(WorkerDied, match="hung"):
            list(worker.stream("step", 600, False, idle_timeout=0.2))
