"""Files as people save and type them."""

import datetime
import json

import openpyxl
import pytest
from projects import SUITE, closed, contract

from pytest_llmcontract.suite import cases as case_reader
from pytest_llmcontract.support import files
from pytest_llmcontract.values import UserError

FIELDS = {
    "zip": {"type": "string"},
    "total": {"type": "number"},
    "paid": {"type": "boolean"},
    "day": {"type": "string", "format": "date"},
    "items": {"type": "array"},
    "who": closed(age={"type": "integer"}),
}
HEADER = "id,q,expect.zip,expect.total,expect.paid,expect.day,tag.lang,exclude\n"
CLEAN = HEADER + 'a,"Größe, 晴れ",01234,1234.5,true,2031-03-24,NO,\nb,NA,NA,,false,,en,\n'
WANTED = [
    (
        "a",
        {"q": "Größe, 晴れ"},
        {"zip": "01234", "total": 1234.5, "paid": True, "day": "2031-03-24"},
        {"lang": "NO"},
        "counted",
    ),
    ("b", {"q": "NA"}, {"zip": "NA", "paid": False}, {"lang": "en"}, "counted"),
]


@pytest.fixture
def read(project):
    def load(name, content=None, **settings):
        if content is not None:
            project.write(name, content if isinstance(content, bytes) else content.encode())
        entry = {"file": name} | settings if settings else name
        suite = project.suite([entry], contract=contract({"type": "object", "properties": FIELDS})).load()
        return [(case.id, case.input, case.expect, case.tags, case.role) for case in suite.cases]

    return load


SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace("Größe;", "Größe,").replace("1234.5", "1.234,5"),
    "tabs": CLEAN.replace(",", "\t").replace("Größe\t", "Größe,"),
    "title": 'Cases for Q3,,\n"What we expect, by row"\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\nb", "\n,,,,\n\nb") + ",,,,,,,\n\n",
    "header case": CLEAN.replace(HEADER, " ID , Q,Expect.Zip,EXPECT.TOTAL,expect. paid,Expect.Day,Tag.Lang,Exclude\n"),
    "spare columns": CLEAN.replace("\n", ",,\n"),
    "yes and no": CLEAN.replace("true", "Yes").replace("false,,en,", "FALSE,,en,no"),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"'),
    "decimal comma": CLEAN.replace("1234.5", '"1 234,5"'),
    **{
        day: CLEAN.replace("2031-03-24", f'"{day}"')
        for day in ("24.03.2031", "3/24/2031", "March 24th, 2031", "24-Mar-2031", "2031/03/24")
    },
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_gives_the_same_cases_however_it_was_saved(read, way):
    assert read("my cases.csv", SAVED[way]) == WANTED


@pytest.mark.parametrize(("name", "encoding"), [("c.csv", "cp1252"), ("c.csv", "utf-16"), ("c.txt", "utf-16")])
def test_excels_own_encodings(read, name, encoding):
    text = "café € “late”"
    assert read(name, f"q\texpect.zip\r\n{text}\t1\r\n".encode(encoding))[0][1] == {"q": text}


@pytest.mark.parametrize("text", ["a\u00a0aBcDeF", "||| µ€|||", "✓Где {}"])
def test_utf_8_that_looks_odd_is_still_utf_8(read, text):
    assert read("c.csv", f"q,expect.zip\n{text},1")[0][1] == {"q": text}


@pytest.mark.parametrize("blank", ["-", "—", "N/A", "n.a.", "NA", "none", "NaN", "#N/A", "0.0"])
@pytest.mark.parametrize("key", ["exclude", "known_failure"])
def test_a_placeholder_is_no_reason(read, key, blank):
    assert read("c.csv", f"q,expect.zip,{key},must_pass\nx,1,{blank},{blank}")[0][4] == "counted"
    assert read("c.jsonl", json.dumps({"input": {"q": "x"}, "expect": {"zip": "1"}, key: blank}))[0][4] == "counted"


@pytest.mark.parametrize("mark", ["✓", "✅", "*", "+", "?", "keep", "include"])
def test_a_mark_neither_drops_a_must_pass_nor_excludes_a_case(read, mark):
    with pytest.raises(UserError, match='c.csv:2: column "must_pass".* should be yes or no'):
        read("c.csv", f"q,expect.zip,must_pass\nx,1,{mark}")
    assert read("c.csv", f"q,expect.zip,exclude\nx,1,{mark}")[0][4] == "counted"


