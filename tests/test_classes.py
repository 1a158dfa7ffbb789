"""A Pydantic class decides what is valid, and how values compare."""

import json
from contextlib import closing

import pytest
from projects import SUITE, case

from pytest_llmcontract import Generation
from pytest_llmcontract.cli import diagnosis
from pytest_llmcontract.decoding.grammar_checker import GrammarChecker
from pytest_llmcontract.grading.grade import grade

CLASSES = """
import dataclasses, enum, uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from pydantic import *

class Size(enum.Enum):
    S = "small"
    L = "large"

    @classmethod
    def _missing_(cls, value):
        return cls.__members__.get(value)

class Line(BaseModel):
    sku: str = Field(alias="SKU")
    price: Decimal
    count: int = 1

@dataclasses.dataclass
class Note:
    text: Annotated[str, Field(alias="body")]
    day: date | None = None

class Card(BaseModel):
    kind: Literal["card"]
    ref: Decimal

class Cash(BaseModel):
    kind: Literal["cash"]
    ref: str

class Order(BaseModel, str_strip_whitespace=True):
    total: Decimal = Decimal(0)
    currency: str = "EUR"
    due: datetime | None = None
    naive: NaiveDatetime | None = None
    pause: time | None = None
    wait: timedelta | None = None
    town: str = Field("x", pattern=r"^\\w+$", description="Where it ships to.")
    size: Size = Size.S
    lines: list[Line] = []
    labels: set[str] = set()
    by_day: dict[date, Decimal] = {}
    pin: SecretStr | None = None
    rounded: Annotated[float, PlainSerializer(round)] = 0
    ref: str = Field("none", validation_alias=AliasChoices("ref", "reference"))
    note: Note | None = None
    paid: Card | Cash | None = None
    made: uuid.UUID = Field(default_factory=uuid.uuid4)
    parent: "Order | None" = None
    code: str = ""

    @field_validator("currency")
    @classmethod
    def upper(cls, value):
        if len(value) != 3:
            raise ValueError("three letters")
        return value.upper()

    @field_validator("code")
    @classmethod
    def with_currency(cls, value, info):
        return value.removeprefix(info.data["currency"])

class Refund(BaseModel):
    reason: str | None = None
    amount: int = 0

    @model_validator(mode="after")
    def needs_a_reason(self):
        self.amount *= bool(self.reason)
        return self

class Booking(BaseModel):
    currency: str = "EUR"
    is_credit: bool = False
    cents: int = 0
    total: Decimal = Decimal(0)
    city: str = Field("?", validation_alias=AliasPath("address", "city"))
    day: date | None = None
    rates: dict[Decimal, int] = {}

    @field_validator("cents")
    @classmethod
    def scaled(cls, value, info):
        return value if info.data.get("currency") == "JPY" else value * 100

    @field_validator("day", mode="wrap")
    @classmethod
    def or_nothing(cls, value, handler):
        try:
            return handler(value)
        except ValidationError:
            return None

    @model_validator(mode="after")
    def booked(self):
        self.currency = self.currency.upper()
        self.total *= -1 if self.is_credit else 1
        return self

class Sum(BaseModel):
    parts: list[int]
    total: int

    @model_validator(mode="after")
    def adds_up(self):
        assert sum(self.parts) == self.total
        return self
"""


def with_class(project, cases, name="Order", answers=None, gates=None, **more):
    project.write("app.py", CLASSES)
    own = {"prompt": {"user": "{{ q }}"}, "output": {"pydantic": f"app.py:{name}"}} | more
    return project.suite(cases, answers, contract=own, gates=gates)


def graded(project, expect, said, **more):
    suite = with_class(project, [case("c", expect)], **more).load()
    return grade(suite.tested.contract, suite.cases[0], Generation(json.dumps(said)), "arm", 0)


