"""A contract: what one call of a model must return."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytest_llmcontract.contract.alignment import compiler
from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.compare import Comparison
from pytest_llmcontract.contract.comparing import CompareSettings, read_compare
from pytest_llmcontract.contract.fields import field_at, has_field
from pytest_llmcontract.contract.messages import call_turns
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.contract.outputs import TOOL_SETTINGS, read_output
from pytest_llmcontract.contract.outputs.protocol import Abstain, Output
from pytest_llmcontract.contract.prompt import Example, Prompt, parts_of
from pytest_llmcontract.contract.registry import Registry, read_registry
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.config import AlignRule, ContractConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.extends import extended_contract
from pytest_llmcontract.support.files import digest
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
    compare: CompareSettings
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
        words = example.output if form.tools and isinstance(example.output, str) else None
        output = example.output if words is None else []
        if form.abstains(output) and not self.offer_abstain:
            return []
        try:
            if problem := form.problem(output):
                raise NoCounterpart(problem)
            answer = form.write(output)
        except NoCounterpart as error:
            raise example.place.error(f"the example's output breaks the contract: {error}") from None
        question = Message(role="user", content=self.example_question(example))
        if not form.tools:
            return [question, Message(role="assistant", content=answer)]
        if output:
            # Servers and templates want a result for each call, and then the assistant's turn.
            calls = call_turns(answer, "ok", f"example {self.prompt.examples.index(example)}")
            return [question, *calls, Message(role="assistant", content="Done.")]
        if not words:
            raise example.place.error("for an example with no call, give the reply's words as its output")
        return [question, Message(role="assistant", content=words)]

    def _output_for(self, code: Code, values: Mapping[str, Json], place: Place) -> Output:
        asked = "input " + json.dumps(values)
        if asked not in self._outputs:
            try:
                answer = _as_written(code.call(json.loads(json.dumps(values)), timeout=self.timeout), code)
                if (key := json.dumps(answer, default=lambda tool: id(tool.target))) not in self._outputs:
                    written = self.node["output"]
                    settings = {name: written.value[name] for name in TOOL_SETTINGS if name in written.value}
                    own = settings | answer if isinstance(answer, dict) else answer
                    output = read_output(Node(own, written["per_case"].place), self.timeout)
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
            rules = {field_at(self.align, key, {}): read_config(AlignRule, self.align[key]) for key in rules}
            if output.has_calls and not self.fixed_output:
                rules = {
                    at: _for_these_tools(rule, output, at) for at, rule in rules.items() if has_field(output.schema, at)
                }
            for at, rule in rules.items():
                if output.has_calls and len(at) < 3 and (rule.key or (rule.order and at[1:] != ("arguments",))):
                    raise self.align[pointer.spell(at)].error(
                        "a call keeps its keys. Align /*/name by values, or an argument."
                    )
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


def _as_written(made: object, code: Code) -> Json:
    """What `per_case` returned, as a file would have it, with each function or class among the tools as its Code."""
    if not (isinstance(made, dict) and isinstance(tools := made.get("tools"), list | tuple)):
        return jsontext.from_python(made)
    file = code.reference.rpartition(":")[0]
    listed = [
        dataclasses.replace(code, reference=f"{file}:{getattr(tool, '__name__', '')}", target=tool)
        if callable(tool)
        else jsontext.from_python(tool)
        for tool in tools
    ]
    return jsontext.from_python(made | {"tools": None}) | {"tools": listed}


def _for_these_tools(rule: AlignRule, output: Output, at: Steps) -> AlignRule:
    """Another case's tools may have the other names and values."""
    listed = {jsontext.spelling(each) for node in schemas.at(output.schema, at) for each in schemas.members(node) or ()}
    return rule.model_copy(update={"values": {k: v for k, v in (rule.values or {}).items() if k in listed} or None})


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
    abstain = Abstain(field_at(node["abstain"], given.at, schema), given.value) if (given := config.abstain) else None
    if abstain and not isinstance(output, Code) and (problem := output.abstain_problem(abstain)):
        raise node["abstain"].error(problem)
    for text, rule in config.compare.items():
        if config.score and (rule.score or rule.judge) and not any(registry.ground for registry in registries):
            raise node["compare"][text].error(
                "the contract's score takes the comparison's place, so this would do nothing"
            )
    return Contract(
        node,
        Prompt(parts_of(node["prompt"]) if config.prompt else None, node["prompt"].place, config.timeout),
        output,
        registries,
        abstain,
        node["align"],
        config.whitespace,
        read_compare(node["compare"], config.compare, {} if config.execute else schema, config.timeout),
        code_at(node["execute"]) if config.execute else None,
        code_at(node["score"]) if config.score else None,
        config.timeout,
    )
