"""Draws valid values from a schema with Hypothesis, the same ones each time."""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress

from pytest_llmcontract.languages import schemas
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Json

_REFERENCE_DEPTH = 2
_LONGEST_ENUM = 50
_EXTRA_ITEMS = 3


class NothingDrawn(Exception):
    pass


def for_all(schema: Json, examples: int, check: Callable[[Json], None]) -> None:
    """Raises what `check` raises for the smallest value that it refuses."""
    with warnings.catch_warnings(action="ignore"):
        _for_all(schema, examples, check)


def _for_all(schema: Json, examples: int, check: Callable[[Json], None]) -> None:
    import hypothesis
    from hypothesis import strategies
    from hypothesis_jsonschema import from_schema

    validator, drawn = Validator(schema), 0
    formats = {"uuid": strategies.uuids().map(str), "duration": strategies.just("P1D")}
    older = json.loads(json.dumps(_closed(_as_draft_7(schema, schema, ()))))

    @hypothesis.settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    @hypothesis.given(strategies.deferred(lambda: from_schema(older, custom_formats=formats)))
    def holds(value: Json) -> None:
        nonlocal drawn
        hypothesis.assume(validator.problem(value) is None)
        drawn += 1
        check(value)

    try:
        holds()
    except Exception as error:
        if drawn:
            raise
        raise NothingDrawn(
            f"no test value could be generated from the schema ({type(error).__name__}: {clip(str(error))})"
        ) from None


def some_values(schema: Json, examples: int) -> list[Json]:
    values: list[Json] = []
    with suppress(NothingDrawn):
        for_all(schema, examples, values.append)
    return values


def _closed(schema: Json) -> Json:
    """Without the keys that it does not name: they are slow to draw, and one could by chance be an alias."""
    nodes = [node for _, node in schemas.walk(schema)]
    if any(
        len(node.get("allOf", ())) > 1 or ("properties" in node and node.keys() & set(schemas.BRANCHES))
        for node in nodes
    ):
        return schema  # Its objects are described in parts, and closing one part would shut out the others.

    def close(node: Schema, _: object) -> Schema:
        named = "properties" in node and set(node.get("required", ())) <= set(node["properties"])
        return {"additionalProperties": False} | node if named and "minProperties" not in node else node

    return schemas.transform(schema, close)


def _as_draft_7(root: Json, node: Json, path: tuple[str, ...]) -> Json:
    """hypothesis-jsonschema knows no later draft and no recursion, so references are unrolled a little way."""
    if not isinstance(node, dict):
        return node
    result: Schema = schemas.map_children(
        {keyword: value for keyword, value in node.items() if keyword not in ("$defs", "$ref")},
        lambda child, _: _as_draft_7(root, child, path),
    )
    if reference := node.get("$ref"):
        if path.count(reference) >= _REFERENCE_DEPTH:
            return False
        target = _as_draft_7(root, schemas.target(root, reference), (*path, reference))
        return result | {"allOf": [*result.get("allOf", []), target]} if result else target
    if "prefixItems" in result:
        result |= {"additionalItems": result.get("items", True), "items": result.pop("prefixItems")}
    if "items" in result:
        result.setdefault("maxItems", result.get("minItems", 0) + _EXTRA_ITEMS)
    if len(result.get("enum", ())) > _LONGEST_ENUM:
        result["enum"] = result["enum"][: _LONGEST_ENUM - 1] + result["enum"][-1:]
    return result
