"""Reads the `model` of a suite, an arm or a judge."""

import os

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.config import ModelConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.values import Model, Price, Reasoning


def read_model(node: Node) -> Model | None:
    if node.value is None or isinstance(node.value, str):
        return Model(node.value, node.place.file.parent) if node.value else None
    config, base = read_config(ModelConfig, node), node["name"].place.file.parent
    fields = config.given()
    fields["revision"] = None if config.revision is None else jsontext.spelling(config.revision)
    fields["reasoning"] = config.reasoning and Reasoning(config.reasoning.end, config.reasoning.max_tokens)
    fields["price"] = config.price and Price(config.price.input, config.price.output)
    # With `extends`, another file may name the adapter.
    if config.adapter and (folder := node["adapter"].place.file.parent) != base and (folder / config.adapter).exists():
        fields["adapter"] = os.path.relpath(folder / config.adapter, base)
    return Model(base=base, **fields)
