"""A contract's `compare` key: its rules, and the comparison that they give for each kind of output."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from pytest_llmcontract.contract.comparison.compare import Comparison
from pytest_llmcontract.contract.fields import field_at
from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.languages import schemas
from pytest_llmcontract.languages.narrowing import DECIMAL
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.config import CompareRule
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Invalid, Json, Score, UserError

_NONE = CompareRule.model_construct()
_LOOSE = {"similar": None, "judge": None}


@dataclass(frozen=True)
class CompareSettings:
    rules: Mapping[Steps, CompareRule]
    scorers: Mapping[str, Code]
    """By the `score` of a rule."""
    timeout: float
    _made: dict[tuple[Output | None, bool], Comparison] = field(default_factory=dict, repr=False)

    @property
    def questions(self) -> dict[Steps, str]:
        """What a judge is asked, by field."""
        return {steps: rule.judge for steps, rule in self.rules.items() if rule.judge}

    def comparison(self, output: Output | None, *, loose: bool = True) -> Comparison:
        """`output` is None where the results of `execute` are compared. `loose` keeps `similar` and `judge`."""
        if (output, loose) not in self._made:
            rules = {at: rule if loose else rule.model_copy(update=_LOOSE) for at, rule in self.rules.items()}
            if output and output.has_calls:
                rules = {(): CompareRule(unordered=True).model_copy(update=rules.pop((), _NONE).given()), **rules}
            if output and any(rule.similar for rule in rules.values()):
                for at in _not_free_text(output.schema):
                    rules[at] = CompareRule(similar=None).model_copy(update=rules.get(at, _NONE).given())
            scorers = {name: partial(_score, code, self.timeout) for name, code in self.scorers.items()}
            self._made[output, loose] = Comparison(rules, scorers)
        return self._made[output, loose]


def _not_free_text(schema: Json) -> list[Steps]:
    """One edit makes another date, amount or label, so these do not inherit `similar`."""
    marks = {"enum", "const", "format", DECIMAL}
    return [at for at, nodes in schemas.places(schema) if any(node.keys() & marks for node in nodes)]


def checked_score(returned: object, code: Code) -> Score:
    score = returned if isinstance(returned, Score) else Score(returned)  # type: ignore[arg-type]
    # Truthiness would read "no", 0.1 or a forgotten `await` as correct. NumPy's bool has the same name.
    if type(score.correct).__name__ != "bool" or not isinstance(score.label, str | None):
        raise UserError(f"{code.reference} returned {returned!r:.80}, not a bool or a Score")
    return score


def _score(code: Code, timeout: float, actual: Json, expected: Json) -> bool:
    try:
        return bool(checked_score(code.call(*copy.deepcopy((actual, expected)), timeout=timeout), code).correct)
    except Invalid:
        raise UserError(
            f"{code.reference} raised Invalid, but a scorer for one field must return True or False"
        ) from None


def read_compare(node: Node, configs: Mapping[str, CompareRule], schema: Json, timeout: float) -> CompareSettings:
    """`schema` is that of the compared values, as far as it is known."""
    rules, scorers = {}, dict[str, Code]()
    for text, rule in configs.items():
        at, here = field_at(node, text, schema), node[text]
        types = schemas.types(schemas.at(schema, at))
        if rule.similar and types and not types & {"string", "object", "array"}:
            raise here["similar"].error(
                f'"similar" compares text, and the field "{text}" is not text. For a number, use "tolerance".'
            )
        if rule.score and (beside := rule.model_fields_set - {"score"}):
            raise here["score"].error(
                f'"score" alone decides whether this field is right, so {min(beside)} would do nothing. '
                "Remove one of them."
            )
        if rule.score:
            code = code_at(here["score"])
            if not callable(code.target) or scorers.setdefault(rule.score, code).file != code.file:
                raise here["score"].error(f'"{rule.score}" should name one function of (actual, expected)')
        rules[at] = rule
    return CompareSettings(rules, scorers, timeout)
