"""Works out which `compare` rules hold at each place of a value."""

import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading.config import CompareRule
from pytest_llmcontract.values import Json

_PLAIN = CompareRule.model_construct()
# These are about one value as a whole. The others also hold for all that is inside it.
_NOT_INHERITED = {"unordered": False, "score": None, "judge": None}


class PlaceRules:
    """The rules at one place. Places that no pointer tells apart, such as an array's items, share one."""

    def __init__(self, rules: Mapping[Steps, CompareRule], at: Steps = (), outer: CompareRule = _PLAIN) -> None:
        rule = outer.model_copy(update=_NOT_INHERITED)
        for steps, own in rules.items():
            if pointer.matches(steps, at):
                rule = rule.model_copy(update=own.given())
        self._rules = {steps: own for steps, own in rules.items() if len(steps) > len(at)}
        self._at, self._rule = at, rule
        self._named = {steps[len(at)] for steps in self._rules}
        self._inside: dict[str, PlaceRules] = {}
        self.unordered, self.exact, self.score, self.judge = rule.unordered, rule.exact, rule.score, rule.judge
        self._tolerance = jsontext.exact(rule.tolerance)
        self._most_distance = None if rule.similar is None else 1 - jsontext.exact(rule.similar)

    def inside(self, step: str) -> "PlaceRules":
        if step not in self._named:
            step = "*" if step == "*" or step.isdecimal() else "\0"
        if step not in self._inside:
            self._inside[step] = PlaceRules(self._rules, (*self._at, step), self._rule)
        return self._inside[step]

    def at(self, steps: Steps) -> "PlaceRules":
        return self.inside(steps[0]).at(steps[1:]) if steps else self

    def needs_equality(self, expected: Json) -> bool:
        """Whether only a value with the same `key` can match this single value."""
        return self._most_distance is None if isinstance(expected, str) else not self._tolerance

    def key(self, value: Json) -> object:
        """Equal for single values that are the same under these rules."""
        if isinstance(value, str):
            return _normal(value, self._rule.strip, self._rule.casefold)
        return jsontext.exact(value) if jsontext.is_number(value) else (value,)

    def same(self, expected: Json, actual: Json) -> bool:
        if isinstance(expected, str) and isinstance(actual, str):
            one, other = (_normal(text, self._rule.strip, self._rule.casefold) for text in (expected, actual))
            return one == other or (self._most_distance is not None and _is_near(one, other, self._most_distance))
        if self._tolerance and jsontext.is_number(expected) and jsontext.is_number(actual):
            return abs(jsontext.exact(expected) - jsontext.exact(actual)) <= self._tolerance
        return jsontext.same(expected, actual)


@lru_cache(maxsize=4096)
def _normal(text: str, strip: bool, casefold: bool) -> str:
    # An accent is the same whether it is one code point or two, and macOS saves it as two.
    text = unicodedata.normalize("NFC", text.strip() if strip else text)
    return text.casefold() if casefold else text


def _is_near(one: str, other: str, share: Decimal) -> bool:
    from rapidfuzz.distance import Levenshtein

    # In whole edits, so that a similarity of exactly 0.85 meets 0.85.
    most = int(share * max(len(one), len(other)))
    return Levenshtein.distance(one, other, score_cutoff=most) <= most
