"""Finds the nearest looser schema that an engine takes, and names what was given up."""

from collections.abc import Callable
from typing import TypeVar

from pytest_llmcontract.languages import pointer, schemas
from pytest_llmcontract.languages.narrowing import spelt_out
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.values import Json, UserError

Compiled = TypeVar("Compiled")
Ignores = Callable[[str, Schema], bool]

NEVER_ENFORCED = {"uniqueItems", "not", "if", "then", "else", "contains", "minContains", "maxContains"}
NEVER_ENFORCED |= {"dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"}
NEVER_ENFORCED |= {"unevaluatedItems", "unevaluatedProperties", "propertyNames"}

# Tried in this order when the engine still refuses, mildest first.
_SUSPECTS = [
    "oneOf",
    "minProperties",
    "maxProperties",
    "multipleOf",
    "format",
    "maxLength",
    "minLength",
    "pattern",
]
_SUSPECTS += ["maxItems", "minItems", "maximum", "minimum", "exclusiveMaximum", "exclusiveMinimum"]
_SUSPECTS += ["patternProperties", "required", "allOf", "anyOf", "enum"]
_ASSERTIONS = {
    *_SUSPECTS,
    *NEVER_ENFORCED,
    "type",
    "const",
    "$ref",
    "properties",
    "additionalProperties",
}
_ASSERTIONS |= {"items", "prefixItems", "additionalItems", "$defs", "definitions", "$schema"}
_MAX_RETRIES = 40


def compile_nearest(
    schema: Json, compile_schema: Callable[[Json], Compiled], ignores: Ignores
) -> tuple[Compiled, tuple[str, ...]]:
    """`ignores(keyword, node)` says what the engine is known not to enforce. The rest is found by trying."""
    schema = spelt_out(schema)
    present = [(*at, keyword) for at, node in schemas.walk(schema) for keyword in node]
    dropped = {
        (*at, keyword)
        for at, node in schemas.walk(schema)
        for keyword in node
        if keyword in _ASSERTIONS and (keyword in NEVER_ENFORCED or ignores(keyword, node))
    }

    def attempt(more: set[Steps]) -> Compiled | UserError:
        try:
            return compile_schema(_without(schema, dropped | more))
        except UserError as refusal:
            return refusal

    first = compiled = attempt(set())
    given_up: list[set[Steps]] = []
    for keyword in _SUSPECTS:
        if isinstance(compiled, UserError) and (group := {at for at in present if at[-1] == keyword} - dropped):
            given_up.append(group)
            compiled = attempt(set().union(*given_up))
    if isinstance(compiled, UserError):
        assert isinstance(first, UserError)
        raise first
    # Take back what was not to blame: whole keywords first, then halves, down to single places.
    needed: set[Steps] = set().union(*given_up)
    for _, group in zip(range(_MAX_RETRIES), given_up, strict=False):
        if not isinstance(stricter := attempt(needed - group), UserError):
            compiled, needed = stricter, needed - group
        elif len(group) > 1:
            ordered = sorted(group)
            given_up += [set(ordered[: len(group) // 2]), set(ordered[len(group) // 2 :])]
    lost = dropped | needed
    named = [
        at
        for at in present
        if at in lost and not any(at[:n] in lost and at[n - 1] != "oneOf" for n in range(1, len(at)))
    ]
    vacuous = {(*at, "uniqueItems") for at, node in schemas.walk(schema) if node.get("uniqueItems") is False}
    return compiled, tuple(pointer.spell(at) for at in named if at not in vacuous)


def _without(schema: Json, dropped: set[Steps]) -> Json:
    def strip(node: Json, at: Steps) -> Json:
        node = schemas.map_children(node, lambda child, steps: strip(child, (*at, *steps)))
        gone = {keyword for keyword in node if (*at, keyword) in dropped}
        if "patternProperties" in gone:
            gone.add("additionalProperties")  # It would now forbid the keys that the patterns allowed.
        # Annotations go too: engines refuse some, and obey others, such as llguidance's x-guidance.
        kept = {k: v for k, v in node.items() if k in _ASSERTIONS and (k not in gone or k == "oneOf")}
        return schemas.one_of_as_any_of(kept) if "oneOf" in gone else kept

    return strip(schema, ()) if isinstance(schema, dict) else schema
