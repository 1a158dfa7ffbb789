"""Reasons for which a gate's figure would mislead, though it can be worked out."""

from collections.abc import Callable, Collection, Mapping, Sequence

from pytest_llmcontract.gates.baseline import Baseline
from pytest_llmcontract.gates.gate_result import counted, decide
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.support.text import plural, some, unknown
from pytest_llmcontract.values import Json, Result

_RECORD_AGAIN = (
    "Run the old model under today's contract, with --llm-baseline MODEL, "
    "or record it again with --llm-update-baseline --llm-reason TEXT."
)


def unfit_baseline(
    gate: GateConfig, results: Sequence[Result], others: Sequence[Result], recorded: Baseline
) -> str | None:
    """A baseline that scores 0 for another cause than its answers is beaten by any model."""
    theirs = counted(gate, others)
    if outdated := [result for result in theirs if (result.case, result.sample) in recorded.outdated]:
        return f"the contract has changed: {_invalid(outdated)}, though valid when recorded. {_RECORD_AGAIN}"
    if others and not any(result.valid for result in others):
        return f"{_invalid(others)}, which is all of them, so any model would beat it. {_RECORD_AGAIN}"
    if (
        recorded.doubtful
        and not decide(gate, results, others).red
        and decide(gate, results, recorded.at_best(results)).red
    ):
        doubtful = [result for result in theirs if (result.case, result.sample) in recorded.doubtful]
        return (
            f"{_invalid(doubtful)}. Its file is too old to say whether they were valid when recorded, "
            f"and the gate holds only if they were not. {_RECORD_AGAIN}"
        )
    return None


def _invalid(results: Sequence[Result]) -> str:
    return f'the baseline has {plural(len(results), "invalid output")} (case "{results[0].case}": {results[0].reason})'


def same_model(candidate: Mapping[str, Json], baseline: Mapping[str, Json], served: Collection[str]) -> str | None:
    """Each side's conditions, and the models that a server says have answered for both."""
    if served and candidate.get("url") == baseline.get("url"):
        return f"the server answered for both sides with {some(sorted(served))}, so the model was compared with itself"
    # Weights are known by their content. A revision only names a cache, and --llm-baseline has none.
    ignored = {"revision", *(["model"] if candidate.get("weights") else [])}
    if all(candidate.get(key) == baseline.get(key) for key in {*candidate, *baseline} - ignored):
        return "--llm-baseline is the model under test, so it was compared with itself"
    return None


def unknown_label(label: str, results: Sequence[Result], written: Callable[[], Collection[str]]) -> str | None:
    """A rate of 0 is good news only for a label that the scorer can give. `written` is the text that it may give."""
    given = {result.label for result in results if result.label is not None}
    if twins := sorted(each for each in given if each != label and each.strip().casefold() == label.strip().casefold()):
        return f'the scorer gives the label "{twins[0]}", which "{label}" would leave out. Spell them alike.'
    if label in given or label in written():
        return None
    return (
        f"no output has this label, and the scorer's code does not hold it: {unknown('label', label, sorted(given))} "
        "If the scorer builds it from parts, write it out in the scorer's file too."
    )
