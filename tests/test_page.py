"""report.html in a browser, opened from a file."""

import json

import pytest
from projects import SUITE, case, closed, contract, numbered, replies

LONG = "account_locked_after_too_many_"
CLASSES = ["billing", f"{LONG}wrong_passwords", f"{LONG}wrong_codes"]
TICKET = contract(closed(team={"enum": CLASSES}, name={"type": "string"}))
NO_WORSE = {"metric": "accuracy", "versus": "baseline", "min": 0}
TEXT = contract(closed(a={"type": "string"}))


def answer(number, **changes):
    return {"team": CLASSES[number % 3], "name": "Ana Ruiz"} | changes


@pytest.fixture
def tickets(project):
    """The baseline misses c0. Today c1 and c4 get a wrong team, c5 a wrong name, and c7 is no JSON."""
    cases = [
        case(f"c{n}", answer(n), tags={"lang": "de" if n % 3 == 1 else "fr" if n == 5 else "en"}) for n in range(120)
    ]
    cases += [case("old-bug", answer(0), must_pass=True), case("unclear", answer(0), exclude="two teams fit")]
    gates = {"valid": {"metric": "validity", "min": 0.9}, "no-worse": NO_WORSE}
    gates["by-lang"] = {"metric": "accuracy", "each": "lang", "min": 0.95}
    right = {f"c{n}": answer(n) for n in range(120)} | {"old-bug": answer(0), "unclear": answer(1)}
    keys = {"contract": TICKET, "arms": ["constrained", "free"], "gates": gates}
    project.suite(cases, right | {"c0": answer(1)}, **keys).run("--llm-update-baseline")
    today = {"c1": answer(2), "c4": answer(2), "c5": answer(5, name="Ana  Ruiz"), "c7": 'say "hi" in C:\\temp'}
    today |= {"old-bug": answer(1), "c9/free": answer(1)}
    project.suite(cases, right | today, **keys, decoding={"seed": 1}).run().assert_red()
    return project


def listed(page):
    return page.locator(".case > summary > code").all_inner_texts()


def part(page, title):
    return page.locator(f"section:has(> h2:text('{title}'))")


def follow(where, name):
    where.get_by_role("link", name=name, exact=True).first.click()
    return listed(where.page)


def opened(page, name):
    page.get_by_label("arm").is_visible() and page.get_by_label("arm").select_option("@all")
    page.get_by_label("search").fill(name)
    row = page.locator(".case", has=page.locator(f"summary > code:text-is('{name}')"))
    row.locator("> summary").click()
    row.locator(".rerun").wait_for()
    return row


def marks(where):
    return [where.locator(tag).all_text_contents() for tag in ("del", "ins")]


def test_every_figure_leads_to_its_cases(tickets, open_report):
    page = open_report()
    assert page.locator(".gate strong").all_inner_texts() == ["no-worse", "by-lang", "valid"]
    paired, sliced, valid = page.locator(".gate").all()
    assert follow(paired, "4 cases lost") == ["c1", "c4", "c5", "c7"]
    assert follow(paired, "1 case gained") == ["c0"]
    assert follow(valid, "1 case against it") == ["c7"]
    french, german, _ = sliced.locator(".with-interval").all()
    assert (follow(french, "1 case against it"), follow(german, "3 cases against it")) == (["c5"], ["c1", "c4", "c7"])
    assert follow(part(page, "Outcomes"), "3 wrong") == ["c1", "c4", "c5"]
    page.locator(".bar .unparseable").first.click()
    assert listed(page) == ["c7"]
    assert follow(part(page, "Accuracy by slice"), "3 missed") == ["c1", "c4", "c7"]
    assert follow(part(page, "Accuracy by slice"), "40")[:4] == ["c1", "c4", "c7", "c10"]
    assert follow(part(page, "Accuracy by field").locator("tr", has_text="/name"), "2 missed") == ["c5", "c7"]
    assert follow(page.locator(".confusion"), f'expected "{CLASSES[1]}", got "{CLASSES[2]}": 2') == ["c1", "c4"]
    part(page, "Outcomes").locator("tr", has_text="validity").get_by_role("link").first.click()
    assert listed(page) == ["c7"] and "outputs that count against validity" in page.get_by_role("status").inner_text()


