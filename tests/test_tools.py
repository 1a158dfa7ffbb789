"""The output kind `tools`, on a scripted model: definitions, validity, comparison and reports."""

import json

import pytest
from projects import SUITE, case

from pytest_llmcontract import Generation, UserError
from pytest_llmcontract.decoding.replies import with_calls
from pytest_llmcontract.languages.tool_calls import stray_call

ROOM = {
    "type": "object",
    "properties": {"room": {"type": "string"}, "level": {"type": "integer"}},
    "required": ["room"],
}
DIM = {"name": "dim", "description": "Dims a room.", "parameters": ROOM}
LOCK = {"name": "lock", "parameters": {"type": "object", "properties": {"door": {"enum": ["front", "back"]}}}}
TOOLS = [{"type": "function", "function": DIM}, {"type": "function", "function": LOCK}]
ACCURACY = {"g": {"metric": "accuracy", "min": 0.1}}
SPY = """
import json, pathlib
def reply(request):
    seen = {"tools": request.tools, "messages": request.messages, "choice": request.tool_choice}
    seen["constraint"] = request.constraint and request.constraint.value
    with open("seen.jsonl", "a") as file:
        file.write(json.dumps(seen) + "\\n")
    return json.dumps(request.input["say"][request.attempt])
"""
FUNCTIONS = """
from decimal import Decimal
from typing import Annotated, Literal
from pydantic import BaseModel, Field

class Address(BaseModel):
    city: str

def pay(amount: Decimal, to: Address, schema: Annotated[str, Field(description="The scheme.")] = "sepa"):
    'Sends money.'
    raise SystemExit("a tool must never be called")

class Ship(BaseModel):
    'Ships a parcel.'
    to: Address
    speed: Literal["slow", "fast"] = "slow"

def reboot():
    raise SystemExit("a tool must never be called")

def untyped(x): ...

TOOLS = [pay, Ship, reboot]
def tools():
    return TOOLS
"""


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def tools(listed=TOOLS, **more):
    output = {"tools": listed} | {key: more.pop(key) for key in ("tool_choice", "parallel") if key in more}
    return {"prompt": {"user": "{{ q }}"}, "output": output} | more


def spied(project, contract, expect, *said, **keys):
    project.write("spy.py", SPY)
    cases = [{"id": "c", "input": {"q": "Dim it.", "say": list(said)}, "expect": expect}]
    run = project.suite(cases, contract=contract, model="python:spy.py:reply", **keys).run()
    return run, [json.loads(line) for line in (project.path / "seen.jsonl").read_text().splitlines()]


HALL, DEN = call("dim", room="hall"), call("dim", room="den")
REPLIES = {
    "any-order": ([HALL, DEN], [DEN, HALL], "correct"),
    "one-short": ([HALL, DEN], [HALL], "wrong"),
    "twice": ([HALL], [HALL, HALL], "wrong"),
    "words": ([], "George Eliot wrote it. [1]", "correct"),
    "refusal": ([HALL], "I cannot do that.", "wrong"),
    "needless": ([], [HALL], "wrong"),
    "unknown": ([], [call("explode")], "invalid"),
    "bad-type": ([HALL], [call("dim", room="hall", level="7")], "invalid"),
    "missing": ([HALL], [call("dim")], "invalid"),
    "no-object": ([HALL], [{"name": "dim", "arguments": "hall"}], "invalid"),
    "cut-tag": ([], '<tool_call>{"name": "dim", "argu', "unparseable"),
    "fenced": ([], '```json\n{"name": "dim", "arguments": {"room": "hall"}}\n```', "unparseable"),
    "python": ([], 'dim(room="hall")', "unparseable"),
    "twice-a-key": ([], '[{"name": "dim", "arguments": {"room": "a", "room": "b"}}]', "unparseable"),
    "other-tool": ([HALL], [call("lock", door="front")], "wrong"),
    "wrong-room": ([HALL], [DEN], "wrong"),
    "name-only": ([{"name": "dim"}], [DEN], "correct"),
}


