"""Asks an engine what the schemas of the tools allow."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.engines import Grammar, Rewindable
from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.models.tools.formats import Notation
from pytest_llmcontract.values import Constraint, Json

Compile: TypeAlias = Callable[[Constraint], Grammar]


class Arguments:
    """One tool's schema. It is compiled over single bytes, which is quick for any number of tools."""

    def __init__(self, schema: Json, notation: Notation, over_bytes: Compile, over_tokens: Compile) -> None:
        self.schema = schemas.transform(schema, _sorted_keys) if notation.sorts_keys else schema
        self.constraint = Constraint("schema", jsontext.dumps(self.schema), "compact")
        self.grammar = over_bytes(self.constraint)
        self._over_tokens = over_tokens

    def tokens_after(self, tokens: list[int]) -> NDArray[np.bool_] | None:
        """The engine's mask over the model's own vocabulary."""
        matcher = self._token_grammar.start()
        return matcher.allowed() if all(map(matcher.accept, tokens)) else None

    @cached_property
    def _token_grammar(self) -> Grammar:
        return self._over_tokens(self.constraint)


class Cursors:
    """One generation's `Fits`. Each tool has a matcher, which is moved to the JSON in question."""

    def __init__(self, tools: Mapping[str, Arguments]) -> None:
        self._tools = tools
        self._places: dict[str, tuple[Rewindable, bytes]] = {}

    def __call__(self, tool: str, json: bytes) -> bool:
        matcher, taken = self._places.get(tool) or (cast(Rewindable, self._tools[tool].grammar.start()), b"")
        if taken.startswith(json):
            return True
        kept = min(len(taken), len(json))
        while not json.startswith(taken[:kept]):
            kept -= 1
        if kept < len(taken):
            matcher.rewind(len(taken) - kept)
        while kept < len(json) and matcher.accept(json[kept]):
            kept += 1
        self._places[tool] = (matcher, json[:kept])
        return kept == len(json)


def _sorted_keys(node: schemas.Schema, _: object) -> schemas.Schema:
    """A grammar keeps to the order of `properties`, and this model has learnt to write keys from A to Z."""
    if "properties" not in node:
        return node
    return node | {"properties": dict(sorted(node["properties"].items(), key=lambda item: item[0].lower()))}
