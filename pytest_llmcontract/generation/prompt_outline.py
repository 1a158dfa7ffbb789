"""An arm's prompt without any one case's input. A baseline keeps it, so that a report can show an edit."""

import re
from collections.abc import Iterable, Sequence

from pytest_llmcontract.contract.messages import as_text
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.values import Case

_COMPARED_CASES = 50
_PIECE = re.compile(r"\w+|\W")


def prompt_outline(arm: Arm, cases: Iterable[Case]) -> dict[str, str]:
    """Each part's name and text."""
    by_id = {case.id: case for case in cases}
    chosen = [by_id[name] for name in sorted(by_id)[:_COMPARED_CASES]]
    prompt = arm.contract.prompt
    if prompt.code and chosen:
        parts = _shared_text(arm, chosen)
    else:
        parts = {key: _lines(node.value) for key, node in prompt.parts.items()}
    if arm.contract.fixed_output and chosen:
        form = arm.contract.form(chosen[0].input, chosen[0].place)
        parts |= {"schema": jsontext.dumps(form.shown_schema)} if "schema" in prompt.inputs else {}
        parts |= {"tools": _lines(form.tools.definitions)} if form.tools else {}
    return parts


def _lines(value: object) -> str:
    return "\n".join(map(jsontext.dumps, value)) if isinstance(value, list) else jsontext.spelling(value)


def _shared_text(arm: Arm, cases: Sequence[Case]) -> dict[str, str]:
    """A function has no template. So this is its first chat, with only the words that each role says in every chat."""
    chats = [[(turn["role"], _PIECE.findall(as_text(turn))) for turn in arm.messages(case)] for case in cases]
    shared = set.intersection(*({(role, piece) for role, pieces in chat for piece in pieces} for chat in chats))
    # Such as one document that every case asks about.
    in_every_input = set.intersection(*map(_input_words, cases))
    parts = {}
    for number, (role, pieces) in enumerate(chats[0], 1):
        kept = (
            piece if (role, piece) in shared and piece.casefold() not in in_every_input else "…" for piece in pieces
        )
        parts[f"turn {number} ({role})"] = re.sub(r"…\W*…", "…", "".join(kept))
    return parts


def _input_words(case: Case) -> set[str]:
    values = list(case.input.values())
    return set(re.findall(r"\w+", " ".join([jsontext.dumps(values), *jsontext.strings_in(values)]).casefold()))