def test_tables_are_worst_first_with_the_baseline_beside_them_and_errors_dark(tickets, open_report):
    page = open_report()
    slices = part(page, "Accuracy by slice")
    assert slices.locator("th").all_inner_texts() == ["", "constrained", "baseline", "free"]
    assert slices.locator("td:first-child").all_inner_texts() == ["lang = fr", "lang = de", "lang = en"]
    assert [text.split()[0] for text in slices.locator("tr", has_text="= de").locator("td + td").all_inner_texts()] == [
        *("92.5%", "100.0%", "92.5%")
    ]
    assert part(page, "Accuracy by field").locator("td:first-child").all_inner_texts() == ["/team", "/name"]
    assert follow(part(page, "Accuracy by slice").locator("tr", has_text="= en").locator("td").nth(2), "1 missed") == [
        "c0"
    ]
    assert CLASSES[1] in page.locator(".confusion td").first.inner_text()
    shades = [
        page.locator(f".confusion {cell}").first.evaluate("cell => getComputedStyle(cell).backgroundColor")
        for cell in (".right", ".dark")
    ]
    assert shades[0] == "rgba(0, 0, 0, 0)" != shades[1] and page.locator(".confusion .dark").first.inner_text() == "2"


def test_counts_agree_with_the_figures(tickets, open_report):
    page = open_report()
    status = page.get_by_role("status")
    page.get_by_label("outcome").select_option("wrong")
    assert listed(page) == ["c1", "c4", "c5", "old-bug", "unclear"]
    assert "5 of 122 cases (counted: 3, regression case: 1, excluded: 1)" in status.inner_text()
    assert page.locator(".case .kind").all_inner_texts() == ["regression case", "excluded"]
    for kind, names in (("regression case", ["old-bug"]), ("excluded", ["unclear"]), ("counted", ["c1", "c4", "c5"])):
        page.get_by_label("kind of case").select_option(label=kind)
        assert listed(page) == names
    for arm, names in (("every arm of this run", ["c1", "c4", "c5", "c9"]), ("baseline", ["c0"])):
        page.get_by_label("arm").select_option(label=arm)
        assert listed(page) == names


def test_with_samples_a_figure_and_its_list_count_the_same_outputs(project, open_report):
    answers = replies(10) | {"c1": [{"a": 1}, {"a": 0}, {"a": 0}], "c2": [{"a": 0}, {"a": 2}, {"a": 2}]}
    project.suite(answers=answers, decoding={"samples": 3, "temperature": 1}, gates={"g": {"metric": "accuracy"}}).run()
    page = open_report()
    for title, name in (("Outcomes", "3 wrong"), ("Accuracy by field", "3 missed")):
        assert follow(part(page, title), name) == ["c1", "c2"]
        assert page.get_by_role("status").inner_text().startswith("2 of 10 cases, 3 outputs")


def test_the_address_holds_the_view(tickets, open_report):
    page = open_report()
    link = part(page, "Accuracy by slice").get_by_role("link", name="40", exact=True).first
    link.click()
    page.get_by_label("search").press_sequentially("c11")
    page.locator(".case > summary").nth(1).click()
    page.wait_for_url("**case=c115")
    address = page.url
    for arrive in (page.reload, lambda: (page.goto("about:blank"), page.goto(address))):
        arrive()
        assert listed(page) == ["c112", "c115", "c118"] and page.get_by_label("search").input_value() == "c11"
        assert page.locator(".case[open] > summary > code").all_inner_texts() == ["c115"]
    assert page.locator(".case[open] > summary").evaluate("row => row.getBoundingClientRect().top < innerHeight")
    page.go_back(), page.go_back()
    assert page.url == address
    page.go_back()
    assert (len(listed(page)), page.locator(".case[open]").count()) == (3, 0)
    page.go_back()
    assert len(listed(page)) == 40
    page.go_back()
    assert len(listed(page)) == 50 and "122 of 122" in page.get_by_role("status").inner_text()


