"""One of a list of strings."""

import json
import re

from pytest_llmcontract.contract.outputs.protocol import Abstain
from pytest_llmcontract.contract.outputs.text import TextOutput
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.text import some
from pytest_llmcontract.values import Constraint, Json


class ChoicesOutput(TextOutput):
    can_align = True

    def __init__(self, choices: list[str]) -> None:
        self._choices = dict.fromkeys(choices)
        self.schema = {"type": "string", "enum": list(self._choices)}

    def canonical(self) -> list[Json]:
        return ["choices", self.schema]

    def text_problem(self, text: str) -> str | None:
        return None if text in self._choices else f"{jsontext.show(text)} is not one of {some(self._choices, 12)}"

    def offering(self, abstain: Abstain) -> Json:
        return self.schema | {"enum": list({**self._choices, abstain.value: None})}

    def own_constraint(self, abstention: str | None) -> Constraint:
        return Constraint("choices", json.dumps(list(self._choices)))

    def parse(self, text: str, model_schema: Json) -> Json:
        if text in self._choices:
            return text
        # Alignment may have turned a choice into a number or a boolean.
        return next((each for each in model_schema["enum"] if jsontext.spelling(each) == text), text)

    def find_in(self, text: str, model_schema: Json) -> list[Json]:
        present = [choice for choice in map(jsontext.spelling, model_schema["enum"]) if choice in text]
        named = [choice for choice in present if re.search(rf"(?<!\w){re.escape(choice)}(?!\w)", text)]
        return named if len(named) == 1 and text not in present else [text]


def read_choices(node: Node, timeout: float) -> ChoicesOutput:
    for index, choice in enumerate(node.value):
        if not isinstance(choice, str):
            raise node[index].error(f"the choice {jsontext.show(choice)} is not text. Quote it.")
    return ChoicesOutput(node.value)
