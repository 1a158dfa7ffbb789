"""Reads a contract's `align` rules for one output."""

from typing import Literal

from pytest_llmcontract.contract.fields import field_at, has_field
from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading.config import AlignRule, read_config
from pytest_llmcontract.loading.documents import Node


def read_align(node: Node, output: Output, *, is_per_case: bool) -> dict[Steps, AlignRule] | Literal["auto"] | None:
    if not (node.value and isinstance(node.value, dict)):
        return "auto" if node.value else None
    if not output.can_align:
        raise node.error("align works only on an output with a schema, choices or tools")
    rules = {field_at(node, key, {}): read_config(AlignRule, node[key]) for key in node.value}
    if not output.has_calls:
        return rules
    for at, rule in rules.items():
        if len(at) < 3 and (rule.key or (rule.order and at[1:] != ("arguments",))):
            raise node[pointer.spell(at)].error(
                'align cannot rename or reorder the keys "name" and "arguments" of a tool call. '
                'To rename tools, use "values" at /*/name. Rules on single arguments work too.'
            )
    if is_per_case:
        return {at: _for_these_tools(rule, output, at) for at, rule in rules.items() if has_field(output.schema, at)}
    return rules


def _for_these_tools(rule: AlignRule, output: Output, at: Steps) -> AlignRule:
    """Another case's tools may have the other names and values."""
    listed = {jsontext.spelling(each) for node in schemas.at(output.schema, at) for each in schemas.members(node) or ()}
    return rule.model_copy(update={"values": {k: v for k, v in (rule.values or {}).items() if k in listed} or None})