def test_a_link_to_a_late_case_opens_it_and_one_to_nothing_says_so(tickets, open_report):
    page = open_report()
    file = page.url
    page.goto(f"{file}#case=c119")
    assert (
        page.locator(".case[open] > summary > code").inner_text() == "c119" and page.get_by_text("Page 3 of 3").count()
    )
    page.goto(f"{file}#of=constructor")
    assert listed(page) == [] and "this report does not have" in page.get_by_role("status").inner_text()
    page.goto(f"{file}#suite=gone.suite.yaml&outcome=wrong")
    assert page.get_by_text("gone.suite.yaml, which is not in this report").is_visible()


def test_changing_theme_or_suite_keeps_the_place(tickets, open_report):
    tickets.write("t.suite.yaml", (tickets.path / SUITE).read_text())
    tickets.run()
    page = open_report()
    follow(part(page, "Outcomes"), "3 wrong")
    page.locator(".case > summary").first.click()
    page.get_by_text("Prompt", exact=True).first.click()
    place = "[scrollY, location.hash, document.querySelector('h2').textContent]"
    before = page.evaluate(place)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(place) == before and page.locator(".case details[open]").count() == 1 and before[0] > 500
    page.locator("nav a", has_text="t.suite.yaml").click()
    assert page.evaluate(place) == [0, "#suite=t.suite.yaml", "t.suite.yaml"]
    page.locator("nav a", has_text="s.suite.yaml").click()
    assert page.evaluate(place) == before and listed(page) == ["c1", "c4", "c5"]
    assert page.locator(".case details[open]").count() == 1


def test_a_doubled_space_is_marked_and_the_baseline_is_beside_today(tickets, open_report):
    row = opened(open_report(), "c5")
    assert marks(row.locator(".mismatches").first) == [[], [" "]]
    assert row.locator("ins .sign").first.evaluate("sign => getComputedStyle(sign, '::before').content") == '"·"'
    before, today = row.locator(".output").all()[:2]
    assert before.locator("h3").inner_text().startswith("baseline") and marks(today.locator("pre"))[1] == [" "]
    assert before.bounding_box()["y"] == today.bounding_box()["y"]


@pytest.mark.parametrize(
    ("wanted", "got", "expected"),
    [
        ("word " * 200 + "Monday", "word " * 200 + "Sunday", [["Monday"], ["Sunday"]]),
        ("a b", "a\u00a0b", [[" "], ["\u00a0"]]),
        ("one two three four", "zero two three five", [["one", "four"], ["zero", "five"]]),
    ],
    ids=["near the end", "no-break space", "two places"],
)
def test_the_difference_is_marked(project, open_report, wanted, got, expected):
    run = project.suite([case("c", {"a": wanted})], {"c": {"a": got}}, contract=TEXT).run()
    assert marks(opened(open_report(), "c").locator(".mismatches")) == expected
    assert run.rows[0]["mismatches"][0]["expected"] != run.rows[0]["mismatches"][0]["actual"]


@pytest.mark.parametrize("source", ["template", "function"])
def test_a_prompt_edit_is_shown(project, open_report, source):
    def run(word, *arguments):
        rules = f"Be {word}.\nAnswer in JSON."
        project.write(f"{word}.py", f"def build(case):\n    return {rules!r} + ' Private: ' + case['q']")
        prompt = {"system": rules, "user": "{{ q }}"} if source == "template" else {"code": f"{word}.py:build"}
        cases = [case(f"c{n}", {"a": n}) | {"input": {"q": f"Secret\nfile secret{n}"}} for n in range(10)]
        project.suite(cases, contract=contract(prompt=prompt), gates={"g": NO_WORSE}).run(*arguments)

    run("brief", "--llm-update-baseline")
    baseline = project.path / "s.baseline.jsonl"
    assert "secret" not in baseline.read_text().lower()
    run("thorough")
    assert marks(part(open_report(), "Changed since")) == [["brief"], ["thorough"]]
    header, *rows = baseline.read_text().splitlines()
    baseline.write_text("\n".join([json.dumps(json.loads(header) | {"prompts": {}}), *rows]))
    run("thorough")
    assert "This baseline does not hold the old one" in part(open_report(), "Changed since").inner_text()


