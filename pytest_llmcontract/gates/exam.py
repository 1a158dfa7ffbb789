"""The exam in a canonical form: what a lock freezes. Formatting and order leave no trace in it."""

import ast
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.suite.cases import tag_values
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import digest, read_bytes
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Case, Json

Exam = dict[str, dict[str, Json]]
"""Each part of the exam by name, such as `gate "x"`, with its fields."""


def exam_of(suite: Suite) -> Exam:
    tested = suite.tested
    exam: Exam = {
        "contract": _contract(tested.contract),
        "arm under test": _method(tested) | {"name": tested.name},
    }
    if suite.config.freeze:
        frozen = {
            key: value for key, value in _candidate(tested).items() if key.partition(".")[0] in suite.config.freeze
        }
        exam["frozen candidate"] = frozen
    named = {name for gate in suite.gates.values() for name in (gate.arm, gate.versus)}
    for arm in sorted(suite.arms.values(), key=lambda arm: arm.name):
        if arm.name in named and arm is not tested:
            exam[f'control arm "{arm.name}"'] = _control(arm, suite)
    exam |= {f'gate "{name}"': gate_rule(gate) for name, gate in sorted(suite.gates.items())}
    return exam | {
        f'case "{case.id}"': _case(case, tested.contract) for case in sorted(suite.cases, key=lambda c: c.id)
    }


def gate_rule(gate: GateConfig) -> dict[str, Json]:
    return gate.model_dump(exclude_defaults=True) | ({"where": tag_values(gate.where)} if gate.where else {})


def fingerprint(value: Json) -> str:
    return digest(_canonical(value))[:16]


def _canonical(value: Json) -> Json:
    if isinstance(value, Mapping):
        return {key: _canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, float):
        number = jsontext.exact(value)
        return int(number) if number == number.to_integral_value() else value
    return value


def _case(case: Case, contract: Contract) -> dict[str, Json]:
    fields = {
        "input": case.input,
        "expect": [case.graded, case.expect],
        "tags": tag_values(case.tags),
        "gold": case.gold,
    }
    if isinstance(contract.output, Code):
        fields["output"] = _output(contract.form(case.input, case.place).output)
    return {"role": case.role} | {key: fingerprint(value) for key, value in fields.items() if value not in (None, {})}


def _contract(contract: Contract) -> dict[str, Json]:
    rules = contract.comparison.rules
    parts = {
        "output schema": contract.fixed_output and _output(contract.fixed_output),
        "abstain": contract.abstain and dataclasses.astuple(contract.abstain),
        "compare": {pointer.spell(at): rule.model_dump(exclude_unset=True) for at, rule in rules.items()},
        "execute": contract.execute and _code(contract.execute),
        "scorer": contract.score and _code(contract.score),
    }
    parts |= {
        f'registry "{pointer.spell(r.at)}"': [r.written, r.ground, *filter(None, [r.reading])]
        for r in contract.registries
    }
    return {key: fingerprint(value) for key, value in parts.items() if value}


def _output(output: Output) -> Json:
    return [*output.canonical(), output.code and _code(output.code)]


def _method(arm: Arm) -> dict[str, Json]:
    return {"mode": arm.mode, "attempts": arm.attempts, "offer_abstain": arm.contract.offer_abstain}


def _candidate(arm: Arm) -> dict[str, Json]:
    model = arm.model and {k: v for k, v in dataclasses.asdict(arm.model).items() if k not in ("base", "timeout") and v}
    prompt = {key: arm.contract.prompt.parts.get(key) for key in ("system", "examples", "user", "messages")}
    return {
        "model": fingerprint(model),
        **{f"prompt.{key}": fingerprint(node and node.value) for key, node in prompt.items()},
        "align": fingerprint(arm.contract.align.value or None),
        "align.whitespace": arm.contract.whitespace,
        **{f"decoding.{key}": value for key, value in arm.decoding.model_dump().items()},
        "decoding.engine": arm.engine,
    }


def _control(arm: Arm, suite: Suite) -> dict[str, Json]:
    """What it shares with the arm under test is the candidate, and stays free. The rest is frozen."""
    own = {*_overrides(arm), *_overrides(suite.tested)} - ({"decoding.engine"} if not arm.engine else set())
    frozen = {key: value for key, value in _candidate(arm).items() if key in own}
    if arm.written.contract or suite.tested.written.contract:
        frozen |= _contract(arm.contract)
        if isinstance(arm.contract.output, Code):
            frozen["output schema"] = fingerprint([_case(c, arm.contract) for c in suite.cases if c.role == "counted"])
    return _method(arm) | frozen


def _overrides(arm: Arm) -> Iterator[str]:
    for key, value in arm.written.given().items():
        if key == "contract":
            yield from (name for name in _candidate(arm) if name.startswith(("prompt", "align")))
        elif key in ("prompt", "decoding") and value:
            yield from (f"{key}.{part}" for part in value.given())
        else:
            yield "decoding.engine" if key == "engine" else key


def _code(code: Code) -> Json:
    """The function's name, and the syntax of its file and of the files beside it that it imports."""
    files = [code.file] if code.file and code.file.suffix == ".py" else []
    trees = []
    for file in files:
        trees.append(tree := ast.parse(read_bytes(file)))
        files += [each for each in dict.fromkeys(_imported_files(tree, file)) if each not in files]
    return [code.reference.rpartition(":")[2], [_syntax(tree) for tree in trees]]


def _imported_files(tree: ast.AST, file: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules = [f"{node.module or ''}.{name}".strip(".") for name in ["", *(a.name for a in node.names)]]
        else:
            continue
        for parts in (module.split(".") for module in modules if module):
            for start in {0, 1} if parts[0] == file.parent.name and parts[1:] else {0}:
                base = file.parent.joinpath(*parts[start:])
                yield from filter(Path.is_file, [base.with_suffix(".py"), base / "__init__.py"])


def _syntax(node: object) -> Json:
    """Like ast.dump, whose own text differs between releases of Python."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        return [
            type(node).__name__,
            {name: _syntax(v) for name, v in ast.iter_fields(node) if v not in (None, [])},
        ]
    return [_syntax(item) for item in node] if isinstance(node, list) else node
