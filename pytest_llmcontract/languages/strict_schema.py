"""A JSON Schema in the form that strict mode takes, and the way back from an answer to that form.

Strict mode wants an object at the root, a type on every value, every object closed and every key required.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.values import Json

WRAPPER_KEY = "answer"

_LABELS = {"title", "description"}
_ANNOTATIONS = {"default", "examples", "discriminator", "deprecated", "readOnly", "writeOnly", "$comment", "$schema"}
# These look at which keys are there, which is what the strict form changes.
_ABOUT_KEYS = {"patternProperties", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas"}
_ABOUT_KEYS |= {"dependencies", "propertyNames", "not", "if", "enum", "const"}
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "$ref", "$defs", "enum"}
_BASIC = _STRUCTURE | _LABELS | {"const"}
# What OpenAI's strict mode takes beyond the basic keywords.
_BOUNDS = {"pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_BOUNDS |= {"minItems", "maxItems"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


class NoStrictForm(ValueError):
    """The strict form would forbid values that the schema is there to allow, such as the keys of a map."""

    def __init__(self, at: Steps, cause: str) -> None:
        super().__init__(pointer.located(at, cause))


@dataclass(frozen=True)
class SentSchema:
    """A schema as a server gets it."""

    schema: Json
    wrapped: bool = False
    """The value is under WRAPPER_KEY in an object."""
    made_required: tuple[str, ...] = ()
    """The names of the optional keys that the model now has to write."""
    dropped: tuple[str, ...] = ()
    """Keywords that were taken out, so that the server does not enforce them."""
    null_for_absent: frozenset[int] = field(default=frozenset(), repr=False)
    """The `id` of each property's schema in which null stands for a key that is left out."""

    def read_back(self, text: str, *, bare_string: bool = False) -> str:
        """The answer as the original schema would have it. Text that does not fit is left for the grader to refuse."""
        if not (self.wrapped or self.null_for_absent):
            return text
        try:
            written = jsontext.loads(text)
        except ValueError:
            return text
        value = self._without_fillers(written, self.schema)
        if self.wrapped and isinstance(value, dict) and list(value) == [WRAPPER_KEY]:
            inner = value[WRAPPER_KEY]
            return jsontext.spelling(inner) if bare_string else jsontext.dumps(inner)
        return text if jsontext.same(value, written) else jsontext.dumps(value)

    def _without_fillers(self, value: Json, node: Json) -> Json:
        if not (self.null_for_absent and isinstance(node, dict) and isinstance(value, dict | list)):
            return value
        if "$ref" in node:
            return self._without_fillers(value, schemas.target(self.schema, node["$ref"]))
        if "anyOf" in node:
            branches = [branch for branch in node["anyOf"] if branch != {"type": "null"}]
            fitting = branches if len(branches) == 1 else [b for b in branches if self._fits(value, b)]
            readings = [self._without_fillers(value, branch) for branch in fitting]
            # Where one branch means the null itself, it is no filler.
            return value if not readings or any(jsontext.same(value, each) for each in readings) else readings[0]
        if isinstance(value, list):
            first = node.get("prefixItems", [])
            return [
                self._without_fillers(item, first[index] if index < len(first) else node.get("items"))
                for index, item in enumerate(value)
            ]
        properties = node.get("properties", {})
        return {
            key: self._without_fillers(item, properties.get(key))
            for key, item in value.items()
            if item is not None or id(properties.get(key)) not in self.null_for_absent
        }

    def _fits(self, value: Json, branch: Schema) -> bool:
        return _takes(self.schema, branch, value)


def has_object_root(schema: Json) -> bool:
    root = _root(schema)
    is_object = isinstance(root, dict) and root.get("type", "properties" in root and "object") == "object"
    return is_object and not root.keys() & set(schemas.BRANCHES)


def as_object(schema: Json) -> SentSchema:
    """The schema unchanged, but inside an object unless it describes one."""
    if has_object_root(schema):
        return SentSchema(_root(schema))
    definitions = {"$defs": schema["$defs"]} if isinstance(schema, dict) and "$defs" in schema else {}
    inner = _without(schema, ["$defs"]) if definitions else schema
    wrapper = {"type": "object", "properties": {WRAPPER_KEY: inner}, "required": [WRAPPER_KEY]}
    return SentSchema(wrapper | {"additionalProperties": False} | definitions, wrapped=True)


def strict_form(schema: Json, *, all_required: bool = True, basic_keywords: bool = False) -> SentSchema:
    """Raises NoStrictForm. With `basic_keywords`, those that OpenAI's strict mode refuses are taken out too."""
    outer = as_object(schema)
    rewriter = _Rewriter(outer.schema, all_required, basic_keywords)
    strict = rewriter.visit(_without(outer.schema, ["$defs"]), ())
    if "$defs" in outer.schema:
        strict["$defs"] = {name: rewriter.visit(each, ("$defs", name)) for name, each in outer.schema["$defs"].items()}
    fillers = frozenset(map(id, rewriter.fillers))
    return SentSchema(strict, outer.wrapped, tuple(rewriter.made_required), tuple(rewriter.dropped), fillers)


