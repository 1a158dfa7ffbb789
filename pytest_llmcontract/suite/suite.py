"""A suite: the cases, arms and gates that examine a contract."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_llmcontract.contract.contract import read_contract
from pytest_llmcontract.decoding.backends import FUNCTION_PREFIX
from pytest_llmcontract.loading.config import (
    ArmConfig,
    GateConfig,
    Mode,
    SuiteConfig,
    read_config,
)
from pytest_llmcontract.loading.documents import Node, read_document
from pytest_llmcontract.loading.extends import extended_suite
from pytest_llmcontract.suite.arm import BASELINE, MEASURE_OF, Arm, baseline_arm
from pytest_llmcontract.suite.cases import read_cases
from pytest_llmcontract.suite.clusters import find_clusters
from pytest_llmcontract.suite.judge_settings import JudgeSettings, read_judge
from pytest_llmcontract.suite.models import read_model
from pytest_llmcontract.suite.overrides import Overrides
from pytest_llmcontract.suite.prompt_checks import check_has_prompt, check_prompts
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Case

SUFFIXES = (".suite.yaml", ".suite.yml")
ITEM_METRICS = ("precision", "recall", "f1")
_DEFAULT_ATTEMPTS = 3
_AS_WRITTEN = Overrides()


@dataclass(frozen=True)
class Suite:
    node: Node
    arms: Mapping[str, Arm]
    cases: Sequence[Case]
    gates: Mapping[str, GateConfig]
    live_baselines: Mapping[str, Arm]
    """With --llm-baseline: for each arm that a gate compares with the baseline, its twin on that model."""
    clusters: Mapping[str, str]
    """For each counted case that is not independent of all others, the name of its cluster."""
    config: SuiteConfig
    judge: JudgeSettings | None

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

    @cached_property
    def counted_arrays(self) -> frozenset[str]:
        """The pointers at which gates count items."""
        return frozenset(gate.at or "" for gate in self.gates.values() if gate.metric in ITEM_METRICS)

    def beside(self, ending: str) -> Path:
        """The suite's own file of another kind, such as NAME.lock.json."""
        name = self.path.name
        return self.path.with_name((name.rpartition(".suite.")[0] or self.path.stem) + ending)


def other_side(gate: GateConfig) -> str | None:
    """The name of the arm whose results the gate compares with."""
    return baseline_arm(gate.arm or "") if gate.versus == BASELINE else gate.versus


def read_suite(path: Path, overrides: Overrides = _AS_WRITTEN) -> Suite:
    return suite_from(read_document(path.absolute()), overrides)


def suite_from(node: Node, overrides: Overrides = _AS_WRITTEN) -> Suite:
    node = extended_suite(node)
    config = read_config(SuiteConfig, node)
    arms = read_arms(config, node, overrides)
    cases = read_cases(node["cases"], next(iter(arms.values())).contract, prompt_inputs(arms))
    turns = check_prompts(arms.values(), cases)
    clusters = find_clusters(cases, turns, config.cluster, node["cluster"])
    gates = {name: _gate(name, gate, node["gates"][name], arms) for name, gate in (config.gates or {}).items()}
    for gate in (gate for gate in gates.values() if gate.metric in MEASURE_OF):
        arms |= {name: arms[name].needing(MEASURE_OF[gate.metric]) for name in arms.keys() & {gate.arm, gate.versus}}
    compared = [arms[gate.arm] for gate in gates.values() if gate.arm and gate.versus == BASELINE]
    live = {arm.name: _on_baseline(arm, node, overrides) for arm in compared if overrides.baseline}
    judge = read_judge(node, [arm.contract for arm in arms.values()])
    return Suite(node, arms, cases, gates, live, clusters, config, judge)


def prompt_inputs(arms: Mapping[str, Arm]) -> frozenset[str]:
    return frozenset().union(*(arm.contract.prompt.inputs for arm in arms.values()))


