"""Lists of real IDs. An output's ID must be on the list, and its other fields are checked against that row."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath

from pytest_llmcontract.contract.alignment import spellings
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.loading.cells import CellReader, is_placeholder
from pytest_llmcontract.loading.config import RegistryConfig
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.entries import generated_entries, names_code, read_entries
from pytest_llmcontract.loading.spreadsheets import shown
from pytest_llmcontract.loading.tables import TABLE_SUFFIXES, fold, intact, names_a_total, read_table
from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.support.text import clip, unknown
from pytest_llmcontract.values import Json, Place

MAX_IDS = 1_000_000

_Rows = list[tuple[Place, dict[str, Json]]]


@dataclass(frozen=True)
class Registry:
    at: Steps
    rows: Mapping[str, tuple[Json, ...]]
    """Each ID, with the values that it expects at the places in `ground`."""
    ground: tuple[Steps, ...]
    name: str
    written: Mapping[str, tuple[str, ...]]
    """The same rows, as the file spells them."""
    reading: Mapping[str, str]
    """The settings that decide between two readings of a cell."""

    def ids_in(self, value: Json) -> Iterator[tuple[Steps, str]]:
        for place, found in pointer.find(value, self.at):
            if found is not None:
                yield place, _id_text(found)

    def grounding(self, place: Steps, identifier: str) -> Iterator[tuple[Steps, Json]]:
        """What this ID's row says should stand at each `ground` place. A `*` is the item that holds the ID."""
        for steps, cell in zip(self.ground, self.rows[identifier], strict=True):
            same_item = [n < len(place) and steps[: n + 1] == self.at[: n + 1] for n in range(len(steps))]
            yield tuple(place[n] if same_item[n] else step for n, step in enumerate(steps)), cell

    def restrict(self, node: Schema, extra: list[Json]) -> Schema:
        """The field's schema, taking only the IDs and `extra`."""
        types = schemas.types([node])
        if types == {"null"} or (not types and node.keys() & set(schemas.BRANCHES)):
            return node
        ids: list[Json] = list(self.rows)
        if types and "string" not in types:
            ids = [jsontext.loads(text) for text in ids if spellings.is_canonical(text, "number")]
        if (listed := schemas.members(node)) is not None:
            ids = [member for member in listed if jsontext.spelling(member) in self.rows]
        more = [value for value in [*extra, *([None] if "null" in types else [])] if value not in ids]
        return {keyword: value for keyword, value in node.items() if keyword != "const"} | {"enum": ids + more}


def read_registry(at: Steps, ground: tuple[Steps, ...], config: RegistryConfig, node: Node, schema: Json) -> Registry:
    """`schema` is the output's, which gives each cell its type."""
    entries, reader = _entries(node["file"], config)
    if not 0 < len(entries) <= MAX_IDS:
        raise node.error(f"{config.file}: a registry must have between 1 and {MAX_IDS:,} IDs")
    present = {fold(name): name for _, entry in entries[:100] for name in entry}
    columns = [config.column, *config.ground.values()]
    for column in columns:
        if fold(column) not in present:
            raise node.error(f"{config.file}: " + unknown("column", column, present.values()))
    names = [present[fold(column)] for column in columns]
    readers = [
        _id_reader(reader, schemas.at(schema, at)),
        *(_cell_reader(reader, schemas.at(schema, s)) for s in ground),
    ]
    rows: dict[str, tuple[Json, ...]] = {}
    written: dict[str, tuple[str, ...]] = {}
    for place, entry in entries:
        identifier, *values = (_read(entry, name, read, place) for name, read in zip(names, readers, strict=True))
        if not identifier:
            raise place.error(f'the row has no "{names[0]}"')
        if rows.setdefault(identifier, tuple(values)) != tuple(values):
            raise place.error(f'the ID "{identifier}" appears twice, with different values')
        written[identifier] = tuple(_text(entry[name]) for name in names[1:])
    if names_a_total(last := next(reversed(rows))) and _sums_a_column(list(rows.values())):
        raise entries[-1][0].error(f'this "{last}" row is the sum of the others, and would become an ID. Remove it.')
    reading = config.model_dump(include={"decimal", "dates"}, exclude_none=True)
    return Registry(at, rows, ground, PurePath(config.file).name, written, reading)


def _sums_a_column(rows: list[tuple[Json, ...]]) -> bool:
    columns = (column for column in zip(*rows, strict=True) if all(map(jsontext.is_number, column)))
    return len(rows) > 2 and any(math.isclose(column[-1], sum(column[:-1])) for column in columns)


def _read(entry: Mapping[str, Json], name: str, read: Callable[[Json], Json], place: Place) -> Json:
    if name not in entry:
        raise place.error(f'the row has no "{name}"')
    try:
        return read(intact(entry[name], name, place))
    except ValueError as error:
        raise place.error(f'column "{name}": {jsontext.dumps(clip(str(entry[name]), 60))} {error}') from None


def _id_reader(reader: CellReader, nodes: list[Schema]) -> Callable[[Json], str]:
    types = schemas.types(nodes) - {"null"}
    is_number = bool(types) and types <= {"integer", "number"}

    def read(cell: Json) -> str:
        if not (is_number and isinstance(cell, str) and cell):
            return _text(shown(cell) if isinstance(cell, str) else cell)
        return _id_text(reader.read(cell, nodes))

    return read


def _cell_reader(reader: CellReader, nodes: list[Schema]) -> Callable[[Json], Json]:
    types = schemas.types(nodes)
    takes_text = "string" in types or not types

    def read(cell: Json) -> Json:
        if cell is None or cell == "" or (isinstance(cell, str) and not takes_text and is_placeholder(cell)):
            return {"$any": ["", None]}
        if not isinstance(cell, str):
            return {"$any": [cell, _text(cell)]} if takes_text else cell
        # With no type to go by, a cell that spells a number stands for that number too.
        return reader.read(cell, nodes if types else [{"type": ["string", "number", "boolean"]}])

    return read


def _id_text(value: Json) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else jsontext.spelling(value)


def _text(cell: Json) -> str:
    return "" if cell is None else str(unicodedata.normalize("NFC", jsontext.spelling(cell)))


def _entries(source: Node, config: RegistryConfig) -> tuple[_Rows, CellReader]:
    column = config.column
    if names_code(source.value):
        found = generated_entries(source, MAX_IDS + 1)
    elif (path := source.file(source.value)).suffix.lower() == ".txt" and not re.search(r"\S\t+\S", read_text(path)):
        lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
        found = [Node(text, Place(path, line)) for line, text in lines if text]
    elif path.suffix.lower() in TABLE_SUFFIXES:
        table = read_table(path, lambda name: fold(name) == fold(column), f'the column "{column}"', config.sheet)
        rows = [(Place(path, line), dict(zip(table.header, cells, strict=False))) for line, cells in table.rows]
        return rows, CellReader(config.decimal, config.dates, table.delimiter == ",")
    else:
        found = list(read_entries(path))
    rows = [(each.place, each.value if isinstance(each.value, dict) else {column: each.value}) for each in found]
    return rows, CellReader(config.decimal, config.dates, comma_delimited=True)
