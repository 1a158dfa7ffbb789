"""A forgiving reading of an output, for diagnosis. Nothing here can make an output valid."""

import json
import re
from contextlib import suppress

from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.languages import jsontext, patterns, schemas
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.values import Json

_FENCED = re.compile(r"```[\w-]*\n(.*?)```", re.DOTALL)


def read(form: OutputForm, text: str) -> list[Json]:
    """The caller's value that the text holds, as a list of one, or else nothing."""
    inner = (fenced[1] if (fenced := _FENCED.search(text)) else text).strip()
    if form.output.is_json:
        try:
            found = [jsontext.loads(inner)]
        except ValueError:
            found = jsontext.cut_out(inner) or jsontext.cut_out(text)
        found = [_coerced(form.model_schema, value, schemas.at(form.model_schema, ())) for value in found]
    else:
        found = _plain(form, inner)
    try:
        return [form.to_caller(value) for value in found]
    except NoCounterpart:
        return found


def _plain(form: OutputForm, text: str) -> list[Json]:
    if form.abstains(text.strip("\"'`.")):
        return [text.strip("\"'`.")]
    if form.output.kind == "regex":
        return list(filter(None, [patterns.compiled(patterns.unanchored(form.output.definition)).find(text)]))
    if form.output.kind == "choices" and text not in (choices := form.constraint.value):
        named = [
            choice for choice in choices if choice in text and re.search(rf"(?<!\w){re.escape(choice)}(?!\w)", text)
        ]
        return named if len(named) == 1 else [text]
    return [text]


def _coerced(root: Json, value: Json, nodes: list[Schema]) -> Json:
    """Numbers as strings, or strings as numbers, wherever the schema wants the other."""
    if isinstance(value, dict):
        return {key: _coerced(root, item, schemas.children(root, nodes, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_coerced(root, item, schemas.children(root, nodes, str(i))) for i, item in enumerate(value)]
    types = schemas.types(nodes)
    wants_number = bool(types & {"integer", "number"})
    if jsontext.is_number(value) and "string" in types and not wants_number:
        return jsontext.dumps(value)
    if isinstance(value, str) and wants_number and "string" not in types and jsontext.NUMBER.fullmatch(value):
        with suppress(ValueError):
            return jsontext.loads(value)
    return value


def fragments(form: OutputForm, text: str) -> list[Json]:
    """From JSON too broken to cut out, each registry's field, alone in a value of its own."""
    found = []
    for registry in form.registries if form.output.is_json else ():
        if not registry.at or registry.at[-1] == "*":
            continue
        key = (form.alignment and form.alignment.transducer.at(registry.at).alias) or registry.at[-1]
        for match in re.finditer(rf'{re.escape(json.dumps(key))}\s*:\s*"([^"\\]*)"', text):
            value: Json = match[1]
            for step in reversed(registry.at):
                value = [value] if step == "*" else {step: value}
            found.append(value)
    return found