def lost_keywords(before: Json, after: Json) -> list[str]:
    """The keywords that restrict values, and that a rewritten schema has fewer of."""

    def used(schema: Json) -> list[str]:
        return [keyword for _, node in schemas.walk(schema) for keyword in node]

    had, has = used(before), used(after)
    restricting = (keyword for keyword in dict.fromkeys(had) if keyword not in _BASIC | _ANNOTATIONS)
    return [keyword for keyword in restricting if has.count(keyword) < had.count(keyword)]


class _Rewriter:
    def __init__(self, root: Schema, all_required: bool, basic_keywords: bool) -> None:
        self._root, self._all_required, self._basic_keywords = root, all_required, basic_keywords
        self.made_required: dict[str, None] = {}
        self.dropped: dict[str, None] = {}
        self.fillers: list[Schema] = []

    def visit(self, written: Json, at: Steps) -> Schema:
        if not isinstance(written, dict):
            raise NoStrictForm(at, "it has no type")
        node = {key: value for key, value in written.items() if key not in _ANNOTATIONS and not key.startswith("x-")}
        if combining := node.keys() & {"$ref", *schemas.BRANCHES}:
            return self._combined(node, min(combining), at)
        if "type" not in node:
            kinds = sorted({"object"} if "properties" in node else schemas.types([node]))
            if not kinds:
                raise NoStrictForm(at, "it has no type")
            node["type"] = kinds[0] if len(kinds) == 1 else kinds
        if "object" in schemas.types([node]):
            node = self._closed(node, at)
        if "array" in schemas.types([node]):
            node = self._with_typed_items(node, at)
        if self._basic_keywords:
            refused = [keyword for keyword, value in node.items() if not _strict_mode_takes(keyword, value)]
            self.dropped |= dict.fromkeys(refused)
            return _without(node, refused)
        return node

    def _combined(self, node: Schema, keyword: str, at: Steps) -> Schema:
        if beside := node.keys() - _LABELS - {keyword}:
            raise NoStrictForm(at, f"it has {keyword} beside {min(beside)}")
        labels = _without(node, [keyword])
        if keyword == "$ref":
            if not re.fullmatch(r"#/\$defs/[^/]+", node["$ref"]):
                raise NoStrictForm(at, "it refers to something outside $defs")
            # Strict mode takes a description beside anyOf, and none beside $ref.
            return labels | {"anyOf": [{"$ref": node["$ref"]}]} if labels else node
        if keyword == "allOf" and len(node["allOf"]) != 1:
            raise NoStrictForm(at, "it has allOf")
        return labels | {"anyOf": [self.visit(each, (*at, keyword, str(n))) for n, each in enumerate(node[keyword])]}

    def _closed(self, node: Schema, at: Steps) -> Schema:
        properties, required = node.get("properties", {}), node.get("required", [])
        others = node.get("additionalProperties", node.get("unevaluatedProperties", not properties))
        if others is not False or not set(required) <= set(properties):
            raise NoStrictForm(at, "it allows keys that are not listed under properties")
        if about_keys := node.keys() & _ABOUT_KEYS:
            raise NoStrictForm(at, f"it is an object with {min(about_keys)}")
        strict = {key: self.visit(child, (*at, "properties", key)) for key, child in properties.items()}
        if self._all_required:
            for key in (key for key in properties if key not in required):
                self.made_required[key] = None
                if not _takes(self._root, properties[key], None):
                    strict[key] = {"anyOf": [strict[key], {"type": "null"}]}
                    self.fillers.append(strict[key])
            required = required if set(required) == set(properties) else list(properties)
        closed = {"properties": strict, "required": required, "additionalProperties": False}
        return _without(node, ["unevaluatedProperties"]) | closed

    def _with_typed_items(self, node: Schema, at: Steps) -> Schema:
        if "prefixItems" not in node:
            return node | {"items": self.visit(node.get("items"), (*at, "items"))}
        if self._basic_keywords:
            raise NoStrictForm(at, "it has prefixItems")
        first = [self.visit(each, (*at, "prefixItems", str(n))) for n, each in enumerate(node["prefixItems"])]
        rest = {"items": self.visit(node["items"], (*at, "items"))} if node.get("items") else {}
        return node | {"prefixItems": first} | rest


def _strict_mode_takes(keyword: str, value: Json) -> bool:
    if keyword == "format":
        return value in _FORMATS
    return keyword in _BASIC | _BOUNDS and not (keyword == "pattern" and _LOOKAROUND.search(value))


def _takes(root: Schema, node: Json, value: Json) -> bool:
    return Validator({"allOf": [node], "$defs": root.get("$defs", {})}).problem(value) is None


def _root(schema: Json) -> Json:
    """A recursive class has only a reference at its root."""
    if isinstance(schema, dict) and "$ref" in schema and schema.keys() <= {"$ref", "$defs"} | _LABELS | _ANNOTATIONS:
        referred = schemas.target(schema, schema["$ref"])
        if isinstance(referred, dict):
            return referred | _without(schema, ["$ref"])
    return schema


def _without(node: Schema, keywords: Iterable[str]) -> Schema:
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}
