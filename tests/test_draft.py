"""`llmcontract draft`: from a log to a case file, through a spreadsheet, and back."""

import csv
import io
import json

import openpyxl
import pytest
from projects import SUITE, contract

from pytest_llmcontract import UserError

SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": ["string", "null"]},
        "size": {"type": "number"},
        "box": {"type": "object", "properties": {"open": {"type": "boolean"}, "items": {"type": "array"}}},
    },
}
ECHO = """
import json
def reply(request):
    text = request.input["q"]
    if text == "break":
        return "no JSON"
    size = 2**63 + 1 if text == "true" else -len(str(text)) / 2
    box = {"open": True, "items": [text]}
    return json.dumps({"text": text if isinstance(text, str) else None, "size": size, "box": box})
"""
BILLS = """
from pydantic import BaseModel
class Bill(BaseModel):
    total: int
    currency: str = "EUR"
    po: str | None = None
def old(request): return '{"total": 1}'
def new(request): return '{"total": 1, "currency": "USD", "po": "7"}'
"""
AWKWARD = [
    "=SUM(A1)",
    "+1",
    "-x",
    "@a",
    "'=b",
    "'tis",
    "02134",
    "1/2",
    "3 May",
    "1e5",
    "true",
    "null",
    "#N/A",
    " padded ",
]
AWKWARD += [
    "two\nlines",
    "a\r\nb",
    "tab\there",
    "json:1",
    "a;=1+1",
    'say "hi"',
    "_x000D_",
    "\x1b[0m",
    "größe €",
    "=" + "9" * 80,
]
AWKWARD += ['{"$any": [1]}', {"cart": [1]}, 7]
INPUTS = [*AWKWARD, *(f"request {n}" for n in range(200 - len(AWKWARD)))]


def drafted(project, out, log=None, *arguments, name="log.jsonl", cases=None):
    project.write("echo.py", ECHO)
    rows = [{"ts": n, "user": "ana@example.com", "q": each} for n, each in enumerate(INPUTS)]
    project.write(name, log or "".join(json.dumps(row) + "\n" for row in rows))
    gates = {"g": {"metric": "accuracy", "min": 0.9}}
    project.suite(cases or [out], contract=contract(SCHEMA), model="python:echo.py:reply", gates=gates)
    return project.cli("draft", SUITE, name, "--out", out, *arguments)