SAME = [
    ({"total": 7.5}, {"total": "7.50"}),
    ({"total": "1e2"}, {"total": 100}),
    ({"currency": "EUR"}, {}),
    ({"currency": "usd"}, {"currency": " USD "}),
    ({"due": "2026-05-04T09:30:00Z"}, {"due": "2026-05-04T11:30:00+02:00"}),
    ({"due": "2026-05-04 09:30"}, {"due": "2026-05-04T09:30:00"}),
    ({"naive": "2026-05-04T09:30:00"}, {"naive": "2026-05-04T09:30:00.000"}),
    ({"pause": "12:15"}, {"pause": "12:15:00"}),
    ({"wait": "PT1H"}, {"wait": "PT60M"}),
    ({"town": "Zürich"}, {"town": "Zürich", "other": 1}),
    ({"size": "large"}, {"size": "L"}),
    ({"lines": [{"sku": "a", "count": 1}]}, {"lines": [{"SKU": "a", "price": "1"}]}),
    ({"lines": [{"SKU": "a", "price": {"$any": ["2", "1.0"]}}]}, {"lines": [{"SKU": "a", "price": 1, "count": "3"}]}),
    ({"labels": ["b", "a"]}, {"labels": ["a", "b", "a"]}),
    ({"by_day": {"2026-05-04": "1.0"}}, {"by_day": {"2026-05-04": 1}}),
    ({"ref": "r1"}, {"reference": "r1"}),
    ({"note": {"text": "x", "day": None}}, {"note": {"body": "x"}}),
    ({"paid": {"kind": "card", "ref": "7.50"}}, {"paid": {"kind": "card", "ref": 7.5}}),
    ({"parent": {"parent": {"total": "2.0"}}}, {"parent": {"parent": {"total": 2}}}),
    ({"due": {"$absent": True}, "made": {"$absent": True}}, {"due": None}),
    ({"code": "17"}, {"code": "EUR17"}),
]
DIFFERENT = [
    ({"total": "0.10000000000000000001"}, {"total": "0.1"}),
    ({"currency": "USD"}, {}),
    ({"due": "2026-05-04T09:30:00Z"}, {"due": "2026-05-04T09:30:00"}),
    ({"due": "2026-05-04T09:30:00Z"}, {"due": "2026-05-04T09:30:00+02:00"}),
    ({"pin": "1234"}, {"pin": "9999"}),
    ({"rounded": 1.1}, {"rounded": 1.2}),
    ({"paid": {"kind": "cash", "ref": "7.50"}}, {"paid": {"kind": "cash", "ref": "7.5"}}),
    ({"currency": {"$absent": True}}, {"currency": "USD"}),
    ({"labels": ["a"]}, {"labels": ["a", "b"]}),
]


@pytest.mark.parametrize(("expect", "said"), SAME + DIFFERENT, ids=json.dumps)
def test_values_compare_as_the_class_reads_them(project, expect, said):
    result = graded(project, expect, said)
    assert (result.outcome, result.value) == ("correct" if (expect, said) in SAME else "wrong", said), result.explain()


@pytest.mark.parametrize("engine", ["llguidance", "xgrammar"])
def test_the_grammar_has_a_spelling_for_each_expectation(project, engine):
    cases = [case(f"c{n}", expect) for n, (expect, _) in enumerate(SAME + DIFFERENT)]
    with_class(project, cases).write(SUITE, (project.path / SUITE).read_text() + f"arms: {{a: {{engine: {engine}}}}}")
    run = project.run("-k", "expectations")
    assert run.counts.get("passed") == 1, run.text


@pytest.mark.parametrize(
    ("said", "outcome"),
    [
        ({"town": "Zürich", "pause": "12:15:00", "total": "3"}, "correct"),
        ({"naive": "2026-05-04T09:30:00Z", "total": 3}, "invalid"),
        ({"total": "seven"}, "invalid"),
        ({"currency": "euro", "total": 3}, "invalid"),
    ],
)
def test_what_the_class_accepts_is_valid(project, said, outcome):
    assert graded(project, {"total": 3}, said).outcome == outcome


def test_a_validator_of_the_whole_object_never_bends_an_expectation(project):
    assert graded(project, {"amount": 5}, {"amount": 9}, name="Refund").outcome == "wrong"
    assert graded(project, {"amount": 5}, {"amount": 5}, name="Refund").outcome == "correct"
    assert graded(project, {"total": "3"}, {"parts": [1, 2], "total": 3}, name="Sum").outcome == "correct"


@pytest.mark.parametrize(
    ("expect", "said", "outcome"),
    [
        ({"cents": 500}, {"cents": "500"}, "correct"),
        ({"cents": 500}, {"cents": 5}, "wrong"),
        ({"total": 50, "is_credit": True}, {"total": "50.00", "is_credit": True}, "correct"),
        ({"total": 50, "is_credit": True}, {"total": -50, "is_credit": True}, "wrong"),
        ({"currency": "USD"}, {"currency": "usd"}, "correct"),
        ({"currency": "EUR", "day": {"$absent": True}}, {"total": 1}, "correct"),
        ({"city": "Oslo"}, {"city": "Oslo"}, "wrong"),
        ({"city": "Oslo"}, {"address": {"city": "Oslo"}}, "correct"),
        ({"rates": {"19": 1}}, {"rates": {"19.0": 1}}, "correct"),
    ],
)
def test_a_validator_that_sees_other_fields_treats_both_sides_alike(project, expect, said, outcome):
    assert graded(project, expect, said, name="Booking").outcome == outcome


