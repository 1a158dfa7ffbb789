"""The table of each arm's metrics, which all reports share."""

from collections.abc import Mapping

from pytest_llmcontract.loading.config import GateConfig
from pytest_llmcontract.report.phrases import UNITS, figure, is_share
from pytest_llmcontract.report.summary import ArmFigures, MetricFigures

_COMMONEST_LABELS = 20
_DULL = {"truncation_rate": 0, "override_rate": 0, "mean_attempts": 1}
_OFTEN_EQUALS = {"parse_rate": "validity"}
_OFTEN_EQUALS |= dict.fromkeys(("correct_given_valid", "recoverable_accuracy", "field_accuracy"), "accuracy")


def _repeats_another(name: str, metrics: Mapping[str, MetricFigures]) -> bool:
    return name not in metrics or metrics[name]["value"] == metrics[_OFTEN_EQUALS[name]]["value"]


def metric_table(arms: Mapping[str, ArmFigures]) -> list[list[str]]:
    """A header of arms, and a row for each metric that has something to say."""
    rows = [["", *arms]]
    for name in {name: None for arm in arms.values() for name in arm["metrics"]}:
        entries = [arm["metrics"].get(name) for arm in arms.values()]
        if name in ("answered_accuracy", "coverage") and not any(
            "abstain_recall" in arm["metrics"] for arm in arms.values()
        ):
            continue
        if name in _OFTEN_EQUALS and all(_repeats_another(name, arm["metrics"]) for arm in arms.values()):
            continue
        if {entry["value"] for entry in entries if entry} - {None, _DULL.get(name)}:
            rows.append([name, *(_text(name, entry) for entry in entries)])
    labels = [(-(entry["value"] or 0), label) for arm in arms.values() for label, entry in arm["labels"].items()]
    for label in list(dict.fromkeys(label for _, label in sorted(labels)))[:_COMMONEST_LABELS]:
        rows.append(
            [
                f"label {label}",
                *(_text("label_rate", arm["labels"].get(label)) for arm in arms.values()),
            ]
        )
    if any(arm["outcomes"]["error"] for arm in arms.values()):
        rows.append(["errors", *(str(arm["outcomes"]["error"]) for arm in arms.values())])
    return rows


def _text(name: str, entry: MetricFigures | None) -> str:
    """An arm's metric, from its entry in the summary."""
    if entry is None or entry["value"] is None:
        return "-"
    share = is_share(GateConfig(metric=name))
    low, high = entry["low"], entry["high"]
    span = "" if low is None or high is None else f" [{figure(low, share=share)}, {figure(high, share=share)}]"
    return figure(entry["value"], share=share) + ("%" if share else UNITS.get(name, "")) + span
