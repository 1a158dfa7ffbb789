"""Probabilities of outputs and fields: where they come from, the cache, alignment, and the metrics on them."""

import json
import math
from fractions import Fraction

import pytest
from mock_servers import asked, completion, enforcing, failure, sent_schema, serving
from projects import case, closed, contract
from scipy import stats
from tiny_models import answers, ask

from pytest_llmcontract import Constraint
from pytest_llmcontract.decoding.probabilities import ScoredToken, field_probabilities
from pytest_llmcontract.gates import statistics
from pytest_llmcontract.support.files import digest

INTENT = closed(intent={"enum": ["pay", "ship", "none"]}, note={"type": "string"})
ABSTAIN = {"at": "/intent", "value": "none"}
# The input is what the model answers, and how sure it is.
SURE = """
import json, pathlib
from pytest_llmcontract import Generation

def reply(request):
    with pathlib.Path(__file__).with_name("calls.log").open("a") as log:
        log.write(request.case_id + "\\n")
    intent, sureness = request.input["q"].split()[:2]
    text = json.dumps({"intent": intent, "note": "x"})
    return Generation(text, probability=float(sureness) / 2, probabilities={"/intent": float(sureness)})

def plain(request):
    return reply(request).text
"""


def sure_cases(*rows):
    """Each row is the answer, its probability, and what is expected."""
    return [
        {"id": f"c{n}", "input": {"q": f"{said} {sureness} {n}"}, "expect": {"intent": expected}}
        for n, (said, sureness, expected) in enumerate(rows)
    ]


def sure_suite(project, rows, below=None, model="reply", **keys):
    project.write("sure.py", SURE)
    abstain = ABSTAIN | ({} if below is None else {"below": below})
    settings = {
        "contract": contract(INTENT, abstain=abstain),
        "model": {"name": f"python:sure.py:{model}", "revision": 1},
    }
    return project.suite(sure_cases(*rows), **settings | keys)


ROWS = [("pay", 0.9, "pay"), ("pay", 0.6, "pay"), ("ship", 0.59, "pay"), ("ship", 0.3, "none"), ("none", 0.2, "none")]
GATES = {"right": {"metric": "answered_accuracy", "min": 1}, "busy": {"metric": "coverage", "min": 0.4}}


def scored(*pieces):
    return [ScoredToken(text.encode(), math.log(probability)) for text, probability in pieces]


def test_a_fields_probability_is_that_of_the_tokens_that_decide_it():
    tokens = scored(
        *[('{"', 0.99), ("a/b", 0.98), ('":', 0.97), (' "', 0.9), ('x\\"', 0.8), ('",', 0.7), (' "n":', 0.96)],
        *[(" ", 0.6), ("1", 0.5), (",", 0.4), (' "l":', 0.95), (" [", 0.3), ("true", 0.2), (",", 0.94)],
        *[(' {"é', 0.93), ('":', 0.92), (" null", 0.1), ("}]", 0.91), ("}", 0.89), ("", 0.88)],
    )
    assert field_probabilities(tokens) == pytest.approx(
        {
            "/a~1b": 0.9 * 0.8 * 0.7,
            "/n": 0.6 * 0.5 * 0.4,
            "/l/0": 0.2,
            "/l/1/é": 0.1,
            "/l/1": 0.93 * 0.92 * 0.1 * 0.91,
            "/l": 0.3 * 0.2 * 0.94 * 0.93 * 0.92 * 0.1 * 0.91,
        }
    )


@pytest.mark.parametrize("text", ['{"a": 1', "yes", '"a"', '{"a": 1, "a": 2}', "[]", "{}"])
def test_a_text_with_no_fields_has_no_probabilities_for_any(text):
    assert field_probabilities(scored((text, 0.5))) == {}


def test_an_answer_under_the_threshold_is_the_abstention_and_a_new_threshold_decodes_nothing(project):
    run = sure_suite(project, ROWS, 0.6, gates=GATES).run().assert_green()
    assert [row["abstained"] for row in run.rows] == [False, False, True, True, True]
    assert run.outcomes == ["correct", "correct", "wrong", "correct", "correct"]
    assert [row.get("withheld") for row in run.rows] == [None, None, "wrong", "wrong", None]
    assert run.rows[3]["value"] == {"intent": "none", "note": "x"} and '"ship"' in run.rows[3]["text"]
    assert (run.metric("coverage"), run.metric("abstain_recall")) == (0.4, 1)
    assert len(project.calls()) == 5 and project.cli("verify", "llm-results") == 0
    sure_suite(project, ROWS, 0.5, gates=GATES).run().assert_red("gate[right]  FAIL")
    sure_suite(project, ROWS, 0.7, gates=GATES).run().assert_red("gate[busy]  FAIL")
    assert project.calls() == []


