"""The pytest entry point. Without --llm-contract it adds options and markers, and imports nothing more."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_llmcontract.values import Result

SWITCHES = {
    "contract": "collect *.suite.yaml files and run them",
    "require-lock": "fail each suite that has no lock file (llmcontract register writes one)",
    "update-baseline": "save this run's outputs as the baseline, in NAME.baseline.jsonl next to each suite",
    "no-cache": "generate every output again, and neither read nor write the cache",
    "trace": "record each token's top candidates before and after the grammar is applied (local models only)",
    "ungrouped": "give each case a test of its own, even in a very large suite",
}
VALUES = {
    "model": ("M", "the model to test, instead of the one that the suite names"),
    "backend": ("B", "llama.cpp, transformers, server or hosted"),
    "url": ("U", "an OpenAI-compatible endpoint that serves the model"),
    "baseline": ("M", "run this model as the baseline, instead of reading the recorded one"),
    "reason": ("TEXT", "with --llm-update-baseline: why a worse or failing run should become the baseline"),
    "out": ("DIR", "the results folder (default: llm-results)"),
    "cache": ("DIR", "the folder for cached model outputs (default: .llm-cache)"),
    "batch": ("N", "how many outputs to generate at the same time"),
}

EXIT_CODE = pytest.StashKey[int]()
"""What the verdict asks for. Until there is one, the run is incomplete."""


def key(name: str) -> str:
    return "llm_" + name.replace("-", "_")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("llmcontract", "LLM contracts")
    for name, text in SWITCHES.items():
        group.addoption(f"--llm-{name}", action="store_true", help=text)
        parser.addini(key(name), text, type="bool")
    for name, (metavar, text) in VALUES.items():
        group.addoption(f"--llm-{name}", metavar=metavar, help=text)
        parser.addini(key(name), text)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from pytest_llmcontract.plugin import hooks

    pluginmanager.add_hookspecs(hooks)


def _is_on(config: pytest.Config, options: object) -> bool:
    return bool(getattr(options, "llm_contract", False) or config.getini("llm_contract"))


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # This early, so that even a conftest.py that fails to import leaves no old `pass` behind.
    if _is_on(early_config, early_config.known_args_namespace):
        from pytest_llmcontract.plugin.options import clear_results
        from pytest_llmcontract.support import file_access

        clear_results(early_config, early_config.known_args_namespace)
        file_access.start()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "llm_contract: a test made from a suite, run with --llm-contract")
    config.addinivalue_line("markers", "llm_suite(file, arm=None): run the test once for each llm_result of a suite")
    if _is_on(config, config.option):
        from pytest_llmcontract.plugin.session import register

        register(config)
    elif given := [name for name in [*SWITCHES, *VALUES] if getattr(config.option, key(name)) not in (None, False)]:
        from pytest_llmcontract.plugin.options import refuse_idle_options

        refuse_idle_options(config, given)
    elif any(str(argument).partition("::")[0].endswith((".suite.yaml", ".suite.yml")) for argument in config.args):
        raise pytest.UsageError("a suite file runs only with --llm-contract. Add it.")


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    # Outermost, since pytest.exit(0) can end a run before it has a session.
    status = yield
    if status or not _is_on(config, config.option) or hasattr(config, "workerinput"):
        return status
    from pytest_llmcontract.plugin.options import only_looking

    return status if only_looking(config.option) else config.stash.get(EXIT_CODE, pytest.ExitCode.TESTS_FAILED)


@pytest.fixture
def llm_result(request: pytest.FixtureRequest) -> "Result":
    """One judged output of the suite that the test's llm_suite marker names."""
    if not request.node.get_closest_marker("llm_suite"):
        pytest.fail('llm_result needs the marker @pytest.mark.llm_suite("FILE")', pytrace=False)
    if not hasattr(request, "param"):
        pytest.skip("needs --llm-contract")
    result: Result = request.param.result(request.node.nodeid, request.getfixturevalue("llm_decoders"))
    return result
