"""A case's tags, as gates see them."""

from collections.abc import Mapping

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.tables import fold
from pytest_llmcontract.values import Json


def tag_values(tags: Mapping[str, Json]) -> dict[str, list[str]]:
    """As lists of text, the same from a table as from YAML."""
    listed = {fold(name): value if isinstance(value, list) else [value] for name, value in tags.items()}
    return {name: sorted({_tag_text(each) for each in values}) for name, values in listed.items() if values != [None]}


def _tag_text(value: Json) -> str:
    text = str(jsontext.spelling(value))
    return text.lower() if text.lower() in ("true", "false") else text
