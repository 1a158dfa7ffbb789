"""The schema that a grammar is built from. It is narrower than the caller's, which still decides what is valid.

JSON Schema lets an object have any other keys, so a model may go on inventing them. And a union's tag is often
optional, so a model may write a value that belongs to no branch in particular.
"""

from pytest_llmcontract.languages import patterns, schemas
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.values import Json

DECIMAL = "x-decimal"
"""Marks the branch in which Pydantic takes a Decimal as a string, which a grammar would let be any text."""

ZONE = "x-zone"
"""Marks a datetime or a time whose zone is `optional`, or `never` allowed. JSON Schema's formats require one."""
UNICODE = "x-unicode"
r"""Marks a pattern in which `\w` takes all of Unicode. In JSON Schema it takes ASCII only."""
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_DAY = "((0[13578]|1[02])-(0[1-9]|[12][0-9]|3[01])|(0[469]|11)-(0[1-9]|[12][0-9]|30)|02-(0[1-9]|1[0-9]|2[0-8]))"
_DATE = f"({_YEAR}-{_DAY}|([0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_TIME = "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,6})?"
_ZONES = {"optional": "(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])?", "never": ""}
_ASKS_FOR_MORE = {"patternProperties", "propertyNames", "minProperties", "$dynamicRef"}
_CONDITIONS = ("if", "then", "else", "not")
_OPEN = "#/$defs/open_"


def narrowed(root: Json) -> Json:
    """`root` is a bundled schema, so each reference is `#/$defs/NAME`."""
    if not isinstance(root, dict):
        return root
    tags = _tags(root)
    in_parts: set[str] = set()

    def leave_open(node: Schema, _: object) -> Schema:
        if "$ref" not in node:
            return node
        in_parts.add(name := node["$ref"].rpartition("/")[2])
        return node | {"$ref": _OPEN + name}

    def visit(node: Schema, _: object = ()) -> Schema:
        missing = [key for key in dict.fromkeys(tags.get(id(node), ())) if key not in node.get("required", ())]
        node = _as_the_class_has_it(node) | ({"required": [*node.get("required", ()), *missing]} if missing else {})
        parts = _parts(root, node)
        if not _is_in_parts(root, node):
            inner = schemas.map_children(
                node, lambda child, at: schemas.transform(child, leave_open) if _looks_on(at) else visit(child)
            )
            return _closed(inner, parts) if "properties" in node else inner
        # Closing one part would shut out the keys of the others. So only the whole is closed.
        whole = schemas.transform({key: value for key, value in node.items() if key != "$defs"}, leave_open)
        own = (
            {"$defs": {name: visit(each) if isinstance(each, dict) else each for name, each in node["$defs"].items()}}
            if "$defs" in node
            else {}
        )
        return _closed(whole, parts) | own

    result, copied = visit(root), set[str]()
    while waiting := sorted(in_parts - copied):
        copied.update(waiting)
        result["$defs"] |= {f"open_{name}": schemas.transform(root["$defs"][name], leave_open) for name in waiting}
    return result


def _looks_on(at: tuple[str, ...]) -> bool:
    """Whether the keyword only tests a value that another schema describes."""
    return at[0] in (*_CONDITIONS, "contains", "dependentSchemas", "dependencies", "patternProperties")


def _parts(root: Json, node: Json) -> list[Schema]:
    """Every schema that may apply to the same value."""
    parts = list(schemas.alternatives(root, node))
    for part in list(parts):
        conditional = [
            *map(part.get, ("then", "else")),
            *part.get("dependentSchemas", {}).values(),
            *part.get("dependencies", {}).values(),
        ]
        parts += [each for inner in conditional for each in schemas.alternatives(root, inner)]
    return parts


def _is_in_parts(root: Json, node: Schema) -> bool:
    """Whether several schemas describe the inside of one value, as with `allOf`, or `properties` beside a union."""
    own = {key: value for key, value in node.items() if key not in ("$ref", *schemas.BRANCHES)}
    groups = [own, *node.get("allOf", ()), *({key: node[key]} for key in ("$ref", "anyOf", "oneOf") if key in node)]
    inside = {"properties", "required", "items", "prefixItems", "additionalProperties"}
    return sum(any(part.keys() & inside for part in _parts(root, group)) for group in groups) > 1 or (
        len(_parts(root, own)) > 1
    )


def _closed(node: Schema, parts: list[Schema]) -> Schema:
    more = (
        part.get(key, False) is not False for part in parts for key in ("additionalProperties", "unevaluatedProperties")
    )
    if "additionalProperties" in node or any(more) or any(part.keys() & _ASKS_FOR_MORE for part in parts):
        return node
    if not (declared := schemas.keys(parts)):
        return node
    needed = [key for part in parts for key in part.get("required", ())]
    for rules in (part.get(keyword, {}) for part in parts for keyword in ("dependentRequired", "dependencies")):
        needed += [key for keys in rules.values() if isinstance(keys, list) for key in keys]
    own = node.get("properties", {})
    return node | {"properties": {key: own.get(key, {}) for key in [*declared, *needed]}, "additionalProperties": False}


def _tags(root: Json) -> dict[int, list[str]]:
    """By the identity of each object in a union, the keys that tell it from the others."""
    found: dict[int, list[str]] = {}
    for _, union in schemas.walk(root):
        branches = [*union.get("anyOf", ()), *union.get("oneOf", ())]
        objects = [each for branch in branches for each in schemas.alternatives(root, branch) if each.get("properties")]
        for key in objects[0]["properties"] if len(objects) > 1 else ():
            values = [_listed(root, each["properties"].get(key)) for each in objects]
            if all(values) and len(set().union(*values)) == sum(map(len, values)):
                for each in objects:
                    found.setdefault(id(each), []).append(key)
                break
    return found


def _listed(root: Json, node: Json) -> set[str]:
    return {repr(member) for each in schemas.alternatives(root, node) for member in schemas.members(each) or ()}


def _as_the_class_has_it(node: Schema) -> Schema:
    if ZONE in node:
        pattern = f"^{f'{_DATE}T' * (node.get('format') == 'date-time')}{_TIME}{_ZONES[node[ZONE]]}$"
        return schemas.without(node, ZONE, "format") | {"pattern": pattern}
    kept = [branch for branch in node.get("anyOf", ()) if not (isinstance(branch, dict) and DECIMAL in branch)]
    return node | {"anyOf": kept} if kept and len(kept) < len(node["anyOf"]) else node


def spelt_out(schema: Json) -> Json:
    """For a local engine, whose own dates include 30 February. A server might put long patterns into the prompt."""

    def spell(node: Schema, _: object) -> Schema:
        if UNICODE in node:
            return schemas.without(node, UNICODE) | {"pattern": patterns.spelt_out(node["pattern"])}
        return schemas.without(node, "format") | {"pattern": f"^{_DATE}$"} if is_plain_date(node) else node

    return schemas.transform(schema, spell)


def is_plain_date(node: Schema) -> bool:
    return node.get("format") == "date" and not node.keys() & {"pattern", "minLength", "maxLength"}


def unmarked(schema: Json) -> Json:
    return schemas.without_keywords(schema, DECIMAL, ZONE, UNICODE)
