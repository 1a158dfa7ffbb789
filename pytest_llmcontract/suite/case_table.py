"""Turns the rows of a table into cases, in the shape that YAML would give them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.loading import marks
from pytest_llmcontract.loading.cells import CellReader, is_reason, says_no, yes_or_no
from pytest_llmcontract.loading.config import CaseFileConfig
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.spreadsheets import shown
from pytest_llmcontract.loading.tables import fold, intact, names_a_total, read_table
from pytest_llmcontract.support.text import clip, nearest, unknown
from pytest_llmcontract.values import Json, Place, UserError

_FLAGS = ("must_pass", "ungraded", "reviewed")
_REASONS = ("known_failure", "exclude")
_NESTED = ("expect", "gold", "tag", "input")
_KEYS = ("id", *_FLAGS, *_REASONS, *_NESTED)
_EXPECT_WORDS = ("expected", "expectation", "expects")

Column = tuple[str, ...]
"""A case's key, and the path inside it."""


def table_cases(
    path: Path, settings: CaseFileConfig, contract: Contract, inputs: frozenset[str], check_room: Callable[[int], None]
) -> Iterator[Node]:
    """`inputs` are the names that the prompts use, to which column names are matched."""
    renames = {fold(theirs): ours for theirs, ours in settings.columns.items()}

    def is_key_column(name: str) -> bool:
        key, dot, field = fold(renames.get(fold(name), name)).partition(".")
        return key in ("expect", "ungraded") and bool(field or not dot) and not set(field) & set(",;\t|")

    table = read_table(path, is_key_column, 'an "expect", "expect.FIELD" or "ungraded" column', settings.sheet)
    check_room(len(table.rows))
    top = Place(path, table.header_line)
    for theirs in settings.columns:
        if fold(theirs) not in map(fold, table.header):
            raise top.error("columns: " + unknown("column", theirs, table.header))
    columns = [_column(renames.get(fold(name), name), inputs, top) if name else () for name in table.header]
    _refuse_overlaps(columns, table.header, top)
    is_draft = ("reviewed",) in columns
    reader = CellReader(settings.decimal, settings.dates, table.delimiter == ",")
    for line, cells in table.rows:
        place = Place(path, line)
        for name, column in list(zip(table.header, columns, strict=True))[len(cells) :]:
            if column[:1] in (("input",), ("expect",)):
                raise place.error(f'the row ends before the column "{name}". Give it a cell, even an empty one.')
        named = [(n, column, cell) for n, column, cell in zip(table.header, columns, cells, strict=False) if column]
        if (
            names_a_total(cells[0])
            and named[0][1] == ("id",)
            and not any(c for _, column, c in named if column[0] == "input")
        ):
            raise place.error(f'this "{cells[0]}" row has no input, and looks like a sum of the others. Remove it.')
        yield Node(_case(named, reader, contract, place, is_draft=is_draft), place)


def _column(name: str, inputs: frozenset[str], place: Place) -> Column:
    head, *rest = (part.strip() for part in name.split("."))
    key = "tag" if fold(head) == "tags" else fold(head)
    if key == "reviewed" and key in map(fold, inputs):
        key = "input"
    elif key in _KEYS and (key in _NESTED if rest else key not in ("tag", "input")):
        if key != "input":
            return ("tags", fold(".".join(rest))) if key == "tag" else (key, *rest)
        name = ".".join(rest)
    elif key != "input":
        refuse_misspelt_key(name, inputs, place)
    return ("input", _as_spelt(name, inputs))


def column_for(name: str, inputs: frozenset[str]) -> str:
    """The name of a column that is read as this input."""
    with suppress(UserError):
        if name[:1].isalnum() and _column(name, inputs, Place(Path())) == ("input", name):
            return name
    return f"input.{name}"


