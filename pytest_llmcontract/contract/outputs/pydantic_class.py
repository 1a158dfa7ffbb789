"""JSON that a Pydantic class accepts. Its schema only shapes the grammar."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from pytest_llmcontract.contract.comparison.compare import Comparison
from pytest_llmcontract.contract.outputs.json_schema import SchemaOutput, bundle_at
from pytest_llmcontract.contract.outputs.protocol import Abstain
from pytest_llmcontract.contract.outputs.pydantic_reading import (
    ClassReader,
    NotAPart,
    core_nodes,
    is_users,
    laid_over,
    with_defaults,
)
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.bundle import Bundle
from pytest_llmcontract.languages.narrowing import DECIMAL, UNICODE, ZONE, narrowed, unmarked
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Invalid, Json, UserError

_PLAINLY = Comparison({})


class _Marking(GenerateJsonSchema):
    """Marks the places where the class and its JSON Schema differ, so that the grammar can follow the class."""

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        made = super().decimal_schema(schema)
        for branch in made.get("anyOf", ()):
            if branch.get("type") == "string":
                branch[DECIMAL] = True
        return made

    def str_schema(self, schema: Any) -> dict[str, Any]:
        made = super().str_schema(schema)
        return made | ({UNICODE: True} if r"\w" in made.get("pattern", "") else {})

    def datetime_schema(self, schema: Any) -> dict[str, Any]:
        return super().datetime_schema(schema) | _zone(schema)

    def time_schema(self, schema: Any) -> dict[str, Any]:
        return super().time_schema(schema) | _zone(schema)


def _zone(schema: Any) -> dict[str, str]:
    return {None: {ZONE: "optional"}, "naive": {ZONE: "never"}}.get(schema.get("tz_constraint"), {})


class PydanticOutput(SchemaOutput):
    code: Code

    def __init__(self, bundled: Bundle, code: Code, adapter: "pydantic.TypeAdapter[Any]", timeout: float) -> None:
        super().__init__(bundled)
        self.code, self._adapter, self._timeout = code, adapter, timeout
        self._reader = ClassReader(adapter.core_schema)
        # One output is asked about several times in a row.
        self._validated = lru_cache(maxsize=4)(self._validate)
        self._expectations: dict[str, Json] = {}

    @cached_property
    def has_validators(self) -> bool:
        """Whether code of the user's has a say, beyond what the schema shows."""
        nodes = list(core_nodes(self._adapter.core_schema))
        hooks = (
            getattr(node.get("cls"), name, None) for node in nodes for name in ("model_post_init", "__post_init__")
        )
        return any(map(is_users, [*(node.get("function") for node in nodes), *hooks]))

    def canonical(self) -> list[Json]:
        return ["schema", unmarked(self.schema)]

    def shown(self, model_schema: Json, abstain: Abstain | None) -> Json:
        return unmarked(model_schema)

    def problem(self, value: Json, abstain: Abstain | None = None) -> str | None:
        return self._validated(jsontext.dumps(value))[0]

    def as_read(self, value: Json) -> Json:
        problem, reading = self._validated(jsontext.dumps(value))
        return value if problem else reading

    def _validate(self, text: str) -> tuple[str | None, Json]:
        with self.code.running(self._timeout):
            try:
                return None, self._reader.instance(self._adapter.validate_json(text), jsontext.loads(text))
            except pydantic.ValidationError as failure:
                error = failure.errors()[0]
                return pointer.located(error["loc"], error["msg"]), None
            except Invalid as invalid:
                return str(invalid) or "the class raised Invalid", None

    def part_problem(self, value: Json) -> str | None:
        found = self._read_part(value)
        return str(found) if isinstance(found, NotAPart) else None

    def as_compared(self, value: Json) -> Json:
        if not self.has_validators:
            return self.as_read(value)
        with self.code.running(self._timeout), suppress(NotAPart):
            return with_defaults(self._reader.expectation(value), self.as_read(value))
        return self.as_read(value)

    def keeps(self, answer: Json, written: Json) -> bool:
        problem, whole = self._validate(jsontext.dumps(laid_over(answer, self.with_schema_keys(written))))
        return not problem and not _PLAINLY.mismatches(self.expectation_as_read(answer), whole)

    def misreading(self, answer: Json) -> str | None:
        if isinstance(read := self._read_part(answer), NotAPart):
            return str(read)
        for at, written in _single_values(answer, ()):
            found = pointer.value_at(read, at, written)
            listed = [each for node in schemas.at(self.schema, at) for each in schemas.members(node) or ()]
            is_same_word = jsontext.spelling(written).strip().casefold() == jsontext.spelling(found).casefold()
            is_another = isinstance(found, str) and found in listed and written not in listed and not is_same_word
            is_erased = found in (None, "") and jsontext.spelling(written).strip() not in ("", "null")
            if is_erased or is_another:
                reading = f"the Pydantic class reads {jsontext.show(written)} as {jsontext.show(found)}"
                return pointer.located(at, f"{reading}. If you mean that value, write it in expect.")
        return None

    def expectation_as_read(self, expect: Json) -> Json:
        found = self._read_part(expect)
        return expect if isinstance(found, NotAPart) else found

    def with_schema_keys(self, expect: Json) -> Json:
        with self.code.running(self._timeout), suppress(NotAPart, Invalid):
            return self._reader.expectation(expect, keys_only=True)
        return expect

    def _read_part(self, expect: Json) -> Json:
        if (key := jsontext.dumps(expect)) not in self._expectations:
            with self.code.running(self._timeout):
                try:
                    self._expectations[key] = self._reader.expectation(expect)
                except (NotAPart, Invalid) as refusal:
                    self._expectations[key] = NotAPart(str(refusal))
        return self._expectations[key]

    def as_written(self, value: Json) -> Json:
        value = self.with_schema_keys(value)
        return self._respelt(value, self.expectation_as_read(value), schemas.at(self.schema, ()))

    def _respelt(self, value: Json, read: Json, nodes: list[Schema], at: Steps = ()) -> Json:
        """The class takes more spellings than the grammar has, such as "7" for 7 and a space inside a datetime."""

        def inside(item: Json, step: str, outer: list[Schema]) -> Json:
            return self._respelt(item, read, schemas.children(self.schema, outer, step), (*at, step))

        if isinstance(value, dict):
            branches = [node for node in nodes if not schemas.other_tags(node, value)]
            return {key: inside(item, key, branches) for key, item in value.items()}
        if isinstance(value, list):
            return [inside(item, str(index), nodes) for index, item in enumerate(value)]
        if not isinstance(value, str) or not schemas.types(nodes):
            return value
        texts = [n for n in nodes if n.get("type") == "string" and value in (schemas.members(n) or [value])]
        if texts and all(DECIMAL in node for node in texts) and jsontext.NUMBER.fullmatch(value):
            with suppress(ValueError):
                return jsontext.loads(value)
        is_refused = all(DECIMAL in n or ("format" in n and Validator(narrowed(n)).problem(value)) for n in texts)
        return pointer.value_at(read, at, value) if is_refused else value


def _single_values(value: Json, at: Steps) -> Iterator[tuple[Steps, Json]]:
    if not isinstance(value, dict | list):
        yield at, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _single_values(item, (*at, str(key)))


def class_output(kind: Any, code: Code, node: Node, timeout: float) -> PydanticOutput:
    try:
        with code.running(None):
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
            schema = adapter.json_schema(schema_generator=_Marking)
    except UserError as error:
        raise node.error(f"cannot make a JSON Schema: {error}") from None
    bundled = bundle_at(Node(json.loads(json.dumps(schema)), node.place), by_hand=False)
    return PydanticOutput(bundled, code, adapter, timeout)


def read_pydantic(node: Node, timeout: float) -> PydanticOutput:
    code = code_at(node)
    return class_output(code.target, code, node, timeout)
