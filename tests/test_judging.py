"""The outcome ladder, the comparison, and every kind of output."""

import json

import pytest
from projects import case, closed, contract, numbered

from pytest_llmcontract import Generation
from pytest_llmcontract.grading.grade import grade
from pytest_llmcontract.values import UserError


@pytest.fixture
def judged(project):
    def run(text, expect, schema=None, truncated=False, **keys):
        suite = project.suite([case("c", expect)], contract=contract(schema or {"description": "any"}, **keys)).load()
        text = text if isinstance(text, str) else json.dumps(text)
        return grade(suite.tested.contract, suite.cases[0], Generation(text, truncated), "arm", 0)

    return run


@pytest.mark.parametrize(
    ("text", "outcome", "recoverable"),
    [
        ('{"a": 18}', "correct", True),
        (' {"a": 18.0}\n', "correct", True),
        ('{"a": 19}', "wrong", False),
        ('{"a": "18"}', "invalid", True),
        ('{"a": true}', "invalid", False),
        ('{"a": 18, "b": 1}', "invalid", False),
        ('```json\n{"a": 18}\n```', "unparseable", True),
        ('Sure [see below]: {"a": "18"} Anything else?', "unparseable", True),
        ('{"a": NaN}', "unparseable", False),
        ('{"a": 1e999}', "unparseable", False),
        ('{"a": 1, "a": 18}', "unparseable", False),
        ("[" * 5000, "unparseable", False),
        ("", "unparseable", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_ladder(judged, text, outcome, recoverable):
    result = judged(text, {"a": 18}, closed(a={"type": "integer"}))
    assert (result.outcome, result.recoverable) == (outcome, recoverable)


def test_a_cut_reply_that_still_parses_is_truncated(judged):
    result = judged("40", 40, {"type": "integer"}, truncated=True)
    assert (result.outcome, result.recoverable) == ("truncated", False)


@pytest.mark.parametrize(
    ("expect", "actual", "rules", "pointers"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 1.0, "c": 2}, "d": 3}, {}, []),
        ({"a": 1}, {"a": True}, {}, ["/a"]),
        ({"a": False}, {"a": 0}, {}, ["/a"]),
        ({"a": None}, {}, {}, ["/a"]),
        ({"a": [1, 2]}, {"a": [1, 2, 3]}, {}, ["/a"]),
        ({"a": [1, 2]}, {"a": [2, 1]}, {}, ["/a/0", "/a/1"]),
        ({"a": [1, 2]}, {"a": [2, 1]}, {"/a": {"unordered": True}}, []),
        ({"a": [1, 1]}, {"a": [1, 2]}, {"/a": {"unordered": True}}, ["/a/1"]),
        ({"a": [{"$any": [1, 2]}, 1]}, {"a": [1, 2]}, {"/a": {"unordered": True}}, []),
        ({"a": [[1, 2]]}, {"a": [[2, 1]]}, {"/a": {"unordered": True}}, ["/a/0/0", "/a/0/1"]),
        ({"a": 0.3}, {"a": 0.4}, {"/a": {"tolerance": 0.1}}, []),
        ({"a": 0.3}, {"a": 0.41}, {"/a": {"tolerance": 0.1}}, ["/a"]),
        ({"a": [{"n": "Größe"}]}, {"a": [{"n": " GRÖSSE"}]}, {"/a/*/n": {"casefold": True, "strip": True}}, []),
        ({"a": "x", "b": "x"}, {"a": "X", "b": "X"}, {"/a": {"casefold": True}}, ["/b"]),
        ({"a": 1}, {"a": 1, "b": 2}, {"": {"exact": True}}, ["/b"]),
        ({"a": {"$absent": True}}, {"a": None}, {}, ["/a"]),
        ({"a": {"$any": [1, {"$absent": True}]}}, {}, {}, []),
        ({"$any": [{"a": 1, "b": 1}, {"a": 2, "b": 2}]}, {"a": 1, "b": 2}, {}, ["/b"]),
        ({"a": 2**53 + 1}, {"a": 2**53}, {}, ["/a"]),
        ({"a/b": 2**63}, {"a/b": 2**63 + 1}, {}, ["/a~1b"]),
    ],
)
def test_comparison(judged, expect, actual, rules, pointers):
    result = judged(actual, expect, compare=rules)
    assert [mismatch.pointer for mismatch in result.mismatches] == pointers
    assert result.correct == (not pointers)