def test_a_changed_setting_is_named(tickets, open_report):
    assert part(open_report(), "Changed since").locator("td").all_inner_texts() == ["decoding: seed", "0", "1"]


def test_search_finds_text_as_it_reads_and_as_it_is_spelt(project, open_report):
    cases = numbered(4)
    cases[0]["input"]["q"] = 'He said "stop"\nat C:\\temp'
    answers = replies(4) | {"c1": "RAISE", "c2": {"a": 'a "quoted" größe'}}
    project.suite(cases, answers).run()
    page = open_report()
    queries = {'said "stop" at': "c0", "c:\\temp": "c0", "back end broke": "c1", "  c3\u00a0": "c3"}
    for query, name in (queries | {'"quoted" GRÖßE': "c2", '\\"quoted\\"': "c2"}).items():
        page.get_by_label("search").fill(query)
        assert listed(page) == [name], query


def test_the_tag_filter_has_every_value(project, open_report):
    cases = [case(f"c{n}", {"a": n}, tags={"user": f"u{n}"}) for n in range(600)]
    project.suite(cases, replies(600)).run()
    page = open_report()
    page.get_by_label("tag", exact=True).select_option("user")
    page.get_by_label("value of the tag").select_option("u599")
    assert listed(page) == ["c599"] and "Left out for having over 200 values: user" in page.inner_text("main")


def test_many_classes_get_a_list_of_the_commonest_mistakes(project, open_report):
    cases = [case(f"c{n}", {"a": n % 30}) for n in range(90)]
    project.suite(cases, {f"c{n}": {"a": 4 if n in (3, 33, 5) else n % 30} for n in range(90)}).run()
    confused = part(open_report(), "What was confused")
    assert confused.locator("td").all_inner_texts() == ["3", "4", "2", "5", "4", "1"]
    assert follow(confused, "2") == ["c3", "c33"]


def test_on_a_phone_nothing_breaks_or_is_lost(tickets, open_report):
    page = open_report()
    page.set_viewport_size({"width": 390, "height": 800})
    opened(page, "c1")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(".confusion a, .accuracy a").evaluate_all("all => all.every((a) => a.offsetHeight < 30)")
    assert (
        part(page, "Accuracy by slice").get_by_text("baseline").evaluate("th => th.getBoundingClientRect().right < 390")
    )
    assert page.locator(".slices .with-interval", has_text="lang = de").is_visible()
    names = page.locator(".confusion").first.locator("td .class")
    assert {text.strip('"') for text in names.all_inner_texts()} == set(CLASSES)
    assert all(name.evaluate("cell => cell.scrollWidth <= cell.clientWidth") for name in names.all())


def test_focus_follows_a_link_and_comes_back(tickets, open_report):
    page = open_report()
    focused = "document.activeElement.textContent"
    page.keyboard.press("Tab")
    assert page.evaluate(focused) == "4 cases lost"
    page.keyboard.press("Enter")
    assert page.evaluate(focused) == "Cases"
    page.go_back()
    assert page.evaluate(focused) == "4 cases lost"
    page.get_by_text("Open this case").press("Enter")
    assert page.evaluate(focused).startswith("old-bug")


