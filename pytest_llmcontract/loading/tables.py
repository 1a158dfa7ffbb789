"""Reads CSV, TSV and xlsx files as people save them: finds the delimiter, the sheet and the header."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_llmcontract.loading.spreadsheets import Broken, Row, read_sheets
from pytest_llmcontract.support.files import MAX_FILE_BYTES, read_text
from pytest_llmcontract.support.text import some
from pytest_llmcontract.values import Place

# Excel saves "Unicode Text", which is delimited by tabs, as .txt.
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_HEADER_WITHIN_ROWS = 50
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me|a)?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    header: list[str]
    header_line: int
    rows: list[Row]
    delimiter: str | None


def names_a_total(cell: str) -> bool:
    return _TOTAL.fullmatch(cell) is not None


def intact(cell: str, column: str, place: Place) -> str:
    """Refuses a spreadsheet's error, which would otherwise read as a blank."""
    if isinstance(cell, Broken):
        raise place.error(f'column "{column}": the cell {cell}')
    return cell


def fold(name: str) -> str:
    """A column name, less the case and spacing that people vary."""
    return ".".join("_".join(part.casefold().replace("-", " ").split()) for part in name.split("."))


def read_table(path: Path, is_key_column: Callable[[str], bool], wanted: str, sheet: str | None = None) -> Table:
    """The header is the first row with a key column. Titles above it and empty rows are passed over."""
    if path.suffix.lower() == ".xlsx":
        sheets = read_sheets(path, sheet)
        headers = {name: _header(rows, is_key_column) for name, rows in sheets.items()}
        if len(filled := [name for name in sheets if headers[name]]) > 1:
            raise Place(path).error(f"the sheets {some(filled)} each have {wanted}. Choose one with sheet: NAME.")
        name = next(iter(filled or sheets))
        delimiter, header, rows = None, headers[name], sheets[name]
    else:
        text = read_text(path)
        headers = {mark: _header(_rows(text, mark, path, strict=False), is_key_column) for mark in ",;\t|"}
        delimiter = max(headers, key=lambda mark: len((headers[mark] or (0, []))[1]))
        header, rows = headers[delimiter], list(_rows(text, delimiter, path, strict=True))
    if header is None:
        line, first = next(iter(rows), (1, []))
        raise Place(path, line).error(
            f"found no header with {wanted}. The first row has: {some(first, 10) or 'nothing'}"
        )
    line, names = header
    for name in names:
        if isinstance(name, Broken):
            raise Place(path, line).error(f"a cell of the header {name}")
    body = [(at, cells) for at, cells in rows if at > line and cells != names]
    for at, cells in body:
        if stray := [cell for cell, name in itertools.zip_longest(cells, names) if cell and not name]:
            raise Place(path, at).error(
                f'the cell "{stray[0]}" has no column in the header. '
                "If a cell contains the delimiter, put it in quotes."
            )
    return Table(names, line, body, delimiter)


def _header(rows: Iterable[Row], is_key_column: Callable[[str], bool]) -> Row | None:
    return next((row for row in itertools.islice(rows, _HEADER_WITHIN_ROWS) if any(map(is_key_column, row[1]))), None)


def _rows(text: str, delimiter: str, path: Path, *, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise Place(path, line).error(f"a quoted cell is not closed properly: {error}") from None
