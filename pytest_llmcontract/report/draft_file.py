"""Writes drafted cases as a file to review. Every value in it reads back as it was."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.operators import is_absent
from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.loading import marks
from pytest_llmcontract.loading.cells import CellReader
from pytest_llmcontract.loading.editing import as_flow
from pytest_llmcontract.loading.tables import fold
from pytest_llmcontract.suite.case_table import column_for, field_of
from pytest_llmcontract.support.files import encoded, replacing
from pytest_llmcontract.values import Case, Json, Place, Result

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".json", ".yaml", ".yml")

_READER = CellReader(None, None, comma_delimited=False)
_LONGEST_CELL = 32_767
_EXACT_DIGITS = 15

Cell = str | int | float
Drafted = Sequence[tuple[Case, Result]]


def write_draft(path: Path, drafted: Drafted, contract: Contract, inputs: frozenset[str]) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as scratch:
        if suffix == ".xlsx":
            _write_sheet(_table(drafted, contract, inputs), scratch, path)
        elif suffix in (".csv", ".tsv"):
            scratch.write_bytes(_delimited(_table(drafted, contract, inputs), "," if suffix == ".csv" else "\t"))
        else:
            lines = [as_flow(_record(case, result)) for case, result in drafted]
            layouts = {".jsonl": "\n".join(lines), ".json": "[\n" + ",\n".join(lines) + "\n]"}
            scratch.write_bytes(encoded(layouts.get(suffix, "\n".join(f"- {line}" for line in lines)) + "\n"))


def _tags(case: Case, result: Result) -> dict[str, Json]:
    return {**case.tags} | ({} if result.valid else {"draft": result.outcome})


def _record(case: Case, result: Result) -> Json:
    answer, tags = {"expect": result.answer} if result.valid else {}, _tags(case, result)
    return {"id": case.id, "input": case.input, **answer, "reviewed": False} | ({"tags": tags} if tags else {})


def _table(drafted: Drafted, contract: Contract, inputs: frozenset[str]) -> list[list[Cell]]:
    answers = [result.answer for _, result in drafted if result.valid]
    root = contract.fixed_output.schema if contract.fixed_output and not contract.execute else {}
    fields = list(_columns(answers, root, ()))
    names = list({name: None for case, _ in drafted for name in case.input})
    tags = list({name: None for case, result in drafted for name in _tags(case, result)})
    header = ["id", *(column_for(name, inputs) for name in names), *(".".join(["expect", *at]) for at in fields)]
    rows: list[list[Cell]] = [[*header, "reviewed", *(f"tag.{name}" for name in tags)]]
    for case, result in drafted:
        given = [_text_cell(case.input[name]) if name in case.input else marks.MISSING for name in names]
        expected = [_expect_cell(contract, case, result.answer, at) if result.valid else "" for at in fields]
        own = _tags(case, result)
        rows.append([_text_cell(case.id), *given, *expected, "", *(_text_cell(own.get(name, "")) for name in tags)])
    return rows


def _columns(values: Collection[Json], root: Json, at: Steps) -> Iterator[Steps]:
    """An object gets a column for each field, where every answer has an object there."""
    declared = schemas.keys(schemas.at(root, at))
    keys = list(dict.fromkeys([*declared, *(key for value in values if isinstance(value, dict) for key in value)]))
    can_name = all(key and key == key.strip() and key.isprintable() and not set(key) & set(".,;|") for key in keys)
    is_free_form = bool(root) and not declared
    if (
        not keys
        or is_free_form
        or not can_name
        or len(set(map(fold, keys))) < len(keys)
        or not all(isinstance(v, dict) and v and not is_absent(v) for v in values)
    ):
        yield at
        return
    for key in keys:
        yield from _columns([value[key] for value in values if key in value], root, (*at, key))


def _text_cell(value: Json) -> str:
    return value if marks.fits_a_cell(value) else marks.as_json(value)


def _expect_cell(contract: Contract, case: Case, answer: Json, at: Steps) -> Cell:
    for step in at:
        if step not in answer:
            return ""
        answer = answer[step]
    output = None if contract.execute else contract.form(case.input, case.place).output
    text = jsontext.spelling(answer)
    with suppress(ValueError):
        if text and marks.fits_a_cell(text) and jsontext.same(_READER.read(text, field_of(output, at)[1]), answer):
            is_exact = jsontext.is_number(answer) and len(text) <= _EXACT_DIGITS and "e" not in text.lower()
            cell: Cell = answer if is_exact else text
            return cell
    return marks.as_json(answer)


def _delimited(rows: list[list[Cell]], delimiter: str) -> bytes:
    text = io.StringIO()
    # All text is quoted, since a spreadsheet in another locale would split it at each semicolon.
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow([marks.marked(cell, has_text_cells=False) if isinstance(cell, str) else cell for cell in row])
    # Without the byte order mark, Excel does not read it as UTF-8.
    return text.getvalue().encode("utf-8-sig")


def _write_sheet(rows: list[list[Cell]], scratch: Path, path: Path) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("cases")
    sheet.freeze_panes = "B2"
    for number, column in enumerate(zip(*rows[:200], strict=True), 1):
        width = max(len(str(cell)) for cell in column)
        sheet.column_dimensions[get_column_letter(number)].width = min(60, width + 2)

    def as_text(text: str) -> object:
        cell = WriteOnlyCell(sheet, marks.marked(text, has_text_cells=True) or None)
        # The format keeps what a reviewer types as text too.
        cell.data_type, cell.number_format = "s" if text else "n", "@"
        return cell

    for row in rows:
        if any(len(str(cell)) >= _LONGEST_CELL for cell in row):
            raise Place(path).error(f'case "{row[0]}" has more text than an xlsx cell holds. Write a .jsonl file.')
    for row in rows:
        sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    book.save(scratch)
