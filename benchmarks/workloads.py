"""The benchmark's suites. Most have 128 cases, and a gate that only measures."""

import csv
import json
import os
import random
from pathlib import Path

CASES = 128
ROOT = Path(__file__).parents[1]


def _closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _suite(contract, inputs, arms, max_tokens):
    cases = [{"id": f"c{n}", "input": values, "ungraded": True} for n, values in enumerate(inputs)]
    decoding, gates = {"max_tokens": max_tokens}, {"valid": {"metric": "validity"}}
    return {"contract": contract, "decoding": decoding, "arms": arms, "cases": cases, "gates": gates}


def tickets(folder):
    """Short JSON after a long shared prefix."""
    with (ROOT / "suites" / "triage.csv").open(encoding="utf-8") as file:
        texts = [row["ticket"] for row in csv.DictReader(file)]
    openings = ["Dear support team, good morning.", "Hi, I hope that somebody can help."]
    examples = [
        ("I paid too much for order 1502, please fix it today.", "billing", True, "1502", "Overpaid for an order"),
        ("The screen goes black when I press save.", "technical", False, None, "Black screen on saving"),
        ("Order 28460 is a week late, and I need it now.", "shipping", True, "28460", "Delivery is a week late"),
    ]
    schema = _closed(
        category={"enum": ["billing", "shipping", "technical", "account"]},
        urgent={"type": "boolean"},
        order={"type": ["string", "null"]},
        summary={"type": "string"},
    )
    prompt = {
        "system": "You triage support tickets. Reply with JSON that meets this schema: {{ schema }}",
        "examples": [
            {"input": {"ticket": text}, "output": dict(zip(schema["properties"], output, strict=True))}
            for text, *output in examples
        ],
        "user": "Ticket: {{ ticket }}",
    }
    inputs = [{"ticket": f"{opening} {text}"} for text in texts for opening in openings][:CASES]
    return _suite({"prompt": prompt, "output": {"schema": schema}}, inputs, ["constrained", "free"], 64)


def gsm8k(folder):
    """Long reasoning after a short prefix."""
    lines = (Path(os.environ["LLMCONTRACT_DATA"]) / "gsm8k" / "test.jsonl").read_text("utf-8").splitlines()
    example = {
        "input": {"question": "Ana has 3 boxes of 4 pens and gives away 5 pens. How many pens are left?"},
        "output": {"reasoning": "She has 3 * 4 = 12 pens. After giving away 5, she has 12 - 5 = 7.", "answer": 7},
    }
    prompt = {
        "system": "Solve the problem step by step. Reply in JSON.",
        "examples": [example],
        "user": "{{ question }}",
    }
    contract = {
        "prompt": prompt,
        "output": {"schema": _closed(reasoning={"type": "string"}, answer={"type": "integer"})},
    }
    inputs = [{"question": json.loads(line)["question"]} for line in lines[:CASES]]
    return _suite(contract, inputs, ["constrained", "free"], 192)


def registry(folder):
    """A registry of 1,000 IDs, with five arms."""
    chance = random.Random(0)
    ids = [
        f"{kind}-{number}" for kind in ("BLT", "NUT", "WSH", "PIN") for number in chance.sample(range(1000, 9999), 250)
    ]
    (folder / "parts.txt").write_text("\n".join(ids))
    example = {"input": {"request": f"Send me ten of part {ids[0]}."}, "output": {"part": ids[0]}}
    system = "Reply in JSON with the catalogue number of the part that the customer wants."
    contract = {
        "prompt": {"system": system, "examples": [example], "user": "{{ request }}"},
        "output": {"schema": _closed(part={"type": "string"})},
        "registries": {"/part": {"file": "parts.txt"}},
        "abstain": {"at": "/part", "value": "NONE"},
    }
    offered = {"system": f"{system} If there is no such part, the number is NONE."}
    arms = {
        "registry": {"offer_abstain": False},
        "registry-none": {"prompt": offered},
        "free": {"mode": "free"},
        "free-none": {"mode": "free", "prompt": offered},
        "retry": {"mode": "retry", "attempts": 2},
    }
    wanted = [chance.choice(ids) if n % 2 else f"BLT-{n}" for n in range(CASES)]
    return _suite(
        contract, [{"request": f"We need {n + 2} more of {part} by Friday."} for n, part in enumerate(wanted)], arms, 24
    )


_FIELDS = {
    "name": ("string", ["Ada", "Bruno", "Chen", "Dara"]),
    "city": ("string", ["Lima", "Oslo", "Accra", "Hanoi"]),
    "colour": ("string", ["red", "green", "amber"]),
    "team": ("string", ["sales", "design", "legal"]),
    "fruit": ("string", ["mango", "plum", "fig"]),
    "age": ("integer", [23, 41, 67]),
    "floor": ("integer", [2, 9, 14]),
    "seats": ("integer", [1, 4, 6]),
    "price": ("number", [4.5, 19.99]),
    "active": ("boolean", ["true", "false"]),
}


def record_schema(values):
    return {"schema": _closed(**{name: {"type": _FIELDS[name][0]} for name in values["fields"]})}


def schemas(folder):
    """A different schema for each case."""
    chance, inputs = random.Random(0), {}
    while len(inputs) < CASES:
        fields = chance.sample(sorted(_FIELDS), 4)
        text = " ".join(f"The {name} is {chance.choice(_FIELDS[name][1])}." for name in sorted(fields))
        inputs[tuple(fields)] = {"fields": fields, "text": text}
    prompt = {"system": "Fill in the record. Reply with JSON only.", "user": "Schema: {{ schema }}\nText: {{ text }}"}
    contract = {"prompt": prompt, "output": {"per_case": f"{__file__}:record_schema"}}
    return _suite(contract, inputs.values(), ["constrained", "free"], 48)