def test_each_kind_of_reply_gets_its_outcome_and_the_report_names_the_faults(project):
    cases = [case(name, expect) for name, (expect, _, _) in REPLIES.items()]
    said = {name: reply if isinstance(reply, str) else json.dumps(reply) for name, (_, reply, _) in REPLIES.items()}
    gates = ACCURACY | {name: {"metric": name} for name in ("precision", "recall", "fabrication_rate")}
    run = project.suite(cases, said, contract=tools(), gates=gates).run("-v").assert_green()
    assert {row["case"]: row["outcome"] for row in run.rows} == {name: each[2] for name, each in REPLIES.items()}
    assert [row["case"] for row in run.rows if row["abstained"]] == ["words", "refusal"]
    assert [row["case"] for row in run.rows if row.get("fabricated")] == ["unknown"]
    assert (run.gate("precision")["value"], run.gate("recall")["value"]) == (5 / 9, 5 / 12)
    figures = run.suite["arms"]["constrained"]["tools"]
    taken = [list(row.values()) for row in figures["taken"]]
    assert ["dim", "lock", 1] in taken and ["dim", "no call", 2] in taken
    wrong = {row["argument"]: row["wrong"] for row in figures["arguments"]}
    assert wrong == {"arguments (not valid)": 2, "level (not valid)": 1, "room": 1}
    assert "expected dim, got no call (2)" in run.text and "room of dim (1 of" in run.text
    assert project.cli("verify", "llm-results") == 0


@pytest.mark.parametrize(
    "listed",
    [
        [DIM, LOCK],
        [{"name": "dim", "description": "Dims a room.", "input_schema": ROOM, "cache_control": {}}, LOCK],
        [{"name": "dim", "title": "Dim", "description": "Dims a room.", "inputSchema": ROOM, "annotations": {}}, LOCK],
        [{"type": "function", "strict": False, **DIM}, LOCK],
        "tools.json",
        "mcp.json",
        "app.py:TOOLS",
    ],
)
def test_every_spelling_of_a_tool_gives_the_same_request(project, listed):
    project.write("tools.json", json.dumps(TOOLS))
    project.write("mcp.json", json.dumps({"jsonrpc": "2.0", "result": {"tools": [DIM, LOCK]}}))
    project.write("app.py", f"TOOLS = {TOOLS!r}")
    run, seen = spied(project, tools(listed), [HALL], [HALL], arms=["constrained", "free"])
    run.assert_green()
    assert [each["tools"] for each in seen] == [TOOLS, TOOLS]
    assert (seen[0]["constraint"]["dim"]["additionalProperties"], seen[1]["constraint"]) == (False, None)


@pytest.mark.parametrize("source", ["app.py:TOOLS", "app.py:tools", ["app.py:pay", "app.py:Ship", "app.py:reboot"]])
def test_functions_and_classes_are_tools_and_read_their_arguments(project, source):
    project.write("app.py", FUNCTIONS)
    expect = [call("pay", amount=7.5, schema="sepa"), call("Ship", speed="slow"), call("reboot")]
    said = [call("reboot"), call("Ship", to={"city": "Oslo"}), call("pay", amount="7.50", to={"city": "Lima"})]
    run, (seen,) = spied(project, tools(source), expect, said)
    run.assert_green()
    pay, ship, _ = (tool["function"] for tool in seen["tools"])
    assert (pay["description"], ship["description"]) == ("Sends money.", "Ships a parcel.")
    assert pay["parameters"]["properties"]["schema"] == {
        "default": "sepa",
        "description": "The scheme.",
        "type": "string",
    }
    assert (
        pay["parameters"]["properties"]["to"] == {"$ref": "#/$defs/Address"}
        and "Address" in ship["parameters"]["$defs"]
    )


