"""The table of `llmcontract compare`: in the terminal, in Markdown, in HTML and as JSON."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_llmcontract.gates import bounds
from pytest_llmcontract.gates.candidates import Candidate, cheapest_passing
from pytest_llmcontract.gates.gate_result import GateResult
from pytest_llmcontract.report import folder, html, markdown, phrases, terminal
from pytest_llmcontract.suite.suite import Suite
from pytest_llmcontract.support.files import write_bytes, write_text
from pytest_llmcontract.support.text import clip, plural, some
from pytest_llmcontract.values import Json, Place

FORMAT = 1
JSON, MARKDOWN, HTML = "compare.json", "compare.md", "compare.html"
CANDIDATES = "candidates"
"""The folder that holds each candidate's own results."""


@dataclass(frozen=True)
class Comparison:
    suite: Suite
    """With its gates as they were applied, at the corrected confidence."""
    candidates: Sequence[Candidate]

    @property
    def recommended(self) -> Candidate | None:
        return cheapest_passing(self.candidates)


def _share(result: GateResult, *, signed: bool = False) -> str:
    value, low, high = (
        phrases.figure(each or 0, share=True, signed=signed) for each in (result.value, result.low, result.high)
    )
    return f"{value}{' points' if signed else '%'} [{low}, {high}]"


def _speed(candidate: Candidate) -> str | None:
    if candidate.tokens_per_second:
        return f"{phrases.significant(candidate.tokens_per_second)} tokens/s"
    return None if candidate.latency is None else f"{phrases.significant(candidate.latency)} s a call"


_COLUMNS: dict[str, Callable[[Candidate], str | None]] = {
    "Candidate": lambda each: each.name,
    "Verdict": lambda each: each.verdict if each.did_run else "did not run",
    "Accuracy": lambda each: _share(each.accuracy) if each.accuracy else None,
    "Accuracy vs. first": lambda each: _share(each.difference, signed=True) if each.difference else None,
    "Speed": _speed,
    "Size": lambda each: phrases.size(each.weight_bytes) if each.weight_bytes else None,
    "Peak memory": lambda each: phrases.size(each.peak_memory) if each.peak_memory else None,
    "Cost of 1,000 outputs": lambda each: None if each.cost is None else phrases.significant(1000 * each.cost),
}


def _table(comparison: Comparison) -> list[list[str]]:
    columns = [[title, *map(cell, comparison.candidates)] for title, cell in _COLUMNS.items()]
    return [[cell or "-" for cell in row] for row in zip(*(each for each in columns if any(each[1:])), strict=True)]


def _headline(comparison: Comparison) -> str:
    best = comparison.recommended
    passing = [each for each in comparison.candidates if each.verdict == "pass"]
    if best is None:
        only_measured = any(each.verdict == "measured" for each in comparison.candidates)
        return "No candidate passes" + (", since no gate has a bound that applies to them." if only_measured else ".")
    if len(passing) == 1:
        why = "the only candidate that passes"
    elif best.expense is None:
        why = f"the first of the {len(passing)} that pass, since none has a known cost or size"
    elif best.cost is not None:
        why = "the cheapest candidate that passes"
    else:
        why = "the cheapest candidate that passes, judged by the size of its weights"
    return f"Recommended: {best.name}, {why}."


