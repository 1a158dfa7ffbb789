"""Loads the `CODE` that a file names."""

from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.usercode import Code, load_code
from pytest_llmcontract.values import UserError


def code_at(node: Node) -> Code:
    try:
        return load_code(node.value, node.place.file.parent)
    except UserError as error:
        raise node.error(str(error)) from None
