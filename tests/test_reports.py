"""Reports, and that other people's text stays text in each of them."""

import io
import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from projects import case, closed, contract, numbered, replies
from test_compare import MODELS
from test_probabilities import GATES, ROWS, sure_suite

from pytest_llmcontract.support import progress

HOSTILE = '</script><img src=x onerror="document.title=1"> a|b \\| `c` @octocat [x](y) '
HOSTILE += "\x1b[31m\x00\n::error::boom ##[error]x \ud800"
NAME = "<img src=x onerror=alert(1)>|`@octocat"


@pytest.fixture
def hostile(project, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.write("step.md", "earlier step\n")))
    text = HOSTILE[:-1]
    cases = [case(f"c{n}", {"a": NAME if n % 2 else "x"}, tags={NAME: NAME}) for n in range(4)]
    cases += [case(NAME, {"a": text}, must_pass=True) | {"input": {"q": text}}, case("odd", {"a": "x"}, exclude=text)]
    answers = {"c0": {"a": HOSTILE}, "c1": HOSTILE, "c2": {"a": "x"}, "c3": {"a": NAME}, NAME: HOSTILE, "odd": HOSTILE}
    gates = {NAME: {"metric": "accuracy", "min": 1, "each": NAME}}
    project.suite(cases, answers, contract=contract(closed(a={"type": "string"})), arms={NAME: {}}, gates=gates)
    return project.run("--junitxml=junit.xml", "-ra", "--color=no", apart=True).assert_red("onerror")


def test_the_terminal_gets_no_escape_codes_or_ci_commands(hostile):
    assert not re.search(r"[\x00\x1b]|^\s*::|##\[", hostile.text, re.MULTILINE)
    assert hostile.rows[1]["text"] == HOSTILE


def test_markdown_holds_it_in_code_spans(project, hostile):
    text = (project.path / "llm-results" / "summary.md").read_text()
    assert (project.path / "step.md").read_text() == f"earlier step\n\n{text}"
    html = MarkdownIt("commonmark").enable("table").render(text)
    assert "@octocat" in html and not re.search("<img|<a |octocat|onerror", re.sub("<code>.*?</code>", "", html))
    assert re.findall("<th>(.*)</th>", html)[:3] == ["Gate", "Verdict", "Figures"]
    assert html.partition("</table>")[0].count("<td>") == 3 and "needs &gt;= 100.0%</code></td>" in html


def test_junit_parses_and_each_gate_has_its_figures(project, hostile):
    gate = next(
        each for each in ElementTree.parse(project.path / "junit.xml").iter("testcase") if "gate[" in each.get("name")
    )
    figures = {each.get("name"): each.get("value") for each in gate.iter("property")}
    assert (figures["verdict"], figures["value"], figures["n"]) == ("fail", "0.5", "4")


def test_the_page_shows_it_as_text(hostile, open_report):
    page = open_report()
    page.wait_for_selector(".gate .interval")
    for summary in page.locator(".case > summary").all():
        summary.click()
    page.locator(".case", has=page.locator("summary > code", has_text="onerror")).get_by_text(
        "Prompt", exact=True
    ).click()
    page.wait_for_selector("pre:has-text('</script><img src=x')")
    assert (page.locator("img").count(), page.title()) == (0, "LLM contract: fail")


def test_progress_is_rare_and_plain_in_a_log(monkeypatch):
    log, clock = io.StringIO(), iter(range(100))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    with progress.Progress(log).task("decoding", "output") as update:
        for done in range(1, 71):
            update(done, 100)
    monkeypatch.undo()
    assert [line.split()[2:4] for line in log.getvalue().strip().split("\n")] == [
        ["30/100", "[00:30<01:10,"],
        ["60/100", "[01:00<00:40,"],
    ]


def test_big_integers_are_exact_from_the_file_to_the_page(project, open_report):
    project.write("c.csv", f"id,q,expect.a\nc,x,{2**53 + 1}")
    run = project.suite(["c.csv"], {"c": {"a": 2**63 + 1}}, gates={"g": {"metric": "accuracy"}}).run()
    assert (run.rows[0]["expect"], run.rows[0]["value"]) == ({"a": 2**53 + 1}, {"a": 2**63 + 1})
    page = open_report()
    page.locator(".case > summary").click()
    page.wait_for_selector(".case td")
    assert page.locator(".case td").all_inner_texts() == ["/a", str(2**53 + 1), str(2**63 + 1)]


def test_the_page_says_which_tool_was_taken_and_which_argument_was_wrong(project, open_report):
    room = {"type": "object", "properties": {"<i>room": {"type": "string"}}}
    own = {
        "prompt": {"user": "{{ q }}"},
        "output": {"tools": [{"name": "dim", "parameters": room}, {"name": "<b>lock"}]},
    }
    expect = [{"name": "dim", "arguments": {"<i>room": "hall"}}]
    said = {"a": [{"name": "<b>lock", "arguments": {}}], "b": [{"name": "dim", "arguments": {"<i>room": "den"}}]}
    project.suite(
        [case(name, expect) for name in said], {name: json.dumps(each) for name, each in said.items()}, contract=own
    ).run()
    page = open_report()
    rows = page.locator("section", has_text="Which tool was called").locator("tr").all_inner_texts()
    assert [row.split("\t") for row in rows if "dim" in row] == [
        ["dim", "<b>lock", "1"],
        ["dim", "the same", "1"],
        ["dim", "<i>room", "1 of 1"],
    ]
    for row, name in (("<b>lock", "a"), ("<i>room", "b")):
        page.locator(".listing tr", has_text=row).get_by_role("link").click()
        assert page.locator(".case > summary > code").all_inner_texts() == [name]


