"""A contract: what one call of a model must return."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_llmcontract.contract.alignment import compiler
from pytest_llmcontract.contract.alignment.rules import read_align
from pytest_llmcontract.contract.comparison.compare import Comparison
from pytest_llmcontract.contract.comparison.settings import CompareSettings, read_compare
from pytest_llmcontract.contract.examples import answer_turns
from pytest_llmcontract.contract.fields import field_at, has_field
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.contract.outputs import read_output
from pytest_llmcontract.contract.outputs.protocol import Abstain, Output
from pytest_llmcontract.contract.per_case import PerCase
from pytest_llmcontract.contract.prompt import Example, Prompt, parts_of
from pytest_llmcontract.contract.registry import Registry, read_registry
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.config import ContractConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.extends import extended_contract
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Json, Message, Place, Whitespace


@dataclass(frozen=True)
class Contract:
    node: Node
    prompt: Prompt
    output: Output | PerCase
    registries: Sequence[Registry]
    abstain: Abstain | None
    align: Node
    whitespace: Whitespace
    compare: CompareSettings
    execute: Code | None
    score: Code | None
    timeout: float
    offer_abstain: bool = True

    def variant(self, *, prompt: Node, align: Node | None, offer_abstain: bool) -> "Contract":
        return dataclasses.replace(
            self,
            prompt=self.prompt if prompt.value is None else self.prompt.overridden(prompt),
            align=align or self.align,
            offer_abstain=offer_abstain,
        )

    def form(self, values: Mapping[str, Json], place: Place) -> OutputForm:
        output = self.output.output(values, place) if isinstance(self.output, PerCase) else self.output
        if id(output) not in self._forms:
            self._forms[id(output)] = self._form(output)
        return self._forms[id(output)]

    def messages(self, values: Mapping[str, Json], place: Place) -> list[Message]:
        schema = self.form(values, place).shown_schema if "schema" in self.prompt.inputs else None
        turns = self.prompt.turn(values, schema, place)
        if self.align.value and any("tool_calls" in turn for turn in turns):
            turns = self.form(values, place).aligned_history(turns, place)
        return [*self.prompt.system(values, schema, place), *self._examples, *turns]

    def comparison(self, form: OutputForm, *, loose: bool = True) -> Comparison:
        return self.compare.comparison(None if self.execute else form.output, loose=loose)

    @cached_property
    def prompt_digest(self) -> str:
        """Ask for it once the cases are read. The tools that a model is shown are part of its prompt."""
        tools = sorted(digest(form.tools.definitions) for form in self.forms if form.tools)
        return digest([self.prompt.digest(), tools]) if tools else self.prompt.digest()

    @property
    def has_tools(self) -> bool:
        return any(form.output.has_calls for form in self.forms)

    @property
    def below(self) -> float | None:
        """The probability under which an answer becomes the abstention."""
        return (self.abstain and self.abstain.below) or None

    @property
    def can_abstain(self) -> bool:
        return bool(self.abstain) or any(form.abstain for form in self.forms)

    @property
    def grading_code(self) -> dict[str, Code]:
        """The functions that grade, by the name that a lock gives each."""
        named = {"execute": self.execute, "scorer": self.score}
        for at, rule in self.compare.rules.items():
            named[f'scorer of "{pointer.spell(at)}"'] = self.compare.scorers.get(rule.score or "")
        return {name: code for name, code in named.items() if code}

    def check_pointers(self) -> None:
        """Where the output differs by case, a pointer must lead somewhere for one case at least."""
        node, known = self.node, [form.output.schema for form in self.forms]
        grounds = [node["registries"][text]["ground"] for text in node["registries"].value or ()]
        keyed = [node["registries"], *grounds, self.align, *([] if self.execute else [node["compare"]])]
        pointers = [(parent, text) for parent in keyed if isinstance(parent.value, dict) for text in parent.value]
        for parent, text in [*pointers, (node["abstain"], node["abstain"]["at"].value or "")]:
            if known and not any(has_field(schema, pointer.parse(text)) for schema in known):
                field_at(parent, text, known[0])

    def example_question(self, example: Example) -> str:
        schema = self.form(example.input, example.place).shown_schema
        return self.prompt.turn(example.input, schema, example.place)[0]["content"]

    @property
    def fixed_output(self) -> Output | None:
        """The output, unless it differs by case."""
        return None if isinstance(self.output, PerCase) else self.output

    @property
    def forms(self) -> list[OutputForm]:
        """Each distinct form that a case or an example has needed."""
        return list(self._forms.values())

    @cached_property
    def _forms(self) -> dict[int, OutputForm]:
        return {}

    @cached_property
    def _examples(self) -> list[Message]:
        messages: list[Message] = []
        for number, example in enumerate(self.prompt.examples):
            if answer := answer_turns(example, number, self.form(example.input, example.place)):
                messages += [Message(role="user", content=self.example_question(example)), *answer]
        return messages

    def _form(self, output: Output) -> OutputForm:
        rules = read_align(self.align, output, is_per_case=not self.fixed_output)
        if self.abstain and output.has_calls:
            raise self.node["abstain"].error(output.abstain_problem(self.abstain) or "")
        abstain = self.abstain or output.abstention
        form = OutputForm(output, self.registries, abstain, self.offer_abstain, rules, self.whitespace)
        try:
            _ = form.alignment
        except compiler.Refusal as refusal:
            where = pointer.spell(refusal.steps)
            raise self.align[where].error(f'align "{where}": {refusal}') from None
        return form


def read_contract(node: Node) -> Contract:
    """`node` holds the contract, or the name of its file."""
    node = extended_contract(node)
    config = read_config(ContractConfig, node)
    output = read_output(node["output"], config.timeout)
    registries, schema = [], {} if isinstance(output, Code) else output.schema
    for text, registry in config.registries.items():
        at, entry = field_at(node["registries"], text, schema), node["registries"][text]
        ground = tuple(field_at(entry["ground"], each, schema) for each in registry.ground)
        registries.append(read_registry(at, ground, registry, entry, schema))
    given = config.abstain
    abstain = Abstain(field_at(node["abstain"], given.at, schema), given.value, given.below) if given else None
    if given and given.below is None and "below" in given.model_fields_set:
        raise node["abstain"]["below"].error("below has no value")
    if abstain and not isinstance(output, Code) and (problem := output.abstain_problem(abstain)):
        raise node["abstain"].error(problem)
    for text, rule in config.compare.items():
        if config.score and (rule.score or rule.judge) and not any(registry.ground for registry in registries):
            raise node["compare"][text].error(
                'this rule would do nothing, because the contract has its own "score" function, '
                'which replaces "compare"'
            )
    return Contract(
        node,
        Prompt(parts_of(node["prompt"]) if config.prompt else None, node["prompt"].place, config.timeout),
        PerCase(output, node["output"], config.timeout) if isinstance(output, Code) else output,
        registries,
        abstain,
        node["align"],
        config.whitespace,
        read_compare(node["compare"], config.compare, {} if config.execute else schema, config.timeout),
        code_at(node["execute"]) if config.execute else None,
        code_at(node["score"]) if config.score else None,
        config.timeout,
    )