@pytest.mark.parametrize("expect", [{}, {"a": {}}, {"$any": [{"a": 1}, {}]}])
def test_an_expectation_that_everything_matches_is_refused(judged, expect):
    with pytest.raises(UserError, match="every output would match"):
        judged("{}", expect)


@pytest.mark.parametrize(
    ("field", "value", "valid"),
    [
        ({"format": "date-time"}, "banana", False),
        ({"format": "date-time"}, "2031-03-04T10:00:00Z", True),
        ({"format": "email"}, "@", False),
        ({"format": "iri"}, "not an iri", False),
        ({"multipleOf": 0.01}, 19.99, True),
        ({"multipleOf": 0.01}, 19.999, False),
        ({"pattern": r"^\d+$"}, "18\n", False),
        ({"pattern": r"^\d+$"}, "١٨", False),
        ({"pattern": r"^\p{L}+$"}, "größe", True),
        ({"uniqueItems": True}, [1, 1], False),
    ],
)
def test_validity(judged, field, value, valid):
    assert judged({"a": value}, {"a": value}, closed(a=field)).valid == valid


def test_a_runaway_pattern_is_an_error(judged):
    result = judged({"a": "a" * 60 + "!"}, {"a": "a"}, closed(a={"pattern": r"^(a|aa|\w)+\1?$"}))
    assert result.outcome in ("error", "invalid")


@pytest.mark.parametrize(
    ("output", "text", "outcome"),
    [
        ({"regex": "[a-z]+s"}, "cats", "correct"),
        ({"regex": "[a-z]+s"}, "cats\n", "invalid"),
        ({"choices": ["cats", "🦔"]}, "🦔", "wrong"),
        ({"choices": ["cats", "🦔"]}, "Cats", "invalid"),
        ({"grammar": 'root ::= word "s"\nword ::= [a-z]+'}, "cats", "correct"),
        ({"grammar": 'root ::= word "s"\nword ::= [a-z]+'}, "cat", "invalid"),
    ],
)
def test_plain_text_outputs(judged, output, text, outcome):
    assert judged(text, "cats", output=output).outcome == outcome
    assert judged("NONE", "NONE", output=output, abstain={"value": "NONE"}).abstained


def test_pydantic_validators_run(project, judged):
    project.write(
        "shapes.py",
        """
        import pydantic

        class Line(pydantic.BaseModel):
            price: int

        class Order(pydantic.BaseModel):
            lines: list[Line]
            total: int

            @pydantic.model_validator(mode="after")
            def adds_up(self):
                if sum(line.price for line in self.lines) != self.total:
                    raise ValueError("the total is off")
                return self
    """,
    )
    output = {"pydantic": "shapes.py:Order"}
    assert judged({"lines": [{"price": 2}], "total": 2}, {"total": 2}, output=output).correct
    assert "the total is off" in judged({"lines": [], "total": 2}, {"total": 2}, output=output).reason


def test_per_case_outputs(project):
    project.write("shapes.py", "def output(values): return {'choices': [values['q'], 'other']}")
    keys = contract(output={"per_case": "shapes.py:output"})
    run = project.suite([case("x", "x"), case("y", "y")], {"x": "x", "y": "x"}, contract=keys).run()
    assert run.outcomes == ["correct", "invalid"]


