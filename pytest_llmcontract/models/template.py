"""Renders a chat template in a sandbox, with the filters and functions that transformers gives it."""

import datetime
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pytest_llmcontract.values import Json, UserError

TEMPLATE_DATE = datetime.datetime(2025, 1, 1)
"""What a template that prints today's date gets, so that the prompt is the same each day."""


class Template:
    def __init__(self, source: str, variables: Mapping[str, Json]) -> None:
        self.source = source
        self._given = variables
        environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_raise_exception, strftime_now=TEMPLATE_DATE.strftime)
        # transformers' `generation` block only marks text for training, so a plain block does as well.
        source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", source)
        try:
            self._compiled = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise UserError(f"the model's chat template does not parse: {error}") from None

    def render(
        self,
        messages: Sequence[Mapping[str, object]],
        generation_prompt: bool = True,
        more: Mapping[str, Json] | None = None,
    ) -> str:
        finished = {} if generation_prompt else {"add_generation_prompt": False}
        try:
            return self._compiled.render({**self._given, **(more or {}), **finished}, messages=list(messages))
        except (jinja2.TemplateError, TypeError, ValueError, RecursionError) as error:
            raise UserError(f"the model's chat template refuses these messages: {error}") from None


class _Sandbox(ImmutableSandboxedEnvironment):
    def is_safe_attribute(self, obj: object, attr: str, value: object) -> bool:
        # Templates written for llama.cpp keep the IDs of calls in a list of their own.
        return (type(obj) is list and attr in ("append", "pop")) or super().is_safe_attribute(obj, attr, value)


def _to_json(value: Json, **options: Json) -> str:
    # Jinja's `map` gives an iterator.
    return json.dumps(list(value) if isinstance(value, Iterator) else value, **{"ensure_ascii": False, **options})


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
