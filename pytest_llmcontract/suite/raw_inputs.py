"""Reads inputs that have no answers yet: a case file, or a log with other keys beside them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.loading.config import CaseConfig
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.entries import read_entries
from pytest_llmcontract.loading.spreadsheets import shown
from pytest_llmcontract.loading.tables import TABLE_SUFFIXES, fold, intact, read_table
from pytest_llmcontract.suite.cases import MAX_CASES, input_digest
from pytest_llmcontract.support.text import some
from pytest_llmcontract.values import Case, Json, Place

_NOT_INPUTS = {*CaseConfig.model_fields, "tag"} - {"input"}


@dataclass
class RawInputs:
    cases: list[Case] = field(default_factory=list)
    blank: int = 0
    repeated: int = 0
    known: int = 0
    """Inputs that the suite has already."""
    unused_keys: dict[str, None] = field(default_factory=dict)


def read_raw_inputs(
    path: Path, names: Collection[str], renames: Mapping[str, str], existing: Collection[Case], sheet: str | None
) -> RawInputs:
    """`names` are the inputs that the model uses. With none, all keys are inputs."""
    found, identifiers = RawInputs(), {case.id for case in existing}
    known, seen = (
        {_question({k: v for k, v in case.input.items() if k in names or not names}) for case in existing},
        set(),
    )
    for record in _records(path, {*map(fold, [*names, *renames])}, sheet):
        flat = _flat(record, names, renames)
        values = _inputs(flat, names)
        if not values:
            raise record.error(
                f"this record has no {some(sorted(names)) or 'input'}, only: {some(flat, 10) or 'nothing'}. "
                "To read one of its keys as an input, pass --column THEIRS=OURS (its key, then the input's name)."
            )
        if all(value in ("", None) for value in values.values()):
            found.blank += 1
            continue
        found.unused_keys |= {key: None for key in flat if not _is_used(key, values)}
        if (question := _question(values)) in known or question in seen:
            found.known, found.repeated = found.known + (question in known), found.repeated + (question not in known)
            continue
        seen.add(question)
        own = next(
            (
                jsontext.spelling(value).strip()
                for key, value in flat.items()
                if fold(key) == "id" and value is not None
            ),
            "",
        )
        identifier = own if own and own.isprintable() and own not in identifiers else f"draft-{input_digest(values)}"
        identifiers.add(identifier)
        tags = {key.partition(".")[2]: value for key, value in flat.items() if _is_tag(key) and value not in ("", None)}
        found.cases.append(Case(identifier, values, graded=False, tags=tags, place=record.place))
        if len(found.cases) > MAX_CASES:
            raise Place(path).error(f"the file is over the limit of {MAX_CASES:,} cases")
    return found


def _question(values: Mapping[str, Json]) -> str:
    return input_digest({name: jsontext.spelling(value).strip() for name, value in values.items()})


def _records(path: Path, wanted: set[str], sheet: str | None) -> Iterator[Node]:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        yield from read_entries(path)
        return

    def is_input(name: str) -> bool:
        return fold(name).removeprefix("input.") in wanted if wanted else bool(name)

    table = read_table(path, is_input, f"the column {some(sorted(wanted)) or 'of an input'}", sheet)
    for line, cells in table.rows:
        place, named = Place(path, line), zip(table.header, cells, strict=False)
        try:
            yield Node({n: shown(intact(c, n, place)) if is_input(n) else str(c) for n, c in named if n}, place)
        except ValueError as error:
            raise place.error(f"a cell {error}") from None


def _flat(record: Node, names: Collection[str], renames: Mapping[str, str]) -> dict[str, Json]:
    """With a case's `input` and `tags` opened up, as a table has them."""
    if not isinstance(record.value, dict):
        return {next(iter(names)): record.value} if len(names) == 1 else {}
    flat: dict[str, Json] = {}
    for key, value in record.value.items():
        is_nested = key in ("input", "tags") and isinstance(value, dict) and key not in names
        flat |= {f"{key}.{name}": item for name, item in value.items()} if is_nested else {key: value}
    for theirs, ours in renames.items():
        nested = (value for _, value in pointer.find(record.value, tuple(theirs.split("."))))
        for value in [*(flat.pop(key) for key in list(flat) if fold(key) == fold(theirs)), *nested][:1]:
            flat[ours if ours == "id" or _is_tag(ours) else f"input.{ours.removeprefix('input.')}"] = value
    return flat


def _inputs(flat: Mapping[str, Json], names: Collection[str]) -> dict[str, Json]:
    plain = {
        key: value for key, value in flat.items() if fold(key).partition(".")[0] not in _NOT_INPUTS or key in names
    }
    # What is named as an input goes before a key of the same name beside it.
    ordered = sorted(plain.items(), key=lambda item: item[0].startswith("input."))
    if not names:
        return {key.removeprefix("input."): value for key, value in ordered}
    by_name = {fold(key).removeprefix("input."): value for key, value in ordered}
    if len(names) == 1 and "input" in by_name:
        by_name = {fold(next(iter(names))): by_name["input"]} | by_name
    return {name: by_name[fold(name)] for name in sorted(names) if fold(name) in by_name}


def _is_tag(key: str) -> bool:
    return fold(key).startswith(("tag.", "tags."))


def _is_used(key: str, values: Mapping[str, Json]) -> bool:
    return fold(key).removeprefix("input.") in {"id", "input", *map(fold, values)} or _is_tag(key)
