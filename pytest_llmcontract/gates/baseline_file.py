"""NAME.baseline.jsonl: a header, and a row for each output as the model wrote it."""

import itertools
import json
import typing
from dataclasses import dataclass
from pathlib import Path

import pydantic

from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.entries import read_entries
from pytest_llmcontract.support.files import check_format, digest, write_text
from pytest_llmcontract.values import Json, Place, Whitespace

FORMAT = 2


class _Stored(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, strict=True, defer_build=True)


class Header(_Stored):
    format: int
    outputs: int
    reason: str | None
    arms: dict[str, dict[str, Json]]
    """What produced each arm's outputs. The arm under test is first."""
    align: dict[str, Json] = {}
    """By arm, the rules under which its texts were written."""
    below: dict[str, float] = {}
    """By arm, the `abstain.below` that it had."""
    prompts: dict[str, dict[str, str]] = {}
    """By arm, the outline of its prompt."""
    rewritten: list[str] = []
    """The arms whose texts are in the caller's form, and not the model's own. Format 1 kept aligned outputs so."""


class Row(_Stored):
    case: str
    arm: str
    sample: int
    input: str
    """A hash."""
    text: str
    valid: bool | None
    """Whether it was valid when it was recorded. Format 1 did not say."""
    truncated: bool = False
    tokens: int | None = None
    attempts: int = 1
    thinking: str | None = None
    prompt: str | None = None
    """A hash of the messages and tools that the model was given."""
    calls: str | None = None
    unreadable: str | None = None
    probability: float | None = None
    probabilities: dict[str, float] | None = None
    overridden: bool | None = None
    prompt_tokens: int | None = None
    cost: float | None = None
    """As in a Generation."""
    refused: str | None = None
    """Why a text of a rewritten arm had no counterpart in the caller's form."""


@dataclass(frozen=True)
class BaselineFile:
    header: Header
    rows: list[Row]


def read_file(path: Path) -> BaselineFile:
    first, *lines = [*read_entries(path)] or [Node({}, Place(path, 1))]
    if check_format(first["format"].value, FORMAT, path) == 1:
        first, lines = _header_from_format_1(first), list(map(_row_from_format_1, lines))
    header, rows = _parsed(Header, first), [_parsed(Row, line) for line in lines]
    if header.outputs != len(rows):
        raise first.error(f"the baseline is damaged: it should hold {header.outputs} outputs, and has {len(rows)}")
    seen: dict[tuple[str, str, int], Row] = {}
    for row, line in zip(rows, lines, strict=True):
        if seen.setdefault((row.case, row.arm, row.sample), row) is not row:
            raise line.error(f'the baseline is damaged: case "{row.case}" is here twice')
    return BaselineFile(header, rows)


def write_file(path: Path, baseline: BaselineFile) -> None:
    lines = [line.model_dump(exclude_defaults=True) for line in [baseline.header, *baseline.rows]]
    write_text(path, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))


Line = typing.TypeVar("Line", bound=_Stored)


def _parsed(kind: type[Line], node: Node) -> Line:
    try:
        return kind.model_validate(node.value)
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
        raise node.error(f"the baseline is damaged: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None


def _header_from_format_1(header: Node) -> Node:
    settings = itertools.product(typing.get_args(Whitespace), (True, False))
    unaligned = {None, *(digest([None, whitespace, offered])[:16] for whitespace, offered in settings)}
    arms = header["arms"].value if isinstance(header["arms"].value, dict) else {}
    rewritten = [arm for arm in arms if header["arms"][arm]["align"].value not in unaligned]
    return Node(header.value | {"rewritten": rewritten}, header.place)


def _row_from_format_1(row: Node) -> Node:
    if not isinstance(row.value, dict):
        return row
    known_invalid = row["truncated"].value or "refused" in row.value
    return Node(row.value | {"valid": False if known_invalid else None}, row.place)
