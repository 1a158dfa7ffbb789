"""Reads CSV, TSV and xlsx files as people save them: finds the delimiter, the sheet and the header."""

import csv
import datetime
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_llmcontract.support.files import MAX_FILE_BYTES, read_bytes, read_text
from pytest_llmcontract.support.text import some, unknown
from pytest_llmcontract.values import Place, UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_HEADER_WITHIN_ROWS = 50

Row = tuple[int, list[str]]


class Typed(str):
    """A spreadsheet's own number or date, which has one reading whatever the locale."""

    __slots__ = ()


@dataclass(frozen=True)
class Table:
    header: list[str]
    header_line: int
    rows: list[Row]
    delimiter: str | None


def fold(name: str) -> str:
    """A column name, less the case and spacing that people vary."""
    return ".".join("_".join(part.casefold().replace("-", " ").split()) for part in name.split("."))


def read_table(path: Path, is_key_column: Callable[[str], bool], wanted: str, sheet: str | None = None) -> Table:
    """The header is the first row with a key column. Titles above it and empty rows are passed over."""
    if path.suffix.lower() == ".xlsx":
        sheets = _sheets(path, sheet)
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
    body = [(at, cells) for at, cells in rows if at > line and cells != names]
    for at, cells in body:
        if stray := [cell for cell, name in itertools.zip_longest(cells, names) if cell and not name]:
            raise Place(path, at).error(f'the cell "{stray[0]}" has no column. Is there a delimiter that needs quotes?')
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


def _sheets(path: Path, only: str | None) -> dict[str, list[Row]]:
    import python_calamine

    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        if only is not None and only not in book.sheet_names:
            raise Place(path).error(unknown("sheet", only, book.sheet_names))
        cells = {
            n: _cells(book.get_sheet_by_name(n, load_merged_cells=True)) for n in book.sheet_names if only in (None, n)
        }
    except UserError:
        raise
    except Exception as error:
        raise Place(path).error(f"not a readable xlsx file: {error}") from None
    texts = {name: enumerate(([_text(cell) for cell in row] for row in rows), 1) for name, rows in cells.items()}
    return {name: [(line, row) for line, row in rows if any(row)] for name, rows in texts.items()}


def _cells(sheet: Any) -> list[list[object]]:
    """A cell merged down several rows holds for each of them, as it looks to."""
    rows: list[list[object]] = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _text(cell: object) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, datetime.date | datetime.time):
        return Typed(cell.isoformat())
    # A spreadsheet shows 15 digits. The rest is the noise of binary fractions.
    return Typed(format(cell, ".15g") if isinstance(cell, float) else str(cell))
