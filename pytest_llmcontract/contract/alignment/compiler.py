"""The alignment compiler: from the caller's schema and `align`, the model's schema and the way back."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pytest_llmcontract.contract.alignment import spellings
from pytest_llmcontract.contract.alignment.transducer import Transducer
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.loading.config import AlignRule
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Json

# Keywords that look at a value from above, and would go on seeing the caller's form.
_OPAQUE = {"if", "not", "contains", "enum", "const", "dependentSchemas", "dependencies", "patternProperties"}
_OPAQUE |= {"propertyNames", "prefixItems"}


class Refusal(ValueError):
    def __init__(self, steps: Steps, cause: str) -> None:
        super().__init__(cause)
        self.steps = steps


@dataclass(frozen=True)
class Alignment:
    schema: Json
    """What the model must produce."""
    domain: Json
    """The caller's schema, narrowed to the values that have a counterpart."""
    transducer: Transducer
    narrowed: tuple[str, ...]
    """Pointers to the fields that now take canonical spellings only."""


def automatic_rules(schema: Json) -> dict[Steps, AlignRule]:
    rules = {}
    for steps, nodes in schemas.places(schema):
        kinds = {spellings.proven_kind(node) for node in nodes if "string" in schemas.types([node])}
        if len(kinds) == 1 and None not in kinds:
            rule = AlignRule.model_validate({"as": kinds.pop()})
            with suppress(Refusal):
                compile_alignment(schema, {steps: rule})
                rules[steps] = rule
    return rules


def compile_alignment(schema: Json, rules: Mapping[Steps, AlignRule]) -> Alignment:
    transducer, aligned, domain, narrowed = Transducer(), schema, schema, []
    # Pointers name the caller's keys, so the deepest places go first, while the keys above are unchanged.
    for steps in sorted({*rules, *(steps[:-1] for steps in rules)}, key=len, reverse=True):
        rule = rules.get(steps, AlignRule())
        aliases = {at[-1]: r.key for at, r in rules.items() if at and at[:-1] == steps and r.key is not None}
        try:
            nodes = _reach(schema, steps)
            if rule.key is not None and (not steps or steps[-1] == "*"):
                raise ValueError('"key" can rename only a field of an object, not an array\'s item or the whole output')
            if rule.as_ and rule.values:
                raise ValueError('a rule can have "as" or "values", but not both')
            if rule.as_:
                aligned, domain = _retype(aligned, domain, steps, nodes, rule.as_)
                transducer.at(steps).kind = rule.as_
                strings = [node for node in nodes if "string" in schemas.types([node])]
                narrowed += [pointer.spell(steps)] if any(spellings.proven_kind(n) != rule.as_ for n in strings) else []
            if rule.values:
                transducer.at(steps).values = pairs = _value_pairs(nodes, rule.values)
                aligned = _revalue(aligned, steps, pairs)
            if aliases or rule.order:
                aligned = _rekey(aligned, steps, nodes, aliases, rule.order or [])
                transducer.at(steps).caller_order = schemas.keys(nodes)
                for key, alias in aliases.items():
                    transducer.at((*steps, key)).alias = alias
        except ValueError as error:
            blamed = steps if steps in rules else next(at for at in reversed(list(rules)) if at[:-1] == steps)
            raise Refusal(blamed, str(error)) from None
    return Alignment(aligned, domain, transducer, tuple(narrowed))


def _reach(schema: Json, steps: Steps) -> list[Schema]:
    nodes = schemas.at(schema, ())
    for step in steps:
        _refuse_opaque(nodes)
        known = schemas.keys(nodes) + (["*"] if any("items" in node for node in nodes) else [])
        if step not in known:
            raise ValueError(unknown("field", step, known))
        nodes = schemas.children(schema, nodes, step)
    return nodes


def _refuse_opaque(nodes: list[Schema]) -> None:
    for node in nodes:
        if schemas.types([node]) <= {"object", "array", "null"} and node.get("const", 0) is not None:
            for keyword in node.keys() & _OPAQUE:
                raise ValueError(f'the field is inside a schema that uses "{keyword}", which align cannot rewrite')


def _leaves(nodes: list[Schema]) -> Iterator[Schema]:
    return (node for node in nodes if not node.keys() & {"$ref", *schemas.BRANCHES} or schemas.types([node]))


