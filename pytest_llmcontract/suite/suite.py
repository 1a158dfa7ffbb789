"""A suite: the cases, arms and gates that examine a contract."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_llmcontract.contract.contract import Contract, read_contract
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.config import (
    ArmConfig,
    Decoding,
    GateConfig,
    Mode,
    ModelConfig,
    SuiteConfig,
    read_config,
)
from pytest_llmcontract.loading.documents import Node, read_document
from pytest_llmcontract.suite.cases import read_cases
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Case, Message, Model, Reasoning

SUFFIXES = (".suite.yaml", ".suite.yml")
BASELINE = "baseline"
_DEFAULT_ATTEMPTS = 3


@dataclass(frozen=True)
class Overrides:
    """What the command line changes."""

    model: Model | None = None
    backend: str | None = None
    url: str | None = None
    baseline: Model | None = None


@dataclass(frozen=True)
class Arm:
    name: str
    mode: Mode
    contract: Contract
    model: Model | None
    decoding: Decoding
    engine: str | None
    attempts: int
    written: ArmConfig
    """The keys that the arm itself gives. It inherits the rest."""

    def messages(self, case: Case) -> list[Message]:
        return self.contract.messages(case.input, case.place)


@dataclass(frozen=True)
class Suite:
    node: Node
    arms: Mapping[str, Arm]
    cases: Sequence[Case]
    gates: Mapping[str, GateConfig]
    live_baselines: Mapping[str, Arm]
    """With --llm-baseline: for each arm that a gate compares with the baseline, its twin on that model."""
    freeze: Sequence[str]

    @property
    def path(self) -> Path:
        return self.node.place.file

    @property
    def tested(self) -> Arm:
        return next(iter(self.arms.values()))

    @cached_property
    def by_id(self) -> Mapping[str, Case]:
        return {case.id: case for case in self.cases}

    @cached_property
    def every_arm(self) -> Mapping[str, Arm]:
        return {**self.arms, **{arm.name: arm for arm in self.live_baselines.values()}}

    def beside(self, ending: str) -> Path:
        """The suite's own file of another kind, such as NAME.lock.json."""
        name = self.path.name
        return self.path.with_name((name.rpartition(".suite.")[0] or self.path.stem) + ending)


def other_side(gate: GateConfig) -> str | None:
    """The name of the arm whose results the gate compares with."""
    return f"{gate.arm}@{BASELINE}" if gate.versus == BASELINE else gate.versus


def read_suite(path: Path, overrides: Overrides = Overrides()) -> Suite:
    return suite_from(read_document(path.absolute()), overrides)


def suite_from(node: Node, overrides: Overrides = Overrides()) -> Suite:
    shape = read_config(SuiteConfig, node)
    arms = _arms(shape, node, overrides)
    tested = next(iter(arms.values()))
    inputs = frozenset().union(*(arm.contract.prompt.inputs for arm in arms.values()))
    cases = read_cases(node["cases"], tested.contract, inputs)
    # A prompt that cannot be rendered should stop the run before anything is decoded.
    for arm in {id(arm.contract): arm for arm in arms.values()}.values():
        for case in cases:
            arm.contract.form(case.input, case.place)
            arm.messages(case)
    gates = {name: _gate(name, gate, node["gates"][name], arms) for name, gate in (shape.gates or {}).items()}
    compared = [arms[gate.arm] for gate in gates.values() if gate.arm and gate.versus == BASELINE]
    live = {arm.name: _on_baseline(arm, overrides) for arm in compared if overrides.baseline}
    return Suite(node, arms, cases, gates, live, shape.freeze)


def _gate(name: str, gate: GateConfig, node: Node, arms: Mapping[str, Arm]) -> GateConfig:
    arm = gate.arm or next(iter(arms))
    if not name.isprintable():
        raise node.error("a gate's name is one line of text")
    if arm not in arms:
        raise node["arm"].error(f'gate "{name}": ' + unknown("arm", arm, arms))
    if gate.versus == arm:
        raise node["versus"].error(f'gate "{name}" compares the arm "{arm}" with itself')
    if gate.versus not in (None, BASELINE, *arms):
        raise node["versus"].error(f'gate "{name}": ' + unknown("arm", str(gate.versus), [*arms, BASELINE]))
    for key in ("min", "max", "above", "below"):
        if key in gate.model_fields_set and getattr(gate, key) is None:
            raise node[key].error(f'gate "{name}": {key} has no value')
    return gate.model_copy(update={"arm": arm})


