"""The ways to put a constraint into an OpenAI-compatible request, best first."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from pytest_llmcontract.decoding.backends.remote.endpoint import Field, Format, ToolOffer
from pytest_llmcontract.languages import gbnf
from pytest_llmcontract.languages.strict_schema import (
    WRAPPER_KEY,
    NoStrictForm,
    SentSchema,
    as_object,
    has_object_root,
    strict_form,
)
from pytest_llmcontract.support.text import some
from pytest_llmcontract.values import Constraint, Json

NOT_STRICT = "so it was sent without strict, and the model may treat it only as a hint"
STRICT_FORMS = (strict_form, partial(strict_form, basic_keywords=True))

_STRICT = Field("response_format with strict", "schema")
_LOOSE = Field("response_format", "schema")
# Each is named by its path in the request: vLLM's, SGLang's, and llama-server's.
_REGEX_FIELDS = [Field(name, "regex") for name in ("structured_outputs.regex", "regex")]
_GRAMMAR_FIELDS = [Field(name, "grammar") for name in ("structured_outputs.grammar", "ebnf", "grammar")]


def server_formats(constraint: Constraint) -> list[Format]:
    if constraint.kind == "regex":
        return [Format(field, constraint.source) for field in _REGEX_FIELDS]
    if constraint.kind == "schema":
        return list(_schema_formats(constraint))
    grammar = gbnf.choices(constraint.value) if constraint.kind == "choices" else gbnf.portable(constraint.source)
    formats = [Format(field, grammar) for field in _GRAMMAR_FIELDS]
    if constraint.kind == "choices":
        sent = as_object(schema_of(constraint))
        formats.append(schema_format(_STRICT, sent, constraint))
        formats.append(schema_format(_LOOSE, sent, constraint, f"strict mode rejected the schema, {NOT_STRICT}"))
    return formats


def request_fields(format: Format) -> dict[str, Json]:
    if format.field.language == "schema":
        schema = {"name": "output", "schema": format.source} | ({"strict": True} if format.field == _STRICT else {})
        return {"response_format": {"type": "json_schema", "json_schema": schema}}
    outer, _, inner = format.field.name.partition(".")
    return {outer: {inner: format.source} if inner else format.source}


def tool_fields(offer: ToolOffer) -> dict[str, Json]:
    # Servers differ in their default for parallel calls, so it is sent even when it is true.
    return {"tools": offer.definitions(), "tool_choice": offer.choice, "parallel_tool_calls": offer.parallel}


def schema_of(constraint: Constraint) -> Json:
    return {"type": "string", "enum": constraint.value} if constraint.kind == "choices" else constraint.value


def schema_format(field: Field, sent: SentSchema, constraint: Constraint, *notes: str) -> Format:
    """A format whose notes name each way in which the schema was changed."""
    changes = []
    if constraint.kind == "choices":
        changes.append(
            f'a grammar could not be used, so the choices were sent as a schema: {{"{WRAPPER_KEY}": CHOICE}}'
        )
    elif sent.wrapped:
        changes.append(f'the server needs a schema for an object, so the model wrote {{"{WRAPPER_KEY}": OUTPUT}}')
    read_back = partial(sent.read_back, bare_string=constraint.kind == "choices")
    return Format(field, sent.schema, read_back, (*changes, *schema_changes(sent), *notes), sent.wrapped)


def schema_changes(sent: SentSchema) -> list[str]:
    changes = []
    if sent.made_required:
        changes.append(
            f"strict mode has no optional keys, so the model had to write {some(sent.made_required, 20)}. "
            "Where it wrote null and your schema does not allow null, the key was treated as left out"
        )
    if sent.dropped:
        changes.append(unenforced(sent.dropped))
    return changes


def unenforced(keywords: tuple[str, ...]) -> str:
    return (
        f"strict mode does not support {some(keywords, 20)}, but outputs are still validated against the whole schema"
    )


def _schema_formats(constraint: Constraint) -> Iterator[Format]:
    """Most servers that people run themselves take any schema, so nothing is given up until one is refused."""
    schema = constraint.value
    try:
        strict = strict_form(schema)
    except NoStrictForm as cause:
        why = f"the schema cannot be rewritten for strict mode ({cause})"
        yield Format(_STRICT, schema, notes=(f"{why}, so it was sent as written",))
        yield Format(_LOOSE, schema, notes=(f"{why}, {NOT_STRICT}",))
        return
    if not has_object_root(schema):
        # The prompt asks for the bare value, so a wrapper could change what the model answers.
        yield Format(_STRICT, schema)
    yield schema_format(_STRICT, strict, constraint)
    with suppress(NoStrictForm):
        if (basic := strict_form(schema, basic_keywords=True)).dropped:
            yield schema_format(_STRICT, basic, constraint)
    yield Format(_LOOSE, schema, notes=(f"strict mode rejected the schema, {NOT_STRICT}",))