def _retype(aligned: Json, domain: Json, steps: Steps, nodes: list[Schema], kind: str) -> tuple[Json, Json]:
    others = schemas.types(nodes) - {"string", "null"}
    if others or "string" not in schemas.types(nodes) or not all(schemas.types([node]) for node in _leaves(nodes)):
        also = f"may be {' or '.join(sorted(others))}" if others else "is not declared to be a string"
        raise ValueError(
            f'"as: {kind}" needs a string field. This one {also}, so its values cannot be converted back exactly'
        )

    def retype(node: Schema) -> Schema:
        if "string" not in schemas.types([node]):
            return node
        try:
            return spellings.retyped(node, kind)
        except ValueError as error:
            raise ValueError(
                f'with "as: {kind}", the values of this field cannot be converted back exactly: {error}'
            ) from None

    def narrow(node: Schema) -> Schema:
        if "string" not in schemas.types([node]):
            return node
        if (listed := schemas.members(node)) is not None:
            return node | {"enum": [text for text in listed if text is None or spellings.is_canonical(text, kind)]}
        return node | {"allOf": [*node.get("allOf", []), {"pattern": spellings.CANONICAL[kind]}]}

    return schemas.rewrite(aligned, steps, retype), schemas.rewrite(domain, steps, narrow)


def _listed(node: Schema) -> list[Json]:
    finite: dict[str, list[Json]] = {"boolean": [True, False], "null": [None]}
    listed, types = schemas.members(node), schemas.types([node])
    if listed is None and not (types and types <= finite.keys()):
        raise ValueError(
            '"values" needs a field that lists its values, as enum does. '
            "Otherwise an alias could not be told from a real value"
        )
    return [value for kind in sorted(types) for value in finite[kind]] if listed is None else listed


def _value_pairs(nodes: list[Schema], aliases: Mapping[str, Json]) -> list[tuple[Json, Json]]:
    allowed = {jsontext.dumps(value): value for node in _leaves(nodes) for value in _listed(node)}
    names = [jsontext.spelling(value) for value in allowed.values()]
    for name in aliases.keys() - set(names):
        raise ValueError(unknown("value", name, names))
    pairs = [(value, aliases.get(jsontext.spelling(value), value)) for value in allowed.values()]
    taken: dict[object, Json] = {}
    for value, alias in pairs:
        if isinstance(value, dict | list) or isinstance(alias, dict | list):
            raise ValueError('"values" can map only single values, not arrays or objects')
        if (key := (isinstance(alias, bool), alias)) in taken:
            clash = f"{jsontext.show(taken[key])} and {jsontext.show(value)} would both be {jsontext.show(alias)}"
            raise ValueError(f"{clash}, so the alias cannot be converted back exactly")
        taken[key] = value
    return pairs


def _revalue(aligned: Json, steps: Steps, pairs: list[tuple[Json, Json]]) -> Json:
    aliases = {jsontext.dumps(value): alias for value, alias in pairs}

    def revalue(node: Schema) -> Schema:
        if not list(_leaves([node])):
            return node
        kept = {keyword: node[keyword] for keyword in ("title", "description") if keyword in node}
        return kept | {"enum": [aliases[jsontext.dumps(value)] for value in _listed(node)]}

    return schemas.rewrite(aligned, steps, revalue)


def _rekey(aligned: Json, steps: Steps, nodes: list[Schema], aliases: Mapping[str, str], order: list[str]) -> Json:
    _refuse_opaque(nodes)
    keys = schemas.keys(nodes)
    for key in set(order) - set(keys):
        raise ValueError("order: " + unknown("field", key, keys))
    if len(set(order)) < len(order):
        raise ValueError('"order" lists a key twice')
    taken: dict[str, str] = {}
    for key in dict.fromkeys([*keys, *(key for node in nodes for key in node.get("required", []))]):
        if (first := taken.setdefault(aliases.get(key, key), key)) != key:
            raise ValueError(
                f'the keys "{first}" and "{key}" would both be "{aliases.get(key, key)}", '
                "so the new key cannot be converted back exactly"
            )

    def rename(names: list[str]) -> list[str]:
        return [aliases.get(name, name) for name in names]

    def rekey(node: Schema) -> Schema:
        node = dict(node)
        if properties := node.get("properties"):
            ordered = [key for key in dict.fromkeys([*order, *properties]) if key in properties]
            node["properties"] = {aliases.get(key, key): properties[key] for key in ordered}
        if "required" in node:
            node["required"] = rename(node["required"])
        if "dependentRequired" in node:
            node["dependentRequired"] = {aliases.get(k, k): rename(v) for k, v in node["dependentRequired"].items()}
        return node

    return schemas.rewrite(aligned, steps, rekey)
