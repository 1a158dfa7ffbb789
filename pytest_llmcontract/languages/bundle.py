"""A schema of any draft, with references to anchors and files, as one self-contained 2020-12 schema."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

import jsonschema
import referencing.exceptions
import referencing.jsonschema
from jsonschema_specifications import REGISTRY as METASCHEMAS

from pytest_llmcontract.languages import keywords, patterns, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.languages.validation import SchemaFault, Validator, draft_of
from pytest_llmcontract.values import Json, UserError

_BOOKKEEPING = {"$schema", "$id", "id", "$anchor", "$defs", "definitions"}
_REF_STANDS_ALONE = (jsonschema.Draft4Validator, jsonschema.Draft6Validator, jsonschema.Draft7Validator)


@dataclass(frozen=True)
class Bundle:
    schema: Json
    """For grammars, prompts and alignment. Each reference is `#/$defs/NAME`, so none sees a rewritten root."""
    validator: Validator
    """Judges by the schema as it was written."""


def bundle(schema: Json, file: Path, read: Callable[[Path], Json], *, by_hand: bool = True) -> Bundle:
    """References may lead to files, through `read`, and never to the network. One written by hand may have slips."""
    keywords.refuse_wrapper(schema)
    keywords.refuse_unused_definitions(schema)
    draft = draft_of(schema)
    specification = referencing.jsonschema.specification_with(draft.META_SCHEMA["$schema"])
    declared_id = (specification.id_of(schema) or "") if isinstance(schema, dict) else ""
    base = urljoin(file.absolute().as_uri(), declared_id)

    @cache
    def retrieve(uri: str) -> referencing.Resource[Json]:
        # Files that sit side by side often name each other by the address where they are published.
        uri = urljoin(base, uri)
        if uri.startswith(folder := urljoin(base, ".")) and not uri.startswith("file:"):
            uri = urljoin(file.absolute().as_uri(), uri.removeprefix(folder))
        if not uri.startswith("file:"):
            raise UserError("references are never fetched from the network. Save that file next to the schema.")
        contents = read(Path(url2pathname(urlsplit(uri).path)))
        draft_of(contents)
        return referencing.Resource.from_contents(_normalised(contents, draft), specification)

    schema = _normalised(schema, draft)
    registry = METASCHEMAS.combine(referencing.Registry(retrieve=retrieve))  # type: ignore[call-arg]
    flattener = _Flattener(schema, specification, draft, by_hand=by_hand)
    flat = flattener.flatten(registry.resolver_with_root(specification.create_resource(schema)))
    return Bundle(flat, Validator(schema, draft, registry))


def _normalised(schema: Json, draft: Any) -> Json:
    """Without `nullable`, and without `$schema`, at which jsonschema would go back to its stock rules."""

    def strip(node: Schema, at: Steps) -> Schema:
        same_draft = jsonschema.validators.validator_for(node, draft) is draft
        return keywords.with_nullable({key: value for key, value in node.items() if key != "$schema" or not same_draft})

    return schemas.transform(schema, strip)


class _Flattener:
    def __init__(self, root: Json, specification: Any, draft: Any, *, by_hand: bool) -> None:
        self._root = root
        self._specification = specification
        self._draft, self._by_hand = draft, by_hand
        self._ref_stands_alone = draft in _REF_STANDS_ALONE
        self._names: dict[int, str] = {}
        self._definitions: dict[str, Json] = {}
        self._to_do: list[tuple[str, Any]] = []

    def flatten(self, resolver: Any) -> Json:
        flat = self._visit(self._root, resolver, ())
        for name, resolved in self._to_do:
            self._definitions[name] = self._visit(resolved.contents, resolved.resolver, ("$defs", name))
        _refuse_loops({f"#/$defs/{name}": node for name, node in self._definitions.items()})
        return flat | {"$defs": self._definitions} if self._definitions else flat

    def _visit(self, node: Json, resolver: Any, at: Steps) -> Json:
        if not isinstance(node, dict):
            return node
        if self._by_hand:
            keywords.refuse_slips(node, at, self._draft)
        if isinstance(reference := node.get("$ref"), str):
            beside = {k: v for k, v in node.items() if k == "description" or not self._ref_stands_alone}
            node = beside | {"$ref": self._name(reference, resolver, at)}
        for source in [node.get("pattern"), *node.get("patternProperties", ())]:
            try:
                patterns.ecma(source or "")
            except (ValueError, TypeError) as error:
                raise SchemaFault(at, str(error)) from None

        def visit_child(child: Json, steps: Steps) -> Json:
            inner = resolver.in_subresource(self._specification.create_resource(child))
            return self._visit(child, inner, (*at, *steps))

        return schemas.map_children(_modern({k: v for k, v in node.items() if k not in _BOOKKEEPING}), visit_child)

    def _name(self, reference: str, resolver: Any, at: Steps) -> str:
        try:
            resolved = resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, ValueError, TypeError) as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, UserError | SchemaFault):
                cause = cause.__cause__
            raise SchemaFault(at, f'cannot follow "$ref": "{reference}": {cause or "nothing is there"}') from None
        if not isinstance(resolved.contents, dict | bool):
            raise SchemaFault(at, f'"$ref": "{reference}" does not lead to a schema')
        if id(resolved.contents) not in self._names:
            name = re.sub(r"\W", "_", re.split("[/#]", reference.rstrip("#/"))[-1], flags=re.ASCII) or "root"
            name += f"_{len(self._names)}" if name in self._definitions else ""
            self._names[id(resolved.contents)] = f"#/$defs/{name}"
            self._definitions[name] = None
            self._to_do.append((name, resolved))
        return self._names[id(resolved.contents)]


def _modern(node: Schema) -> Schema:
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    rest = node.pop("additionalItems", None)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        node |= {} if rest is None else {"items": rest}
    return node


def _refuse_loops(definitions: dict[str, Json]) -> None:
    def direct(node: Json) -> set[str]:
        return {each["$ref"] for each in schemas.alternatives({}, node, frozenset(definitions)) if "$ref" in each}

    try:
        TopologicalSorter({name: direct(node) for name, node in definitions.items()}).prepare()
    except CycleError as error:
        raise SchemaFault((), "these references go round in a circle: " + " -> ".join(error.args[1])) from None
