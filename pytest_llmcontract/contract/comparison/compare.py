"""Compares an answer with what a case expects."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

from pytest_llmcontract.contract.comparison.pairing import Features, Pairing, Pairs
from pytest_llmcontract.contract.comparison.place_rules import PlaceRules
from pytest_llmcontract.contract.operators import ABSENT, ANY, expected_at, is_absent, options
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading.config import CompareRule
from pytest_llmcontract.support.text import clip_apart
from pytest_llmcontract.values import ItemCounts, Json, Mismatch

_NOTHING = object()

_Difference = tuple[Steps, Json, Json]
"""A place, what was expected there, and what was found."""


class JudgedPair(NamedTuple):
    """What a judge is asked. The two values are JSON text."""

    question: str
    expected: str
    actual: str


JudgeLookup = Callable[[JudgedPair], bool]
FieldScorer = Callable[[Json, Json], bool]


class Fields(dict[str, Json]):
    """An object as a class has read it."""

    defaults: frozenset[str] = frozenset()
    """The keys that hold their default, and so are as good as left out."""
    unset: frozenset[str] = frozenset()
    """The keys for which the class found nothing in the output."""


class Members(list[Json]):
    """The members of a set, which have no order."""


def without_defaults(value: Json) -> Json:
    if isinstance(value, dict):
        defaults = value.defaults if isinstance(value, Fields) else ()
        return {key: without_defaults(item) for key, item in value.items() if key not in defaults}
    return list(map(without_defaults, value)) if isinstance(value, list) else value


class Comparison:
    def __init__(self, rules: Mapping[Steps, CompareRule], scorers: Mapping[str, FieldScorer] | None = None) -> None:
        """`scorers` has the function for each `score` in the rules."""
        self._root, self._scorers = PlaceRules(rules), scorers or {}
        self._verdicts: JudgeLookup = lambda pair: False

    def with_judge(self, verdicts: JudgeLookup) -> "Comparison":
        """Without them, a judged field must be equal."""
        judged = copy.copy(self)
        judged._verdicts = verdicts
        return judged

    def mismatches(self, expect: Json, actual: Json, at: Steps = ()) -> tuple[Mismatch, ...]:
        return tuple(_mismatch(*each) for each in self._compare(expect, actual, at, self._root.at(at)))

    def count_items(self, expect: Json, actual: Json, at: Steps) -> ItemCounts | None:
        """None if the case does not name the array. Of several right answers, the nearest counts."""
        found, rules = _items(pointer.value_at(actual, at, None)), self._root.at(at)
        counts = [
            ItemCounts(len(self._match(wanted, found, at, rules)[1]), len(wanted), len(found))
            for wanted in map(_items, expected_at(expect, at))
        ]
        return min(counts, key=lambda each: each.expected + each.found - 2 * each.matched, default=None)

    def matches_everything(self, expect: Json, at: Steps = ()) -> bool:
        """Whether any object would do, as for `{}` or `{customer: {}}`."""
        rules = self._root.at(at)
        return not (rules.exact or rules.score) and any(
            isinstance(option, dict)
            and not is_absent(option)
            and all(self.matches_everything(item, (*at, key)) for key, item in option.items())
            for option in options(expect)
        )

    def _compare(self, expect: Json, actual: Json, at: Steps, rules: PlaceRules) -> Iterator[_Difference]:
        if isinstance(expect, dict) and ANY in expect:
            closest = min((list(self._compare(choice, actual, at, rules)) for choice in options(expect)), key=len)
            yield from [(at, expect, actual)] if closest and closest[0][0] == at else closest
        elif actual is _NOTHING or is_absent(expect):
            if not (actual is _NOTHING and is_absent(expect)):
                yield at, expect, actual
        elif rules.score:
            if not self._scorers[rules.score](actual, expect):
                yield at, expect, actual
        elif rules.judge:
            if any(self._by_rules(expect, actual, at, rules)) and not self._judge_accepts(rules.judge, expect, actual):
                yield at, expect, actual
        else:
            yield from self._by_rules(expect, actual, at, rules)

    def _judge_accepts(self, question: str, expect: Json, actual: Json) -> bool:
        # A judge with nothing to read on one side would only guess.
        if any(value is None or (isinstance(value, str) and not value.strip()) for value in (expect, actual)):
            return False
        return self._verdicts(JudgedPair(question, jsontext.dumps(expect), jsontext.dumps(actual)))

    def _by_rules(self, expect: Json, actual: Json, at: Steps, rules: PlaceRules) -> Iterator[_Difference]:
        if isinstance(expect, dict) and isinstance(actual, dict):
            defaults = actual.defaults if isinstance(actual, Fields) else ()
            extra = {key: {ABSENT: True} for key in actual if key not in expect} if rules.exact else {}
            for key, item in (expect | extra if extra else expect).items():
                if not (key in defaults and any(map(is_absent, options(item)))):
                    yield from self._compare(item, actual.get(key, _NOTHING), (*at, key), rules.inside(key))
        elif isinstance(expect, list) and isinstance(actual, list):
            if len(expect) != len(actual):
                yield at, expect, actual
            if rules.unordered or isinstance(actual, Members):
                yield from self._unordered(expect, actual, at, rules)
            elif len(expect) == len(actual):
                for index, wanted in enumerate(expect):
                    yield from self._item(wanted, actual, index, at, rules)
        elif not rules.same(expect, actual):
            yield at, expect, actual

    def _item(
        self, wanted: Json, actual: list[Json], index: int, at: Steps, rules: PlaceRules
    ) -> Iterator[_Difference]:
        step = str(index)
        return self._compare(wanted, actual[index], (*at, step), rules.inside(step))

    def _unordered(self, expect: list[Json], actual: list[Json], at: Steps, rules: PlaceRules) -> Iterator[_Difference]:
        pairing, _ = self._match(expect, actual, at, rules)
        rest = pairing.pair_the_rest(lambda wanted, got: len(list(self._item(expect[wanted], actual, got, at, rules))))
        for wanted, got in sorted(rest.items()):
            yield from self._item(expect[wanted], actual, got, at, rules)

    def _match(self, expect: list[Json], actual: list[Json], at: Steps, rules: PlaceRules) -> tuple[Pairing, Pairs]:
        inner = rules.inside("*")
        # A rule for one index may loosen what the others need.
        is_uniform = all(rules.inside(str(index)) is inner for index in range(len(actual)))
        features = [list(_features(item, (), inner, is_needed=is_uniform)) for item in expect]
        pairing = Pairing(
            [Features([f for f, needed in own if needed], [f for f, needed in own if not needed]) for own in features],
            [{feature for feature, _ in _features(item, (), inner, is_needed=False)} for item in actual],
        )
        return pairing, pairing.match(lambda wanted, got: not any(self._item(expect[wanted], actual, got, at, rules)))


def _items(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [] if value is None or is_absent(value) else [value]


def _features(value: Json, at: Steps, rules: PlaceRules, *, is_needed: bool) -> Iterator[tuple[Hashable, bool]]:
    """Each single value with its place, and whether an item must have it to match."""
    is_needed = is_needed and not (rules.score or rules.judge)
    if isinstance(value, list):
        for item in value:
            yield from _features(item, (*at, "*"), rules.inside("*"), is_needed=False)
    elif not isinstance(value, dict):
        yield (at, rules.key(value)), is_needed and rules.needs_equality(value)
    else:
        for key, item in value.items():
            yield from (
                () if key in (ANY, ABSENT) else _features(item, (*at, key), rules.inside(key), is_needed=is_needed)
            )


def _mismatch(at: Steps, expect: Json, actual: Json) -> Mismatch:
    wanted = " or ".join("nothing" if is_absent(option) else jsontext.dumps(option) for option in options(expect))
    return Mismatch(pointer.spell(at), *clip_apart(wanted, "nothing" if actual is _NOTHING else jsontext.dumps(actual)))
