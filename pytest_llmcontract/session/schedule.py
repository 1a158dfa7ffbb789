"""The order in which a suite's outputs are decoded, and the points at which the run may stop."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pytest_llmcontract.gates.estimates import kish
from pytest_llmcontract.generation.generator import CaseArm
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import digest

_FIRST_LOOK = 64
_LEAST_STEP = 32
# Each look costs a little of the gates' strictness, and a pass over all results so far.
_GROWTH = 8


@dataclass
class Schedule:
    """Every process of a run comes to the same batches."""

    suite: Suite
    cases_per_batch: int
    batches: list[list[CaseArm]] = field(default_factory=list)
    batch_of: dict[CaseArm, int] = field(default_factory=dict)
    looks: set[int] = field(default_factory=set)
    """The batches after which the gates are looked at."""

    def fill(self, wanted: Collection[CaseArm], *, may_stop: bool, is_random: bool) -> None:
        cases = self.suite.cases
        if not may_stop:
            self.add([case.id for case in cases], wanted)
        elif is_random:
            self.add([case.id for case in cases if case.role != "counted"], wanted)
            self.add_with_looks(_shuffled_clusters(self.suite), wanted, early=False)
        else:
            self.add_with_looks(([case.id] for case in cases), wanted, early=True)

    def add(self, cases: Sequence[str], wanted: Collection[CaseArm]) -> None:
        arms = self.suite.every_arm
        outputs = [own for case in cases if (own := [(case, arm) for arm in arms if (case, arm) in wanted])]
        for first in range(0, len(outputs), self.cases_per_batch):
            self.batches.append([output for own in outputs[first : first + self.cases_per_batch] for output in own])
            self.batch_of |= dict.fromkeys(self.batches[-1], len(self.batches) - 1)

    def add_with_looks(self, groups: Iterable[Sequence[str]], wanted: Collection[CaseArm], *, early: bool) -> None:
        """No look splits a group. `early` looks start at once, and not only when an interval could settle a gate."""
        step = self.cases_per_batch if early else _LEAST_STEP
        stretch: list[str] = []
        taken, due = 0, step if early else _FIRST_LOOK
        for group in groups:
            if taken >= due:
                self.add(stretch, wanted)
                self.looks.add(len(self.batches) - 1)
                stretch, due = [], taken + step * max(1, taken // _GROWTH // step)
            stretch += group
            taken += len(group)
        self.add(stretch, wanted)

    def cut(self, last: int) -> list[CaseArm]:
        """Takes out the batches after this one, and returns their outputs."""
        dropped = [output for batch in self.batches[last + 1 :] for output in batch]
        del self.batches[last + 1 :]
        for output in dropped:
            del self.batch_of[output]
        return dropped


def _shuffled_clusters(suite: Suite) -> Iterator[list[str]]:
    """The counted cases in a random order that is the same in each run, whatever their order in the files."""
    clusters: dict[str, list[str]] = {}
    for case in (case for case in suite.cases if case.role == "counted"):
        clusters.setdefault(suite.clusters.get(case.id, case.id), []).append(case.id)
    return (clusters[name] for name in sorted(clusters, key=digest))


def effective_size(suite: Suite, cases: Iterable[str]) -> float:
    return kish(Counter(suite.clusters.get(case, case) for case in cases).values())