@pytest.mark.parametrize(
    ("contract", "cause"),
    [
        (tools([DIM, DIM]), 'two tools are called "dim"'),
        (tools([]), "the list of tools is empty"),
        (tools([{"name": "dim", "paramters": ROOM}]), 'Did you mean "parameters"'),
        (tools([{"name": "dim", "schema": ROOM}]), 'unknown key "schema"'),
        (tools([DIM | {"required": ["level"]}]), 'move "required" inside "parameters"'),
        (tools([{"function": {"name": "dim"}, "parameters": ROOM}]), 'move "parameters" inside "function"'),
        (tools([{"name": "dim", "parameters": {"type": "string"}}]), "should be the schema of an object"),
        (tools([{"name": "dim", "parameters": {"room": {"type": "string"}}}]), 'put it under "properties"'),
        (tools([{"type": "web_search", "name": "search"}]), "only functions can be tested"),
        (tools(["app.py:untyped"]), "needs a name and a type hint"),
        (tools(abstain={"value": "none"}), "no tool call already counts as abstaining"),
        (tools(align={"/*/name": {"key": "tool"}}), "cannot rename or reorder the keys"),
        (tools(compare={"/*/arguments/rom": {"casefold": True}}), 'Did you mean "room"'),
        ({"prompt": {"user": "{{ q }}"}, "output": {"regex": "a", "parallel": False}}, "parallel is for tools"),
    ],
)
def test_a_slip_in_the_tools_is_refused(project, contract, cause):
    project.write("app.py", FUNCTIONS)
    with pytest.raises(UserError, match=r"s.suite.yaml:\d+: ") as refusal:
        project.suite([case("c", [])], contract=contract).load()
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("expect", "settings", "cause"),
    [
        ([call("dimm", room="a")], {}, 'unknown tool "dimm". Did you mean "dim"?'),
        ([call("dim", room="a", door="front")], {}, 'unknown argument of dim "door"'),
        ([call("lock", door="side")], {}, "'side' is not one of"),
        ([{"name": "dim", "args": {}}], {}, 'Did you mean "arguments"?'),
        (HALL, {}, "is not a list of {name, arguments}"),
        ([], {"tool_choice": "required"}, "tool_choice is required"),
        ([HALL, DEN], {"parallel": False}, "parallel is false"),
    ],
)
def test_an_expectation_that_no_tool_allows_is_red(project, expect, settings, cause):
    project.suite([case("c", expect)], {"c": "[]"}, contract=tools(**settings))
    project.run("-k", "expectations").assert_red("contract[expectations]", cause)


def test_an_argument_that_one_tool_requires_may_be_absent_from_another(project):
    light = {"name": "light", "parameters": ROOM | {"required": []}}
    expect = [call("light", room={"$absent": True})]
    project.suite(
        [case("c", expect)], {"c": json.dumps([call("light")])}, contract=tools([DIM, light])
    ).run().assert_green()


def test_a_reply_that_ends_inside_its_thinking_is_no_abstention(project):
    said = {"a": "<think>I should call dim", "b": "<think>No tool fits.</think> Hello."}
    assert project.suite([case(name, []) for name in said], said, contract=tools()).run().outcomes == [
        "unparseable",
        "correct",
    ]
    assert with_calls(Generation(said["a"]), [], TOOLS).unreadable


def test_tool_choice_and_parallel_decide_validity(project):
    cases, said = [case("a", [HALL]), case("b", [HALL])], {"a": "No.", "b": json.dumps([HALL, DEN])}
    run = project.suite(cases, said, contract=tools(tool_choice="required", parallel=False)).run("-v").assert_red()
    assert run.outcomes == ["invalid", "invalid"] and "abstain_recall" not in run.text


def test_each_case_may_have_its_own_tools(project):
    project.write("app.py", f"def output(values): return {{'tools': [{DIM!r} if values['q'] == 'a' else {LOCK!r}]}}")
    contract = {"prompt": {"user": "{{ q }}"}, "output": {"per_case": "app.py:output", "parallel": False}}
    said = {"a": json.dumps([HALL]), "b": json.dumps([HALL]), "c": json.dumps([call("lock")] * 2)}
    cases = [case("a", [HALL]), case("b", []), case("c", [call("lock")])]
    run = project.suite(cases, said, contract=contract, gates=ACCURACY).run().assert_green()
    assert run.outcomes == ["correct", "invalid", "invalid"] and run.metric("fabrication_rate") == 1 / 3


