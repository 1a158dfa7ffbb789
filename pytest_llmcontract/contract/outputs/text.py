"""What the outputs that are plain text share."""

import json
import re
from abc import ABC, abstractmethod

from pytest_llmcontract.contract.outputs.protocol import Abstain, Output
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.values import Constraint, Json, Whitespace

_FENCED = re.compile(r"```[\w-]*\n(.*?)```", re.DOTALL)


def unfenced(text: str) -> str:
    return (fenced[1] if (fenced := _FENCED.search(text)) else text).strip()


class TextOutput(Output, ABC):
    schema: Json = {"type": "string"}  # noqa: RUF012
    code = None
    can_align = False

    @abstractmethod
    def text_problem(self, text: str) -> str | None: ...

    @abstractmethod
    def own_constraint(self, abstention: str | None) -> Constraint:
        """The constraint, where no list of values takes its place."""

    def find_in(self, text: str, model_schema: Json) -> list[Json]:
        """The answer inside chatter."""
        return [text]

    def problem(self, value: Json, abstain: Abstain | None = None) -> str | None:
        if abstain and abstain.in_value(value):
            return None
        return self.text_problem(value) if isinstance(value, str) else f"{jsontext.show(value)} is not text"

    def abstain_problem(self, abstain: Abstain) -> str | None:
        is_text = isinstance(abstain.value, str)
        return None if is_text else f"the abstain value {jsontext.show(abstain.value)} is not text. Quote it."

    def offering(self, abstain: Abstain) -> Json:
        return self.schema

    def constraint(self, model_schema: Json, abstain: Abstain | None, whitespace: Whitespace) -> Constraint:
        if "enum" in model_schema:
            return Constraint("choices", json.dumps(list(map(jsontext.spelling, model_schema["enum"]))))
        return self.own_constraint(abstain.value if abstain else None)

    def shown(self, model_schema: Json, abstain: Abstain | None) -> Json:
        return (
            model_schema["enum"] if "enum" in model_schema else self.constraint(model_schema, abstain, "spaced").source
        )

    def parse(self, text: str, model_schema: Json) -> Json:
        return text

    def write(self, value: Json, model_schema: Json, whitespace: Whitespace) -> str:
        return jsontext.spelling(value)

    def recover(self, text: str, model_schema: Json, abstain: Abstain | None) -> list[Json]:
        inner = unfenced(text)
        if abstain and abstain.in_value(bare := inner.strip("\"'`.")):
            return [bare]
        return [self.parse(found, model_schema) for found in self.find_in(inner, model_schema)]

    def examples(self, model_schema: Json, count: int) -> list[Json]:
        return list(model_schema.get("enum", ())[:count])