def test_handing_everything_over_is_not_excused_by_the_accuracy_of_the_rest(project):
    run = sure_suite(project, ROWS, 0.85, gates={"right": GATES["right"]}).run()
    run.assert_red("abstain.below made the model's answer an abstention", 'case "c1" is wrong')


def test_coverage_does_not_excuse_a_wrong_answer(project):
    sure_suite(project, ROWS, 0.5, gates={"busy": GATES["busy"]}).run().assert_red('case "c2" is wrong')
    run = project.run("-k", "not c2")
    assert run.summary["verdict"] == "incomplete"


def test_a_threshold_never_rescues_an_invalid_answer(project):
    run = sure_suite(project, [("fly", 0.1, "none")], 0.5).run().assert_red("is invalid")
    assert not run.rows[0]["abstained"]


def test_a_threshold_with_no_probabilities_is_one_error(project):
    run = sure_suite(project, ROWS, 0.6, "plain", gates=GATES).run().assert_red("abstain.below needs")
    assert run.counts["error"] == 1 and run.gate("right")["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("below", "cause"), [(60, "less than or equal to 1"), (None, "below has no value"), ("0.6", "number")]
)
def test_a_threshold_that_is_no_probability_is_refused(project, below, cause):
    project.suite(contract=contract(INTENT, abstain=ABSTAIN | {"below": below})).run().assert_red(
        "s.suite.yaml:", cause
    )


def test_the_threshold_is_part_of_the_locked_exam(project):
    assert sure_suite(project, ROWS, 0.6, gates=GATES).cli("register", "s.suite.yaml") == 0
    assert project.lock_faults() == []
    for below in (0.61, None):
        assert "abstain" in str(sure_suite(project, ROWS, below, gates=GATES).lock_faults())


def test_the_lowest_of_several_items_decides(project):
    project.write(
        "m.py",
        """
        from pytest_llmcontract import Generation
        def reply(request):
            found = {"/0/id": 0.9, "/1/id": float(request.input["q"])}
            return Generation('[{"id": "a"}, {"id": "b"}]', probability=0.01, probabilities=found)
        """,
    )
    schema = {"type": "array", "items": closed(id={"type": "string"})}
    keys = contract(schema, abstain={"at": "/*/id", "value": "none", "below": 0.5})
    cases = [case("0.4", [{"id": "none"}] * 2), case("0.6", [{"id": "a"}, {"id": "b"}])]
    project.suite(cases, contract=keys, model="python:m.py:reply").run().assert_green()


@pytest.mark.parametrize(
    "given", ["probability=-0.2", "probability=float('nan')", "probabilities={'intent': 1}", "cost=-1"]
)
def test_a_figure_that_cannot_be_right_is_an_error(project, given):
    project.write("m.py", f"from pytest_llmcontract import *\nreply = lambda _: Generation('{{\"a\": 0}}', {given})")
    project.suite([case("c", {"a": 0})], model="python:m.py:reply").run().assert_red("cannot be used")


def test_auroc_and_calibration_error_are_of_the_answers_alone(project):
    rows = [("pay", 0.9, "pay"), ("pay", 0.5, "pay"), ("pay", 0.5, "ship"), ("pay", 0.1, "none"), ("none", 1, "pay")]
    gates = {
        "all": {"metric": "accuracy"},
        "g": {"metric": "auroc", "min": 0.875},
        "whole": {"metric": "calibration_error"},
        "field": {"metric": "calibration_error", "at": "/intent", "max": 0.04},
    }
    run = sure_suite(project, rows, gates=gates).run().assert_red("gate[field]  FAIL", "c2  /intent")
    assert (run.gate()["verdict"], run.gate()["value"], run.gate()["n"]) == ("pass", 0.875, 4)
    assert (run.gate("whole")["value"], run.gate("field")["value"]) == ((0.55 + 0.5 + 0.05) / 4, 0.05)
    assert project.cli("verify", "llm-results") == 0


