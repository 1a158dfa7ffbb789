"""The fixture through which all outputs come. It is registered only with --llm-contract."""

from collections.abc import Callable, Iterator
from contextlib import closing

import pytest

from pytest_llmcontract.decoding.decoders import Decoders

MAKE_DECODERS = pytest.StashKey[Callable[[], Decoders]]()


@pytest.fixture(scope="session")
def llm_decoders(pytestconfig: pytest.Config) -> Iterator[Decoders]:
    """Called with a Model, gives that model's Decoder. Each is started once, on first need."""
    with closing(pytestconfig.stash[MAKE_DECODERS]()) as decoders:
        yield decoders