def _remarks(comparison: Comparison) -> Iterator[str]:
    candidates, best = comparison.candidates, comparison.recommended
    passing = [each for each in candidates if each.verdict == "pass" and each is not best]
    if best and best.expense and (unknown := [each.name for each in passing if each.expense is None]):
        yield f"These also pass, but their cost is not known: {some(unknown)}. Set a model's price to have it ranked."
    if best and best.cost is None and any(each.cost is not None for each in passing):
        yield "A local model is ranked as cheaper than any that is paid per token. Set its price to rank it by cost."
    cases = max((each.accuracy.n for each in candidates if each.accuracy), default=0)
    if cases:
        yield f"Accuracy is measured on {plural(cases, 'case')}. The ranges in brackets are 95% confidence intervals."
    gates = {name: gate for name, gate in comparison.suite.gates.items() if bounds.bounds(gate)}
    if len(candidates) > 1 and (levels := sorted({gate.confidence for gate in gates.values() if gate.confidence})):
        yield (
            f"With {len(candidates)} candidates, there are more chances to pass by luck. To make up for that, "
            f"the gates' confidence was raised to {' and '.join(f'{100 * level:.4g}%' for level in levels)}."
        )
    if len(candidates) > 1 and (plain := [name for name, gate in gates.items() if not gate.confidence]):
        yield f'These gates do not set "confidence", so a candidate near the bound can pass by luck: {some(plain)}.'
    if len(candidates) > 1 and (below := comparison.suite.tested.contract.below):
        yield (
            f"Every candidate used abstain.below: {below:g}, "
            "but a threshold tuned for one model may not suit the others."
        )
    work = [sum(each.work.get(kind, 0) for each in candidates) for kind in ("generated", "cached")]
    yield (
        f"{work[0]:,} generated, {work[1]:,} cached."
        + " Speeds of cached outputs come from the run that generated them." * bool(work[1])
    )


def _problems(comparison: Comparison) -> Iterator[tuple[str, list[str]]]:
    for candidate in (each for each in comparison.candidates if each.problems):
        shown = [clip(problem.partition("\n")[0], 400) for problem in candidate.problems[:3]]
        more = len(candidate.problems) - len(shown)
        yield candidate.name, shown + [f"and {more:,} more"] * bool(more)


def lines(comparison: Comparison) -> Iterator[str]:
    yield from terminal.aligned(_table(comparison))
    for name, problems in _problems(comparison):
        yield from ["", f"{name}:", *(f"  {problem}" for problem in problems)]
    yield from ["", *_remarks(comparison), _headline(comparison)]


def _markdown(comparison: Comparison) -> str:
    header, *rows = _table(comparison)
    blocks = [
        f"## Candidates for {markdown.code(comparison.suite.path.name)}",
        f"**{markdown.code(_headline(comparison))}**",
        markdown.table([header, *([markdown.cell(name), *cells] for name, *cells in rows)]),
    ]
    for name, problems in _problems(comparison):
        blocks += [f"{markdown.code(name)}:", "\n".join(f"- {markdown.code(problem)}" for problem in problems)]
    return "\n\n".join([*blocks, *map(markdown.code, _remarks(comparison))]) + "\n"


def _figures(comparison: Comparison) -> Json:
    def brief(result: GateResult | None, *more: str) -> Json:
        return result and {key: getattr(result, key) for key in ("value", "n", "low", "high", *more)}

    best = comparison.recommended
    return {
        "format": FORMAT,
        "suite": str(Place(comparison.suite.path)),
        "recommended": best and best.name,
        "candidates": [
            vars(each) | {"accuracy": brief(each.accuracy), "difference": brief(each.difference, "gained", "lost", "p")}
            for each in comparison.candidates
        ],
    }


def clear(out: Path) -> None:
    """So that a crash never leaves the last recommendation behind. A file that no comparison wrote is never touched."""
    last = folder.with_keys(out / JSON, {"format", "recommended", "candidates"})
    for candidate in last["candidates"] if last else ():
        if candidate.get("results") and (own := out / CANDIDATES / Path(candidate["results"]).name).is_dir():
            folder.remove_results(own)
    # The JSON says that the others are ours, so it is the last to go.
    folder.remove_own(out, (MARKDOWN, HTML, JSON), (MARKDOWN, HTML, JSON) if last else ())


def write(out: Path, comparison: Comparison) -> None:
    figures = _figures(comparison)
    words = {
        "headline": _headline(comparison),
        "table": _table(comparison),
        "problems": list(_problems(comparison)),
        "remarks": list(_remarks(comparison)),
    }
    write_text(out / JSON, json.dumps(figures, indent=2) + "\n")
    write_text(out / MARKDOWN, _markdown(comparison))
    write_bytes(out / HTML, html.page("pass" if comparison.recommended else "fail", figures | words, "compare.js"))