def test_auroc_is_scipys():
    forecasts = [(round(n * 0.37 % 1, 1), n % 3 > 0) for n in range(90)]
    right, wrong = ([p for p, is_right in forecasts if is_right == side] for side in (True, False))
    assert statistics.auroc(forecasts) == Fraction(stats.mannwhitneyu(right, wrong).statistic) / (60 * 30)


@pytest.mark.parametrize(
    ("metric", "model", "cause"),
    [
        ("auroc", "plain", "no probability was recorded for 2 outputs"),
        ("calibration_error", "plain", "servers that return logprobs"),
        ("override_rate", "reply", "Only a local model shows"),
        ("mean_cost", "reply", "price: {input"),
        ("auroc", "reply", "a right answer and a wrong one"),
    ],
)
def test_a_gate_on_what_the_model_cannot_give_is_inconclusive(project, metric, model, cause):
    run = sure_suite(project, ROWS[:2], model=model, gates={"g": {"metric": metric, "max": 0.9}}).run()
    assert run.assert_red(cause).gate()["verdict"] == "inconclusive"


def test_a_trace_that_cannot_be_taken_is_noted(project):
    assert "only a local model can be traced" in project.suite().run("--llm-trace").assert_green().suite["notes"][0]


ALIGNED = """
from pytest_llmcontract import Generation
def reply(request):
    found = {"/kind": float(request.input["q"]), "/lines/0/n": 0.7}
    return Generation('{"kind": "P", "lines": [{"n": 1}]}', probability=0.01, probabilities=found)
"""


def test_probabilities_follow_align_into_rows_and_baselines(project):
    project.write("m.py", ALIGNED)
    schema = closed(
        intent={"enum": ["pay", "none"]}, lines={"type": "array", "items": closed(count={"type": "integer"})}
    )
    align = {"/intent": {"key": "kind", "values": {"pay": "P", "none": "N"}}, "/lines/*/count": {"key": "n"}}
    keys = contract(schema, align=align, abstain=ABSTAIN | {"below": 0.5})
    cases = [case("0.4", {"intent": "none"}), case("0.6", {"intent": "pay"})]
    gates = {"g": {"metric": "accuracy", "versus": "baseline", "min": 0}}
    project.suite(cases, contract=keys, model="python:m.py:reply", gates=gates).run("--llm-update-baseline")
    run = project.run().assert_green()
    assert run.rows[1]["probabilities"] == {"/intent": 0.6, "/lines/0/count": 0.7}
    assert (run.gate()["own"], run.gate()["other"]) == (1, 1)


def test_a_baseline_without_probabilities_cannot_be_graded_by_a_threshold(project):
    gates = {"g": {"metric": "accuracy", "versus": "baseline", "min": -0.5}}
    sure_suite(project, ROWS, model="plain", gates=gates).run("--llm-update-baseline").assert_measured()
    sure_suite(project, ROWS, 0.6, gates=gates).run().assert_red("the baseline was recorded without them")


def test_a_draft_starts_with_what_the_model_is_least_sure_of(project):
    sure_suite(project, ROWS)
    project.write("log.jsonl", "".join(json.dumps({"q": q}) + "\n" for q in ["pay 0.9", "pay 0.2", "fly 1", "pay 0.5"]))
    assert project.cli("draft", "s.suite.yaml", "log.jsonl", "--out", "d.jsonl") == 0
    drafted = [json.loads(line)["input"]["q"] for line in (project.path / "d.jsonl").read_text().splitlines()]
    assert drafted == ["fly 1", "pay 0.2", "pay 0.5", "pay 0.9"]