def test_run_it_alone_names_the_arm_that_missed(tickets, open_report):
    page = open_report()
    assert opened(page, "c9").locator(".rerun pre").all_inner_texts() == [
        f"pytest --llm-contract {SUITE}'::case[c9-free]' --llm-out=llm-results/rerun"
    ]
    assert "case[c0-constrained]" in opened(page, "c0").locator(".rerun pre").inner_text()


def test_a_suite_that_did_not_load_is_the_loudest_thing(project, open_report):
    project.suite().write("bad.suite.yaml", "contract: [")
    project.run("--continue-on-collection-errors").assert_red()
    page = open_report()
    first = page.locator("section").first
    assert "bad.suite.yaml did not load: bad.suite.yaml:" in first.inner_text()
    assert first.evaluate("box => getComputedStyle(box).backgroundColor") == "rgb(179, 38, 30)"
    assert page.locator("h1 .fail").inner_text() == "incomplete"


@pytest.mark.parametrize("model", ["python:model.py:reply", "missing.gguf"])
def test_one_fault_of_a_whole_model_is_listed_once(project, open_report, model):
    gates = {name: {"metric": name, "min": 1} for name in ("accuracy", "validity")}
    run = project.suite(answers={f"c{n}": "RAISE" for n in range(10)}, model=model, gates=gates).run().assert_red()
    fault, page = run.rows[0]["reason"], open_report()
    assert page.text_content("main").count(fault) == 1
    assert len(follow(page.locator(".alarm"), "10 outputs of constrained")) == 10
    assert run.text.partition("= llm-contract =")[2].partition("report:")[0].count(fault) == 1
    assert (project.path / "llm-results" / "summary.md").read_text().count(fault) == 1


def test_thinking_and_the_trace_are_shown(project, open_report):
    steps = [{"token": "{", "before": [["{", 0.9]], "after": [["{", 1]]}]
    steps += [{"token": '"a', "wanted": " <b>", "before": [[" <b>", 0.75]], "after": [['"a', 1]]}]
    trace = {"steps": steps, "first_override": 1}
    reply = f"Generation('{{\"a\": 0}}', thinking='Zero, <i>surely', trace={trace!r})"
    project.suite(numbered(1)).write(
        "model.py", f"from pytest_llmcontract import Generation\nreply = lambda _: {reply}"
    )
    project.run("--llm-trace")
    row = opened(open_report(), "c0")
    row.get_by_text("Thinking").click()
    row.locator("pre:text-is('Zero, <i>surely')").wait_for()
    row.get_by_text("Trace: first override at token 2").click()
    row.locator(".overridden").wait_for()
    assert row.locator(".overridden td").all_inner_texts() == ['"\\"a"', '" <b>" 75.0%', '"\\"a" 100.0%']


def test_a_scorers_miss_has_its_difference_marked_too(project, open_report):
    project.write("score.py", "def same(*arguments, **_):\n    return False")
    own = TEXT | {"score": "score.py:same"}
    project.suite([case("c", {"a": "x y"})], {"c": {"a": "x  y"}}, contract=own).run()
    assert marks(opened(open_report(), "c").locator(".mismatches")) == [[], [" "]]


def test_a_link_to_a_case_finds_its_suite_and_a_partial_run_says_so(project, open_report):
    project.suite([case("only-here", {"a": 1}), *numbered(3)], replies(3) | {"only-here": {"a": 1}})
    project.write(
        "a.suite.yaml", {"contract": contract(), "model": "python:model.py:reply", "cases": [case("c0", {"a": 9})]}
    )
    project.run("-k", "only-here or c0")
    page = open_report()
    page.goto(f"{page.url}#case=only-here")
    assert page.locator(".case[open] > summary > code").inner_text() == "only-here"
    assert "Only 2 of the suite's 4 cases ran" in part(page, "Outcomes").inner_text()


def test_a_report_with_no_suite_takes_a_link(project, open_report):
    project.write("bad.suite.yaml", "contract: [")
    project.run().assert_red()
    page = open_report()
    page.goto(f"{page.url}#case=c0")
    assert page.locator(".alarm").is_visible()
