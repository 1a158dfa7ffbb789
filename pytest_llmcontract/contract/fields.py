"""Reads the pointers that a contract gives, and refuses those that lead nowhere."""

from pytest_llmcontract.languages import pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Json


def field_at(parent: Node, text: str, schema: Json) -> Steps:
    """`text` is a key of `parent`, or a value in it."""
    try:
        steps = pointer.parse(text)
        check_field(schema, steps)
    except ValueError as error:
        raise parent[text].error(str(error)) from None
    return steps


def has_field(schema: Json, steps: Steps) -> bool:
    try:
        check_field(schema, steps)
    except ValueError:
        return False
    return True


def check_field(schema: Json, steps: Steps) -> None:
    """Raises ValueError for a field that the schema does not have: a rule for it would do nothing."""
    nodes = schemas.at(schema, ())
    for step in steps:
        inner, known = schemas.children(schema, nodes, step), schemas.keys(nodes)
        described = known or any("items" in each for each in nodes) or schemas.types(nodes) - {"object", "array"}
        if described and not inner and not any("patternProperties" in each for each in nodes):
            known += ["*"] if "array" in schemas.types(nodes) else []
            raise ValueError(f'"{pointer.spell(steps)}": ' + unknown("field", step, known))
        nodes = inner
