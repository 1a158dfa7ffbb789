"""What has changed between a baseline's run and this one, for the page."""

from collections.abc import Iterator, Mapping

from pytest_llmcontract.gates.baseline import Baseline
from pytest_llmcontract.generation.conditions import WORDS
from pytest_llmcontract.generation.prompt_outline import prompt_outline
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.report.data import SuiteReport
from pytest_llmcontract.values import Json

_HASHES = ("weights", "tokenizer", "adapter", "align")
_NOT_KEPT = "The prompt has changed. This baseline does not hold the old one, but the next that you record will."
_NOT_SHARED = "The prompt has changed, but not in the text that all cases share. Open a case to see today's prompt."


def changes(report: SuiteReport, arm: str) -> Json:
    if (before := report.baseline_conditions(arm)) is None:
        return None
    now = report.conditions(arm)
    found = {"arm": arm, "settings": _differing(dict(_flattened(before)), dict(_flattened(now)))}
    if before.get("prompt") == now["prompt"]:
        return found
    if not (recorded := report.recorded.get(arm, Baseline())).prompt:
        return found | {"note": _NOT_KEPT}
    cases = [report.suite.by_id[result.case] for result in recorded.results]
    edits = _differing(recorded.prompt, prompt_outline(report.suite.arms[arm], cases))
    return found | {"prompt": edits, "note": not edits and _NOT_SHARED}


def _differing(before: Mapping[str, str], now: Mapping[str, str]) -> list[list[str]]:
    return [
        [key, before.get(key, ""), now.get(key, "")] for key in {**now, **before} if before.get(key) != now.get(key)
    ]


def _flattened(conditions: Mapping[str, Json]) -> Iterator[tuple[str, str]]:
    for key, value in conditions.items():
        name = WORDS.get(key, key)
        if isinstance(value, dict):
            yield from ((f"{name}: {inner}", jsontext.spelling(each)) for inner, each in value.items())
        elif key in _HASHES and isinstance(value, str):
            digest, colon, rest = value.partition(":")
            yield f"{name} (hash)", digest[:12] + colon + rest
        elif key != "prompt":
            yield name, jsontext.spelling(value)
