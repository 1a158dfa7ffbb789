"""Walking and rewriting JSON Schemas whose references all point inside them."""

from collections.abc import Callable, Iterator
from typing import TypeAlias
from urllib.parse import unquote

from pytest_llmcontract.languages import pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.values import Json

Schema: TypeAlias = dict[str, Json]

BRANCHES = ("allOf", "anyOf", "oneOf")
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
_IN_PLACE = {*BRANCHES, "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"}
_IN_PLACE |= {"additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"}
_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    dict: "object",
    list: "array",
    type(None): "null",
}


def map_children(schema: Schema, change: Callable[[Json, Steps], Json]) -> Schema:
    """A copy of `schema` with `change(child, its steps)` in place of each schema directly inside it."""

    def visit(child: Json, *steps: str) -> Json:
        return change(child, steps) if isinstance(child, dict) else child

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: visit(child, keyword, name) for name, child in value.items()}
        elif keyword in _IN_PLACE and isinstance(value, list):
            copy[keyword] = [visit(child, keyword, str(index)) for index, child in enumerate(value)]
        elif keyword in _IN_PLACE:
            copy[keyword] = visit(value, keyword)
    return copy


def transform(schema: Json, change: Callable[[Schema, Steps], Schema], at: Steps = ()) -> Json:
    """A copy with `change` applied to each schema in it, outermost first."""
    if not isinstance(schema, dict):
        return schema
    return map_children(change(schema, at), lambda child, steps: transform(child, change, (*at, *steps)))


def walk(schema: Json) -> list[tuple[Steps, Schema]]:
    found: list[tuple[Steps, Schema]] = []

    def note(node: Schema, at: Steps) -> Schema:
        found.append((at, node))
        return node

    transform(schema, note)
    return found


def target(root: Json, reference: str) -> Json:
    steps = pointer.parse(unquote(reference.partition("#")[2]))
    return pointer.value_at(root, steps, {})


def alternatives(root: Json, node: Json, seen: frozenset[str] = frozenset()) -> Iterator[Schema]:
    """`node`, and each schema that may apply to the same value through a reference or a branch."""
    if not isinstance(node, dict):
        return
    yield node
    if isinstance(reference := node.get("$ref"), str) and reference not in seen:
        yield from alternatives(root, target(root, reference), seen | {reference})
    for keyword in BRANCHES:
        for branch in node.get(keyword, []):
            yield from alternatives(root, branch, seen)


def children(root: Json, nodes: list[Schema], step: str) -> list[Schema]:
    """The schemas that may apply one step further into the value."""
    found = []
    for node in nodes:
        positional = node.get("prefixItems", node.get("items"))
        if step in node.get("properties", {}):
            found.append(node["properties"][step] or {})
        elif isinstance(positional, list) and step.isdecimal() and int(step) < len(positional):
            found.append(positional[int(step)])
        elif "items" in node and (step == "*" or step.isdecimal()):
            found.append(node["items"])
        else:
            found.append(node.get("additionalProperties"))
    return [each for node in found for each in alternatives(root, {} if node is True else node)]


def at(root: Json, steps: Steps) -> list[Schema]:
    """The schemas that may apply at a place in the value."""
    nodes = list(alternatives(root, root))
    for step in steps:
        nodes = children(root, nodes, step)
    return nodes


def members(node: Schema) -> list[Json] | None:
    return [node["const"]] if "const" in node else node.get("enum")


def types(nodes: list[Schema]) -> set[str]:
    """The JSON types that any of the schemas names."""
    found: set[str] = set()
    for node in nodes:
        declared = node.get("type", [])
        found.update([declared] if isinstance(declared, str) else declared)
        if not declared:
            found.update(_JSON_TYPES.get(type(member), "number") for member in members(node) or [])
    return found


def keys(nodes: list[Schema]) -> list[str]:
    return list({key: None for node in nodes for key in node.get("properties", {})})


