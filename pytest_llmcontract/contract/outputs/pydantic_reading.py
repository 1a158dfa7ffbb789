"""Values as a Pydantic class reads them, in one JSON spelling, so that equal values compare as equal."""

import dataclasses
import datetime
import enum
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import pydantic
from pydantic_core import SchemaValidator, ValidationError, to_jsonable_python

from pytest_llmcontract.contract.comparison.compare import Fields, Members
from pytest_llmcontract.contract.operators import ANY, is_absent
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Json

CoreSchema = Mapping[str, Any]

_WITH_FIELDS = ("model-fields", "typed-dict", "dataclass-args")
# In each kind of wrapper, the key that holds the schema inside it.
_INNER = ("schema", "lax_schema", "json_schema")


class NotAPart(ValueError):
    """No instance of the class has this in it."""


class ClassReader:
    def __init__(self, core_schema: CoreSchema) -> None:
        self._root = core_schema
        nodes = list(core_nodes(core_schema))
        self._definitions = {node["ref"]: node for node in nodes if isinstance(node.get("ref"), str)}
        self._classes = {node["cls"]: node for node in nodes if node["type"] in ("model", "dataclass")}
        self._validators: dict[tuple[int, int], SchemaValidator] = {}
        self._with_info: dict[int, bool] = {}
        self._fields_by_node: dict[int, dict[str, tuple[list[str], CoreSchema]]] = {}

    def instance(self, made: Any, written: Json = None) -> Json:
        """`made` came from validating `written`. No serializer is used, since one may round or mask a value."""
        if isinstance(made, pydantic.RootModel):
            return self.instance(made.root, written)
        if isinstance(made, pydantic.BaseModel) or dataclasses.is_dataclass(made):
            return self._object(made, written if isinstance(written, dict) else {})
        if isinstance(made, Mapping):
            given = written if isinstance(written, dict) else {}
            keys = (_as_key(self.instance(key)) for key in made)
            return {key: self.instance(item, given.get(key)) for key, item in zip(keys, made.values(), strict=True)}
        if isinstance(made, set | frozenset):
            return Members(sorted(map(self.instance, made), key=jsontext.dumps))
        if isinstance(made, list | tuple | Iterator):
            items = list(made)
            sources = written if isinstance(written, list) and len(written) == len(items) else [None] * len(items)
            return list(map(self.instance, items, sources))
        if isinstance(made, enum.Enum):
            return self.instance(made.value)
        if hasattr(made, "get_secret_value"):
            return self.instance(made.get_secret_value(), written)
        return _single_value(made, written)

    def _object(self, made: Any, written: dict[str, Json]) -> Fields:
        node = next((self._classes[kind] for kind in type(made).__mro__ if kind in self._classes), None)
        fields, defaults, unset, rest = Fields(), set(), set(), dict(written)
        for name, (keys, schema) in self._fields(node).items() if node else ():
            given = [rest.pop(key) for key in keys if key in rest]
            value = getattr(made, name, None)
            fields[keys[0]] = self.instance(value, next(iter(given), None))
            if not (name in made.model_fields_set if isinstance(made, pydantic.BaseModel) else given):
                unset.add(keys[0])
            if schema["type"] == "default" and (keys[0] in unset or _is_default(value, schema)):
                defaults.add(keys[0])
        fields.defaults, fields.unset = frozenset(defaults), frozenset(unset)
        # The keys that the class ignores stay, so that `exact` still sees them.
        fields.update(rest)
        return fields

    def _fields(self, node: CoreSchema) -> dict[str, tuple[list[str], CoreSchema]]:
        """By name, each field's keys and schema. The first key is the one in the JSON Schema."""
        if id(node) not in self._fields_by_node:
            inner, by_alias = node, node.get("config", {}).get("validate_by_alias", True)
            while inner["type"] not in _WITH_FIELDS:
                inner = self._inner(inner) or {"type": "typed-dict", "fields": {}}
            listed = inner["fields"]
            named = listed.items() if isinstance(listed, dict) else ((field["name"], field) for field in listed)
            self._fields_by_node[id(node)] = {
                name: ([*_aliases(field.get("validation_alias") if by_alias else None), name], field["schema"])
                for name, field in named
            }
        return self._fields_by_node[id(node)]

    def _inner(self, node: CoreSchema) -> CoreSchema | None:
        if node["type"] == "definition-ref":
            return self._definitions[node["schema_ref"]]
        if node["type"] == "chain":
            return node["steps"][0]  # type: ignore[no-any-return]
        return next((node[key] for key in _INNER if key in node), None)

    def expectation(self, expect: Json, *, keys_only: bool = False) -> Json:
        """Reads each field by itself, since an expectation may name only some. Raises NotAPart."""
        return self._part(expect, self._root, {}, (), keys_only)

    def _part(self, expect: Json, node: CoreSchema, config: Any, at: Steps, keys_only: bool) -> Json:
        def inside(item: Json, schema: CoreSchema | None, *steps: object) -> Json:
            return self._part(item, schema, config, (*at, *map(str, steps)), keys_only) if schema else item

        if isinstance(expect, dict) and ANY in expect:
            return {ANY: [inside(option, node) for option in expect[ANY]]}
        if is_absent(expect) or (keys_only and not _has_keys(expect)):
            return expect
        kind, config = node["type"], node.get("config", config)
        if not _has_keys(expect) and not self._needs_other_fields(node):
            try:
                return self.instance(self._validator(node, config).validate_json(jsontext.dumps(expect)), expect)
            except ValidationError as failure:
                error = failure.errors()[0]
                raise NotAPart(pointer.located((*at, *error["loc"]), error["msg"])) from None
        if kind in ("model", "dataclass", "typed-dict") and isinstance(expect, dict) and not node.get("root_model"):
            found, fields = {}, self._fields(node).values()
            for key, item in expect.items():
                # One field's alias may be another's name.
                owners = sorted((field for field in fields if key in field[0]), key=lambda field: field[0].index(key))
                keys, schema = owners[0] if owners else ([key], None)
                if keys[0] in found or (not owners and config.get("extra_fields_behavior") == "forbid"):
                    cause = (
                        "the field is given twice, under two of its names"
                        if owners
                        else unknown("field", key, (each[0] for each, _ in fields))
                    )
                    raise NotAPart(pointer.located((*at, key), cause))
                found[keys[0]] = inside(item, schema, keys[0])
            return found
        if kind == "dict" and isinstance(expect, dict):
            names = (_as_key(self._key(key, node, config)) if not keys_only else key for key in expect)
            return {
                name: inside(item, node.get("values_schema"), name)
                for name, item in zip(names, expect.values(), strict=True)
            }
        if kind in ("list", "set", "frozenset", "tuple") and isinstance(expect, list):
            listed = node.get("items_schema") if kind == "tuple" else [node.get("items_schema")]
            return [
                inside(item, listed[min(n, len(listed) - 1)] if listed else None, n) for n, item in enumerate(expect)
            ]
        if kind in ("union", "tagged-union"):
            return self._in_a_union(expect, node, config, at, keys_only)
        if inner := self._inner(node):
            return inside(expect, inner)
        if kind in ("any", "function-plain") or not _has_keys(expect):
            return expect
        raise NotAPart(pointer.located(at, f"{jsontext.show(expect)} is not of type {kind.replace('model-', '')}"))

    def _needs_other_fields(self, node: CoreSchema) -> bool:
        """Whether a validator here takes `info`, through which it may read fields that an expectation lacks."""
        if id(node) not in self._with_info:
            functions = [each["function"] for each in core_nodes(node) if each["type"] == "with-info"]
            self._with_info[id(node)] = any(map(is_users, functions))
        return self._with_info[id(node)]

    def _key(self, key: str, node: CoreSchema, config: Any) -> Json:
        try:
            return self._part(key, node.get("keys_schema") or {"type": "any"}, config, (), False)
        except NotAPart:
            return key

    def _in_a_union(self, expect: Json, node: CoreSchema, config: Any, at: Steps, keys_only: bool) -> Json:
        choices = node["choices"].values() if isinstance(node["choices"], dict) else node["choices"]
        readings, refusals = [], []
        for choice in (each[0] if isinstance(each, tuple) else each for each in choices):
            try:
                whole = self._part(expect, choice, config, at, False)
                readings.append(
                    (
                        self._undeclared(expect, choice),
                        self._part(expect, choice, config, at, True) if keys_only else whole,
                    )
                )
            except NotAPart as refusal:
                refusals.append(refusal)
        if not readings:
            raise refusals[0]
        fewest = min(count for count, _ in readings)
        distinct = list({jsontext.dumps(each): each for count, each in readings if count == fewest}.values())
        return distinct[0] if keys_only or len(distinct) == 1 else {ANY: distinct}

    def _undeclared(self, expect: Json, node: CoreSchema | None) -> int:
        while node and node["type"] not in ("model", "dataclass", "typed-dict"):
            node = self._inner(node)
        if not (node and isinstance(expect, dict)):
            return 0
        return len(expect.keys() - {key for keys, _ in self._fields(node).values() for key in keys})

    def _validator(self, node: CoreSchema, config: Any) -> SchemaValidator:
        if (key := (id(node), id(config) if config else 0)) not in self._validators:
            whole = {"type": "definitions", "schema": node, "definitions": list(self._root.get("definitions", ()))}
            self._validators[key] = SchemaValidator(whole if node is not self._root else node, config or None)
        return self._validators[key]


