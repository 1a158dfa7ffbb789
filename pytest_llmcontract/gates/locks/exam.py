"""The exam in a canonical form: what a lock freezes. Formatting and order leave no trace in it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.gates.locks.fingerprints import fingerprint
from pytest_llmcontract.gates.locks.grading_code import GradingCode
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.loading.tags import tag_values
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.suite.judge_settings import JudgeSettings
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Case, Json, Model

Exam = dict[str, dict[str, Json]]
"""Each part of the exam by name, such as `gate "x"`, with its fields."""


class CodeHasher(Protocol):
    """How the user's code enters the exam, which is where the formats of locks differ."""

    def code(self, code: Code) -> Json: ...

    def output(self, output: Output) -> Json: ...


@dataclass(frozen=True)
class ByDefinition:
    """A hash for each function, class and constant that the code depends on."""

    grading: GradingCode

    def code(self, code: Code) -> Json:
        found = self.grading.of(code)
        return {"entry point": fingerprint(code.reference.rpartition(":")[2])} | (found.hashes() if found else {})

    def output(self, output: Output) -> Json:
        return [*output.canonical(), None]


def exam_of(suite: Suite, hasher: CodeHasher) -> Exam:
    tested = suite.tested
    exam: Exam = {
        "contract": _contract(tested.contract, hasher)
        | _given({"cluster": suite.config.cluster, "stop_early": suite.config.stop_early}),
        "arm under test": _method(tested) | {"name": tested.name},
    }
    if suite.judge:
        exam["judge"] = _judge(suite.judge, hasher)
    if freeze := suite.config.freeze:
        exam["frozen candidate"] = {k: v for k, v in _candidate(tested, suite).items() if k.partition(".")[0] in freeze}
    exam |= {f'control arm "{arm.name}"': _control(arm, suite, hasher) for arm in control_arms(suite)}
    exam |= {f'gate "{name}"': gate_rule(gate) for name, gate in sorted(suite.gates.items())}
    return exam | cases_of(sorted(suite.cases, key=lambda case: case.id), tested.contract, hasher)


def control_arms(suite: Suite) -> list[Arm]:
    """The arms that gates name, besides the one under test."""
    named = {name for gate in suite.gates.values() for name in (gate.arm, gate.versus)} - {suite.tested.name}
    return [arm for name, arm in sorted(suite.arms.items()) if name in named]


def cases_of(cases: Iterable[Case], contract: Contract, hasher: CodeHasher) -> Exam:
    return {f'case "{case.id}"': _case(case, contract, hasher) for case in cases}


def gate_rule(gate: GateConfig) -> dict[str, Json]:
    return gate.model_dump(exclude_defaults=True) | ({"where": tag_values(gate.where)} if gate.where else {})


