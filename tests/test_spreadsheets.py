"""xlsx cells reach the model as the sheet shows them, and a cell with no value is never a blank."""

import datetime
import zipfile

import openpyxl
import pytest
from projects import case, closed, contract

from pytest_llmcontract.values import UserError

FIELDS = closed(zip={"type": "string"}, total={"type": "number"}, day={"type": "string", "format": "date"})
DAY = datetime.datetime(2026, 3, 4, 14, 5, 9)


def save(project, header, cells):
    """Each cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    book.active.append(header)
    for column, cell in enumerate(cells, 1):
        value, layout = cell if isinstance(cell, tuple) else (cell, "General")
        book.active.cell(2, column, value).number_format = layout
    book.save(project.path / "c.xlsx")


def load(project):
    return project.suite(["c.xlsx"], contract=contract(FIELDS)).load().cases[0]


@pytest.mark.parametrize(
    ("value", "layout", "shown"),
    [
        (2134, "00000", "02134"),
        (0.15, "0%", "15%"),
        (0.07125, "0.00%", "7.13%"),
        (2.675, "0.00", "2.68"),
        (2.5, "0", "3"),
        (-0.001, "0.0", "0.0"),
        (0.5, "#.##", ".5"),
        (1234.5, "$#,##0.00", "$1,234.50"),
        (-1234567.5, '#,##0.00\\ "€"', "-1,234,567.50 €"),
        (12, "[$£-809]#,##0", "£12"),
        (-5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$(5.00)"),
        (0, '0.0;[Red]-0.0;"none"', "none"),
        (1_250_000, '0.0,,"M"', "1.3M"),
        (12345678, "000\\-00\\-0000", "012-34-5678"),
        (6175551234, "[<=9999999]###\\-####;\\(###\\)\\ ###\\-####", "(617) 555-1234"),
        (7, 'General" kg"', "7 kg"),
        (0.1 + 0.2, "General", "0.3"),
        (123456789012345, "General", "123456789012345"),
        (DAY, "dd/mm/yyyy", "04/03/2026"),
        (DAY, "d-mmm-yy", "4-Mar-26"),
        (DAY, "[$-409]dddd, mmmm d", "Wednesday, March 4"),
        (DAY, "yyyy-mm-dd h:mm:ss", "2026-03-04 14:05:09"),
        (DAY.date(), "mm-dd-yy", "2026-03-04"),
        (DAY.time(), "h:mm AM/PM", "2:05 PM"),
        (DAY.time(), "mm:ss", "05:09"),
        (datetime.timedelta(hours=36), "[h]:mm", "36:00"),
    ],
)
def test_an_input_is_what_the_sheet_shows(project, value, layout, shown):
    save(project, ["q", "expect.total"], [(value, layout), 1])
    assert load(project).input == {"q": shown}


def test_an_expectation_takes_the_fields_type(project):
    save(
        project,
        ["q", "expect.zip", "expect.total", "expect.day"],
        ["x", (2134, "00000"), (0.155, "0%"), (DAY.date(), "d/m/yy")],
    )
    assert load(project).expect == {"zip": "02134", "total": 0.155, "day": "2026-03-04"}


@pytest.mark.parametrize("column", ["q", "expect.total", "exclude", "tag.kind"])
@pytest.mark.parametrize(
    ("cell", "cause"),
    [("#N/A", "holds the error #N/A"), ("#DIV/0!", "holds the error #DIV/0!"), ("=1+1", "formula with no saved value")],
)
def test_a_cell_with_no_value_is_refused(project, column, cell, cause):
    cells = {"q": "x", "expect.zip": "1"} | {column: cell}
    save(project, list(cells), cells.values())
    with pytest.raises(UserError, match=f'c.xlsx:2: column "{column}": .*{cause}'):
        load(project)


@pytest.mark.parametrize(
    ("saved", "expect"),
    [
        ('t="n"><f>1+1</f><v>2</v>', {"total": 2}),
        ('t="str"><f>1+1</f><v></v>', {}),
        ('t="e"><f>1+1</f><v>#REF!</v>', None),
    ],
)
def test_a_formula_is_its_saved_value(project, saved, expect):
    save(project, ["q", "expect.zip", "expect.total"], ["x", "1", "=1+1"])
    with zipfile.ZipFile(project.path / "c.xlsx") as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    head, _, rest = parts["xl/worksheets/sheet1.xml"].partition('<c r="C2"')
    parts["xl/worksheets/sheet1.xml"] = f'{head}<c r="C2" {saved}{rest[rest.index("</c>") :]}'
    with zipfile.ZipFile(project.path / "c.xlsx", "w") as book:
        for name, text in parts.items():
            book.writestr(name, text)
    if expect is None:
        with pytest.raises(UserError, match="holds the error #REF!"):
            load(project)
    else:
        assert load(project).expect == {"zip": "1"} | expect


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ((4111111111111111111, "0"), "has rounded"),
        ((1.5, "# ?/?"), "number format"),
        ((DAY, "[$-407]mmmm"), "number format"),
    ],
)
def test_an_input_that_cannot_be_shown_truly_is_refused(project, cell, cause):
    save(project, ["q", "expect.total"], [cell, 1])
    with pytest.raises(UserError, match=f'c.xlsx:2: column "q": .*{cause}.*as text'):
        load(project)


def grounded(project, registry, output, **settings):
    fields = {"sku": {"type": "string" if isinstance(output["sku"], str) else "integer"}}
    fields |= {"price": {"type": "number"}, "new": {"type": "boolean"}, "day": FIELDS["properties"]["day"]}
    rules = {"/sku": {"file": registry, "ground": {f"/{key}": key for key in output if key != "sku"}} | settings}
    keys = {"contract": contract({"type": "object", "properties": fields}, registries=rules)}
    return project.suite([case("c", {"sku": output["sku"]})], {"c": output}, **keys).run()


def test_registry_cells_read_as_case_cells_do(project):
    project.write("r.csv", "id;price;new;day\n1 234;1.012,5;yes;24.03.2031")
    output = {"sku": 1234, "price": 1012.5, "new": True, "day": "2031-03-24"}
    assert grounded(project, "r.csv", output).assert_green().metric("grounded_rate") == 1
    assert grounded(project, "r.csv", output | {"price": 1.0125}).metric("grounded_rate") == 0
    project.write("r.csv", "id;price\nA;1\nB;2,5\nTotal;3,5")
    grounded(project, "r.csv", {"sku": "A", "price": 1}).assert_red("r.csv:4: ", "the sum of the others")
    project.write("r.csv", "id;price\nA;62.400")
    grounded(project, "r.csv", {"sku": "A", "price": 62400}).assert_red('r.csv:2: column "price": "62.400" could be')
    assert grounded(project, "r.csv", {"sku": "A", "price": 62400}, decimal=",").metric("grounded_rate") == 1


def test_a_registry_in_a_spreadsheet(project):
    save(project, ["id", "price"], [(42, "0000"), (12.5, "$0.00")])
    assert grounded(project, "c.xlsx", {"sku": "0042", "price": 12.5}).assert_green().metric("grounded_rate") == 1
    save(project, ["id", "price"], ["A", "#N/A"])
    grounded(project, "c.xlsx", {"sku": "A", "price": 1}).assert_red('c.xlsx:2: column "price"', "#N/A")
