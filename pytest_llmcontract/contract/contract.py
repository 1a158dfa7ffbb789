"""A contract: what one call of a model must return."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytest_llmcontract.contract.alignment import compiler
from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.compare import Comparison
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.contract.outputs import read_output
from pytest_llmcontract.contract.outputs.protocol import Abstain, Output
from pytest_llmcontract.contract.prompt import Example, Prompt, parts_of
from pytest_llmcontract.contract.registry import Registry, read_registry
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.config import AlignRule, ContractConfig, read_config
from pytest_llmcontract.loading.documents import Node, read_document
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Json, Message, Place, UserError, Whitespace


@dataclass(frozen=True)
class Contract:
    node: Node
    prompt: Prompt
    output: Output | Code
    """A Code gives the output for each case."""
    registries: Sequence[Registry]
    abstain: Abstain | None
    align: Node
    whitespace: Whitespace
    comparison: Comparison
    execute: Code | None
    score: Code | None
    timeout: float
    offer_abstain: bool = True
    _outputs: dict[str, Output] = field(default_factory=dict, repr=False)
    """What `per_case` gave, by input and by answer. Every arm's variant shares it."""

    def variant(self, *, prompt: Node, align: Node | None, offer_abstain: bool) -> "Contract":
        return dataclasses.replace(
            self,
            prompt=self.prompt if prompt.value is None else self.prompt.overridden(prompt),
            align=align or self.align,
            offer_abstain=offer_abstain,
        )

    def form(self, values: Mapping[str, Json], place: Place) -> OutputForm:
        output = self._output_for(self.output, values, place) if isinstance(self.output, Code) else self.output
        if id(output) not in self._forms:
            self._forms[id(output)] = self._form(output)
        return self._forms[id(output)]

    def messages(self, values: Mapping[str, Json], place: Place) -> list[Message]:
        schema = self.form(values, place).shown_schema if "schema" in self.prompt.inputs else None
        return [
            *self.prompt.system(values, schema, place),
            *self._examples,
            *self.prompt.turn(values, schema, place),
        ]

    def example_question(self, example: Example) -> str:
        schema = self.form(example.input, example.place).shown_schema
        return self.prompt.turn(example.input, schema, example.place)[0]["content"]

    @property
    def fixed_output(self) -> Output | None:
        """The output, unless it differs by case."""
        return None if isinstance(self.output, Code) else self.output

    @property
    def forms(self) -> list[OutputForm]:
        """Each distinct form that a case or an example has needed."""
        return list(self._forms.values())

    @cached_property
    def _forms(self) -> dict[int, OutputForm]:
        return {}

    @cached_property
    def _examples(self) -> list[Message]:
        return [message for example in self.prompt.examples for message in self._example(example)]

    def _example(self, example: Example) -> list[Message]:
        form = self.form(example.input, example.place)
        if form.abstains(example.output) and not self.offer_abstain:
            return []
        try:
            if problem := form.problem(example.output):
                raise NoCounterpart(problem)
            answer = form.write(example.output)
        except NoCounterpart as error:
            raise example.place.error(f"the example's output breaks the contract: {error}") from None
        return [{"role": "user", "content": self.example_question(example)}, {"role": "assistant", "content": answer}]

    def _output_for(self, code: Code, values: Mapping[str, Json], place: Place) -> Output:
        asked = "input " + json.dumps(values)
        if asked not in self._outputs:
            try:
                answer = jsontext.from_python(code.call(json.loads(json.dumps(values)), timeout=self.timeout))
                if (key := json.dumps(answer)) not in self._outputs:
                    output = read_output(Node(answer, self.node["output"].place), self.timeout)
                    if isinstance(output, Code):
                        raise ValueError("it returned another per_case")
                    self._outputs[key] = output
            except (UserError, ValueError) as error:
                raise place.error(f"per_case gave no output for this case: {error}") from None
            self._outputs[asked] = self._outputs[key]
        return self._outputs[asked]

    def _form(self, output: Output) -> OutputForm:
        rules = self.align.value or None
        if isinstance(rules, dict):
            if not output.can_align:
                raise self.align.error("align needs a schema or choices")
            rules = {pointer_at(self.align, key): read_config(AlignRule, self.align[key]) for key in rules}
        form = OutputForm(output, self.registries, self.abstain, self.offer_abstain, rules, self.whitespace)
        try:
            _ = form.alignment
        except compiler.Refusal as refusal:
            where = pointer.spell(refusal.steps)
            raise self.align[where].error(f'align "{where}": {refusal}') from None
        return form


def pointer_at(node: Node, text: str) -> Steps:
    try:
        return pointer.parse(text)
    except ValueError as error:
        raise node[text].error(str(error)) from None


def check_field(schema: Json, steps: Steps, node: Node) -> None:
    """Refuses a pointer to a field that the schema does not have: a rule for it would do nothing."""
    nodes = schemas.at(schema, ())
    for step in steps:
        inner, known = schemas.children(schema, nodes, step), schemas.keys(nodes)
        described = known or any("items" in each for each in nodes) or schemas.types(nodes) - {"object", "array"}
        if described and not inner and not any("patternProperties" in each for each in nodes):
            known += ["*"] if "array" in schemas.types(nodes) else []
            raise node.error(f'"{pointer.spell(steps)}": ' + unknown("field", step, known))
        nodes = inner


def read_contract(node: Node) -> Contract:
    """`node` holds the contract, or the name of its file."""
    if isinstance(node.value, str):
        node = read_document(node.file(node.value))
    config = read_config(ContractConfig, node)
    output = read_output(node["output"], config.timeout)

    def field_at(parent: Node, text: str, *, in_output: bool = True) -> Steps:
        steps = pointer_at(parent, text)
        if in_output and not isinstance(output, Code):
            check_field(output.schema, steps, parent[text])
        return steps

    registries, schema = [], {} if isinstance(output, Code) else output.schema
    for text, registry in config.registries.items():
        entry = node["registries"][text]
        ground = tuple(field_at(entry["ground"], each) for each in registry.ground)
        registries.append(read_registry(field_at(node["registries"], text), ground, registry, entry, schema))
    abstain = Abstain(field_at(node["abstain"], config.abstain.at), config.abstain.value) if config.abstain else None
    if abstain and not isinstance(output, Code) and (problem := output.abstain_problem(abstain)):
        raise node["abstain"].error(problem)
    rules = {field_at(node["compare"], text, in_output=not config.execute): r for text, r in config.compare.items()}
    return Contract(
        node,
        Prompt(parts_of(node["prompt"]) if config.prompt else None, node["prompt"].place),
        output,
        registries,
        abstain,
        node["align"],
        config.whitespace,
        Comparison(rules),
        code_at(node["execute"]) if config.execute else None,
        code_at(node["score"]) if config.score else None,
        config.timeout,
    )