def _arms(shape: SuiteConfig, node: Node, overrides: Overrides) -> dict[str, Arm]:
    if isinstance(shape.arms, list) and len(set(shape.arms)) < len(shape.arms):
        raise node["arms"].error("an arm is listed twice")
    shapes: dict[str, ArmConfig] = dict.fromkeys(shape.arms, ArmConfig())
    if isinstance(shape.arms, dict):
        shapes |= {name: arm for name, arm in shape.arms.items() if arm}
    contract = read_contract(node["contract"])
    tested = next(iter(shapes))
    arms = {}
    for name, arm in shapes.items():
        here, mode = node["arms"][name], _mode(name, arm)
        _check_arm(name, arm, here)
        own = read_contract(here["contract"]) if arm.contract else contract
        if arm.model_fields_set & {"prompt", "align", "offer_abstain"}:
            align = here["align"] if "align" in arm.model_fields_set else None
            own = own.variant(prompt=here["prompt"], align=align, offer_abstain=arm.offer_abstain)
        model = _model(here["model"] if arm.model else node["model"])
        # The command line replaces the model under test, and leaves a control that has another one.
        if name == tested or not (arm.model or shapes[tested].model):
            model = _overridden(model, overrides.model, overrides)
            if model and overrides.url and model.name.startswith("python:"):
                raise node.error("--llm-url would be ignored, since the model is a function. Give --llm-model too.")
        if model is None and mode != "gold":
            raise node.error('the key "model" is missing, and there is no --llm-model')
        decoding = shape.decoding.model_copy(update=arm.decoding.given() if arm.decoding else {})
        attempts = (arm.attempts or _DEFAULT_ATTEMPTS) if mode in ("resample", "retry") else 1
        arms[name] = Arm(name, mode, own, None if mode == "gold" else model, decoding, arm.engine, attempts, arm)
    return arms


def _mode(name: str, arm: ArmConfig) -> Mode:
    return arm.mode or next((mode for mode in typing.get_args(Mode) if mode == name), "constrained")


def _check_arm(name: str, arm: ArmConfig, node: Node) -> None:
    if name == BASELINE or name.endswith(f"@{BASELINE}") or not name.isprintable():
        raise node.error(f'an arm cannot be called "{name}"')
    if arm.engine and _mode(name, arm) != "constrained":
        raise node["engine"].error(f'arm "{name}": only a constrained arm has an engine')
    if arm.attempts and _mode(name, arm) not in ("resample", "retry"):
        raise node["attempts"].error(f'arm "{name}": only a resample or retry arm has attempts')


def _model(node: Node) -> Model | None:
    base = node.place.file.parent
    if node.value is None or isinstance(node.value, str):
        return Model(node.value, base) if node.value else None
    shape = read_config(ModelConfig, node)
    fields = shape.given()
    fields["revision"] = None if shape.revision is None else jsontext.spelling(shape.revision)
    fields["reasoning"] = shape.reasoning and Reasoning(shape.reasoning.end, shape.reasoning.max_tokens)
    return Model(base=base, **fields)


def _overridden(model: Model | None, other: Model | None, overrides: Overrides) -> Model | None:
    if other:
        # These three describe particular weights. The rest say how a model is reached and prompted.
        model = dataclasses.replace(
            model or other, name=other.name, base=other.base, revision=None, adapter=None, dtype=None
        )
        if model.backend == "python":
            model = dataclasses.replace(model, backend=None)
    if model and overrides.url:
        model = dataclasses.replace(model, url=overrides.url, backend="server")
    return dataclasses.replace(model, backend=overrides.backend) if model and overrides.backend else model


def _on_baseline(arm: Arm, overrides: Overrides) -> Arm:
    model = _overridden(arm.model, overrides.baseline, overrides)
    return dataclasses.replace(arm, name=f"{arm.name}@{BASELINE}", model=model)