def places(root: Json, max_depth: int = 8, limit: int = 2_000) -> list[tuple[Steps, list[Schema]]]:
    """Each place that the schema names in a value, shallowest first. Recursion is not followed."""
    start = list(alternatives(root, root))
    found: list[tuple[Steps, list[Schema], frozenset[int]]] = [((), start, frozenset())]
    for steps, nodes, above in found:
        identities = {id(node) for node in nodes}
        if len(steps) < max_depth and len(found) < limit and not identities & above:
            for step in keys(nodes) + (["*"] if any(isinstance(node.get("items"), dict) for node in nodes) else []):
                found.append(((*steps, step), children(root, nodes, step), above | identities))
    return [(steps, nodes) for steps, nodes, _ in found]


def other_tags(node: Schema, value: dict[str, Json]) -> int:
    """How many of the object's keys have a value that this branch of a union does not list."""
    declared = node.get("properties", {})
    fixed = [(members(declared[key]), value[key]) for key in value if isinstance(declared.get(key), dict)]
    return sum(allowed is not None and got not in allowed for allowed, got in fixed)


def in_schema_order(root: Json, value: Json, nodes: list[Schema] | None = None) -> Json:
    """`value` with its keys in the order that the schema declares, which is the order that a grammar keeps."""
    nodes = at(root, ()) if nodes is None else nodes
    if isinstance(value, list):
        return [in_schema_order(root, item, children(root, nodes, str(i))) for i, item in enumerate(value)]
    if not isinstance(value, dict):
        return value

    def fit(node: Schema) -> tuple[int, int]:
        return other_tags(node, value), -sum(isinstance(node.get("properties", {}).get(key), dict) for key in value)

    # Among the branches of a union, the one that this value belongs to decides.
    is_union = any("anyOf" in node or "oneOf" in node for node in nodes)
    required = [key for node in nodes for key in node.get("required", [])]
    declared = keys(sorted(nodes, key=fit) if is_union else nodes)
    order = dict.fromkeys(key for key in [*declared, *required, *value] if key in value)
    return {key: in_schema_order(root, value[key], children(root, nodes, key)) for key in order}


def rewrite(root: Json, steps: Steps, change: Callable[[Schema], Schema]) -> Json:
    """A copy with `change` applied to each schema for the place `steps`, and to no other place.

    References on the way are replaced by copies, since their targets may serve other places too.
    """

    def visit(node: Json, rest: Steps, seen: frozenset[str]) -> Json:
        node = {} if node is True else node
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str) and reference not in seen:
            return visit(_inlined(root, node), rest, seen | {reference})
        node = node | {k: [visit(branch, rest, seen) for branch in node[k]] for k in BRANCHES if k in node}
        if not rest:
            return change(node)
        step, properties = rest[0], node.get("properties", {})
        if step in properties:
            return node | {"properties": properties | {step: visit(properties[step], rest[1:], frozenset())}}
        if step == "*" and isinstance(node.get("items"), dict):
            return node | {"items": visit(node["items"], rest[1:], frozenset())}
        return node

    return visit(root, steps, frozenset())


def _inlined(root: Json, node: Schema) -> Schema:
    beside = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
    referred = target(root, node["$ref"])
    if isinstance(referred, dict) and not (referred.keys() & beside.keys()) - {"title", "description"}:
        return referred | beside
    return beside | {"allOf": [*beside.get("allOf", []), referred]}


def without(node: Schema, *keywords: str) -> Schema:
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}


def without_keywords(schema: Json, *keywords: str) -> Json:
    """At any depth."""
    return transform(schema, lambda node, _: without(node, *keywords))


def without_required(schema: Json) -> Json:
    """The schema that a part of a valid value meets."""
    dropped = {"required", "minProperties", "dependentRequired", "dependencies", "not", "if", "then", "else"}
    dropped |= {"unevaluatedProperties", "unevaluatedItems"}

    def relax(node: Schema, _: Steps) -> Schema:
        return one_of_as_any_of({keyword: value for keyword, value in node.items() if keyword not in dropped})

    return transform(schema, relax)


def one_of_as_any_of(node: Schema) -> Schema:
    if "oneOf" not in node:
        return node
    rest = {keyword: value for keyword, value in node.items() if keyword != "oneOf"}
    if "anyOf" in node:
        return rest | {"allOf": [*node.get("allOf", []), {"anyOf": node["oneOf"]}]}
    return rest | {"anyOf": node["oneOf"]}