@pytest.fixture
def mock(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


def with_logprobs(text, *pieces):
    """Each piece is a token, its probability, and perhaps its rivals with theirs."""

    def entry(token, probability, *rivals):
        listed = [entry(*each) for each in [(token, probability), *rivals]] if rivals else []
        return {"token": token, "bytes": list(token.encode()), "logprob": math.log(probability), "top_logprobs": listed}

    status, headers, body = completion(text)
    reply = json.loads(body)
    reply["choices"][0]["logprobs"] = {"content": [entry(*piece) for piece in pieces]}
    return status, headers, json.dumps(reply)


def one(mock, **settings):
    return answers("m", [ask("x", probabilities=True, **settings)], url=mock.url)[0]


def test_a_servers_thinking_is_left_out_and_its_end_token_counts(mock):
    pieces = [("<think>", 0.1), ("[1]", 0.1), ("</think>\n", 0.1), ("[", 0.9), ("1", 0.5), ("]", 0.8), ("<|end|>", 0.5)]
    mock.respond = lambda body: with_logprobs("[1]", *pieces)
    generation = one(mock)
    assert (generation.probability, generation.probabilities) == (pytest.approx(0.18), pytest.approx({"/0": 0.4}))


def test_an_answer_is_not_found_inside_the_end_token(mock):
    mock.respond = lambda body: with_logprobs("en", ("en", 0.3), ("<|im_end|>", 1))
    assert one(mock).probability == pytest.approx(0.3)


def test_a_rival_that_ties_with_the_taken_token_counts(mock):
    odd = ("odd", 0.4, ("even", 0.4), ("seven", 0.2))
    mock.respond = enforcing(lambda body: with_logprobs('{"answer": "odd"}', ('{"answer": "', 1), odd, ('"}', 1)))
    assert one(mock, constraint=Constraint("choices", '["odd", "even"]')).probability == pytest.approx(0.5)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tokens: tokens.pop(0),
        lambda tokens: tokens[0].update(logprob=None),
        lambda tokens: tokens[0].update(logprob=0.7),
        lambda tokens: tokens[0].update(logprob=math.nan),
        lambda tokens: tokens.append("x"),
    ],
)
def test_logprobs_that_are_broken_or_miss_a_token_give_no_probability(mock, spoil):
    reply = json.loads(with_logprobs("ab", ("a", 0.1), ("b", 0.9))[2])
    spoil(reply["choices"][0]["logprobs"]["content"])
    mock.respond = lambda body: (200, {}, json.dumps(reply))
    assert ((generation := one(mock)).text, generation.probability) == ("ab", None)


def test_what_the_grammar_forbids_is_taken_out_and_a_wrapper_is_undone(mock):
    def answer(body):
        assert list(sent_schema(body)["properties"]) == ["answer"]
        odd = ("odd", 0.2, ("even", 0.1), ("seven", 0.55))
        return with_logprobs('{"answer": "odd"}', ('{"answer":', 0.01), (' "', 1), odd, ('"}', 1))

    mock.respond = enforcing(answer)
    generation = one(mock, constraint=Constraint("choices", '["odd", "even"]'))
    assert (generation.text, generation.probability, generation.probabilities) == ("odd", pytest.approx(0.5), {})


@pytest.mark.parametrize(("refused", "probability"), [("logprobs", None), ("top_logprobs", 0.5)])
def test_a_server_that_refuses_logprobs_still_answers(mock, refused, probability):
    def respond(body):
        if refused in body or ("top_logprobs" in body and "logprobs" not in body):
            return failure(400, f"{refused} is not supported")
        return with_logprobs("a", ("a", 0.5)) if "logprobs" in body else completion("a")

    mock.respond = respond
    generation = one(mock)
    assert (generation.text, generation.probability) == ("a", probability) and f"refuses {refused}" in generation.note


def test_cached_replies_are_asked_for_again_only_when_something_needs_their_probabilities(project, mock):
    def answer(body):
        text = json.dumps({"a": int(asked(body))})
        return with_logprobs(text, (text, 0.5)) if body.get("logprobs") else completion(text)

    def generated(**keys):
        model = {"name": "m", "url": mock.url, "revision": 1}
        run = project.suite([case("1", {"a": 1})], model=model, **keys).run().assert_green()
        return run.suite["work"]["generated"], run.rows[0].get("probability")

    mock.respond = enforcing(answer)
    assert [generated(), generated()] == [(1, None), (0, None)] and not any("logprobs" in body for body, _ in mock.seen)
    assert [generated(probabilities=True), generated(probabilities=True), generated()] == [(1, 0.5), (0, 0.5), (0, 0.5)]


RIVALS = """
import json
from pytest_llmcontract import Generation
said = lambda intent, sureness: Generation(json.dumps({"intent": intent, "note": ""}), probability=sureness)
old = lambda request: said("pay", 0.7)
new = lambda request: said("pay" if int(request.case_id[1:]) % 5 else "ship", 0.95)
"""


