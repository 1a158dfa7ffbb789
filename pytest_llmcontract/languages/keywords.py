"""Finds the slips that make a JSON Schema check less than was meant. A validator ignores what it does not know."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import jsonschema

from pytest_llmcontract.languages import pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.languages.validation import SchemaFault, known_formats
from pytest_llmcontract.support.text import nearest
from pytest_llmcontract.values import Json

# These are read by another keyword's check, so a draft's table of checks does not list them.
_COMPANIONS = {"then": "if", "else": "if", "minContains": "prefixItems", "maxContains": "prefixItems"}
_COMPANIONS |= {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_ASSERTIONS = {*jsonschema.Draft202012Validator.VALIDATORS, *jsonschema.Draft7Validator.VALIDATORS, *_COMPANIONS}
_ANNOTATIONS = {"title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly", "id"}
_ANNOTATIONS |= {"definitions", "contentEncoding", "contentMediaType", "contentSchema", "nullable", "discriminator"}
_ANNOTATIONS |= {"propertyOrdering", "propertyOrder", "defaultProperties", "optional"}
_OTHER_TOOLS = {"min": "minimum", "max": "maximum", "ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum"}
_OTHER_TOOLS |= {"lt": "exclusiveMaximum", "regex": "pattern", "choices": "enum", "unique": "uniqueItems"}
_OTHER_TOOLS |= {"minlen": "minLength", "maxlen": "maxLength"}
_WRAPPED_IN = ["schema", "parameters", "input_schema", "inputSchema", "outputSchema", "json_schema", "function"]
_WRAPPED_IN += ["response_format", "format", "response_schema", "responseSchema", "toolSpec", "json"]
_DESCRIBES = {"properties", "items", "prefixItems", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"}
_LIMITS_BY_TYPE = {"string": ("minLength", "maxLength"), "array": ("minItems", "maxItems")}
_LIMITS_BY_TYPE |= dict.fromkeys(("number", "integer"), ("minimum", "maximum"))
_LIMITS = {keyword for pair in _LIMITS_BY_TYPE.values() for keyword in pair}
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


def refuse_wrapper(schema: Json) -> None:
    """Vendors put a schema inside a request or a tool. That outer part, read as a schema, allows anything."""
    steps: Steps = ()
    while isinstance(schema, dict) and not schema.keys() & _DESCRIBES and schema.get("type") not in _TYPES:
        if (key := next((key for key in _WRAPPED_IN if isinstance(schema.get(key), dict)), None)) is None:
            break
        steps, schema = (*steps, key), schema[key]
    if steps:
        inside = f'"{steps[0]}"' if len(steps) == 1 else pointer.spell(steps)
        raise SchemaFault((), f"this is a wrapper around a schema, and would allow anything. Pass only its {inside}.")


def refuse_unused_definitions(root: Json) -> None:
    if isinstance(root, dict) and root.keys() & {"$defs", "definitions"} and not root.keys() & _ASSERTIONS:
        raise SchemaFault((), 'it only has definitions, and would allow anything. Name the one to use in "$ref".')


def refuse_slips(node: Schema, at: Steps, draft: Any) -> None:
    for keyword, cause in _slips(node, draft):
        raise SchemaFault((*at, keyword), cause)


def _slips(node: Schema, draft: Any) -> Iterator[tuple[str, str]]:
    for keyword, value in node.items():
        if keyword in _ASSERTIONS:
            if meant := _for_its_type(keyword, node):
                yield keyword, f'"{keyword}" checks nothing on a value of type {node["type"]}. Did you mean "{meant}"?'
            if keyword in _LIMITS and "$ref" in node and "dependencies" in draft.VALIDATORS:
                yield keyword, f'before draft 2019, "{keyword}" is ignored next to "$ref". Put both under "allOf".'
            if _COMPANIONS.get(keyword, keyword) not in draft.VALIDATORS and _would_check(keyword, node):
                uri = draft.META_SCHEMA["$schema"]
                yield keyword, f'"{keyword}" checks nothing under {uri}. Set "$schema" to a draft that supports it.'
        elif keyword in _ANNOTATIONS or keyword.startswith(("x-", "$", "_")):
            continue
        elif meant := _meant(keyword):
            yield (
                keyword,
                f'unknown keyword "{keyword}". '
                f'Did you mean "{meant}"? If it is your own annotation, call it "x-{keyword}".',
            )
        elif not node.keys() & _DESCRIBES and _is_field(value) and node.get("type", "object") == "object":
            yield keyword, f'unknown keyword "{keyword}". If it is a field, put it under "properties".'
    if isinstance(node.get("properties"), dict) and node["properties"].get("additionalProperties") is False:
        yield "properties", '"additionalProperties" is inside "properties". Move it one level out.'
    name = node.get("format")
    if isinstance(name, str) and name not in known_formats() and (meant := _misspelt_format(name)):
        yield "format", f'unknown format "{name}". Did you mean "{meant}"?'


def _for_its_type(keyword: str, node: Schema) -> str | None:
    """The like keyword for the node's type, if this limit is for another type."""
    own = _LIMITS_BY_TYPE.get(node["type"]) if isinstance(node.get("type"), str) else None
    # A lower limit of 0 or 1 is often written on every field, whatever its type.
    if (
        own is None
        or keyword in own
        or keyword not in _LIMITS
        or (keyword.startswith("min") and node[keyword] in (0, 1))
    ):
        return None
    return own[keyword.startswith("max")]


def _would_check(keyword: str, node: Schema) -> bool:
    return keyword != "additionalItems" or isinstance(node.get("items"), list)


def _is_field(value: Json) -> bool:
    return value in _TYPES or (isinstance(value, dict) and (value.get("type") in _TYPES or "enum" in value))


@cache
def _meant(keyword: str) -> str | None:
    bare = keyword.strip(" :").replace("_", "").replace("-", "").lower()
    # Short words are near many others, so they need only have the same letters.
    shuffled = next((known for known in sorted(_ASSERTIONS) if sorted(known.lower()) == sorted(bare)), None)
    meant = _OTHER_TOOLS.get(bare) or shuffled or nearest(bare, sorted(_ASSERTIONS | _ANNOTATIONS), 0.85)
    return meant if meant in _ASSERTIONS or meant == "nullable" else None


def _misspelt_format(name: str) -> str | None:
    def bare(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    return next((known for known in known_formats() if bare(known) == bare(name)), None)


def with_nullable(node: Schema) -> Schema:
    """OpenAPI's and Gemini's `nullable: true`, in JSON Schema's own terms."""
    if node.get("nullable") is not True:
        return node
    rest = {keyword: value for keyword, value in node.items() if keyword != "nullable"}
    if rest.keys() & {"$ref", "const", "allOf", "anyOf", "oneOf", "not", "if"}:
        outer = {key: rest.pop(key) for key in ("$schema", "$id", "$defs", "definitions", "description") if key in rest}
        return outer | {"anyOf": [rest, {"type": "null"}]}
    if "type" in rest:
        types = [rest["type"]] if isinstance(rest["type"], str) else rest["type"]
        rest["type"] = list(dict.fromkeys([*types, "null"]))
    return rest | {"enum": [*rest["enum"], None]} if None not in rest.get("enum", [None]) else rest
