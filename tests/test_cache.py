"""What is decoded again, and what is not."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from projects import closed, contract, numbered, replies
from tiny_models import ask, make_checkpoint

from pytest_llmcontract import Constraint, Generation, Model
from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.models.file_hashes import model_home
from pytest_llmcontract.support import file_store

PINNED = {"name": "python:model.py:reply", "revision": "v1"}


def work(run):
    return tuple(run.suite["work"].values())


def test_only_what_changed_is_decoded(project, tiny, smol, own_home, tmp_path):
    folder = shutil.copytree(tiny, project.path / "model")
    keys = {"model": "model", "arms": ["constrained", "free"], "decoding": {"max_tokens": 4}}

    def run(count, floor):
        return project.suite(numbered(count), gates={"g": {"metric": "accuracy", "min": floor}}, **keys).run()

    assert work(run(3, 0.1)) == (6, 0)
    # With nothing to load, a run that loaded weights would have to convert them again.
    shutil.rmtree(model_home() / "models")
    assert (work(run(3, 0.1)), work(run(3, 0.5))) == ((0, 6), (0, 6))
    assert not (model_home() / "models").exists()
    assert work(run(4, 0.1)) == (2, 6)
    weights = folder / "model.safetensors"
    before = weights.stat()
    weights.write_bytes((make_checkpoint(tmp_path, "llama", smol, seed=1) / weights.name).read_bytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert work(run(4, 0.1)) == (8, 0)


def test_the_key_holds_all_that_can_change_an_answer(tiny, own_home):
    schemas = [Constraint("schema", str(closed(**fields))) for fields in ({"a": {}, "b": {}}, {"b": {}, "a": {}})]
    requests = [
        ask("x"),
        ask("y"),
        ask("x", max_tokens=5),
        ask("x", temperature=1),
        ask("x", temperature=1, seed=1),
        ask("x", trace=True),
    ]
    requests += [ask("x", constraint=each, engine=engine) for each in schemas for engine in ("llguidance", "xgrammar")]
    models = [
        Model(str(tiny)),
        Model(f"{tiny}:Q8_0"),
        Model(str(tiny), template_args={"a": 1}),
        Model(str(tiny), backend="transformers"),
    ]
    with closing(Decoders()) as decoders:
        keys = [decoders(model).cache_key(request) for model in models for request in requests]
        assert len(set(keys)) == len(keys)
        assert decoders(models[0]).cache_key(ask("x", case_id="renamed", seed=9)) == keys[0]


def test_a_function_is_cached_only_under_a_revision(project):
    assert [work(project.suite().run()) for _ in range(2)] == [(10, 0)] * 2
    assert [work(project.suite(model=PINNED).run()) for _ in range(2)] == [(10, 0), (0, 10)]
    assert work(project.run("--llm-no-cache")) == (10, 0)
    assert work(project.suite(model=PINNED | {"revision": "v2"}).run()) == (10, 0)
    assert work(project.suite(model=PINNED, contract=contract(prompt={"user": "Q: {{ q }}"})).run()) == (10, 0)


def test_a_namesake_in_another_folder_is_another_model(project):
    project.suite(model=PINNED).run().assert_green()
    project.write("other/model.py", "reply = lambda request: 'nonsense'")
    project.write("other/s.suite.yaml", (project.path / "s.suite.yaml").read_text())
    assert work(project.run("other").assert_red()) == (10, 0)


def test_errors_are_not_kept(project):
    project.suite(answers=replies(10) | {"c3": "RAISE"}, model=PINNED).run().assert_red()
    assert work(project.suite(answers=replies(10), model=PINNED).run().assert_green()) == (1, 9)


def test_a_damaged_cache_is_set_aside(project):
    project.write(".llm-cache/generations.sqlite", b"rubbish" * 999)
    assert "was damaged" in project.suite(model=PINNED).run().assert_green().text
    assert work(project.run()) == (0, 10)


def test_a_cache_that_cannot_be_written_costs_only_time(project):
    project.write("blocked", "a file where the folder should be")
    assert "cannot be written" in project.suite(model=PINNED).run("--llm-cache=blocked/cache").assert_green().text


@pytest.fixture
def filled(tmp_path):
    with closing(GenerationCache(tmp_path)) as store:
        store.put("key", Generation("yes \ud800"))
    return tmp_path


def test_a_read_only_cache_is_still_read(filled):
    (filled / "generations.lock").unlink(missing_ok=True)
    (filled / "generations.lock").mkdir()
    with closing(GenerationCache(filled)) as store:
        assert store.get("key") == Generation("yes \ud800")
        store.put("other", Generation("no"))
        assert store.get("other") is None and "cannot be written" in store.notes[0]


def test_a_changed_row_is_a_miss(filled):
    with closing(sqlite3.connect(filled / "generations.sqlite")) as database, database:
        database.execute("UPDATE generations SET body = CAST(replace(body, 'yes', 'nay') AS BLOB)")
    with closing(GenerationCache(filled)) as store:
        assert store.get("key") is None


def test_format_1_loses_only_the_empty_texts_that_may_have_been_errors(filled):
    with closing(GenerationCache(filled)) as cache:
        cache.put("empty", Generation(""))
    with closing(sqlite3.connect(filled / "generations.sqlite")) as database:
        database.execute("PRAGMA user_version = 1")
    with closing(GenerationCache(filled)) as cache:
        assert (cache.get("key"), cache.get("empty")) == (Generation("yes \ud800"), None)
        cache.put("empty", Generation(""))
    with closing(GenerationCache(filled)) as cache:
        assert cache.get("empty") == Generation("")


def test_prefix_files_stay_under_their_cap_and_cannot_stand_in_for_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(file_store, "MAX_BYTES", 3 * (100 + 32))
    store = file_store.FileStore(tmp_path, "model")
    for number in range(3):
        store.put([number], bytes([number]) * 100)
        os.utime(store._path([number]), (number, number))
    assert store.get([0]) == bytes(100)
    store.put([3], b"3" * 100)
    store.put([4], bytes(400))
    assert [number for number in range(5) if store.get([number])] == [0, 2, 3]
    store._path([2]).replace(store._path([3]))
    store._path([0]).write_bytes(b"")
    assert (store.get([3]), store.get([0])) == (None, None)
