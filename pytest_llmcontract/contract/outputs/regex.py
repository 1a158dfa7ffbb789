"""Text that matches a pattern as a whole."""

from pytest_llmcontract.contract.outputs.text import TextOutput
from pytest_llmcontract.languages import jsontext, patterns
from pytest_llmcontract.languages.drawing import some_values
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Constraint, Json


class RegexOutput(TextOutput):
    def __init__(self, source: str) -> None:
        self._source = source
        self._pattern = patterns.compiled(source)
        self._unanchored = patterns.unanchored(source)

    def canonical(self) -> list[Json]:
        return ["regex", self._source]

    def text_problem(self, text: str) -> str | None:
        matches = self._pattern.find(text, whole=True) is not None
        return None if matches else f"{jsontext.show(text)} does not match {clip(self._source)}"

    def own_constraint(self, abstention: str | None) -> Constraint:
        source = self._unanchored
        return Constraint("regex", source if abstention is None else f"(?:{source})|{patterns.escaped(abstention)}")

    def find_in(self, text: str, model_schema: Json) -> list[Json]:
        return list(filter(None, [patterns.compiled(self._unanchored).find(text)]))

    def examples(self, model_schema: Json, count: int) -> list[Json]:
        if listed := super().examples(model_schema, count):
            return listed
        drawn = some_values({"type": "string", "pattern": f"^(?:{self._unanchored})$"}, count)
        return [text for text in drawn if self.text_problem(text) is None]


def read_regex(node: Node, timeout: float) -> RegexOutput:
    try:
        return RegexOutput(node.value)
    except ValueError as error:
        raise node.error(str(error)) from None