_ROOMS = ["hall", "den", "kitchen", "attic", "garage", "study", "porch", "cellar"]
_CITIES = ["Lima", "Oslo", "Accra", "Hanoi", "Quito", "Perth", "Cairo", "Porto"]
_PEOPLE = ["Ada", "Bruno", "Chen", "Dara", "Emil", "Fatou", "Goran", "Hana"]
_FOODS = ["rice", "milk", "lentils", "olives", "bread", "mangoes", "tea", "eggs"]
# Each tool's description, its parameters, and a request for it.
_TOOLS = {
    "set_light": (
        "Set the brightness of a room's lights.",
        "room percent:integer",
        "Put the {room} lights at {n} percent.",
    ),
    "set_heating": ("Set the temperature of a room.", "room degrees:number", "Heat the {room} to {n} degrees."),
    "get_weather": (
        "Get the forecast for a city.",
        "city days:integer",
        "What will the weather be in {city} in {n} days?",
    ),
    "start_timer": ("Start a countdown.", "minutes:integer label", "Time the {food} for {n} minutes."),
    "send_message": ("Send a text to a contact.", "contact text", "Tell {person} that I will be {n} minutes late."),
    "add_to_list": ("Add an item to the shopping list.", "item count:integer", "We need {n} packs of {food}."),
    "play_music": ("Play music in a room.", "genre room volume:integer", "Play jazz in the {room} at volume {n}."),
    "book_taxi": ("Book a taxi.", "destination seats:integer", "Get a taxi to {city} airport for {n} people."),
    "add_event": (
        "Put an event in the calendar.",
        "title day:integer",
        "Put lunch with {person} on day {n} of this month.",
    ),
    "order_food": ("Order a delivery.", "dish portions:integer", "Order {n} portions of {food}."),
}


def tools(folder):
    """One list of 10 tools, and requests that each need one of them."""
    listed, chance, asks = [], random.Random(0), {}
    for name, (description, parameters, _) in _TOOLS.items():
        typed = (each.partition(":") for each in parameters.split())
        schema = _closed(**{key: {"type": kind or "string"} for key, _, kind in typed})
        listed.append({"name": name, "description": description, "parameters": schema})
    while len(asks) < CASES:
        words = {"room": _ROOMS, "city": _CITIES, "person": _PEOPLE, "food": _FOODS, "n": range(2, 25)}
        ask = chance.choice(list(_TOOLS.values()))[2].format(
            **{key: chance.choice(each) for key, each in words.items()}
        )
        asks[ask] = {"ask": ask}
    return _suite(
        {"prompt": {"user": "{{ ask }}"}, "output": {"tools": listed}}, asks.values(), ["constrained", "free"], 96
    )


def _clinc(name):
    with (Path(os.environ["LLMCONTRACT_DATA"]) / "clinc" / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def intent_contract():
    """A system prompt of about 1,400 tokens: CLINC150's intents, with an example for every second one."""
    examples = {row["intent"]: row["text"] for row in _clinc("examples.csv")[::-1] if row["intent"] != "oos"}
    lines = [f"{intent}: {text}" if n % 2 else intent for n, (intent, text) in enumerate(sorted(examples.items()))]
    system = "Reply with the intent of the request, and nothing else. The intents, some with an example, are:\n"
    prompt = {"system": system + "\n".join(lines), "user": "{{ text }}"}
    return {"prompt": prompt, "output": {"choices": sorted(examples)}}


def intent_cases():
    rows = (row for row in _clinc("validation.csv") if row["intent"] != "oos")
    return [{"id": f"c{n}", "input": {"text": row["text"]}, "expect": row["intent"]} for n, row in enumerate(rows)]


def intents(folder):
    """One-word answers after a long system prompt."""
    inputs = [case["input"] for case in random.Random(0).sample(intent_cases(), CASES)]
    return _suite(intent_contract(), inputs, ["constrained"], 12)


def verdict(folder):
    """All 3,000 of those, with a paired gate that may stop early. The race records a Q8_0 baseline for it."""
    gates = {"no-worse": {"metric": "accuracy", "versus": "baseline", "min": -0.05, "confidence": 0.95}}
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in intent_cases()))
    return intents(folder) | {"cases": ["cases.jsonl"], "gates": gates, "stop_early": True}


def documents(folder):
    """Short JSON about a document of about 1,000 tokens, which is new in each case. There are fewer cases."""
    chance, inputs = random.Random(0), []
    for _ in range(CASES // 8):
        entries = (map(chance.choice, (_PEOPLE, range(2, 99), _FOODS, _CITIES)) for _ in range(76))
        notes = ["{} sent {} crates of {} to {}.".format(*entry) for entry in entries]
        inputs.append({"log": " ".join(notes)})
    prompt = {
        "system": "Report the last entry of the log, in JSON that meets this schema: {{ schema }}",
        "user": "{{ log }}",
    }
    schema = _closed(sender={"enum": _PEOPLE}, crates={"type": "integer"}, city={"enum": _CITIES})
    return _suite({"prompt": prompt, "output": {"schema": schema}}, inputs, ["constrained"], 48)


WORKLOADS = {each.__name__: each for each in (tickets, intents, verdict, documents, gsm8k, registry, schemas, tools)}