def test_the_page_plots_risk_against_coverage(project, open_report):
    sure_suite(project, ROWS, 0.6, gates=GATES).run().assert_green()
    page = open_report()
    page.locator(".chart").scroll_into_view_if_needed()
    page.wait_for_selector("section:has(h2:text('Risk against coverage')) svg text:text('below: 0.6')")
    curve = page.evaluate("run.suites[0].arms[0].risk.points")
    assert curve == [[0.61, 0.2, 0], [0.6, 0.4, 0], [0.31, 0.6, 1 / 3], [0, 0.8, 0.5]]
    page.locator(".case > summary", has=page.locator("code", has_text="c2")).click()
    page.wait_for_selector("text=/intent 0.59; under the threshold, and wrong without it")


def test_the_comparison_shows_names_as_text_and_leads_to_each_report(project, open_report):
    project.write("m.py", MODELS)
    project.suite(numbered(100), gates={"g": {"metric": "accuracy", "min": 0.9}})
    assert project.cli("compare", "s.suite.yaml", "python:m.py:poor", f"python:{NAME}", "python:m.py:good") == 0
    text = (project.path / "llm-results" / "compare.md").read_text()
    html = MarkdownIt("commonmark").enable("table").render(text)
    assert "@octocat" in html and not re.search("<img|octocat|onerror", re.sub("<code>.*?</code>", "", html))
    page = open_report("compare.html")
    page.wait_for_selector(".chart svg text:text('Cost of 1,000 outputs')")
    assert page.locator("img").count() == 0 and "Recommended: python:m.py:good" in page.locator("h2").first.inner_text()
    page.get_by_role("link", name="python:m.py:poor").click()
    page.wait_for_selector("h1 .fail")


def test_the_terminal_leads_with_the_verdict_and_the_gates_and_keeps_the_rest_for_v(project):
    gates = {"fine": {"metric": "accuracy", "versus": "baseline", "min": -0.5}, "red": {"metric": "accuracy", "min": 1}}
    project.suite(gates=gates).run("--llm-update-baseline")
    project.suite(answers=replies(10, wrong=[1]), gates=gates)

    def closing_lines(*arguments):
        text = project.run(*arguments).text.partition("= llm-contract =")[2].partition("report:")[0]
        return [line.split()[0] for line in text.splitlines()[1:] if line]

    plain = ["verdict:", "s.suite.yaml", "gate[red]", "gate[fine]", "lost"]
    assert closing_lines() == plain
    assert closing_lines("-v") == [*plain, "With", "constrained", "validity", "accuracy"]


@pytest.mark.parametrize(
    ("gate", "named"),
    [
        ({"metric": "accuracy", "min": 0.1, "max": 0.2}, ["c2", "c3"]),
        ({"metric": "accuracy", "min": 0.8, "max": 0.9}, ["c0", "c1"]),
        ({"metric": "mean_tokens", "max": 1}, ["c3", "c2"]),
        ({"metric": "mean_tokens", "min": 2}, ["c0", "c1"]),
        ({"metric": "accuracy", "versus": "free", "min": 0, "confidence": 0.95}, []),
    ],
    ids=str,
)
def test_a_red_gate_names_only_the_cases_that_count_against_it(project, gate, named):
    project.suite(numbered(4), arms=["constrained", "free"], gates={"g": gate, "all": {"metric": "accuracy"}})
    reply = "Generation('{\"a\": %d}' % max(2, int(request.case_id[1])), tokens=int(request.case_id[1]))"
    project.write("model.py", f"from pytest_llmcontract import Generation\nreply = lambda request: {reply}")
    assert re.findall(r"(?m)^  (c\d)  ", project.run("-rN").assert_red().text) == named


def test_a_gate_on_one_field_lists_only_that_field(project):
    own, gates = (
        contract(closed(a={}, b={})),
        {"g": {"metric": "accuracy", "at": "/b", "min": 1}, "all": {"metric": "accuracy"}},
    )
    run = project.suite([case("c", {"a": 1, "b": 1})], {"c": {"a": 0, "b": 0}}, contract=own, gates=gates).run()
    assert "c  /b  expected" in run.text and "c  /a  expected" not in run.text


def test_later_runs_show_why_the_baseline_was_replaced(project):
    project.suite(gates={"g": {"metric": "accuracy", "versus": "baseline", "min": 0}})
    project.run("--llm-update-baseline", "--llm-reason=cheaper, a little worse")
    assert "recorded with this reason: cheaper, a little worse" in project.run().assert_green().text