PER_CASE = """
def dim(room: str): ...
def lock(door: str): ...
def output(values): return {"tools": [dim] if values["q"] == "a" else [lock]}
"""


def per_case(project, **more):
    project.write("app.py", PER_CASE)
    said = {"a": json.dumps([call("darken", place="hall")]), "b": json.dumps([call("lock", door="x")])}
    contract = {"prompt": {"user": "{{ q }}"}, "output": {"per_case": "app.py:output"}} | more
    return project.suite([case("a", [HALL]), case("b", [call("lock")])], said, contract=contract)


def test_a_cases_tools_may_be_functions_and_take_the_rules_that_fit_them(project):
    align = {"/*/name": {"values": {"dim": "darken"}}, "/*/arguments/room": {"key": "place"}}
    per_case(project, align=align).run().assert_green()


@pytest.mark.parametrize(
    "more",
    [
        {"registries": {"/*/arguments/rooom": {"file": "rooms.txt"}}},
        {"compare": {"/*/argument": {"exact": True}}},
        {"align": {"/*/arguments/rooom": {"key": "place"}}},
    ],
)
def test_a_pointer_that_fits_no_case_is_refused(project, more):
    project.write("rooms.txt", "hall")
    with pytest.raises(UserError, match="Did you mean"):
        per_case(project, **more).load()


@pytest.mark.parametrize("gate", [{"metric": "accuracy", "at": "/*/name"}, {"metric": "macro_f1", "at": "/0/name"}])
def test_a_gate_on_the_tools_name_counts_a_call_where_none_is_expected(project, gate):
    cases, said = (
        [case("a", [HALL]), case("b", []), case("c", [])],
        {"a": json.dumps([HALL]), "b": json.dumps([HALL]), "c": "No."},
    )
    run = project.suite(cases, said, contract=tools(), gates={"g": gate | {"min": 0.9}}).run().assert_red()
    assert (run.gate()["value"], run.gate()["n"]) == (pytest.approx(2 / 3), 3)


@pytest.mark.parametrize(
    "words",
    [
        'Sure.\nlock(door="front")',
        '{"tool_name": "lock", "tool_input": {}}',
        '{"action": "unlock", "action_input": {}}',
        'Action: lock\nAction Input: {"door": "front"}',
        "```tool_code\nprint(default_api.lock(door='front'))",
        'functions.lock({"door": "front"})',
        "to=functions.lock json",
        "call:lock{door:front}",
        "<lock><door>front</door></lock>",
        '<invoke name="lock">',
        '{"dim": {"room": "hall"}}',
        '[unlock(door="front")]',
    ],
)
def test_a_call_in_another_format_is_no_abstention(words):
    assert stray_call(words, ["dim", "lock"])


@pytest.mark.parametrize(
    "words",
    [
        "dim (verb): to make less bright",
        "lock(s) can be picked.",
        '[{"name": "Ana"}]',
        "I can lock or dim.",
        "f(x) = 2",
    ],
)
def test_words_that_name_a_tool_are_words(words):
    assert stray_call(words, ["dim", "lock"]) is None


def test_registries_and_alignment_reach_the_arguments(project):
    project.write("rooms.txt", "hall\nden")
    align = {"/*/name": {"values": {"dim": "darken"}}, "/*/arguments/level": {"key": "percent"}}
    contract = tools(registries={"/*/arguments/room": {"file": "rooms.txt"}}, align=align)
    said = [call("darken", room="attic")], [call("darken", room="hall", percent=5)]
    run, seen = spied(project, contract, [call("dim", room="hall", level=5)], *said, arms=["constrained", "retry"])
    assert run.outcomes == ["invalid", "correct"] and run.rows[0]["fabricated"]
    assert seen[0]["constraint"]["darken"]["properties"]["room"]["enum"] == ["hall", "den"]
    shown = seen[0]["tools"][0]["function"]
    assert (shown["description"], shown["parameters"]["properties"]) == (
        "Dims a room.",
        {"room": {"type": "string"}, "percent": {"type": "integer"}},
    )
    *_, asked, answered = seen[-1]["messages"]
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"] and "is not in rooms.txt" in answered["content"]


