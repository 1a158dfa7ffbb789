"""Reads the cells of an xlsx file. calamine gives the values, and openpyxl the formats, errors and formulas."""

import datetime
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_llmcontract.loading import number_formats
from pytest_llmcontract.support.files import read_bytes
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Place, UserError

Row = tuple[int, list[str]]
"""A line number, and the cells on it."""

_AS_TEXT = "Format the column as text, and enter its values again."
ROUNDED = f"is a number that the spreadsheet has rounded. {_AS_TEXT}"
# Each locale shows these its own way: the short date, with or without a time, and the system's long forms.
_BY_LOCALE = re.compile(r"General|mm-dd-yy|m/d/yy h:mm|\[\$-(F800|F400|x-sys).*", re.IGNORECASE)


class Typed(str):
    """A spreadsheet's own number or date. As text it is the plain value, which has one reading in any locale."""

    value: float | number_formats.Moment
    layout: str

    def shown(self) -> str:
        """As the sheet shows it. Raises ValueError with the cause."""
        try:
            if not isinstance(self.value, int | float):
                by_locale = _BY_LOCALE.fullmatch(self.layout)
                return str(self) if by_locale else number_formats.show_moment(self.value, self.layout)
            if abs(self.value) >= 1e15:
                raise ValueError(ROUNDED)
            return str(self) if self.layout == "General" else number_formats.show_number(self.value, self.layout)
        except (number_formats.Unsupported, ArithmeticError):
            raise ValueError(f"has the number format {self.layout}, which is not supported. {_AS_TEXT}") from None


class Broken(str):
    """A cell that holds no value, and is not blank either. The text says why."""


def shown(cell: str) -> str:
    """The cell as a reader of the file sees it. Raises ValueError with the cause."""
    return cell.shown() if isinstance(cell, Typed) else str(cell)


def read_sheets(path: Path, only: str | None) -> dict[str, list[Row]]:
    import python_calamine

    data = read_bytes(path)
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        if only is not None and only not in book.sheet_names:
            raise Place(path).error(unknown("sheet", only, book.sheet_names))
        with warnings.catch_warnings(action="ignore"):
            details = _Details(data)
            names = [name for name in details.sheet_names if only in (None, name)]
            return {name: _rows(book.get_sheet_by_name(name, load_merged_cells=True), details) for name in names}
    except UserError:
        raise
    except Exception as error:
        raise Place(path).error(f"not a readable xlsx file: {error}") from None


@dataclass(frozen=True)
class _Detail:
    layout: str = "General"
    fault: str | None = None


class _Details:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._saved = self._open(formulas=False)
        self.sheet_names = [sheet.title for sheet in self._saved.worksheets]

    def _open(self, *, formulas: bool) -> Any:
        import openpyxl

        return openpyxl.load_workbook(io.BytesIO(self._data), read_only=True, data_only=not formulas)

    def of(self, sheet: str) -> dict[tuple[int, int], _Detail]:
        """By row and column, from 0."""
        details, empty = {}, set()
        for place, cell in _cells(self._saved[sheet]):
            if cell.data_type == "e":
                details[place] = _Detail(fault=f"holds the error {cell.value}")
            elif cell.value is None and cell.data_type != "str":
                empty.add(place)
            elif cell.data_type in ("n", "d") and cell.number_format != "General":
                details[place] = _Detail(cell.number_format)
        for place, cell in _cells(self._open(formulas=True)[sheet]) if empty else ():
            if cell.data_type == "f" and place in empty:
                cure = "Open the file in a spreadsheet program, and save it."
                details[place] = _Detail(fault=f"holds a formula with no saved value. {cure}")
        return details


def _cells(sheet: Any) -> Iterator[tuple[tuple[int, int], Any]]:
    # Some programs declare a wrong size, and openpyxl would stop there.
    sheet.reset_dimensions()
    for row in sheet.iter_rows():
        yield from (((cell.row - 1, cell.column - 1), cell) for cell in row if hasattr(cell, "row"))


def _rows(sheet: Any, details: _Details) -> list[Row]:
    found, plain = details.of(sheet.name), _Detail()
    values = enumerate(sheet.to_python(skip_empty_area=False))
    rows = {y: [_text(cell, found.get((y, x), plain)) for x, cell in enumerate(row)] for y, row in values}
    for (y, x), detail in found.items():
        if detail.fault:
            row = rows.setdefault(y, [])
            row += [""] * (x + 1 - len(row))
            row[x] = Broken(detail.fault)
    # A cell merged down several rows holds for each of them, as it looks to.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for y in filter(rows.__contains__, range(top + 1, bottom + 1)):
            rows[y][column : column + 1] = rows[top][column : column + 1]
    width = max(map(len, rows.values()), default=0)
    return [(y + 1, row + [""] * (width - len(row))) for y, row in sorted(rows.items()) if any(row)]


def _text(cell: Any, detail: _Detail) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, datetime.date | datetime.time):
        typed = Typed(cell.isoformat())
    else:
        typed = Typed(number_formats.general(cell) if isinstance(cell, float) else str(cell))
    typed.value, typed.layout = cell, detail.layout
    return typed
