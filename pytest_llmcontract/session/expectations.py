"""Checks the exam itself: each expected answer is legal, and each arm's grammar can produce it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.decoding.backends import backend_of
from pytest_llmcontract.decoding.engines import grammar_version
from pytest_llmcontract.decoding.grammar_checker import GrammarCheck, GrammarChecker
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.session.answer_sheet import AnswerSheet, nothing_required
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.support.machine import package_version
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Case, Constraint, Generation

_UNDECLARED_KEYS = ". The grammar allows only keys that the schema lists, unless it has additionalProperties: true."
_AT_A_KEY = re.compile(r'[\s,{]*"?[^"]*"\s*:')


@dataclass
class ExpectationCheck:
    faults: dict[str, None] = field(default_factory=dict)
    """In order, each once."""
    unenforced: dict[str, list[str]] = field(default_factory=dict)
    """By engine."""


@dataclass(frozen=True)
class CachedChecker:
    """Keeps the checks that found nothing, since starting an engine takes seconds where it imports torch."""

    checker: GrammarChecker
    cache: GenerationCache

    def check(self, engine: str, constraint: Constraint, texts: Sequence[str]) -> GrammarCheck:
        versions = [package_version(name) for name in (engine, "llguidance", "pytest-llmcontract")]
        key = digest(
            [
                "grammar check",
                versions,
                engine,
                constraint.digest,
                constraint.source_digest,
                grammar_version(constraint),
                texts,
            ]
        )
        if kept := self.cache.get(key):
            return GrammarCheck(None, tuple(json.loads(kept.text)), {})
        found = self.checker.check(engine, constraint, texts, respell=True)
        if not (found.refusal or found.blocked):
            self.cache.put(key, Generation(json.dumps(found.unenforced)))
        return found


def check_expectations(suite: Suite, checker: CachedChecker) -> ExpectationCheck:
    findings = ExpectationCheck()
    cases = [case for case in suite.cases if case.role != "excluded"]
    for contract in {id(arm.contract): arm.contract for arm in suite.arms.values()}.values():
        # A gold output is written for one contract. A control arm may ask for another form.
        writers = [suite.tested, *(arm for arm in suite.arms.values() if arm.mode == "gold")]
        sheet = AnswerSheet(contract, has_gold=any(arm.contract.output is contract.output for arm in writers))
        for case in cases:
            findings.faults |= {f'{case.place}: case "{case.id}": {fault}': None for fault in sheet.add(case)}
        arms = [arm for arm in suite.arms.values() if arm.contract is contract and arm.mode == "constrained"]
        for engine, decodes in dict(sorted(map(_engine_of, arms))).items():
            _check_grammars(sheet, engine, checker, findings, decodes=decodes)
    return findings


def case_faults(contract: Contract, case: Case) -> list[str]:
    """How the case's expected answer breaks the contract. No grammar is asked."""
    return AnswerSheet(contract).add(case)


def _engine_of(arm: Arm) -> tuple[str, bool]:
    """The engine to ask, and whether it is the one that decodes. A server or a function has its own."""
    backend = backend_of(arm.model) if arm.model else None
    own = backend.engine if backend else None
    return arm.engine or own or "llguidance", own is not None


def _check_grammars(
    sheet: AnswerSheet, engine: str, checker: CachedChecker, findings: ExpectationCheck, *, decodes: bool
) -> None:
    for constraint, texts in sheet.texts.items():
        check = checker.check(engine, constraint, list(texts))
        if constraint in sheet.decoded_under:
            named = [*findings.unenforced.get(engine, []), *check.unenforced]
            findings.unenforced |= {engine: list(dict.fromkeys(named))} if named else {}
            if check.refusal and decodes:
                findings.faults[
                    f"{sheet.contract.node['output'].place}: the grammar does not compile. {check.refusal}"
                ] = None
        blocked = check.blocked
        # An expectation may leave out what only the grammar requires, such as a union's tag.
        if blocked and constraint.contract_source:
            blocked = checker.check(engine, nothing_required(constraint), list(blocked)).blocked
        for text in blocked:
            case, rest = texts[text], text[len(check.blocked[text]) :]
            findings.faults[
                f'{case.place}: case "{case.id}": the grammar cannot produce the expected answer, '
                f"so no model could get this case right. {engine} stops at {clip(rest, 40)!r} in {clip(text)}"
                + _UNDECLARED_KEYS
                * bool(constraint.contract_source and _AT_A_KEY.match(rest))
            ] = None
