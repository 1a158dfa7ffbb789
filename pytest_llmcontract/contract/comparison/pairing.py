"""Pairs the items of two lists, in any order, without comparing each with every other."""

from collections import deque
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

_MOST_PAIRS_TO_WEIGH = 2_500
_CANDIDATES_TO_WEIGH = 10

Pairs = dict[int, int]
"""The index of an expected item, and that of its partner among the actual ones."""


@dataclass(frozen=True)
class Features:
    """Values inside an expected item, by which its partner is looked up."""

    needed: Sequence[Hashable]
    """An item that lacks one of these cannot match."""
    likely: Sequence[Hashable]


class Pairing:
    def __init__(self, expected: Sequence[Features], actual: Sequence[Collection[Hashable]]) -> None:
        self._expected, self._actual = expected, actual
        self._holders: dict[Hashable, list[int]] = {}
        for index, features in enumerate(actual):
            for feature in features:
                self._holders.setdefault(feature, []).append(index)
        self._free_holders = {feature: dict.fromkeys(indices) for feature, indices in self._holders.items()}
        self._all = list(range(len(actual)))
        self._free = dict.fromkeys(self._all)
        self._owners: Pairs = {}
        self._pairs: Pairs = {}

    def match(self, matches: Callable[[int, int], bool]) -> Pairs:
        """As many matching pairs as there can be."""
        for wanted, features in enumerate(self._expected):
            lists = (self._free_holders.get(feature, {}) for feature in [*features.needed, *features.likely])
            alike = min(lists, key=len, default=self._free)
            if (
                got := next((got for got in islice(alike, _CANDIDATES_TO_WEIGH) if matches(wanted, got)), None)
            ) is not None:
                self._take(wanted, got)
        dead_ends: set[int] = set()
        for wanted in self._unpaired():
            if self._free and self._make_room(wanted, matches, dead_ends):
                dead_ends.clear()
        return dict(self._pairs)

    def pair_the_rest(self, differences: Callable[[int, int], int]) -> Pairs:
        """Partners for the items that matched nothing, so that a report can name the fields that differ."""
        unpaired, free = self._unpaired(), list(self._free)
        if min(len(unpaired), len(free)) > 1 and len(unpaired) * len(free) <= _MOST_PAIRS_TO_WEIGH:
            from scipy.optimize import linear_sum_assignment

            rows, columns = linear_sum_assignment([[differences(wanted, got) for got in free] for wanted in unpaired])
            return {unpaired[row]: free[column] for row, column in zip(rows, columns, strict=True)}
        if len(free) == 1 and unpaired:
            return {min(unpaired, key=lambda wanted: differences(wanted, free[0])): free[0]}
        for wanted in unpaired:
            features = self._expected[wanted]
            lists = [found for each in [*features.needed, *features.likely] if (found := self._free_holders.get(each))]
            rarest = min(lists, key=len, default=self._free)
            if alike := list(islice(rarest, _CANDIDATES_TO_WEIGH)):
                self._take(wanted, min(alike, key=partial(differences, wanted)))
        return {wanted: self._pairs[wanted] for wanted in unpaired if wanted in self._pairs}

    def _unpaired(self) -> list[int]:
        return [wanted for wanted in range(len(self._expected)) if wanted not in self._pairs]

    def _take(self, wanted: int, got: int) -> None:
        self._pairs[wanted], self._owners[got] = got, wanted
        self._free.pop(got, None)
        for feature in self._actual[got]:
            self._free_holders[feature].pop(got, None)

    def _make_room(self, start: int, matches: Callable[[int, int], bool], seen: set[int]) -> bool:
        """Looks for an augmenting path: earlier pairs that can each move to another partner."""
        reached_from: Pairs = {}
        waiting = deque([start])
        while waiting:
            wanted = waiting.popleft()
            holders = [self._holders.get(feature, []) for feature in self._expected[wanted].needed]
            candidates = sorted([*holders, self._all], key=len)[0]
            for got in sorted(candidates, key=self._owners.__contains__):
                if got in seen or not matches(wanted, got):
                    continue
                seen.add(got)
                reached_from[got] = wanted
                if got in self._owners:
                    waiting.append(self._owners[got])
                    continue
                step: int | None = got
                while step is not None:
                    owner = reached_from[step]
                    before = self._pairs.get(owner)
                    self._take(owner, step)
                    step = before
                return True
        return False