def test_a_record_with_a_misspelt_expectation_is_refused(read):
    with pytest.raises(UserError, match='c.jsonl:1: unknown column "expect_total"'):
        read("c.jsonl", '{"q": "x", "Zip": "1", "expect_total": 2}', columns={"Zip": "expect.zip"})


def test_a_spreadsheet_gives_the_same_cases(project, read):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Cases")
    first = ["a", "Größe, 晴れ", "01234", 1234.5, True, datetime.date(2031, 3, 24), "NO"]
    for row in (["Title"], [], HEADER.strip().split(","), first, [], ["b", "NA", "NA", None, False, None, "en", False]):
        sheet.append(row)
    book.save(project.path / "c.xlsx")
    assert read("c.xlsx") == WANTED
    book.copy_worksheet(sheet)
    book.save(project.path / "c.xlsx")
    with pytest.raises(UserError, match="Choose one with sheet"):
        read("c.xlsx")
    assert read("c.xlsx", sheet="Cases") == WANTED


def test_a_merged_cell_holds_for_each_of_its_rows(project, read):
    book = openpyxl.Workbook()
    for row in (["q", "expect.zip", "expect.paid"], ["x", "1", True], ["y", "2"]):
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save(project.path / "c.xlsx")
    assert read("c.xlsx")[1][2] == {"zip": "2", "paid": True}


def test_yaml_json_and_code_give_the_same_cases(project, read):
    records = [
        {"id": name, "input": values, "expect": expect, "tags": tags} for name, values, expect, tags, _ in WANTED
    ]
    typed = """\
- id: a
  input: {q: "Größe, 晴れ"}
  expect: {zip: 01234, total: 1234.5, paid: TRUE, day: 2031-03-24}
  tags: {lang: NO}
- {id: b, input: {q: NA}, expect: {zip: NA, paid: false}, tags: {lang: en}, exclude: no}
"""
    assert read("c.yaml", "\ufeff" + typed.replace("\n", "\r\n")) == WANTED
    assert read("c.json", "\ufeff" + json.dumps(records, indent="\t")) == WANTED
    assert read("c.jsonl", "\r\n\r\n".join(map(json.dumps, records))) == WANTED
    project.write("make.py", f"def cases(): yield from {records}")
    assert read("make.py:cases") == WANTED


def test_nested_json_and_big_cells(read):
    table = f'q,expect.who.age,expect.items\nx,{2**63 + 1},"[1, {{""$any"": [2, 3]}}]"\n'
    assert read("c.csv", table)[0][2] == {"who": {"age": 2**63 + 1}, "items": [1, {"$any": [2, 3]}]}


def test_a_file_with_its_own_names(read):
    columns = {"Question": "q", "Postcode": "expect.zip"}
    for name, content in {
        "c.csv": "Question,Postcode\nx,007",
        "c.jsonl": '{"Question": "x", "Postcode": "007"}',
    }.items():
        assert read(name, content, columns=columns)[0][1:3] == ({"q": "x"}, {"zip": "007"})


