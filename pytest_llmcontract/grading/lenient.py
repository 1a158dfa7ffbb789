"""A forgiving reading of an output, for diagnosis. Nothing here can make an output valid."""

import json
import re

from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.values import Json


def read(form: OutputForm, text: str) -> list[Json]:
    """The caller's value that the text holds, as a list of one, or else nothing."""
    found = form.output.recover(text, form.model_schema, form.abstain)
    try:
        return [form.to_caller(value) for value in found]
    except NoCounterpart:
        return found


def fragments(form: OutputForm, text: str) -> list[Json]:
    """From JSON too broken to cut out, each registry's field, alone in a value of its own."""
    found = []
    for registry in form.registries:
        if not registry.at or registry.at[-1] == "*":
            continue
        key = (form.alignment and form.alignment.transducer.at(registry.at).alias) or registry.at[-1]
        for match in re.finditer(rf'{re.escape(json.dumps(key))}\s*:\s*"([^"\\]*)"', text):
            value: Json = match[1]
            for step in reversed(registry.at):
                value = [value] if step == "*" else {step: value}
            found.append(value)
    return found
