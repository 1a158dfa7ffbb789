"""Asks an engine what a grammar takes, with no model: each byte is a token."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pytest_llmcontract.decoding.engines import (
    BYTE_STOP,
    COMPILE_SECONDS,
    Engine,
    Grammar,
    byte_vocabulary,
    load_engine,
)
from pytest_llmcontract.decoding.spelling_search import SpellingSearch
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.support.worker import Worker, heartbeat
from pytest_llmcontract.values import Constraint, UserError


@dataclass(frozen=True)
class GrammarCheck:
    refusal: str | None
    unenforced: tuple[str, ...]
    blocked: Mapping[str, str]
    """For each text that the grammar does not take, the part that it does."""


class GrammarChecker:
    def __init__(self) -> None:
        self._worker = Worker(f"{__name__}:_Engines")

    def check(
        self, engine: str, constraint: Constraint, texts: Sequence[str] = (), *, respell: bool = False
    ) -> GrammarCheck:
        """With `respell`, a JSON text is blocked only if no other way to write its value is found."""
        try:
            checks: list[GrammarCheck] = list(
                self._worker.stream("check", engine, constraint, texts, respell, idle_timeout=COMPILE_SECONDS)
            )
        except UserError as error:
            return GrammarCheck(str(error), (), {})
        return checks[0]

    def close(self) -> None:
        self._worker.close()


class _Engines:
    def __init__(self) -> None:
        self._engines: dict[str, Engine] = {}

    def check(self, name: str, constraint: Constraint, texts: Sequence[str], respell: bool) -> Iterator[GrammarCheck]:
        if name not in self._engines:
            self._engines[name] = load_engine(name, byte_vocabulary())
        grammar = self._engines[name].compile(constraint)
        blocked = {}
        for text in texts:
            heartbeat()
            if (taken := _stops_after(grammar, text)) is None:
                continue
            if not (respell and constraint.kind == "schema" and _takes_another_spelling(grammar, text, constraint)):
                blocked[text] = taken
        yield GrammarCheck(None, grammar.unenforced, blocked)


def takes_some_spelling(grammar: Grammar, text: str, constraint: Constraint) -> bool:
    """Whether a grammar over bytes takes this JSON, as it is or written in another way."""
    return _stops_after(grammar, text) is None or _takes_another_spelling(grammar, text, constraint)


def _takes_another_spelling(grammar: Grammar, text: str, constraint: Constraint) -> bool:
    def may_begin(start: str) -> bool:
        return all(map(grammar.start().accept, start.encode(errors="surrogatepass")))

    with suppress(RecursionError):
        texts = SpellingSearch(may_begin, constraint.whitespace).texts(jsontext.loads(text))
        return any(_stops_after(grammar, each) is None for each in texts)
    return False


def _stops_after(grammar: Grammar, text: str) -> str | None:
    """None if the grammar takes the whole text."""
    data = text.encode(errors="surrogatepass")
    if grammar.takes and grammar.takes([*data, BYTE_STOP]):
        return None
    matcher = grammar.start()
    for index, token in enumerate([*data, BYTE_STOP]):
        if not matcher.accept(token):
            return data[:index].decode(errors="ignore")
    return None