def cells(path):
    if path.suffix == ".xlsx":
        return [["" if cell is None else cell for cell in row] for row in openpyxl.load_workbook(path).active.values]
    return list(csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


def save(path, rows):
    """As Excel would: text stays text in a sheet, and a CSV file is Windows-1252 with semicolons."""
    if path.suffix == ".csv":
        with path.open("w", encoding="cp1252", newline="") as file:
            csv.writer(file, delimiter=";").writerows(rows)
        return
    book = openpyxl.Workbook()
    for y, row in enumerate(rows, 1):
        for x, value in enumerate(row, 1):
            cell = book.active.cell(y, x, value if value != "" else None)
            cell.data_type = "s" if value and isinstance(value, str) else cell.data_type
    book.save(path)


@pytest.mark.parametrize("saved", ["xlsx", "csv"])
@pytest.mark.parametrize("written", ["xlsx", "csv"])
def test_an_edited_draft_reads_back_unchanged(project, written, saved):
    assert drafted(project, f"draft.{written}") == 0
    header, *rows = cells(project.path / f"draft.{written}")
    assert header == ["id", "q", "expect.text", "expect.size", "expect.box.open", "expect.box.items", "reviewed"]
    for row in rows[:150]:
        row[-1] = "TRUE"
    rows[100][2] = "corrected"
    rows[160][3] = "half an edit"
    save(project.path / f"cases.{saved}", [header, *rows])
    project.write(SUITE, (project.path / SUITE).read_text().replace(f"draft.{written}", f"cases.{saved}"))
    run = project.run().assert_green()
    assert [row["input"]["q"] for row in run.rows] == INPUTS
    assert run.outcomes == ["correct"] * 100 + ["wrong"] + ["correct"] * 49 + ["ungraded"] * 50
    assert all(row["expect"] == row["value"] for row in run.rows[:100])
    assert run.gate()["n"] == 150 and "50 drafted cases of 200 not graded" in run.text


@pytest.mark.parametrize("out", ["d.xlsx", "d.csv", "d.jsonl"])
@pytest.mark.parametrize(
    "output",
    [{"pydantic": "app.py:Bill"}, {"schema": {"properties": dict.fromkeys(["total", "po", "currency"], True)}}],
)
def test_a_field_that_the_model_left_out_is_still_graded(project, out, output):
    project.write("app.py", BILLS)
    project.write("log.jsonl", '{"q": "a"}')
    project.suite([out], contract=contract() | {"output": output}, model="python:app.py:old")
    assert project.cli("draft", SUITE, "log.jsonl", "--out", out) == 0
    if out.endswith("jsonl"):
        project.write(out, (project.path / out).read_text().replace('"reviewed": false', '"reviewed": true'))
    else:
        header, row = cells(project.path / out)
        save(project.path / out, [header, [*row[:-1], "true"]])
    project.run().assert_green()
    assert len(project.run("--llm-model=python:app.py:new").assert_red().rows[0]["mismatches"]) == 2


def test_no_cell_is_a_formula_or_would_become_a_number(project):
    assert drafted(project, "draft.xlsx") == drafted(project, "draft.csv") == 0
    sheet = openpyxl.load_workbook(project.path / "draft.xlsx").active
    assert (sheet["C2"].value, sheet["C2"].data_type, sheet["C2"].number_format) == ("=SUM(A1)", "s", "@")
    assert not any(cell.data_type in "fe" for row in sheet for cell in row)
    texts = [row[2] for row in cells(project.path / "draft.csv")[1:]]
    assert texts[:11] == ["'=SUM(A1)", "'+1", "'-x", "'@a", "''=b", "'tis", "'02134", "'1/2", "'3 May", "'1e5", "'true"]
    assert not any(text[0] in "=+-@\t\r" for text in texts)


@pytest.mark.parametrize("out", ["d.jsonl", "d.json", "d.yaml", "d.tsv", "d.xlsx"])
def test_an_unreviewed_draft_never_counts_as_right(project, out, capsys):
    assert drafted(project, out, '"a"\n"break"\n"a"\n""\n{"q": "b", "email": "x"}\n') == 0
    said = capsys.readouterr().out
    assert "wrote 3 cases" in said and "1 input: repeated" in said and "not given: email" in said
    assert "1 input: blank" in said
    run = project.run().assert_red("nothing to count")
    assert (run.outcomes, run.rows[0]["tags"]) == (["unparseable", "ungraded", "ungraded"], {"draft": ["unparseable"]})


@pytest.mark.parametrize(
    ("name", "log", "arguments"),
    [
        ("log.csv", "Export\n\nTime;ID;Q;Answer;tag.lang\n1;k;hello;x;en\n2;j;old;y;en\n", []),
        ("log.yaml", "- {id: k, input: {q: hello}, expect: {size: 1}, tags: {lang: en}}\n- {input: {q: old}}", []),
        (
            "log.jsonl",
            '{"id": "k", "body": {"text": "hello"}, "q": "no", "l": "en"}',
            ["--column=body.text=q", "--column=l=tag.lang"],
        ),
    ],
)
def test_it_reads_case_files_and_logs_and_skips_what_the_suite_has(project, name, log, arguments):
    assert (
        drafted(project, "d.jsonl", log, *arguments, name=name, cases=[{"input": {"q": "old"}, "ungraded": True}]) == 0
    )
    row = json.loads((project.path / "d.jsonl").read_text())
    assert (row["id"], row["input"], row["expect"]["text"], row["tags"]) == (
        "k",
        {"q": "hello"},
        "hello",
        {"lang": "en"},
    )


@pytest.mark.parametrize(
    ("out", "log", "arguments", "cause"),
    [
        ("log.jsonl", None, [], "already exists"),
        ("d.docx", None, [], "must end in one of"),
        ("d.csv", '{"q": "a"}\n{"text": "b"}', [], "log.jsonl:2: this record has no q, only: text"),
        ("d.csv", None, ["--model", "python:echo.py:gone"], "the model gave no answer"),
        ("d.xlsx", json.dumps({"q": "x" * 40_000}), [], "more text than an xlsx cell holds"),
    ],
    ids=range(5),
)
def test_a_refusal_writes_nothing(project, capsys, out, log, arguments, cause):
    assert drafted(project, out, log, *arguments) == 1
    assert cause in capsys.readouterr().err and not list(project.path.glob("*d.*[vx]*"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("q,expect.size,reviewed\na,1,maybe", "should be yes or no"),
        ("q,expect.size,reviewd\na,1,", 'Did you mean "reviewed"'),
        ("q,expect.size,reviewed,must_pass\na,1,,true", "would check nothing until reviewed is true"),
        ("q,expect.size,reviewed\na,,true", "neither expect nor"),
    ],
)
def test_a_slip_in_the_review_is_named(project, text, cause):
    project.write("d.csv", text)
    with pytest.raises(UserError, match=cause):
        project.suite(["d.csv"], contract=contract(SCHEMA)).load()


def test_marks_and_the_column_mean_nothing_outside_a_draft(project):
    project.write("d.csv", "q,reviewed,review,expect.text\n'=a,no,good,json:1")
    (only,) = (
        project.suite(["d.csv"], contract=contract(SCHEMA, prompt={"user": "{{ q }} {{ reviewed }}"})).load().cases
    )
    assert (only.input, only.expect) == ({"q": "'=a", "reviewed": "no", "review": "good"}, {"text": "json:1"})