def _on_baseline(arm: Arm, node: Node, overrides: Overrides) -> Arm:
    written = read_model(node["arms"][arm.name]["model"] if arm.written.model else node["model"])
    twin = dataclasses.replace(arm, name=baseline_arm(arm.name), model=overrides.live_baseline(written))
    check_has_prompt(twin)
    return twin


def _gate(name: str, gate: GateConfig, node: Node, arms: Mapping[str, Arm]) -> GateConfig:
    arm = gate.arm or next(iter(arms))
    if not name.isprintable():
        raise node.error("a gate's name must be one line of text")
    if arm not in arms:
        raise node["arm"].error(f'gate "{name}": ' + unknown("arm", arm, arms))
    if gate.versus == arm:
        raise node["versus"].error(f'gate "{name}" compares the arm "{arm}" with itself')
    if gate.versus not in (None, BASELINE, *arms):
        raise node["versus"].error(f'gate "{name}": ' + unknown("arm", str(gate.versus), [*arms, BASELINE]))
    for key in ("min", "max", "above", "below"):
        if key in gate.model_fields_set and getattr(gate, key) is None:
            raise node[key].error(f'gate "{name}": {key} has no value')
    # With no `at`, the items are those of the whole output, as a list of calls has.
    at = "" if gate.at is None and gate.metric in ITEM_METRICS else gate.at
    return gate.model_copy(update={"arm": arm, "at": at})


def read_arms(config: SuiteConfig, node: Node, overrides: Overrides) -> dict[str, Arm]:
    if isinstance(config.arms, list) and len(set(config.arms)) < len(config.arms):
        raise node["arms"].error("an arm is listed twice")
    configs: dict[str, ArmConfig] = dict.fromkeys(config.arms, ArmConfig())
    if isinstance(config.arms, dict):
        configs |= {name: arm for name, arm in config.arms.items() if arm}
    contract = read_contract(node["contract"])
    tested = next(iter(configs))
    arms = {}
    for name, arm in configs.items():
        here, mode = node["arms"][name], _mode(name, arm)
        _check_arm(name, arm, here)
        own = read_contract(here["contract"]) if arm.contract is not None else contract
        if arm.model_fields_set & {"prompt", "align", "offer_abstain"}:
            align = here["align"] if "align" in arm.model_fields_set else None
            own = own.variant(prompt=here["prompt"], align=align, offer_abstain=arm.offer_abstain)
        model = read_model(here["model"] if arm.model else node["model"])
        # The command line replaces the model under test, and leaves a control that has another one.
        if name == tested or not (arm.model or configs[tested].model):
            model = overrides.candidate(model)
            if model and overrides.url and model.name.startswith(FUNCTION_PREFIX):
                raise node.error("--llm-url would be ignored, since the model is a function. Give --llm-model too.")
        if model is None and mode != "gold":
            raise node.error('the key "model" is missing, and there is no --llm-model')
        decoding = config.decoding.model_copy(update=arm.decoding.given() if arm.decoding else {})
        attempts = (arm.attempts or _DEFAULT_ATTEMPTS) if mode in ("resample", "retry") else 1
        arms[name] = Arm(name, mode, own, None if mode == "gold" else model, decoding, arm.engine, attempts, arm)
        if config.probabilities or overrides.probabilities or own.below:
            arms[name] = arms[name].needing("probability")
    return arms


def _mode(name: str, arm: ArmConfig) -> Mode:
    return arm.mode or next((mode for mode in typing.get_args(Mode) if mode == name), "constrained")


def _check_arm(name: str, arm: ArmConfig, node: Node) -> None:
    if name == BASELINE or name.endswith(baseline_arm("")) or not name.isprintable():
        raise node.error(f'an arm cannot be called "{name}"')
    if arm.engine and _mode(name, arm) != "constrained":
        raise node["engine"].error(f'arm "{name}": "engine" applies only to a constrained arm')
    if arm.attempts and _mode(name, arm) not in ("resample", "retry"):
        raise node["attempts"].error(f'arm "{name}": "attempts" applies only to a resample or retry arm')
