"""Turns the rows of a table into cases, in the shape that YAML would give them."""

import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.loading.cells import CellReader, yes_or_no
from pytest_llmcontract.loading.config import CaseFileConfig
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.tables import fold, read_table
from pytest_llmcontract.support.text import clip, unknown
from pytest_llmcontract.values import Json, Place

_FLAGS = ("must_pass", "ungraded")
_REASONS = ("known_failure", "exclude")
_NESTED = ("expect", "gold", "tag", "input")
_KEYS = ("id", *_FLAGS, *_REASONS, *_NESTED)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me|a)?:?", re.IGNORECASE)

Column = tuple[str, ...]
"""A case's key, and the path inside it."""


def table_cases(path: Path, settings: CaseFileConfig, contract: Contract, inputs: frozenset[str]) -> Iterator[Node]:
    """`inputs` are the names that the prompts use, to which column names are matched."""
    renames = {fold(theirs): ours for theirs, ours in settings.columns.items()}

    def is_key_column(name: str) -> bool:
        key, dot, field = fold(renames.get(fold(name), name)).partition(".")
        return key in ("expect", "ungraded") and bool(field or not dot) and not set(field) & set(",;\t|")

    grid = read_table(path, is_key_column, 'an "expect", "expect.FIELD" or "ungraded" column', settings.sheet)
    top = Place(path, grid.header_line)
    for theirs in settings.columns:
        if fold(theirs) not in map(fold, grid.header):
            raise top.error("columns: " + unknown("column", theirs, grid.header))
    columns = [_column(renames.get(fold(name), name), inputs, top) if name else () for name in grid.header]
    _refuse_overlaps(columns, grid.header, top)
    reader = CellReader(settings.decimal, settings.dates, grid.delimiter == ",")
    for line, cells in grid.rows:
        place = Place(path, line)
        for name, column in list(zip(grid.header, columns, strict=True))[len(cells) :]:
            if column[:1] in (("input",), ("expect",)):
                raise place.error(f'the row ends before the column "{name}". Give it a cell, even an empty one.')
        named = [(n, column, cell) for n, column, cell in zip(grid.header, columns, cells, strict=False) if column]
        if (
            _TOTAL.fullmatch(cells[0])
            and named[0][1] == ("id",)
            and not any(c for _, column, c in named if column[0] == "input")
        ):
            raise place.error(f'this "{cells[0]}" row has no input, and looks like a sum of the others. Remove it.')
        yield Node(_case(named, reader, contract, place), place)


def _column(name: str, inputs: frozenset[str], place: Place) -> Column:
    head, *rest = (part.strip() for part in name.split("."))
    key = "tag" if fold(head) == "tags" else fold(head)
    if key in _KEYS and (key in _NESTED if rest else key not in ("tag", "input")):
        if key != "input":
            return ("tags", fold(".".join(rest))) if key == "tag" else (key, *rest)
        name = ".".join(rest)
    elif name not in inputs and fold(name) not in map(fold, inputs) and key != "input":
        # Read as an input, a misspelt "expect.x" or "must_pass" would check nothing.
        for meant in difflib.get_close_matches(key, _KEYS[1:-1], n=1, cutoff=0.65 if rest else 0.8):
            raise place.error(
                f'unknown column "{name}". Did you mean "{".".join([meant, *rest])}"? '
                f'If it is an input, call it "input.{name}".'
            )
    return ("input", _nearest(name, inputs))


def _nearest(name: str, known: Sequence[str] | frozenset[str]) -> str:
    return name if name in known else next((each for each in known if fold(each) == fold(name)), name)


def _refuse_overlaps(columns: list[Column], names: list[str], place: Place) -> None:
    ordered = sorted((tuple(map(fold, column)), name) for column, name in zip(columns, names, strict=True) if column)
    for (one, first), (other, second) in zip(ordered, ordered[1:], strict=False):  # noqa: RUF007
        if other[: len(one)] == one:
            raise place.error(f'the columns "{first}" and "{second}" fill the same place')


def _case(cells: list[tuple[str, Column, str]], reader: CellReader, contract: Contract, place: Place) -> Json:
    case: Json = {"input": {column[1]: str(cell) for _, column, cell in cells if column[0] == "input"}}
    for name, (key, *path), cell in cells:
        if key == "input" or not cell:
            continue
        try:
            value: Json = str(cell)
            if key in ("expect", "gold"):
                is_output = key == "gold" or not contract.execute
                path, nodes = _field(contract.form(case["input"], place).output.schema if is_output else {}, path)
                value = reader.read(cell, nodes)
            elif key in _FLAGS and (value := yes_or_no(cell)) is None:
                raise ValueError("should be yes or no")
            elif key in _REASONS and yes_or_no(cell) is False:
                continue
        except ValueError as error:
            raise place.error(f'column "{name}": {jsontext.dumps(clip(cell, 60))} {error}') from None
        *parents, last = key, *path
        inside = case
        for step in parents:
            inside = inside.setdefault(step, {})
        inside[last] = value
    return case


def _field(schema: Json, path: list[str]) -> tuple[list[str], list[schemas.Schema]]:
    """The path in the schema's own spelling, and the schemas that apply there."""
    nodes, spelt = schemas.at(schema, ()), []
    for step in path:
        spelt.append(_nearest(step, schemas.keys(nodes)))
        nodes = schemas.children(schema, nodes, spelt[-1])
    return spelt, nodes
