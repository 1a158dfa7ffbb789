"""Asks an engine what a grammar takes, with no model: each byte is a token."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_llmcontract.decoding.engines import COMPILE_SECONDS, Engine, Grammar, load_engine
from pytest_llmcontract.support.worker import Worker
from pytest_llmcontract.values import Constraint, UserError

_STOP = 256


@dataclass(frozen=True)
class GrammarCheck:
    refusal: str | None
    unenforced: tuple[str, ...]
    blocked: Mapping[str, str]
    """For each text that the grammar does not take, the part that it does."""


class GrammarChecker:
    def __init__(self) -> None:
        self._worker = Worker(f"{__name__}:_Engines")

    def check(self, engine: str, constraint: Constraint, texts: Sequence[str] = ()) -> GrammarCheck:
        try:
            found = list(self._worker.stream("check", engine, constraint, texts, idle_timeout=COMPILE_SECONDS))
        except UserError as error:
            return GrammarCheck(str(error), (), {})
        return GrammarCheck(None, found[0], dict(filter(None, found[1:])))

    def close(self) -> None:
        self._worker.close()


class _Engines:
    def __init__(self) -> None:
        self._engines: dict[str, Engine] = {}

    def check(self, name: str, constraint: Constraint, texts: Sequence[str]) -> Iterator[object]:
        if name not in self._engines:
            from pytest_llmcontract.models.tokenizer import Vocabulary

            tokens = [bytes([byte]) for byte in range(_STOP)] + [b"<stop>"]
            self._engines[name] = load_engine(name, Vocabulary(tokens, frozenset({_STOP}), frozenset({_STOP})))
        grammar = self._engines[name].compile(constraint)
        yield grammar.unenforced
        for text in texts:
            yield _blocked(grammar, text)


def _blocked(grammar: Grammar, text: str) -> tuple[str, str] | None:
    matcher, data = grammar.start(), text.encode(errors="surrogatepass")
    for index, token in enumerate([*data, _STOP]):
        if not matcher.accept(token):
            return text, data[:index].decode(errors="ignore")
    return None
