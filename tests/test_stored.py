"""What an earlier release stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest

ARGUMENTS = ["--llm-cache=cache", "--llm-require-lock"]


@pytest.fixture
def stored(project):
    shutil.copytree(Path(__file__).parent / "stored" / "format-1", project.path, dirs_exist_ok=True)
    manifest = json.loads((project.path / "results" / "manifest.json").read_text())
    del manifest["files"]["report.html"]
    project.write("results/manifest.json", json.dumps(manifest))
    return project


def edit(project, name, old, new):
    text = (project.path / name).read_text()
    assert old in text
    project.write(name, text.replace(old, new))


def test_locks_pass_baselines_compare_and_the_cache_is_hit(stored):
    before = json.loads((stored.path / "results" / "summary.json").read_text())["suites"]
    kept = {path: path.read_bytes() for path in [*stored.path.glob("*.lock.json"), *stored.path.glob("*.jsonl")]}
    # No server is running, so served.suite.yaml can pass only from the cache.
    suites = stored.run(*ARGUMENTS).assert_green().summary["suites"]
    assert [(each["registered"], each["amendments"], each["work"]) for each in suites] == [
        (True, each["amendments"], each["work"]) for each in before
    ]
    for now, then in zip(suites[:2], before, strict=False):
        figures = ("verdict", "value", "n", "own", "other", "gained", "lost", "changed")
        assert [now["gates"]["no-worse"][key] for key in figures] == [then["gates"]["no-worse"][key] for key in figures]
    assert {path: path.read_bytes() for path in kept} == kept


def test_the_results_verify_and_an_edit_is_still_caught(stored, capsys):
    assert stored.cli("verify", "results") == 0
    edit(stored, "results/outputs.jsonl", '"wrong"', '"correct"')
    assert stored.cli("verify", "results") == 1
    assert "the outputs give" in capsys.readouterr().err


def test_the_results_folder_can_be_written_over(stored):
    assert stored.run("--llm-out=results", "served.suite.yaml", *ARGUMENTS).code == 0
    assert stored.cli("verify", "results") == 0


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("helper.py", "one == other", "True", "contract: scorer was edited"),
        ("models.py", "le=100", "le=999", "output schema was edited"),
        ("scored.suite.yaml", "0.55", "0.1", "min changed from 0.55 to 0.1"),
        ("scored.suite.yaml", "must_pass: true", "exclude: hard", 'case "pin": role changed'),
    ],
)
def test_an_old_lock_still_catches_a_change(stored, name, old, new, named):
    edit(stored, name, old, new)
    stored.run("scored.suite.yaml::registration").assert_red(named)


def test_registering_again_migrates_a_lock_and_needs_no_reason(stored):
    assert stored.cli("add", "scored.suite.yaml", "--input", '{"n": 8}', "--expect", '{"twice": 16}') == 0
    assert stored.run("scored.suite.yaml::registration").code == 0
    assert stored.cli("register", "scored.suite.yaml") == 0
    lock = json.loads((stored.path / "scored.lock.json").read_text())
    assert (lock["format"], lock["registered"], len(lock["amendments"])) == (2, "2027-01-02", 1)
    stored.run("scored.suite.yaml").assert_green()


def test_an_old_lock_does_not_vouch_for_what_it_never_hashed(stored):
    edit(stored, "scored.suite.yaml", "freeze:", "lock_files: [ids.csv]\nfreeze:")
    stored.run("scored.suite.yaml::registration").assert_red("depends on ids.csv, which this format 1 lock cannot")


def test_an_old_baseline_output_that_is_invalid_today_gets_the_benefit_of_the_doubt(stored):
    edit(stored, "app.py", "4: 999", "4: 9")
    stored.run("scored.suite.yaml::gate[no-worse]").assert_red("too old to say")
    edit(stored, "app.py", "4: 9", "4: 8")
    edit(stored, "app.py", "n == 3", "n == 33")
    assert stored.run("scored.suite.yaml::gate[no-worse]").code == 0
