"""Signals, crashes, hangs and damaged files."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import time

import psutil
import pytest
from projects import numbered, replies
from tiny_models import SMOL, answers, ask

from pytest_llmcontract import Constraint
from pytest_llmcontract.decoding.backends.local import decoder as local
from pytest_llmcontract.models.gguf_store import gguf_path, make_gguf
from pytest_llmcontract.models.resolve import Source

ACCURACY = {"g": {"metric": "accuracy"}}
SABOTAGE = """
import os, time
from pytest_llmcontract.decoding import model_worker
from pytest_llmcontract.decoding import request_state

def strike(name):
    if "abort" in name:
        os.abort()
    if "hang" in name:
        time.sleep(600)

step, compile_grammar = request_state.RequestState.step, model_worker.ModelWorker._compile
request_state.RequestState.step = lambda self, *rest: strike(self.request.case_id) or step(self, *rest)
model_worker.ModelWorker._compile = lambda self, *rest: strike(rest[1].source) or compile_grammar(self, *rest)
"""


@pytest.fixture
def sabotaged(tmp_path, monkeypatch, own_home):
    """Makes worker processes abort or hang on requests that say so."""
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


@pytest.mark.parametrize(("fault", "cause"), [("abort", "died (Aborted"), ("hang", "hung")])
def test_only_the_culprit_of_a_crash_is_an_error(tiny, sabotaged, fault, cause):
    generations = answers(tiny, [ask(name, case_id=name) for name in ("a", fault, "b")], timeout=2)
    assert [bool(each.error) for each in generations] == [False, True, False]
    assert cause in generations[1].error


@pytest.mark.parametrize("fault", ["abort", "hang"])
def test_a_grammar_that_kills_its_compiler_fails_its_own_requests(tiny, sabotaged, monkeypatch, fault):
    monkeypatch.setattr(local, "COMPILE_SECONDS", 2)
    generations = answers(
        tiny, [ask(text, constraint=Constraint("regex", rule)) for text in "ab" for rule in (fault, "ok")]
    )
    assert [each.text or each.error[:28] for each in generations] == ["the grammar does not compile", "ok"] * 2


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_pass_and_no_worker(project, tiny, sabotaged, sent):
    project.suite([{"id": "hang", "input": {"q": "x"}, "ungraded": True}], model=str(tiny))
    # A background job ignores Ctrl-C, and its children would inherit that.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    run = subprocess.Popen(project.command(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    signal.signal(signal.SIGINT, usual)

    def has_weights(child):
        with contextlib.suppress(psutil.Error):
            return ".gguf" in str(child.memory_maps())

    wait_for(lambda: any(map(has_weights, psutil.Process(run.pid).children())))
    workers = psutil.Process(run.pid).children()
    run.send_signal(sent)
    text = run.communicate(timeout=60)[0]
    assert run.returncode and "Traceback" not in text
    assert project.collect(run.returncode, text).summary["verdict"] == "incomplete"
    wait_for(lambda: all(map(is_gone, workers)))


def test_killed_at_twenty_moments_a_run_resumes(project):
    project.write(
        "slow.py", "import time, model\ndef reply(request): return [model.reply(request), time.sleep(0.01)][0]"
    )
    project.suite(
        numbered(200), replies(200, wrong=[7]), model={"name": "python:slow.py:reply", "revision": 1}, gates=ACCURACY
    )
    whole = project.run("--llm-no-cache", "--llm-update-baseline", apart=True).assert_measured()
    baseline, log = project.path / "s.baseline.jsonl", project.path / "calls.log"
    recorded, chance = baseline.read_bytes(), random.Random(0)
    log.write_text("")
    for _ in range(20):
        size = log.stat().st_size
        run = subprocess.Popen(project.command("--llm-update-baseline"), stdout=subprocess.DEVNULL)
        wait_for(lambda size=size, run=run: log.stat().st_size > size or run.poll() is not None)
        time.sleep(chance.uniform(0, 0.1))
        run.kill()
        run.wait()
        assert baseline.read_bytes() == recorded
    resumed = project.run(apart=True).assert_measured()
    assert (resumed.untimed_rows, resumed.suite["gates"]) == (whole.untimed_rows, whole.suite["gates"])
    assert 200 <= len(project.calls()) <= 200 + 20


def test_two_runs_at_once_share_a_cache(project):
    project.suite(numbered(200), replies(200), model={"name": "python:model.py:reply", "revision": 1})
    runs = [subprocess.Popen(project.command(f"--llm-out={name}"), stdout=subprocess.DEVNULL) for name in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert project.run().suite["work"] == {"generated": 0, "cached": 200}


def test_a_full_disk_is_red_with_a_message(project):
    limited = [
        "sh",
        "-c",
        'ulimit -f 64; exec "$@"',
        "sh",
        *project.suite(model={"name": "python:model.py:reply", "revision": 1}).command(),
    ]
    done = subprocess.run(limited, capture_output=True, text=True)
    project.collect(done.returncode, done.stdout + done.stderr).assert_red("cannot write the file")


@pytest.mark.parametrize("name", ["model.safetensors", "model.gguf", "tokenizer.json"])
def test_a_cut_off_model_file(project, tiny, own_home, name):
    folder = shutil.copytree(tiny, project.path / "m")
    if name == "model.gguf":
        list(make_gguf(Source(tiny)))
        shutil.copy(gguf_path(Source(tiny)), folder / name)
    os.truncate(folder / name, (folder / name).stat().st_size // 2)
    run = project.suite(model=f"m/{name}" if name == "model.gguf" else "m", gates=ACCURACY).run()
    assert run.assert_red("does not load", name).counts["error"] == 1


def test_an_unknown_quantisation(project, tiny, own_home):
    project.suite(model=f"{tiny}:Q4_KM").run().assert_red('unknown quantisation "Q4_KM". Did you mean "Q4_K_M"?')


@pytest.mark.real_model
def test_with_no_network_a_cached_model_runs_and_another_is_an_error(project, smol, monkeypatch):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        project.suite(numbered(1), model=SMOL, decoding={"max_tokens": 8}, gates=ACCURACY).run(
            apart=True
        ).assert_measured()
        project.run("--llm-model=nobody/nothing", apart=True).assert_red('model "nobody/nothing" not found')
