"""The kinds of output that a caller can ask for, each with its own judge of validity."""

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import pydantic

from pytest_llmcontract.languages import gbnf, jsontext, patterns, pointer
from pytest_llmcontract.languages.bundle import bundle
from pytest_llmcontract.languages.validation import SchemaFault, Validator
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.config import OutputConfig, read_config
from pytest_llmcontract.loading.documents import Node, read_document
from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.support.text import clip, some
from pytest_llmcontract.support.usercode import Code, guarded
from pytest_llmcontract.values import Json, Place, UserError


@dataclass(frozen=True)
class Output:
    kind: Literal["schema", "regex", "grammar", "choices"]
    definition: Json
    """A bundled schema, a pattern, GBNF text, or the choices as an `enum` schema."""
    validator: Validator | None = None
    model_class: Code | None = None
    timeout: float = 10

    @property
    def is_json(self) -> bool:
        return self.kind == "schema"

    @property
    def schema(self) -> Json:
        """What is known of the value's shape."""
        return self.definition if self.kind in ("schema", "choices") else {"type": "string"}

    def problem(self, value: Json) -> str | None:
        if self.validator:
            return self.validator.problem(value) or self._model_class_problem(value)
        if not isinstance(value, str):
            return f"{jsontext.show(value)} is not text"
        if self.kind == "choices":
            known = value in self._choices
            return None if known else f"{jsontext.show(value)} is not one of {some(self.definition['enum'], 12)}"
        if self.kind == "regex":
            matches = patterns.compiled(self.definition).find(value, whole=True) is not None
            return None if matches else f"{jsontext.show(value)} does not match {clip(self.definition)}"
        return self._grammar_problem(value)

    @cached_property
    def _choices(self) -> frozenset[str]:
        return frozenset(self.definition["enum"])

    @cached_property
    def _parser(self) -> Any:
        import lark

        return lark.Lark(gbnf.to_lark(gbnf.parse(self.definition)), parser="earley", ambiguity="forest")

    def _grammar_problem(self, text: str) -> str | None:
        from lark.exceptions import UnexpectedCharacters, UnexpectedInput

        with guarded("parsing the output by its grammar", self.timeout):
            try:
                self._parser.parse(text)
            except UnexpectedCharacters as error:
                rest = jsontext.show(text[error.pos_in_stream or 0 :][:30])
                return f"the grammar does not allow {rest} at character {error.pos_in_stream}"
            except UnexpectedInput:
                return "the text ends before the grammar does"
        return None

    @cached_property
    def _adapter(self) -> "pydantic.TypeAdapter[Any]":
        assert self.model_class
        return pydantic.TypeAdapter(self.model_class.target)

    def _model_class_problem(self, value: Json) -> str | None:
        if self.model_class is None:
            return None
        with guarded(self.model_class.reference, self.timeout):
            try:
                self._adapter.validate_json(jsontext.dumps(value))
            except pydantic.ValidationError as failure:
                error = failure.errors()[0]
                return pointer.located(error["loc"], error["msg"])
        return None


def read_output(node: Node, timeout: float) -> Output | Code:
    """An output, or the function that gives one for each case."""
    given = {
        key.rstrip("_"): value for key, value in read_config(OutputConfig, node).given().items() if value is not None
    }
    if len(given) != 1:
        raise node.error("output takes just one of schema, pydantic, regex, grammar, choices and per_case")
    (kind,) = given
    return code_at(node[kind]) if kind == "per_case" else replace(_READERS[kind](node[kind]), timeout=timeout)


def _schema(node: Node) -> Output:
    if isinstance(node.value, str):
        node = read_document(node.file(node.value))
    try:
        bundled = bundle(node.value, node.place.file, lambda path: read_document(path).value)
    except SchemaFault as fault:
        raise node.at(fault.steps).error(f"not a valid JSON Schema: {fault}") from None
    return Output("schema", bundled.schema, bundled.validator)


def _pydantic(node: Node) -> Output:
    code = code_at(node)
    try:
        with guarded(f"making a JSON Schema of {code.reference}", None):
            schema = pydantic.TypeAdapter(code.target).json_schema()
    except UserError as error:
        raise node.error(str(error)) from None
    return replace(_schema(Node(json.loads(json.dumps(schema)), node.place)), model_class=code)


def _regex(node: Node) -> Output:
    try:
        patterns.compiled(node.value)
    except ValueError as error:
        raise node.error(str(error)) from None
    return Output("regex", node.value)


def _grammar(node: Node) -> Output:
    inline = re.search(r"\w\s*::=", node.value)
    file = None if inline else node.file(node.value)
    source = read_text(file) if file else node.value
    try:
        gbnf.parse(source)
    except gbnf.GrammarError as error:
        where = Place(file, error.line) if file else node.place
        raise where.error((f"line {error.line} of the grammar: " if not file else "") + str(error)) from None
    return Output("grammar", source)


def _choices(node: Node) -> Output:
    for index, choice in enumerate(node.value):
        if not isinstance(choice, str):
            raise node[index].error(f"the choice {jsontext.show(choice)} is not text. Quote it.")
    return Output("choices", {"type": "string", "enum": list(dict.fromkeys(node.value))})


_READERS = {
    "schema": _schema,
    "pydantic": _pydantic,
    "regex": _regex,
    "grammar": _grammar,
    "choices": _choices,
}