def test_compare_rules_apply_to_calls(project):
    contract = tools(compare={"": {"unordered": False}, "/*/arguments": {"casefold": True, "exact": True}})
    said = {"a": [call("dim", room="HALL"), DEN], "b": [DEN, HALL], "c": [call("dim", room="hall", level=1), DEN]}
    cases = [case(name, [HALL, DEN]) for name in said]
    run = project.suite(cases, {name: json.dumps(each) for name, each in said.items()}, contract=contract).run()
    assert run.outcomes == ["correct", "wrong", "wrong"]


def test_examples_become_turns_with_calls(project):
    examples = [{"input": {"q": "Den."}, "output": [DEN]}, {"input": {"q": "Hi."}, "output": "Hello."}]
    _, (seen,) = spied(project, tools() | {"prompt": {"user": "{{ q }}", "examples": examples}}, [HALL], [HALL])
    assert [turn["role"] for turn in seen["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
        "user",
    ]
    assert seen["messages"][1]["tool_calls"][0]["function"] == {"name": "dim", "arguments": '{"room": "den"}'}


ASKED = {"role": "user", "content": "Tide at noon?"}
CALLED = {
    "role": "assistant",
    "content": None,
    "tool_calls": [{"id": "1", "function": {"name": "tide", "arguments": {}}}],
}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "{{ high }}"}


def with_chat(project, *chat):
    cases = [{"id": "c", "input": {"chat": list(chat)}, "expect": []}]
    return project.suite(cases, contract=tools() | {"prompt": {"messages": "chat"}})


def test_a_history_holds_calls_and_results(project):
    suite = with_chat(project, ASKED, CALLED, RESULT).load()
    made = {"id": "1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
    assert suite.tested.messages(suite.cases[0]) == [ASKED, CALLED | {"content": "", "tool_calls": [made]}, RESULT]


@pytest.mark.parametrize(
    ("chat", "cause"),
    [
        ([ASKED, CALLED], 'ends before the call "1" has its result'),
        ([ASKED, CALLED, ASKED], "turn 3 comes before the result"),
        ([ASKED, CALLED, RESULT | {"tool_call_id": "2"}], 'turn 3 is the result of the call "2"'),
        ([ASKED, CALLED | {"tool_calls": [{"name": "tide", "arguments": "{"}]}], "turn 2 calls .* not a JSON object"),
        ([ASKED | {"content": [{"type": "image_url"}]}], "turn 1 has a part that is not text"),
    ],
)
def test_a_broken_history_names_its_turn(project, chat, cause):
    with pytest.raises(UserError, match=cause):
        with_chat(project, *chat).load()


def test_a_description_is_prompt_and_a_schema_is_exam(project):
    gates = {
        "g": {"metric": "accuracy", "versus": "baseline", "min": -0.1},
        "v": {"metric": "validity", "versus": "baseline"},
    }
    cases, said = (
        [case("a", [HALL]), case("b", []), case("c", [])],
        {"a": json.dumps([HALL]), "b": "No.", "c": "<tool_call>"},
    )
    project.write("tools.json", json.dumps([DIM]))
    project.suite(cases, said, contract=tools("tools.json"), gates=gates).run("--llm-update-baseline").assert_measured()
    assert project.cli("register", SUITE) == 0
    project.write("tools.json", json.dumps([DIM | {"description": "Lowers the light."}]))
    run = project.run().assert_green()
    assert (run.gate()["changed"], run.gate()["other"], run.gate("v")["other"]) == (["prompt"], 2 / 3, 2 / 3)
    project.write("tools.json", json.dumps([DIM | {"parameters": ROOM | {"required": []}}]))
    assert project.lock_faults() == ["contract: output schema was edited"]


def test_a_baseline_from_before_the_tools_is_not_beaten(project):
    gates = {"g": {"metric": "accuracy", "versus": "baseline", "min": -0.1}}
    project.suite([case("c0", {"a": 0})], gates=gates).run("--llm-update-baseline").assert_measured()
    project.suite([case("c0", [HALL])], {"c0": "No."}, contract=tools(), gates=gates).run().assert_red(
        "the contract has changed"
    )