def _given(fields: Mapping[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in fields.items() if value}


def _case(case: Case, contract: Contract, hasher: CodeHasher) -> dict[str, Json]:
    fields = {
        "input": case.input,
        "expect": [case.graded, case.expect],
        "tags": tag_values(case.tags),
        "gold": case.gold,
    }
    if not contract.fixed_output:
        fields["output"] = hasher.output(contract.form(case.input, case.place).output)
    return {"role": case.role} | {key: fingerprint(value) for key, value in fields.items() if value not in (None, {})}


def _contract(contract: Contract, hasher: CodeHasher) -> dict[str, Json]:
    parts = {
        "output schema": contract.fixed_output and hasher.output(contract.fixed_output),
        "abstain": (abstain := contract.abstain) and [abstain.at, abstain.value, *filter(None, [abstain.below])],
        "compare": {
            pointer.spell(at): rule.model_dump(exclude_unset=True) for at, rule in contract.compare.rules.items()
        },
    }
    for registry in contract.registries:
        parts[f'registry "{pointer.spell(registry.at)}"'] = [
            registry.written,
            registry.ground,
            *filter(None, [registry.reading]),
        ]
    code = {name: hasher.code(each) for name, each in contract.grading_code.items()}
    return {key: fingerprint(value) for key, value in _given(parts).items()} | _given(code)


def _judge(judge: JudgeSettings, hasher: CodeHasher) -> dict[str, Json]:
    checks = sorted([*check.pair[1:], check.answer, check.pair.question] for check in judge.checks)
    return {"model": _model(judge.model), "max_error": judge.max_error} | _given(
        {
            "weights": (weights := judge.weights) and fingerprint(weights),
            "code": (code := judge.code) and hasher.code(code),
            "checks": checks and fingerprint(checks),
        }
    )


def _model(model: Model | None) -> str:
    return fingerprint(
        model and {k: v for k, v in dataclasses.asdict(model).items() if k not in ("base", "timeout") and v}
    )


def _method(arm: Arm) -> dict[str, Json]:
    return {"mode": arm.mode, "attempts": arm.attempts, "offer_abstain": arm.contract.offer_abstain}


def _candidate(arm: Arm, suite: Suite) -> dict[str, Json]:
    contract, built = arm.contract, {}
    # These have no text of their own to hash. Regression cases are left out, since they may be added freely.
    cases = sorted((case for case in suite.cases if case.role == "counted"), key=lambda case: case.id)
    if contract.prompt.code:
        built["prompt.code"] = fingerprint([arm.messages(case) for case in cases])
    if contract.has_tools:
        offers = {id(offer): offer for case in cases if (offer := contract.form(case.input, case.place).tools)}
        built["prompt.tools"] = fingerprint([offer.definitions for offer in offers.values()])
    prompt = {key: arm.contract.prompt.parts.get(key) for key in ("system", "examples", "user", "messages")}
    return {
        "model": _model(arm.model),
        **built,
        **{f"prompt.{key}": fingerprint(node and node.value) for key, node in prompt.items()},
        "align": fingerprint(arm.contract.align.value or None),
        "align.whitespace": arm.contract.whitespace,
        **{f"decoding.{key}": value for key, value in arm.decoding.model_dump().items()},
        "decoding.engine": arm.engine,
    }


def _control(arm: Arm, suite: Suite, hasher: CodeHasher) -> dict[str, Json]:
    """What it shares with the arm under test is the candidate, and stays free. The rest is frozen."""
    own = {*_overrides(arm, suite), *_overrides(suite.tested, suite)} - (
        {"decoding.engine"} if not arm.engine else set()
    )
    frozen = {key: value for key, value in _candidate(arm, suite).items() if key in own}
    if arm.written.contract or suite.tested.written.contract:
        frozen |= _contract(arm.contract, hasher)
        if not arm.contract.fixed_output:
            frozen["output schema"] = fingerprint(
                [_case(c, arm.contract, hasher) for c in suite.cases if c.role == "counted"]
            )
    return _method(arm) | frozen


def _overrides(arm: Arm, suite: Suite) -> Iterator[str]:
    for key, value in arm.written.given().items():
        if key == "contract":
            yield from (name for name in _candidate(arm, suite) if name.startswith(("prompt", "align")))
        elif key in ("prompt", "decoding") and value:
            yield from (f"{key}.{part}" for part in value.given())
        else:
            yield "decoding.engine" if key == "engine" else key


def code_beyond_contracts(suite: Suite, hasher: ByDefinition) -> Exam:
    """The output classes and the plugins' metrics. A format 1 lock has no such parts."""
    exam: Exam = {}
    for code in output_classes(suite):
        part = exam.setdefault(f'output class "{code.reference.rpartition(":")[2]}"', {"code": {}})
        part["code"] |= hasher.code(code)
    grading = hasher.grading
    return exam | {f'metric "{name}"': {"code": grading.of_metric(name).hashes()} for name in grading.metrics}


def output_classes(suite: Suite) -> list[Code]:
    """The Pydantic classes that judge the counted cases."""
    outputs = []
    for contract in (arm.contract for arm in [suite.tested, *control_arms(suite)]):
        cases = suite.cases[:1] if contract.fixed_output else [case for case in suite.cases if case.role == "counted"]
        outputs += [contract.form(case.input, case.place).output for case in cases]
    return list({(each.code.file, each.code.reference): each.code for each in outputs if each.code}.values())
