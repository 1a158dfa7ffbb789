"""Lists of real IDs. An output's ID must be on the list, and its other fields are checked against that row."""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath

from pytest_llmcontract.contract.alignment import spellings
from pytest_llmcontract.languages import jsontext, pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.loading.config import RegistryConfig
from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.entries import generated_entries, names_code, read_entries
from pytest_llmcontract.loading.tables import TABLE_SUFFIXES, fold, read_table
from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Json, Place

MAX_IDS = 1_000_000


@dataclass(frozen=True)
class Registry:
    at: Steps
    rows: Mapping[str, tuple[str, ...]]
    """Each ID, with its cells for the places in `ground`."""
    ground: tuple[Steps, ...]
    name: str

    def ids_in(self, value: Json) -> Iterator[tuple[Steps, str]]:
        for place, found in pointer.find(value, self.at):
            if found is not None:
                whole = isinstance(found, float) and found.is_integer()
                yield place, str(int(found)) if whole else jsontext.spelling(found)

    def grounding(self, place: Steps, identifier: str) -> Iterator[tuple[Steps, str]]:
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


def read_registry(at: Steps, ground: tuple[Steps, ...], shape: RegistryConfig, node: Node) -> Registry:
    records = _records(node["file"], shape.column)
    if not 0 < len(records) <= MAX_IDS:
        raise node.error(f"{shape.file}: a registry holds between 1 and {MAX_IDS:,} IDs")
    present = {fold(name): name for _, record in records[:100] for name in record}
    columns = [shape.column, *shape.ground.values()]
    for column in columns:
        if fold(column) not in present:
            raise node.error(f"{shape.file}: " + unknown("column", column, present.values()))
    names = [present[fold(column)] for column in columns]
    rows: dict[str, tuple[str, ...]] = {}
    for place, record in records:
        for name in names:
            if name not in record or (name == names[0] and record[name] in ("", None)):
                raise place.error(f'the row has no "{name}"')
        identifier, *cells = (_text(record[name]) for name in names)
        if rows.setdefault(identifier, tuple(cells)) != tuple(cells):
            raise place.error(f'the ID "{identifier}" is here a second time, with other values')
    return Registry(at, rows, ground, PurePath(shape.file).name)


def _text(cell: Json) -> str:
    return "" if cell is None else str(unicodedata.normalize("NFC", jsontext.spelling(cell)))


def _records(source: Node, column: str) -> list[tuple[Place, dict[str, Json]]]:
    if names_code(source.value):
        found = generated_entries(source, MAX_IDS + 1)
    elif (path := source.file(source.value)).suffix.lower() in TABLE_SUFFIXES:
        grid = read_table(path, lambda name: fold(name) == fold(column), f'the column "{column}"')
        return [(Place(path, line), dict(zip(grid.header, cells, strict=False))) for line, cells in grid.rows]
    elif path.suffix.lower() == ".txt":
        lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
        found = [Node(text, Place(path, line)) for line, text in lines if text]
    else:
        found = list(read_entries(path))
    return [(each.place, each.value if isinstance(each.value, dict) else {column: each.value}) for each in found]
