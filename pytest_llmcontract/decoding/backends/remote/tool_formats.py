"""The ways to offer a request's tools in the constrained arm, best first."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from pytest_llmcontract.decoding.backends.remote.endpoint import OfferedTool, ToolOffer
from pytest_llmcontract.decoding.backends.remote.server_formats import schema_changes
from pytest_llmcontract.languages import schemas
from pytest_llmcontract.languages.strict_schema import NoStrictForm, SentSchema, has_object_root
from pytest_llmcontract.values import Json, Request

MakeStrict: TypeAlias = Callable[[Json], SentSchema]
"""Rewrites a schema for one kind of strict mode. Raises NoStrictForm."""

_NARROWER = (
    "the constrained arm saw lists of allowed values that your tool definitions do not have, "
    "because a server shows the model the same schemas that it enforces"
)


def plain_offer(request: Request, *notes: str) -> ToolOffer:
    definitions = [tool["function"] for tool in request.tools]
    tools = [OfferedTool(each["name"], each.get("description"), SentSchema(each["parameters"])) for each in definitions]
    return ToolOffer(tuple(tools), request.tool_choice, request.parallel, notes)


def strict_offers(written: ToolOffer, enforced: Mapping[str, Json], ways: Sequence[MakeStrict]) -> list[ToolOffer]:
    """`enforced` has the schema of each tool's arguments."""
    offers: list[ToolOffer] = []
    for make_strict in ways:
        made = [_strict_tool(tool, enforced[tool.name], make_strict) for tool in written.tools]
        notes = dict.fromkeys(note for _, own in made for note in own)
        offer = dataclasses.replace(written, tools=tuple(tool for tool, _ in made), notes=tuple(notes))
        if not any(each.definitions() == offer.definitions() for each in offers):
            offers.append(offer)
    return offers


def _strict_tool(tool: OfferedTool, schema: Json, make_strict: MakeStrict) -> tuple[OfferedTool, list[str]]:
    try:
        if not has_object_root(schema):
            # A wrapper would change the tool's parameters.
            raise NoStrictForm((), "its arguments are not one plain object")
        if schema.get("properties") == {}:
            # This is how a tool with no parameters is written. It is not a map.
            schema = {"additionalProperties": False} | schema
        sent = make_strict(schema)
    except NoStrictForm as cause:
        return tool, [
            f"the tool {tool.name} cannot be rewritten for strict mode ({cause}), so it was sent without strict"
        ]
    # Notes that name no key or tool are told once, though each case may have tools of its own.
    notes = schema_changes(
        dataclasses.replace(sent, made_required=("each optional argument",) * bool(sent.made_required))
    )
    if _listed_values(schema) - _listed_values(tool.parameters.schema):
        notes.append(_NARROWER)
    return dataclasses.replace(tool, parameters=sent, strict=True), notes


def _listed_values(schema: Json) -> set[str]:
    return {repr(value) for _, node in schemas.walk(schema) for value in schemas.members(node) or ()}
