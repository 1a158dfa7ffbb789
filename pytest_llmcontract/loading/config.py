"""The keys of contract, suite and case files. The editor schemas come from these too."""

import types
import typing
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import Field

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import ToolChoice, Whitespace

Number = Annotated[float, Field(allow_inf_nan=False)]
Seconds = Annotated[Number, Field(gt=0, le=86_400)]
Mode = Literal["constrained", "free", "resample", "retry", "gold"]


def _require_unless_extending(schema: dict[str, Any]) -> None:
    """An editor sees one file, and a required key may be in the file that it extends."""
    if "extends" in schema["properties"]:
        schema |= {"if": {"not": {"required": ["extends"]}}, "then": {"required": schema.pop("required")}}


class Config(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, strict=True, defer_build=True, json_schema_extra=_require_unless_extending
    )

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}


class Example(Config):
    input: dict[str, Any]
    output: Any


class TemplateFile(Config):
    file: str


class PromptConfig(Config):
    system: str | TemplateFile | None = None
    examples: list[Example] | None = None
    user: str | TemplateFile | None = None
    code: str | None = Field(default=None, description="A function that builds the messages from a case's input.")
    messages: str | None = Field(default=None, description="The name of the input that holds the list of messages.")


class OutputConfig(Config):
    schema_: dict[str, Any] | bool | str | None = Field(default=None, alias="schema", description="Inline, or a file.")
    pydantic: str | None = Field(default=None, description="file.py:name or package.module:name")
    regex: str | None = None
    grammar: str | None = Field(default=None, description="A GBNF file.")
    choices: Annotated[list[Any], Field(min_length=1)] | None = None
    tools: list[Any] | str | None = Field(default=None, description="Inline, a file, or code that gives them.")
    tool_choice: ToolChoice = "auto"
    parallel: bool = Field(default=True, description="Whether a reply may hold several calls.")
    per_case: str | None = Field(default=None, description="A function that returns each case's own output format.")


class TableConfig(Config):
    file: str
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first"] | None = None


class RegistryConfig(TableConfig):
    column: str = "id"
    ground: dict[str, str] = {}


class AbstainConfig(Config):
    at: str = ""
    value: Any
    below: Annotated[Number, Field(ge=0, le=1)] | None = Field(
        default=None, description="Abstain when the answer's probability is below this."
    )


class AlignRule(Config):
    as_: Literal["integer", "number", "boolean"] | None = Field(default=None, alias="as")
    key: str | None = None
    values: dict[str, Any] | None = None
    order: list[str] | None = None


class CompareRule(Config):
    tolerance: Annotated[Number, Field(ge=0)] = 0
    casefold: bool = False
    strip: bool = False
    unordered: bool = False
    exact: bool = False
    similar: Annotated[Number, Field(gt=0, le=1)] | None = Field(
        default=None, description="Text matches if its edit similarity is at least this."
    )
    score: str | None = Field(default=None, description="A function of (actual, expected) that returns a bool.")
    judge: Annotated[str, Field(pattern=r"\S")] | None = Field(default=None, description="A question for the judge.")


class ReasoningConfig(Config):
    end: Annotated[str, Field(min_length=1)] = "</think>"
    max_tokens: Annotated[int, Field(ge=0)] = 1024


class PriceConfig(Config):
    input: Annotated[Number, Field(ge=0)]
    output: Annotated[Number, Field(ge=0)]


class ModelConfig(Config):
    name: Annotated[str, Field(min_length=1)]
    revision: Any = None
    backend: str | None = None
    dtype: Literal["float32", "float16", "bfloat16"] | None = None
    adapter: str | None = None
    template_args: dict[str, Any] = {}
    reasoning: ReasoningConfig | None = None
    url: str | None = None
    api_key_env: str | None = None
    extra_body: dict[str, Any] = {}
    timeout: Seconds = 300
    price: PriceConfig | None = Field(default=None, description="The price per million tokens.")


class JudgeConfig(Config):
    model: ModelConfig | str | None = None
    checks: TableConfig | str | None = Field(default=None, description="A file of pairs with a known answer.")
    max_error: Annotated[Number, Field(ge=0, lt=0.5)] = 0.1


Extends = Annotated[str | list[str] | None, Field(description="Files to inherit keys from. Keys here override them.")]
Align = dict[str, AlignRule] | Literal["auto"] | None


class ContractConfig(Config):
    extends: Extends = None
    prompt: PromptConfig | None = Field(default=None, description="Optional if the model is a Python function.")
    output: OutputConfig
    registries: dict[str, RegistryConfig] = {}
    abstain: AbstainConfig | None = None
    align: Align = None
    whitespace: Whitespace = "spaced"
    compare: dict[str, CompareRule] = {}
    judge: JudgeConfig | None = None
    execute: str | None = None
    score: str | None = None
    timeout: Seconds = Field(default=10, description="Seconds that one call of the contract's own code may take.")


class Decoding(Config):
    max_tokens: Annotated[int, Field(ge=1)] = 256
    temperature: Annotated[Number, Field(ge=0, le=100)] = 0
    samples: Annotated[int, Field(ge=1, le=1000)] = 1
    seed: int = 0