@pytest.mark.parametrize(
    ("column", "cell", "setting", "value"),
    [
        ("day", "03.04.2026", {"dates": "day-first"}, "2026-04-03"),
        ("day", "03/04/2026", {"dates": "month-first"}, "2026-03-04"),
        ("total", "62.400", {"decimal": ","}, 62400),
        ("total", "62,400", {"decimal": ","}, 62.4),
    ],
)
def test_a_cell_with_two_readings_needs_a_setting(read, column, cell, setting, value):
    table = f"q;expect.{column}\nx;{cell}"
    with pytest.raises(
        UserError, match=f'c.csv:2: column "expect.{column}": "{cell}" could be .*{next(iter(setting))}'
    ):
        read("c.csv", table)
    assert read("c.csv", table, **setting)[0][2] == {column: value}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "q,expect.zip,expcet.total\nx,1,2", ':1: unknown column "expcet.total". Did you mean "expect.total"'),
        ("c.csv", "q,expect.zip,mustpass\nx,1,yes", 'Did you mean "must_pass"'),
        ("c.csv", "q,answer\nx,1", "found no header"),
        ("c.csv", "q,expect.zip\nx,y,1", ':2: the cell "1" has no column'),
        ("c.csv", "q,expect.zip,expect.total\nx,1", ":2: the row ends before"),
        ("c.csv", 'q,expect.zip\n"x,1\ny,2', ":2: a quoted cell is not closed"),
        ("c.csv", "q,expect.zip,Expect.Zip\nx,1,2", "set the same field"),
        ("c.csv", "q,expect.zip\nx,1\ny,", ":3: .* neither expect nor"),
        ("c.csv", "q,expect.total\nx,lots", ':2: column "expect.total": "lots" is not of type number'),
        ("c.csv", "id,q,expect.total\na,x,1\nTotal,,1", ":3: .*looks like a sum"),
        ("c.csv", "q,expect.zip\n", "there are no cases"),
        ("c.csv", "q,expect.zip\nx,1\nx,2", ":3: duplicate case: this input is also at c.csv:2"),
        ("c.csv", "q,expect.zip\nГде мой заказ? Помогите,1".encode("cp1251"), ":2: the file is not UTF-8, UTF-16 or"),
        *(
            ("c.csv", f"q,expect.zip,{name}\nx,1,2", f':1: unknown column "{name}". Did you mean "expect.total"')
            for name in ("expect_total", "Expected Total", "expectTotal", "total_expected", "expect/total")
        ),
        ("c.xlsx", "not a workbook", "not a readable xlsx"),
        ("c.yaml", "- input: {q: x}\n  expcet: {zip: a}", ':2: unknown key "expcet". Did you mean "expect"'),
        ("c.yaml", "- input: {q: x}\n  expect:\n  zip: a", ':3: unknown key "zip"'),
        (
            "c.yaml",
            "- input: {q: x}\n  expect: {zip: a}\n  expect: {zip: b}",
            ':3: the key "expect" is already on line 2',
        ),
        ("c.yaml", "- input: {q: x}\n  expect: {zip: {$anyy: [a]}}", 'Did you mean ".any"'),
        ("c.yaml", "- input: {q: x}\n\texpect: 1", "not tabs"),
        ("c.yaml", "- !!python/object/apply:os.getcwd []", "is not supported"),
        ("c.yaml", "- input: {qq: x}\n  expect: {zip: a}", ':1: .*unknown input "q". Did you mean "qq"'),
        ("c.yaml", "[" * 101 + "[]" + "]" * 101, "limit of 100"),
        ("c.yaml", "[" * 100_000, ":1: .*nest"),
        (
            "c.yaml",
            "- &a0 [x]\n" + "".join(f"- &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "aliases expand past",
        ),
        ("c.json", '[\n{"input": {"q": 1}, "expect": 1},\n{"input": 1}]', ":3: input: expected keys and values"),
        ("c.json", "[" * 100_000, "limit of 64"),
        ("c.jsonl", '{"input": {"q": 1}, "expect": 1}\n{"input": ', ":2: not valid JSON"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(read, name, content, message):
    with pytest.raises(UserError, match=message):
        read(name, content)


def test_limits_on_size_and_count(read, monkeypatch):
    monkeypatch.setattr(case_reader, "MAX_CASES", 1)
    with pytest.raises(UserError, match="over the limit of 1 cases"):
        read("c.csv", CLEAN)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 5000)
    with pytest.raises(UserError, match="c.csv: the file is over the limit"):
        read("c.csv", CLEAN * 100)


def test_a_number_reaches_the_prompt_as_it_was_written(project):
    project.write(
        SUITE,
        """
        contract: {prompt: {user: "{{ q }} {{ r }}"}, output: {regex: .*}}
        model: a/b
        cases: [{id: 1.10, input: {q: 1.10, r: [007, 2.50]}, ungraded: true}]
    """,
    )
    suite = project.load()
    assert (suite.cases[0].id, suite.tested.messages(suite.cases[0])[0]["content"]) == ("1.10", '1.10 ["007", 2.50]')


def test_a_template_cannot_leave_its_sandbox(project):
    with pytest.raises(UserError, match="unsafe"):
        project.suite(contract=contract(prompt={"user": "{{ q.__class__.__mro__ }}"})).load()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "s.lock.json"
    path.write_text("old")
    with pytest.raises(UserError, match="No space left"), files.replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("s.lock.json", "old")]
