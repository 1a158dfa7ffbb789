"""The ways to give a hosted model a constraint, best first. pydantic-ai fits each schema to the provider."""

import dataclasses

from pydantic_ai.exceptions import UserError as UnsupportedByProvider
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from pytest_llmcontract.decoding.backends.remote.endpoint import Field, Format, Refused, ToolOffer
from pytest_llmcontract.decoding.backends.remote.server_formats import NOT_STRICT, schema_format, schema_of
from pytest_llmcontract.languages.strict_schema import NoStrictForm, SentSchema, as_object, lost_keywords, strict_form
from pytest_llmcontract.values import Constraint, Json

TOOL = Field("a forced tool call", "schema")

_STRICT = Field("structured output with strict", "schema")
_LOOSE = Field("structured output", "schema")
_NAME = "output"
_AS_TOOL = (
    "the model's structured output does not support this schema, so it was sent as a tool that the model must call. "
    "The model may treat the schema only as a hint"
)
_ONE_OPTIONAL_KEY = {"type": "object", "properties": {"key": {"type": "string"}}}


def hosted_formats(model: Model, constraint: Constraint) -> list[Format]:
    if constraint.kind not in ("schema", "choices"):
        raise Refused(
            f"a hosted model cannot enforce a {constraint.kind} constraint. "
            "Test it in a free arm (one with no constraint), or use a schema"
        )
    schema, formats = schema_of(constraint), []
    try:
        formats.append(schema_format(_STRICT, hosted_strict_form(model, schema), constraint))
        why = "strict mode rejected the schema"
    except NoStrictForm as cause:
        why = f"the schema cannot be rewritten for strict mode ({cause})"
    written = as_object(schema)
    return [
        *formats,
        schema_format(_LOOSE, written, constraint, f"{why}, {NOT_STRICT}"),
        schema_format(TOOL, written, constraint, _AS_TOOL),
    ]


def hosted_strict_form(model: Model, schema: Json) -> SentSchema:
    """Raises NoStrictForm."""
    all_required = bool(_as_sent(model, _ONE_OPTIONAL_KEY).get("required"))
    strict = strict_form(schema, all_required=all_required)
    return dataclasses.replace(strict, dropped=tuple(lost_keywords(strict.schema, _as_sent(model, strict.schema))))


def tool_parameters(offer: ToolOffer) -> ModelRequestParameters:
    # Left unset, `strict` would be turned on wherever the schema allows it, in a free arm too.
    definitions = [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema=tool.parameters.schema,
            strict=tool.strict,
        )
        for tool in offer.tools
    ]
    return ModelRequestParameters(function_tools=definitions)


def tool_settings(offer: ToolOffer) -> dict[str, Json]:
    return {"tool_choice": offer.choice} | ({} if offer.parallel is None else {"parallel_tool_calls": offer.parallel})


def request_parameters(format: Format | None) -> ModelRequestParameters:
    if format is None:
        return ModelRequestParameters()
    if format.field == TOOL:
        tool = ToolDefinition(
            name=_NAME, description="Gives the answer.", parameters_json_schema=format.source, kind="output"
        )
        return ModelRequestParameters(output_mode="tool", output_tools=[tool], allow_text_output=False)
    output = OutputObjectDefinition(format.source, name=_NAME, strict=format.field == _STRICT)
    return ModelRequestParameters(output_mode="native", output_object=output)


def _as_sent(model: Model, schema: Json) -> Json:
    try:
        output = model.customize_request_parameters(request_parameters(Format(_STRICT, schema))).output_object
    except (UnsupportedByProvider, ValueError) as error:
        raise NoStrictForm((), str(error).partition(". ")[0]) from None
    return output.json_schema if output else schema
