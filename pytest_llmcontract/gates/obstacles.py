"""Reasons for which a gate's figure would mislead, though it can be worked out."""

from collections.abc import Callable, Collection, Sequence

from pytest_llmcontract.gates import bounds
from pytest_llmcontract.gates.baseline import Baseline
from pytest_llmcontract.gates.early import Unseen, decide_early
from pytest_llmcontract.gates.gate_result import counted, decide, metric_of
from pytest_llmcontract.gates.metrics import Exact
from pytest_llmcontract.generation.conditions import conditions, differences
from pytest_llmcontract.generation.generator import GenerationLog
from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.suite.arm import BASELINE, Arm, baseline_arm
from pytest_llmcontract.suite.suite import Suite, other_side
from pytest_llmcontract.support.text import plural, some, unknown
from pytest_llmcontract.values import Result

_RECORD_AGAIN = (
    "Run the old model now with --llm-baseline MODEL, "
    "or record the baseline again with --llm-update-baseline --llm-reason TEXT."
)


def find(
    suite: Suite,
    gate: GateConfig,
    results: Sequence[Result],
    others: Sequence[Result],
    recorded: Baseline,
    log: GenerationLog,
    possible_labels: Callable[[], Collection[str]],
    unseen: Unseen | None,
) -> str | None:
    """The first, if there is any."""
    arm, twin = suite.arms[gate.arm or ""], suite.every_arm.get(other_side(gate) or "")
    # With no bound, two runs of one model are a way to measure noise.
    found = compared_with_itself(arm, twin, log) if twin and bounds.bounds(gate) else None
    if gate.versus == BASELINE:
        found = found or unfit_baseline(gate, results, others, recorded)
    if gate.versus and not (recorded.exists and recorded.below == arm.contract.below):
        found = found or silenced_rival(gate, results, others, unseen)
    if gate.label is not None:
        found = found or unknown_label(gate.label, [*results, *others], possible_labels)
    return found


def unfit_baseline(
    gate: GateConfig, results: Sequence[Result], others: Sequence[Result], recorded: Baseline
) -> str | None:
    """A baseline that scores 0 for another cause than its answers is beaten by any model."""
    theirs = counted(gate, others)
    if outdated := [result for result in theirs if (result.case, result.sample) in recorded.outdated]:
        return (
            "the contract has changed, "
            f"and now rejects outputs that were valid when recorded: {_invalid(outdated)}. {_RECORD_AGAIN}"
        )
    if others and not any(result.valid for result in others):
        return f"{_invalid(others)} and no valid one, so any model would beat it. {_RECORD_AGAIN}"
    if (
        recorded.doubtful
        and not decide(gate, results, others).red
        and decide(gate, results, recorded.at_best(results)).red
    ):
        doubtful = [result for result in theirs if (result.case, result.sample) in recorded.doubtful]
        return (
            f"{_invalid(doubtful)}. The baseline's file format is too old to say whether they were valid when "
            f"recorded, and the gate passes only if they were not. {_RECORD_AGAIN}"
        )
    return None


def silenced_rival(
    gate: GateConfig, results: Sequence[Result], others: Sequence[Result], unseen: Unseen | None
) -> str | None:
    """A threshold that suits one model may turn another's right answers into abstentions, and so hand it the win."""
    metric = metric_of(gate)

    def credit(result: Result) -> Exact:
        return (metric.parts(result) or [0])[0] if metric.parts else metric.scorer(result) or 0

    def restored(result: Result) -> Result:
        whole = result.without_threshold
        return whole if whole and (whole.correct or credit(whole) > credit(result)) else result

    def is_red(own: Sequence[Result], other: Sequence[Result]) -> bool:
        return decide_early(gate, own, other, None, unseen).red

    lost = sum(restored(result) is not result for result in counted(gate, others))
    if not lost or is_red(results, others) or not is_red([*map(restored, results)], [*map(restored, others)]):
        return None
    return (
        f"the gate passes only because abstain.below turns {plural(lost, 'right answer')} of {gate.versus} into "
        "abstentions. Compare the two without abstain.below. If the baseline model really runs with this threshold, "
        "record the baseline again with it."
    )


def _invalid(results: Sequence[Result]) -> str:
    return f'the baseline has {plural(len(results), "invalid output")} (case "{results[0].case}": {results[0].reason})'


def compared_with_itself(one: Arm, other: Arm, log: GenerationLog) -> str | None:
    """Whether two arms ask one model in one way."""
    if not (one.model and other.model) or one.contract.output is not other.contract.output:
        return None
    # A function is told its arm's name, so two arms that share it may still differ. A baseline is told the same name.
    is_function = one.model.name.startswith("python:")
    if is_function and not (one.written.model or other.written.model) and other.name != baseline_arm(one.name):
        return None
    sides = [conditions(arm, log.decoders.get(arm.name, {})) for arm in (one, other)]
    # A server's or a function's conditions leave these out.
    settings = [
        (model.extra_body, model.template_args, model.reasoning, model.url) for model in (one.model, other.model)
    ]
    if settings[0] != settings[1] or set(differences(*sides)) - {"model", "revision", "price"}:
        return None
    served = log.served_models.get(one.name, set()) & log.served_models.get(other.name, set())
    # Weights are known by their content, which has just been compared.
    if served or sides[0].get("weights") or (one.model.name == other.model.name and not is_function):
        name = some(sorted(served)) or one.model.name
        return f"both sides of the comparison ran {name} with the same settings, so the model was compared with itself"
    return None


def unknown_label(label: str, results: Sequence[Result], written: Callable[[], Collection[str]]) -> str | None:
    """A rate of 0 is good news only for a label that the scorer can give. `written` is the text that it may give."""
    given = {result.label for result in results if result.label is not None}
    if twins := sorted(each for each in given if each != label and each.strip().casefold() == label.strip().casefold()):
        return (
            f'the scorer gives the label "{twins[0]}", which does not match the gate\'s "{label}". Spell them the same.'
        )
    if label in given or label in written():
        return None
    return (
        "no output has the gate's label, and it does not appear in the scorer's code: "
        f"{unknown('label', label, sorted(given))} If the scorer builds the label from parts, also write it out in "
        "full in the scorer's file."
    )
