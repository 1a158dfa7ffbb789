"""Reads `judge`: the model that answers the questions in `compare`, and the pairs that it is checked on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_llmcontract.contract.comparison.compare import Comparison, JudgedPair
from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.decoding.backends import FUNCTION_PREFIX
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.loading.cells import yes_or_no
from pytest_llmcontract.loading.code import code_at
from pytest_llmcontract.loading.config import JudgeConfig, TableConfig, read_config
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.entries import read_entries
from pytest_llmcontract.loading.extends import merged
from pytest_llmcontract.loading.spreadsheets import shown
from pytest_llmcontract.loading.tables import TABLE_SUFFIXES, fold, intact, read_table
from pytest_llmcontract.models.file_hashes import hash_files
from pytest_llmcontract.models.resolve import Source
from pytest_llmcontract.suite.models import read_model
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.support.usercode import Code
from pytest_llmcontract.values import Json, Model, Place

_SIDES = ("expected", "actual")


@dataclass(frozen=True)
class JudgeCheck:
    pair: JudgedPair
    answer: bool
    place: Place
    reaches_the_judge: bool
    """False if the field's other rules accept the pair."""


@dataclass(frozen=True)
class JudgeSettings:
    model: Model
    checks: Sequence[JudgeCheck]
    max_error: float
    node: Node

    @property
    def code(self) -> Code | None:
        """The judge, where it is a function."""
        name = self.node["model"]["name"] if isinstance(self.node["model"].value, dict) else self.node["model"]
        is_function = self.model.name.startswith(FUNCTION_PREFIX)
        return code_at(Node(self.model.name.removeprefix(FUNCTION_PREFIX), name.place)) if is_function else None

    @property
    def weights(self) -> str | None:
        """A hash, where the judge is a file or a folder, whose name says nothing of what is in it."""
        paths = (self.model.base / name for name in (self.model.name, self.model.name.rpartition(":")[0]) if name)
        found = (
            path for path in paths if (path / "config.json").is_file() or (path.suffix == ".gguf" and path.is_file())
        )
        return next((hash_files(Source(path).weights()) for path in found), None)


def read_judge(suite: Node, contracts: Sequence[Contract]) -> JudgeSettings | None:
    """None where no field is judged. One judge serves every arm, or they could not be compared."""
    if not (judged := [contract for contract in contracts if contract.compare.questions]):
        return None
    node = merged(judged[0].node["judge"], suite["judge"])
    if (model := read_model(node["model"])) is None:
        first = judged[0].node["compare"][pointer.spell(next(iter(judged[0].compare.questions)))]
        raise first.error("this field has a judge, so the suite or the contract needs judge: {model: NAME}")
    config = read_config(JudgeConfig, node)
    questions = {pointer.spell(at): text for each in reversed(judged) for at, text in each.compare.questions.items()}
    checks = (
        _read_checks(node["checks"], config.checks, questions, judged[0].compare.comparison(None))
        if config.checks
        else []
    )
    return JudgeSettings(model, checks, config.max_error, node)


def _read_checks(
    node: Node, config: TableConfig | str, questions: Mapping[str, str], rules: Comparison
) -> list[JudgeCheck]:
    rows = _rows(node, TableConfig(file=config) if isinstance(config, str) else config)
    if not rows:
        raise node.error("the judge's checks file has no pairs of expected and actual values")
    answer_key, checks = _answer_key(rows), dict[JudgedPair, JudgeCheck]()
    for place, row in rows:
        for side in _SIDES:
            if row.get(side) in (None, ""):
                raise place.error(f'the pair has no "{side}"')
        if (answer := yes_or_no(jsontext.spelling(row.get(answer_key)))) is None:
            raise place.error(f'"{answer_key}" should be yes or no')
        at = _field(row.get("at"), questions, place)
        pair = JudgedPair(questions[at], *(jsontext.dumps(row[side]) for side in _SIDES))
        differs = bool(rules.mismatches(row["expected"], row["actual"], pointer.parse(at)))
        if not (differs or answer):
            raise place.error(
                f'the two values are equal under the rules for "{at}", so they match without the judge, '
                "and the pair's answer cannot be no"
            )
        if (first := checks.setdefault(pair, JudgeCheck(pair, answer, place, differs))).answer != answer:
            raise place.error(f"this pair is also at {first.place}, with the opposite answer")
    for at, question in questions.items():
        for answer in {True, False} - {
            check.answer for check in checks.values() if check.reaches_the_judge and check.pair.question == question
        }:
            word, other = ("yes", "no") if answer else ("no", "yes")
            raise node.error(
                f'the checks for "{at}" need a pair of different values whose answer is {word}. '
                f"Without one, a judge that always says {other} would pass"
            )
    return list(checks.values())


def _rows(node: Node, config: TableConfig) -> list[tuple[Place, dict[str, Json]]]:
    path = node.file(config.file)
    if path.suffix.lower() not in TABLE_SUFFIXES:
        entries = list(read_entries(path))
        for entry in entries:
            if not isinstance(entry.value, dict):
                raise entry.error('each pair needs the keys "expected", "actual" and "same"')
        return [(entry.place, {fold(key): value for key, value in entry.value.items()}) for entry in entries]
    table = read_table(path, lambda name: fold(name) == "actual", 'the columns "expected" and "actual"', config.sheet)
    rows = []
    for line, cells in table.rows:
        place, named = Place(path, line), zip(table.header, cells, strict=False)
        try:
            rows.append((place, {fold(name): shown(intact(cell, name, place)) for name, cell in named}))
        except ValueError as error:
            raise place.error(f"a cell {error}") from None
    return rows


def _answer_key(rows: Sequence[tuple[Place, Mapping[str, Json]]]) -> str:
    """`same`, or else the one other column that holds yes or no."""
    place, first = rows[0]
    others = [key for key in first if key not in (*_SIDES, "id", "at")]
    keys = [key for key in others if yes_or_no(jsontext.spelling(first[key])) is not None]
    if "same" not in first and len(keys) != 1:
        raise place.error('the pair needs one column with its known answer, yes or no. Call it "same".')
    return "same" if "same" in first else keys[0]


def _field(at: Json, questions: Mapping[str, str], place: Place) -> str:
    if not at and len(set(questions.values())) == 1:
        return next(iter(questions))
    if at is None or str(at) not in questions:
        raise place.error('"at" must name the field that is judged: ' + unknown("field", str(at or ""), questions))
    return str(at)