def core_nodes(value: Any) -> Iterator[CoreSchema]:
    if isinstance(value, dict):
        if isinstance(value.get("type"), str):
            yield value
        has_type = isinstance(value.get("type"), str)
        for key, item in value.items():
            if not (has_type and key in ("default", "metadata", "serialization", "expected")):
                yield from core_nodes(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from core_nodes(item)


def _aliases(alias: Any) -> list[str]:
    paths = [[alias]] if isinstance(alias, str) else alias if alias and isinstance(alias[0], list) else [alias or []]
    return [path[0] for path in paths if len(path) == 1]


def _is_default(value: Any, schema: CoreSchema) -> bool:
    if "default" in schema:
        return bool(type(value) is type(schema["default"]) and value == schema["default"])
    return schema.get("default_factory") in (list, dict, set, tuple) and not value


def _has_keys(expect: Json) -> bool:
    return isinstance(expect, dict) or (isinstance(expect, list) and any(map(_has_keys, expect)))


def is_users(function: object) -> bool:
    return callable(function) and not (getattr(function, "__module__", None) or "").startswith("pydantic")


def _as_key(key: Json) -> str:
    return format(jsontext.exact(key).normalize(), "f") if jsontext.is_number(key) else jsontext.spelling(key)


def with_defaults(by_field: Json, whole: Json) -> Json:
    """An output read field by field, with what the whole class has filled in where the output gave it nothing."""
    if isinstance(by_field, dict) and isinstance(whole, dict):
        if ANY in by_field:
            return whole
        fields, unset = Fields(whole), whole.unset if isinstance(whole, Fields) else frozenset()
        fields.update({key: with_defaults(item, whole.get(key)) for key, item in by_field.items() if key not in unset})
        defaults = whole.defaults if isinstance(whole, Fields) else ()
        fields.defaults = frozenset(key for key in defaults if jsontext.same(fields[key], whole[key]))
        return fields
    if isinstance(by_field, list) and isinstance(whole, list) and len(by_field) == len(whole):
        return type(whole)(map(with_defaults, by_field, whole))
    return by_field


def laid_over(part: Json, written: Json) -> Json:
    """An expected answer, with an output's values for the fields that it does not name."""
    if isinstance(part, dict) and isinstance(written, dict):
        return written | {key: laid_over(item, written.get(key)) for key, item in part.items()}
    if isinstance(part, list) and isinstance(written, list) and len(part) == len(written):
        return list(map(laid_over, part, written))
    return part


def _single_value(made: Any, written: Json) -> Json:
    if isinstance(made, Decimal):
        return jsontext.loads(str(made)) if made.is_finite() and abs(made.adjusted()) < 300 else str(made)
    if isinstance(made, float) and not math.isfinite(made):
        return str(made)
    if isinstance(made, datetime.datetime) and made.tzinfo and datetime.MINYEAR < made.year < datetime.MAXYEAR:
        made = made.astimezone(datetime.UTC)
    if made is None or isinstance(made, str | int | float):
        return made
    # What a validator has turned into an object of its own is compared as it was written.
    return to_jsonable_python(
        made,
        bytes_mode="base64" if isinstance(made, bytes) and not made.isascii() else "utf8",
        fallback=lambda _: written,
    )