@pytest.mark.parametrize(
    ("name", "expect", "cause"),
    [
        ("Booking", {"day": "04.03.2031"}, 'the Pydantic class reads "04.03.2031" as null'),
        ("Order", {"size": "L"}, 'the Pydantic class reads "L" as "large"'),
        ("Order", {"note": {"text": "a", "body": "b"}}, "the field is given twice"),
        ("Sum", {"parts": [1], "total": 3}, "Assertion failed"),
        ("Sum", {"total": "many"}, "/total: Input should be a valid integer"),
        ("Order", {"lines": [{"sku": "a", "price": "x"}]}, "price"),
        ("Order", {"lines": [{"price": 1}], "currency": "euro"}, "three letters"),
        ("Order", {"curency": "EUR"}, 'Did you mean "currency"'),
    ],
)
def test_an_expectation_that_the_class_refuses_is_red(project, name, expect, cause):
    with_class(project, [case("c", expect)], name).run("-k", "expectations").assert_red(cause)


def test_exact_forgives_a_default_and_not_a_key_that_the_class_ignores(project):
    outcomes = [
        graded(project, {"total": 1}, {"total": 1} | more, compare={"": {"exact": True}}).outcome
        for more in ({}, {"currency": "EUR"}, {"currency": "USD"}, {"other": 1})
    ]
    assert outcomes == ["correct", "correct", "wrong", "wrong"]


def test_abstention_and_registries_see_what_the_class_sees(project):
    project.write("refs.txt", "r1")
    more = {"abstain": {"at": "/ref", "value": "none"}, "registries": {"/ref": {"file": "refs.txt"}}}
    silent = graded(project, {"total": 0}, {}, **more)
    assert (silent.outcome, silent.abstained) == ("wrong", True)
    invented = graded(project, {"total": 0}, {"reference": "r9"}, **more)
    assert (invented.outcome, invented.fabricated) == ("invalid", True)


def test_a_gate_on_an_alias_counts_a_case_that_uses_the_name(project):
    gates = {"g": {"metric": "accuracy", "at": "/note/body"}}
    run = with_class(
        project, [case("c", {"note": {"text": "x"}})], answers={"c": {"note": {"body": "y"}}}, gates=gates
    ).run()
    assert (run.gate()["value"], run.gate()["n"]) == (0, 1)


@pytest.mark.parametrize(
    ("prompt", "is_told"),
    [
        ({"user": "{{ q }}"}, True),
        ({"code": "prompts.py:bare"}, True),
        ({"user": "{{ schema }} {{ q }}"}, False),
        ({"user": "town: Where it\nships to. {{ q }}"}, False),
        ({"code": "prompts.py:full"}, False),
    ],
)
def test_doctor_says_when_descriptions_never_reach_the_model(project, capsys, monkeypatch, prompt, is_told):
    monkeypatch.setattr(diagnosis, "ENGINES", {})
    monkeypatch.setattr(diagnosis, "_valid_texts", lambda *_: [])
    project.write(
        "prompts.py",
        "import app\nbare = lambda v: v['q']\nfull = lambda v: v['q'] + str(app.Order.model_json_schema())",
    )
    assert with_class(project, [case("c", {"total": 1})], prompt=prompt).cli("doctor", SUITE) == 0
    assert ("The descriptions of /town" in capsys.readouterr().out) == is_told


@pytest.mark.parametrize("engine", ["llguidance", "xgrammar"])
def test_the_grammar_keeps_to_what_the_class_takes(project, engine):
    suite = with_class(project, [case("c", {"total": 1})]).load()
    taken = [
        {"town": "Zürich"},
        {"naive": "2026-05-04T09:30:00"},
        {"due": "2026-05-04T09:30:00Z"},
        {"pause": "12:15:00"},
    ]
    taken += [{"note": {"body": "", "day": day}} for day in ("2028-02-29", "2000-02-29", "0001-12-31")]
    refused = [{"note": {"body": "", "day": day}} for day in ("2031-02-29", "2100-02-29", "2031-02-30", "0000-01-01")]
    refused += [{"town": "a b"}, {"town": "a€"}, {"naive": "2026-05-04T09:30:00Z"}, {"due": "2026-04-31T09:30:00"}]
    texts = [json.dumps(each, ensure_ascii=False) for each in taken + refused]
    with closing(GrammarChecker()) as checker:
        check = checker.check(engine, suite.tested.contract.forms[0].constraint, texts)
    assert list(check.blocked) == texts[len(taken) :]
