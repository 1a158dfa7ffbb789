"""Judges values by a JSON Schema. No grammar engine has a part in it."""

import string
from collections.abc import Collection, Iterator
from fractions import Fraction
from functools import cache, partial
from typing import Any
from urllib.parse import quote

import jsonschema
import referencing
from jsonschema import ValidationError, validators

from pytest_llmcontract.languages import jsontext, patterns, pointer
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Json

_UNDECLARED_DRAFTS = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)
_EMAIL = patterns.ecma(r'^(?:[\w!#$%&\'*+/=?^`{|}~-]+(?:\.[\w!#$%&\'*+/=?^`{|}~-]+)*|"(?:[^"\\]|\\.)*")@[^\s@]+$')


class SchemaFault(ValueError):
    def __init__(self, steps: pointer.Steps, cause: str) -> None:
        super().__init__(pointer.located(steps, cause))
        self.steps = steps


def draft_of(schema: Json) -> Any:
    """The draft that the schema names, or else the newest in which it is well formed."""
    if not isinstance(schema, dict | bool):
        raise SchemaFault((), "a schema must be a mapping")
    declared = schema.get("$schema") if isinstance(schema, dict) else None
    unknown_draft: Any = None
    named = isinstance(declared, str) and validators.validator_for(
        {"$schema": declared.replace("https://json-schema.org/draft-", "http://json-schema.org/draft-")}, unknown_draft
    )
    faults = []
    for draft in [named] if named else _UNDECLARED_DRAFTS:
        fault = jsonschema.exceptions.best_match(_meta_validator(draft).iter_errors(schema))
        if fault is None:
            return draft
        faults.append(fault)
    raise SchemaFault(tuple(map(str, faults[0].absolute_path)), clip(faults[0].message, 300))


@cache
def _meta_validator(draft: Any) -> Any:
    return draft(draft.META_SCHEMA)


class Validator:
    def __init__(
        self,
        schema: Json,
        draft: Any = jsonschema.Draft202012Validator,
        registry: "referencing.Registry[Json] | None" = None,
    ) -> None:
        # An explicit registry also stops jsonschema from fetching references over the network.
        self._validator = _exact(draft)(schema, registry=registry or referencing.Registry(), format_checker=_formats())

    def problem(self, value: Json) -> str | None:
        error = jsonschema.exceptions.best_match(self._validator.iter_errors(value))
        return None if error is None else pointer.located(error.absolute_path, clip(error.message, 300))


@cache
def _exact(draft: Any) -> Any:
    keywords = {
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    }
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _multiple_of(_: Any, step: float, value: Json, schema: Json) -> Iterator[ValidationError]:
    if jsontext.is_number(value):
        number = jsontext.exact(value)
        # A number such as 1e-999999999 is no multiple of any step, and its fraction would fill the memory.
        if number and (number.adjusted() < -400 or Fraction(number) % Fraction(jsontext.exact(step))):
            yield ValidationError(f"{value!r} is not a multiple of {step}")


def _pattern(_: Any, source: str, value: Json, schema: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not patterns.ecma(source).occurs_in(value):
        yield ValidationError(f"{value!r} does not match {source}")


def _pattern_properties(validator: Any, by_pattern: Json, value: Json, schema: Json) -> Iterator[ValidationError]:
    for source, child in by_pattern.items() if isinstance(value, dict) else ():
        for key in filter(patterns.ecma(source).occurs_in, value):
            yield from validator.descend(value[key], child, path=key, schema_path=source)


def _additional_properties(validator: Any, child: Json, value: Json, schema: Json) -> Iterator[ValidationError]:
    for key in value if isinstance(value, dict) else ():
        by_pattern = (patterns.ecma(source).occurs_in(key) for source in schema.get("patternProperties", ()))
        if key in schema.get("properties", ()) or any(by_pattern):
            continue
        if child is False:
            yield ValidationError(f'the key "{key}" is not allowed')
        else:
            yield from validator.descend(value[key], child, path=key)


def known_formats() -> Collection[str]:
    return _formats().checkers.keys()


@cache
def _formats() -> jsonschema.FormatChecker:
    """The newest draft's formats, for every draft: a `date` means a date in draft 4 too."""
    stock = jsonschema.Draft202012Validator.FORMAT_CHECKER
    checker = jsonschema.FormatChecker(())

    def check(name: str, value: object) -> bool:
        if not isinstance(value, str):
            return True
        if name in ("iri", "iri-reference"):
            return check(name.replace("iri", "uri"), quote(value, string.printable, errors="replace"))
        if name == "regex":
            return bool(patterns.ecma(value))
        # Several stock checkers end their pattern with "$", which lets a last newline through.
        if value.endswith("\n") and "pointer" not in name:
            return False
        return _EMAIL.occurs_in(value) if name == "email" else bool(stock.conforms(value, name))

    for name in {*stock.checkers, "iri", "iri-reference"}:
        checker.checks(name, raises=ValueError)(partial(check, name))
    return checker
