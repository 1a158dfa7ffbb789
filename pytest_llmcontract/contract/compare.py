"""Compares an answer with what a case expects."""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading.config import CompareRule
from pytest_llmcontract.support.text import nearest, unknown
from pytest_llmcontract.values import Json, Mismatch

ANY, ABSENT = "$any", "$absent"
_NOTHING = object()


def options(expect: Json) -> list[Json]:
    """The alternatives that an expectation allows at its top."""
    if isinstance(expect, dict) and ANY in expect:
        return [option for each in expect[ANY] for option in options(each)]
    return [expect]


def is_absent(expect: Json) -> bool:
    return isinstance(expect, dict) and ABSENT in expect


def expected_at(expect: Json, steps: Steps) -> list[Json]:
    """Each alternative that the expectation names for a place."""
    if not steps:
        return options(expect)
    inner = [found for option in options(expect) for _, found in pointer.find(option, steps[:1])]
    return [found for each in inner for found in expected_at(each, steps[1:])]


def check_operators(expect: Json, *, is_field: bool = False) -> None:
    """Raises ValueError for a misspelt or misused `$any` or `$absent`."""
    if isinstance(expect, list):
        for item in expect:
            check_operators(item)
    elif isinstance(expect, dict) and expect.keys() & {ANY, ABSENT}:
        if len(expect) > 1:
            raise ValueError(f"{ANY} and {ABSENT} take no other key beside them")
        if ABSENT in expect and (expect[ABSENT] is not True or not is_field):
            raise ValueError(f"write KEY: {{{ABSENT}: true}}")
        if ANY in expect and not (isinstance(expect[ANY], list) and expect[ANY]):
            raise ValueError(f"{ANY} takes a list of answers")
        for option in expect.get(ANY, []):
            check_operators(option, is_field=is_field)
    elif isinstance(expect, dict):
        for key, item in expect.items():
            if key.startswith("$") and nearest(key, (ANY, ABSENT)):
                raise ValueError(unknown("operator", key, (ANY, ABSENT)))
            check_operators(item, is_field=True)


@dataclass(frozen=True)
class Comparison:
    rules: Mapping[Steps, CompareRule]

    def mismatches(self, expect: Json, actual: Json, at: Steps = ()) -> tuple[Mismatch, ...]:
        return tuple(self._compare(expect, actual, at, self._rule_above(at)))

    def matches_everything(self, expect: Json, at: Steps = ()) -> bool:
        """Whether any object would do, as for `{}` or `{customer: {}}`."""
        return any(
            isinstance(option, dict)
            and not is_absent(option)
            and all(self.matches_everything(item, (*at, key)) for key, item in option.items())
            and not self._rule_above((*at, "")).exact
            for option in options(expect)
        )

    def _rule_above(self, at: Steps) -> CompareRule:
        rule = _PLAIN
        for depth in range(len(at)):
            rule = self._rule_at(at[:depth], rule)
        return rule

    def _rule_at(self, at: Steps, inherited: CompareRule) -> CompareRule:
        """A rule holds for all that is inside its place, but for `unordered`, which is about one array."""
        rule = inherited.model_copy(update={"unordered": False}) if inherited.unordered else inherited
        for steps, own in self.rules.items():
            if pointer.matches(steps, at):
                rule = rule.model_copy(update=own.given())
        return rule

    def _compare(self, expect: Json, actual: Json, at: Steps, inherited: CompareRule) -> Iterator[Mismatch]:
        rule = self._rule_at(at, inherited)
        if len(choices := options(expect)) > 1:
            closest = min((list(self._compare(choice, actual, at, inherited)) for choice in choices), key=len)
            here = closest and closest[0].pointer == pointer.spell(at)
            yield from [_mismatch(at, expect, actual)] if here else closest
            return
        expect = choices[0]
        if is_absent(expect) or actual is _NOTHING:
            if not (is_absent(expect) and actual is _NOTHING):
                yield _mismatch(at, expect, actual)
        elif isinstance(expect, dict) and isinstance(actual, dict):
            extra = {key: {ABSENT: True} for key in actual if key not in expect} if rule.exact else {}
            for key, item in (expect | extra).items():
                yield from self._compare(item, actual.get(key, _NOTHING), (*at, key), rule)
        elif isinstance(expect, list) and isinstance(actual, list) and len(expect) == len(actual):
            if not rule.unordered:
                for index, (wanted, got) in enumerate(zip(expect, actual, strict=True)):
                    yield from self._compare(wanted, got, (*at, str(index)), rule)
            else:
                yield from self._compare_unordered(expect, actual, at, rule)
        elif not _same_scalar(expect, actual, rule):
            yield _mismatch(at, expect, actual)

    def _compare_unordered(self, expect: Json, actual: Json, at: Steps, rule: CompareRule) -> Iterator[Mismatch]:
        """Pairs the items so that the fewest differ. Pairing greedily could miss a perfect match."""
        table = [
            [list(self._compare(wanted, got, (*at, str(index)), rule)) for index, got in enumerate(actual)]
            for wanted in expect
        ]
        if any(row[index] for index, row in enumerate(table)):
            from scipy.optimize import linear_sum_assignment

            for wanted, got in zip(*linear_sum_assignment([list(map(len, row)) for row in table]), strict=True):
                yield from table[wanted][got]


_PLAIN = CompareRule.model_construct()


def _same_scalar(expect: Json, actual: Json, rule: CompareRule) -> bool:
    if jsontext.is_number(expect) and jsontext.is_number(actual) and rule.tolerance:
        return abs(jsontext.exact(expect) - jsontext.exact(actual)) <= jsontext.exact(rule.tolerance)
    if isinstance(expect, str) and isinstance(actual, str):
        return _normal(expect, rule) == _normal(actual, rule)
    return jsontext.same(expect, actual)


def _normal(text: str, rule: CompareRule) -> str:
    # An accent is the same whether it is one code point or two, and macOS saves it as two.
    text = unicodedata.normalize("NFC", text.strip() if rule.strip else text)
    return text.casefold() if rule.casefold else text


def _mismatch(at: Steps, expect: Json, actual: Json) -> Mismatch:
    wanted = " or ".join("nothing" if is_absent(option) else jsontext.show(option) for option in options(expect))
    return Mismatch(pointer.spell(at), wanted, "nothing" if actual is _NOTHING else jsontext.show(actual))