@pytest.mark.parametrize("at", [{}, {"at": "/intent"}])
def test_a_threshold_that_silences_the_baseline_does_not_let_a_worse_model_pass(project, at):
    def run(model, below, *arguments):
        gates = {"g": {"metric": "accuracy", "versus": "baseline", "min": -0.02} | at}
        sure_suite(project, [("pay", 1, "pay")] * 20, below, gates=gates, probabilities=True)
        return project.run(f"--llm-model=python:rivals.py:{model}", *arguments)

    project.write("rivals.py", RIVALS)
    run("old", None, "--llm-update-baseline")
    for live in ([], ["--llm-baseline=python:rivals.py:old"]):
        run("new", 0.8, *live).assert_red("passes only because abstain.below turns 20 right answers")
    assert run("old", 0.8, "--llm-update-baseline").assert_green().gate()["value"] == 0
    assert run("new", 0.8).assert_green().gate()["value"] == 0.8


TAGGERS = """
import json
from pytest_llmcontract import Generation
said = lambda tags, sureness: Generation(json.dumps({"tags": tags, "note": "wrong"}), probability=sureness)
old = lambda request: said(["a", "b"], 0.8)
new = lambda request: said(["a", "b"] if request.case_id == "c0" else ["a"], 0.99)
"""


@pytest.mark.parametrize("metric", ["recall", "f1", "accuracy"])
def test_nor_does_one_that_silences_answers_that_are_right_only_where_the_gate_looks(project, metric):
    project.write("taggers.py", TAGGERS)
    schema = closed(tags={"type": "array", "items": {"type": "string"}}, note={"type": "string"})
    own = contract(schema, abstain={"at": "/tags", "value": [], "below": 0.9})
    gates = {"g": {"metric": metric, "at": "/tags", "versus": "baseline", "min": 0}, "all": {"metric": "accuracy"}}
    cases = [case(f"c{n}", {"tags": ["a", "b"], "note": ""}) for n in range(10)]
    project.suite(cases, contract=own, gates=gates, model="python:taggers.py:new")
    project.run("--llm-baseline=python:taggers.py:old").assert_red("passes only because abstain.below")


def test_nor_does_an_early_stop_before_the_silenced_answers_are_seen(project):
    cases = [case(f"c{n}", {"intent": "pay"}) for n in range(400)]
    gates = {"g": {"metric": "accuracy", "versus": "baseline", "min": 0}}
    project.suite(cases, contract=contract(INTENT, abstain=ABSTAIN | {"below": 0.8}), gates=gates, stop_early=True)
    last = max((each["id"] for each in cases), key=digest)
    project.write("rivals.py", RIVALS.replace("int(request.case_id[1:]) % 5", f"request.case_id != {last!r}"))
    run = project.run("--llm-model=python:rivals.py:new", "--llm-baseline=python:rivals.py:old")
    assert run.assert_red("passes only because abstain.below").suite["cases"]["used"] == 400


@pytest.mark.parametrize(
    ("given", "red"), [({"/0/Id": 0.1}, '"/0/Id", which is not in the text'), ({"/0/id": 0.99}, "an abstention")]
)
def test_a_probability_that_is_misplaced_or_missing_does_not_slip_past_the_threshold(project, given, red):
    text = '[{"id": "a"}, {"id": "b"}]'
    project.write(
        "m.py",
        f"from pytest_llmcontract import *\nf = lambda _: Generation({text!r}, probability=0.2, probabilities={given})",
    )
    keys = contract({"items": closed(id={"type": "string"})}, abstain={"at": "/*/id", "value": "none", "below": 0.5})
    project.suite([case("c", json.loads(text))], contract=keys, model="python:m.py:f").run().assert_red(red)


def test_a_key_that_only_strict_mode_made_the_model_write_has_no_probability(mock):
    mock.respond = enforcing(lambda body: with_logprobs('{"a": 1, "b": null}', ('{"a": 1,', 0.5), (' "b": null}', 0.4)))
    schema = closed(a={"type": "integer"}, b={"type": "string"}) | {"required": ["a"]}
    generation = one(mock, constraint=Constraint("schema", json.dumps(schema)))
    assert (generation.text, generation.probabilities) == ('{"a": 1}', {"/a": 0.5})
