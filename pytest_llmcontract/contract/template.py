"""One sandboxed Jinja template over a case's input."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Json, Place

_METHOD = "method"


class _Environment(ImmutableSandboxedEnvironment):
    """In a mapping, `cart.items` is always the key. Only a call, as in `cart.items()`, reaches the method."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute) if isinstance(obj, dict) else super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if not isinstance(obj, dict):
            return super().getitem(obj, argument)
        return obj[argument] if argument in obj else self.undefined(unknown("key", str(argument), obj), obj, argument)

    def method(self, obj: Any, name: str) -> Any:
        return super().getattr(obj, name)


class _MissingInput(Exception):
    pass


class _Undefined(jinja2.StrictUndefined):
    def __init__(self, hint: str | None = None, obj: Any = jinja2.utils.missing, name: str | None = None, **rest: Any):
        if hint is None and obj is jinja2.utils.missing:
            hint, rest = name, {"exc": _MissingInput}
        super().__init__(hint, obj, name, **rest)


@cache
def _environment() -> jinja2.Environment:
    environment = _Environment(undefined=_Undefined, finalize=_as_text)
    # Jinja's own filter sorts keys and escapes for HTML.
    environment.filters |= {"tojson": _as_json, _METHOD: environment.method}
    del environment.filters["random"], environment.globals["lipsum"]
    return environment


def _as_json(value: Json, indent: int | None = None) -> str:
    if isinstance(value, jinja2.Undefined):
        return str(value)
    return jsontext.dumps(value) if indent is None else json.dumps(value, indent=indent, ensure_ascii=False)


def _as_text(value: Json) -> Json:
    """Python's own text for a method or a generator holds an address, which differs in every run."""
    if isinstance(value, str | jinja2.Undefined):
        return value
    if callable(value):
        name = getattr(value, "__name__", "it")
        raise TypeError(f'it prints the method "{name}", not a value. To call it, write {name}().')
    return jsontext.dumps(list(value) if isinstance(value, Iterable) and not isinstance(value, dict) else value)


class Template:
    def __init__(self, node: Node) -> None:
        self.place = node.place
        try:
            parsed = _environment().parse(node.value)
            for call in list(parsed.find_all(nodes.Call)):
                if isinstance(called := call.node, nodes.Getattr):
                    arguments = [nodes.Const(called.attr)]
                    call.node = nodes.Filter(called.node, _METHOD, arguments, [], None, None, lineno=called.lineno)
            parsed.set_environment(_environment())
            self.names = frozenset(meta.find_undeclared_variables(parsed))
            texts = [data.data for data in parsed.find_all(nodes.TemplateData)]
            self.single_braces = [name for text in texts for name in re.findall(r"(?<!\{)\{ ?(\w+) ?\}", text)]
            self._template = _environment().from_string(parsed)
            # Jinja would walk a ChainMap of these for every case.
            self._template.globals = dict(self._template.globals)
        except jinja2.TemplateSyntaxError as error:
            if node.place.line == 1 and node.place.file.suffix not in (".yaml", ".yml", ".json"):
                raise Place(node.place.file, error.lineno).error(f"not a valid template: {error.message}") from None
            raise node.error(f"line {error.lineno} of the template: {error.message}") from None

    def render(self, values: Mapping[str, Json], schema: Json, place: Place) -> str:
        if "schema" in self.names and "schema" in values:
            raise place.error('the input "schema" hides the template\'s own {{ schema }}. Rename the input.')
        try:
            return self._template.render(values, schema=schema)
        except Exception as error:
            cause = unknown("input", str(error), values) if isinstance(error, _MissingInput) else str(error)
            raise place.error(f"the template at {self.place} cannot be rendered: {cause}") from None