class ArmConfig(Config):
    mode: Mode | None = Field(default=None, description="The arm's name if that is a mode, and otherwise constrained.")
    engine: Literal["llguidance", "xgrammar"] | None = None
    prompt: PromptConfig | None = None
    align: Align | Literal[False] = None
    offer_abstain: bool = True
    contract: pydantic.SkipValidation[ContractConfig | str | None] = None
    model: ModelConfig | str | None = None
    decoding: Decoding | None = None
    attempts: Annotated[int, Field(ge=1, le=100)] | None = None


class CaseConfig(Config):
    id: Any = None
    input: dict[str, Any]
    tags: dict[str, Any] = {}
    expect: Any = None
    ungraded: bool = False
    gold: Any = None
    must_pass: bool = False
    known_failure: str | bool | None = None
    exclude: str | bool | None = None
    reviewed: bool | None = Field(default=True, description="A drafted case is not graded until this is true.")


class CaseFileConfig(TableConfig):
    columns: dict[str, str] = Field(default={}, description="Renames columns: {name in the file: name to read it as}.")


class GateConfig(Config):
    metric: str
    min: Number | None = None
    max: Number | None = None
    above: Number | None = None
    below: Number | None = None
    arm: str | None = None
    where: dict[str, Any] = {}
    each: str | None = None
    versus: str | None = Field(default=None, description='An arm, or "baseline".')
    confidence: Annotated[Number, Field(ge=0.5, lt=1)] | None = None
    at: str | None = None
    label: str | None = None


class SuiteConfig(Config):
    extends: Extends = None
    # A contract is checked once it has the keys of what it extends.
    contract: pydantic.SkipValidation[ContractConfig | str]
    model: ModelConfig | str | None = None
    decoding: Decoding = Field(default_factory=Decoding)
    arms: Annotated[list[Mode] | dict[str, ArmConfig | None], Field(min_length=1)] = ["constrained"]
    # Cases are checked one by one as they are read, so this type is for editors alone.
    cases: pydantic.SkipValidation[list[CaseConfig | CaseFileConfig | str] | CaseFileConfig | str | None] = None
    gates: dict[str, GateConfig] | None = None
    judge: JudgeConfig | None = Field(default=None, description="Overrides the contract's judge settings, key by key.")
    cluster: str | None = Field(default=None, description="A tag. Cases that share its value are not independent.")
    stop_early: bool = Field(default=False, description="Run cases in random order until the gates are decided.")
    probabilities: bool = Field(default=False, description="Record probabilities, even if no gate needs them.")
    lock: str | None = None
    lock_files: list[str] = Field(
        default=[], description='More files for the lock to cover, or "!FILE" to leave one out.'
    )
    freeze: list[Literal["model", "prompt", "align", "decoding"]] = []


AnyConfig = TypeVar("AnyConfig", bound=Config)


def read_config(config: type[AnyConfig], node: Node) -> AnyConfig:
    try:
        return config.model_validate(node.value)
    except pydantic.ValidationError as failure:
        # A union fails once for each of its members. The deepest failure is in the member that was meant.
        located = [(_steps(node, error["loc"]), error) for error in failure.errors(include_url=False)]
        steps, error = max(
            located, key=lambda pair: (pair[1]["type"] == "extra_forbidden", len(pair[0]), _fits(pair[1]))
        )
    name, got = str(error["loc"][-1]) if error["loc"] else "", error["input"]
    inside = steps[:-1] if error["type"] == "extra_forbidden" else steps
    if error["type"] == "extra_forbidden":
        cause = unknown("key", name, _keys(config, inside))
    elif error["type"] == "missing":
        cause = f'the key "{name}" is missing'
    elif error["type"] == "literal_error" and isinstance(got, str):
        cause = unknown("value", got, error["ctx"]["expected"].split("'")[1::2])
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"expected keys and values, found {'nothing' if got is None else jsontext.show(got)}"
    else:
        cause = error["msg"].removeprefix("Input ").removeprefix("Value ") + f", found {jsontext.show(got)}"
    raise node.at(steps).error((".".join(map(str, inside)) + ": ") * bool(inside) + cause)


def _fits(error: Any) -> bool:
    return not error["type"].endswith("_type")


def _steps(node: Node, location: tuple[str | int, ...]) -> list[str | int]:
    """Pydantic's location, less the names of union members."""
    steps, value = [], node.value
    for step in location:
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and isinstance(step, int)):
            steps.append(step)
            value = value[step]  # type: ignore[index]
    return steps


def _keys(config: type[Config], steps: list[str | int]) -> list[str]:
    kinds: list[Any] = [config]
    for step in steps:
        fields = [_fields(kind).get(str(step)) for kind in kinds]
        inner = [typing.get_args(kind)[-1] for kind in kinds if typing.get_origin(kind) in (dict, list)]
        kinds = [member for kind in [*filter(None, fields), *inner] for member in _members(kind)]
    return [key for kind in kinds for key in _fields(kind)]


def _fields(kind: Any) -> dict[str, Any]:
    is_config = typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Config)
    return {field.alias or name: field.annotation for name, field in kind.model_fields.items()} if is_config else {}


def _members(kind: Any) -> list[Any]:
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return [member for each in typing.get_args(kind) for member in _members(each)]
    return _members(typing.get_args(kind)[0]) if typing.get_origin(kind) is Annotated else [kind]