def refuse_misspelt_key(name: str, inputs: frozenset[str], place: Place) -> None:
    """Read as an input that no prompt uses, a misspelt "expect.x" or "must_pass" would check nothing."""
    if name in inputs or fold(name) in map(fold, inputs):
        return
    head, *rest = (part.strip() for part in name.split("."))
    words = [word.lower() for word in re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])", name)]
    # "review" and "reviewer" are likely inputs.
    others = [key for key in _KEYS[1:-1] if key != "reviewed"]
    meant = nearest(fold(head), others, 0.65 if rest else 0.8) or nearest(fold(name), ["reviewed"], 0.9)
    if marks := [word for word in {*words[:1], *words[-1:]} if word in _EXPECT_WORDS or nearest(word, ["expect"], 0.8)]:
        meant, rest = "expect", ["_".join(word for word in words if word not in marks)]
    if meant:
        raise place.error(
            f'unknown column "{name}". Did you mean "{".".join(filter(None, [meant, *rest]))}"? '
            f'If it is an input, call it "input.{name}".'
        )


def _as_spelt(name: str, known: Sequence[str] | frozenset[str]) -> str:
    return name if name in known else next((each for each in known if fold(each) == fold(name)), name)


def _refuse_overlaps(columns: list[Column], names: list[str], place: Place) -> None:
    ordered = sorted((tuple(map(fold, column)), name) for column, name in zip(columns, names, strict=True) if column)
    for (one, first), (other, second) in zip(ordered, ordered[1:], strict=False):  # noqa: RUF007
        if other[: len(one)] == one:
            raise place.error(f'the columns "{first}" and "{second}" set the same field. Remove one.')


def _case(
    cells: list[tuple[str, Column, str]], reader: CellReader, contract: Contract, place: Place, *, is_draft: bool
) -> Json:
    case: Json = {"input": {}} | ({"reviewed": False} if is_draft else {})
    if is_draft:
        is_reviewed = any(column == ("reviewed",) and yes_or_no(cell) for _, column, cell in cells)
        cells = [
            (name, column, marks.unmarked(cell)) for name, column, cell in cells if is_reviewed or column[0] != "expect"
        ]
    # Inputs go first, since they may decide the schema by which the other cells are read.
    for name, (key, *path), cell in sorted(cells, key=lambda each: each[1][0] != "input"):
        if (not intact(cell, name, place) and key != "input") or (is_draft and cell == marks.MISSING):
            continue
        try:
            value: Json
            if is_draft and cell.startswith(marks.JSON):
                value = _json_cell(cell)
            elif key in ("expect", "gold"):
                is_output = key == "gold" or not contract.execute
                output = contract.form(case["input"], place).output if is_output else None
                path, nodes = field_of(output, tuple(path))
                value = reader.read(cell, nodes)
            elif (key in _FLAGS and says_no(cell)) or (key in _REASONS and not is_reason(cell)):
                continue
            elif key in _FLAGS and not yes_or_no(cell):
                raise ValueError("should be yes or no")
            else:
                value = key in _FLAGS or shown(cell)
        except ValueError as error:
            raise place.error(f'column "{name}": {jsontext.dumps(clip(cell, 60))} {error}') from None
        *parents, last = key, *path
        inside = case
        for step in parents:
            inside = inside.setdefault(step, {})
        inside[last] = value
    return case


def _json_cell(cell: str) -> Json:
    try:
        return jsontext.loads(cell.removeprefix(marks.JSON))
    except ValueError as error:
        raise ValueError(f"is not valid JSON after {marks.JSON} {error}") from None


@lru_cache(maxsize=256)
def field_of(output: Output | None, path: tuple[str, ...]) -> tuple[list[str], list[schemas.Schema]]:
    """The path in the schema's own spelling, and the schemas that apply there."""
    schema = output.schema if output else {}
    nodes, spelt = schemas.at(schema, ()), []
    for step in path:
        spelt.append(_as_spelt(step, schemas.keys(nodes)))
        nodes = schemas.children(schema, nodes, spelt[-1])
    return spelt, nodes
