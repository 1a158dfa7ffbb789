"""Grammar engines. An engine only compiles, masks and advances."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from pytest_llmcontract.languages import patterns
from pytest_llmcontract.values import Constraint, UserError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from pytest_llmcontract.models.tokenizer import Vocabulary

ENGINES = {"llguidance": "LlguidanceEngine", "xgrammar": "XgrammarEngine"}
COMPILE_SECONDS = 60
BYTE_STOP = 256
LONG_ENUM = 2_000
MAX_WHITESPACE = 20
"""The longest run of white space under `whitespace: flexible`."""


class Matcher(Protocol):
    """One generation's place in a grammar."""

    def accept(self, token: int) -> bool:
        """Advances if the token is legal here. A stop token is legal where the text is complete."""

    def allowed(self) -> "NDArray[np.bool_]":
        """For each token of the vocabulary, whether `accept` would take it."""

    def is_closed(self) -> bool:
        """Whether the text is complete and nothing can follow."""


class Rewindable(Matcher, Protocol):
    """The matchers of the engines themselves."""

    def rewind(self, count: int) -> None:
        """Takes back the last tokens."""


@dataclass(frozen=True)
class Grammar:
    start: Callable[[], Matcher]
    unenforced: tuple[str, ...] = ()
    """Pointers into the schema, to keywords that the grammar does not enforce."""
    start_after: Callable[[str], Matcher] | None = None
    """In place of `start`, where what the model has thought decides what it may answer."""
    takes: Callable[[list[int]], bool] | None = None
    """A quick check of a whole reply, with its stop token, where the engine has one."""


class Engine(Protocol):
    def compile(self, constraint: Constraint) -> Grammar:
        """Raises UserError if the engine refuses the constraint."""


def grammar_version(constraint: Constraint) -> list[str]:
    """For the cache key: what decides the grammar, beyond the contract and the engine's own version."""
    if constraint.kind in ("schema", "tools"):
        dates = ["real dates only"] * ('"format": "date"' in constraint.source)
        return [constraint.source_digest, *dates] if constraint.contract_source else dates
    return ["classes as in Python"] if constraint.kind == "regex" and patterns.has_classes(constraint.source) else []


def byte_vocabulary() -> "Vocabulary":
    """For asking an engine about texts with no model: each byte is the token of that number."""
    from pytest_llmcontract.models.tokenizer import Vocabulary

    tokens = [bytes([byte]) for byte in range(BYTE_STOP)] + [b"<stop>"]
    return Vocabulary(tokens, frozenset({BYTE_STOP}), frozenset({BYTE_STOP}))


def load_engine(name: str, vocabulary: "Vocabulary") -> Engine:
    try:
        engine: Engine = pkgutil.resolve_name(f"{__name__}.{name}:{ENGINES[name]}")(vocabulary)
    except ModuleNotFoundError as error:
        raise UserError(f"the {name} engine needs {error.name}: install pytest-llmcontract[transformers]") from None
    return engine


def unpack(bitmask: "NDArray[np.generic]", size: int) -> "NDArray[np.bool_]":
    import numpy as np

    return np.unpackbits(bitmask.view(np.uint8).ravel(), count=size, bitorder="little").view(np.bool_)