def test_execute_is_compared_and_may_refuse(project, judged):
    project.write(
        "calc.py",
        """
        from pytest_llmcontract import Invalid

        def run(output, values):
            if not output["b"]:
                raise Invalid("division by zero")
            return (output["a"] / output["b"], values["q"])
    """,
    )
    assert judged({"a": 6, "b": 3}, [2, "c"], execute="calc.py:run").correct
    assert judged({"a": 6, "b": 0}, [2, "c"], execute="calc.py:run").explain() == "invalid: division by zero"
    assert judged({"b": 1}, [2, "c"], execute="calc.py:run").outcome == "error"


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("return output == case.expect", "correct"),
        ("return Score(False, 'near')", "wrong"),
        ("raise KeyError", "error"),
        ("raise SystemExit(0)", "error"),
        ("import pytest; pytest.skip()", "error"),
        ("return 'no'", "error"),
        ("return None", "error"),
        ("while True: pass", "error"),
        ("import time; time.sleep(60)", "error"),
    ],
)
def test_scorers(project, judged, body, outcome):
    project.write("score.py", f"from pytest_llmcontract import Score\ndef score(output, case):\n    {body}")
    assert judged("1", 1, score="score.py:score", timeout=0.2).outcome == outcome


def test_a_helper_that_is_imported_late_is_still_the_folders_own(project):
    for folder, verdict in (("lax", True), ("strict", False)):
        project.write(f"{folder}/late.py", f"VERDICT = {verdict}")
        project.write(f"{folder}/score.py", "def score(output, case):\n    import late\n    return late.VERDICT")
    suites = [
        project.suite([case("c", {"a": 1})], contract=contract(score=f"{folder}/score.py:score")).load()
        for folder in ("lax", "strict")
    ]
    verdicts = [suite.tested.contract.score.call(1, None, timeout=1) for suite in suites * 2]
    assert verdicts == [True, False] * 2


def test_scorers_in_two_folders_each_get_their_own_helper(project, judged):
    for folder, verdict in {"kind": True, "harsh": False}.items():
        project.write(f"{folder}/helper.py", f"VERDICT = {verdict}")
        project.write(f"{folder}/score.py", "import helper\nscore = lambda output, case: helper.VERDICT")
        assert judged("1", 1, score=f"{folder}/score.py:score").correct == verdict


def test_label_rate(project):
    project.write(
        "score.py",
        "from pytest_llmcontract import Score\nscore = lambda o, c: Score(True, 'odd' if o['a'] % 2 else 'even')",
    )
    gates = {"g": {"metric": "label_rate", "label": "odd", "max": 0.5}}
    run = project.suite(numbered(5), contract=contract(score="score.py:score"), gates=gates).run().assert_green()
    assert (run.gate()["value"], run.rows[1]["label"]) == (0.4, "odd")


def test_thinking_is_not_graded(project):
    model = {"name": "python:model.py:reply", "reasoning": {"end": "</think>"}}
    run = project.suite(numbered(1), {"c0": '<think>{"a": 5}?</think>\n\n{"a": 0}'}, model=model).run().assert_green()
    assert (run.rows[0]["text"], run.rows[0]["thinking"]) == ('{"a": 0}', '<think>{"a": 5}?')


def test_resample_and_retry_stop_at_the_first_valid_output(project):
    project.write(
        "app.py",
        """
        def reply(request):
            if request.arm == "retry":
                fixed = "not JSON" in request.messages[-1]["content"] and request.messages[-2]["content"] == "oops"
                return '{"a": 0}' if fixed else "oops"
            return '{"a": 0}' if request.temperature == 0.8 and request.attempt == 2 else "oops"
    """,
    )
    arms = {"retry": {}, "resample": {"attempts": 5}, "short": {"mode": "resample", "attempts": 2}, "gold": {}}
    run = project.suite(numbered(1), model="python:app.py:reply", arms=arms).run().assert_green()
    assert [run.metric("mean_attempts", arm) for arm in arms] == [2, 3, 2, 1]
    assert run.outcomes == ["correct", "correct", "unparseable", "correct"]


def test_case_text_stays_text_in_the_prompt(project):
    prompt = {"system": "Use {{ schema }}", "user": "{{ q }}"}
    suite = project.suite(
        [{"input": {"q": "{{ 7*7 }} <b>"}, "expect": {"a": 1}}], contract=contract(closed(b={}, a={}), prompt=prompt)
    ).load()
    system, user = (message["content"] for message in suite.tested.messages(suite.cases[0]))
    assert user == "{{ 7*7 }} <b>"
    assert '"properties": {"b": {}, "a": {}}' in system
