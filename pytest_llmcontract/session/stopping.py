"""Says whether a suite's run may stop where it is, and what must still run if it does."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_llmcontract.gates.baseline import Baseline
from pytest_llmcontract.gates.early import Unseen
from pytest_llmcontract.gates.gate_result import GateResult, cases_by_slice, counted_cases
from pytest_llmcontract.generation.generator import CaseArm
from pytest_llmcontract.report.data import EarlyStop
from pytest_llmcontract.session.items import case_item, is_required
from pytest_llmcontract.session.schedule import effective_size
from pytest_llmcontract.suite.suite import Suite


@dataclass(frozen=True)
class Stopper:
    suite: Suite
    gates: Sequence[str]
    """Those that this run decides."""
    kept: frozenset[CaseArm]
    """What the user has picked by name, or their own tests need."""
    is_random: bool
    """Whether the cases come in a random order. If not, the run stops only once a gate cannot pass."""

    @cached_property
    def _cases(self) -> dict[str, dict[str, set[str]]]:
        """By gate and slice."""
        gates = {name: self.suite.gates[name] for name in self.gates}
        slices = {name: cases_by_slice(gate, counted_cases(self.suite, gate)) for name, gate in gates.items()}
        return {name: {key: {case.id for case in each} for key, each in slices[name].items()} for name in gates}

    def so_far(self, used: frozenset[str]) -> EarlyStop:
        """How things would stand if the run stopped after these cases."""
        left = {name: {key: len(cases - used) for key, cases in each.items()} for name, each in self._cases.items()}
        return EarlyStop(
            used,
            {name: Unseen({key: n for key, n in each.items() if n}, self.is_random) for name, each in left.items()},
        )

    def stop(
        self,
        so_far: EarlyStop,
        results: Mapping[str, GateResult],
        recorded: Mapping[str, Baseline | None],
        remaining: Iterable[CaseArm],
    ) -> EarlyStop | None:
        """`results` and `recorded` go by gate."""
        if red := next((name for name, result in results.items() if result.red and not result.is_open), None):
            return dataclasses.replace(so_far, not_needed=frozenset(remaining) - self.kept, red_gate=red)
        if not self.is_random or any(result.is_open for result in results.values()):
            return None
        if not all(self._speaks_for_all(name, so_far.used, recorded[name]) for name in self.gates):
            return None
        counted = {case for slices in self._cases.values() for cases in slices.values() for case in cases}
        needless = set()
        for case, arm in remaining:
            # A case whose miss no gate would count is a test of its own.
            if (case, arm) not in self.kept and not is_required(case_item(self.suite.by_id[case], arm), self.suite):
                needless.add((case, arm))
            elif case in counted:
                # It runs in any event, and a gate must not pass without looking at a result that the run holds.
                return None
        return dataclasses.replace(so_far, not_needed=frozenset(needless))

    def _speaks_for_all(self, gate: str, used: frozenset[str], recorded: Baseline | None) -> bool:
        """False where the whole run could be red for a cause that is known to lie outside the sample."""
        slices = self._cases[gate].values()
        if recorded:
            unfit = {case for case, _ in recorded.outdated | recorded.doubtful}
            unfit |= {result.case for result in recorded.results if result.outcome == "error"}
            fit = {result.case for result in recorded.results} - unfit
            if not all(cases <= fit for cases in slices):
                return False
        # One large cluster may outweigh all that the sample has shown.
        has_interval = self.suite.gates[gate].confidence
        return not has_interval or all(
            effective_size(self.suite, cases & used) <= effective_size(self.suite, cases) for cases in slices
        )
