"""Reads the calls in a reply. It is strict, and no grammar engine has a part in it."""

import re
from collections.abc import Mapping
from itertools import islice, product

from pytest_llmcontract.languages import schemas
from pytest_llmcontract.languages.tool_calls import stray_call
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.models.tools.formats import ARGUMENTS, ID, NAME, Field, Frame, Pairs, ToolFormat, pattern
from pytest_llmcontract.models.tools.notation import read_value, skip_blanks
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Json

_MOST_READINGS = 256


class Unreadable(Exception):
    """A reply has a call that cannot be read."""

    def __init__(self, cause: str, at: int = 0) -> None:
        super().__init__(cause)
        self.at = at


def read_calls(text: str, form: ToolFormat, tools: Mapping[str, Json]) -> list[Json]:
    """Each call as `{name, arguments}`, and none for a reply in words. `tools` has each tool's schema by its name."""
    start = skip_blanks(text, 0)
    has_header = text.startswith(form.words_header, start)
    # Where a call starts with nothing but its name, whatever lacks the header of words is a call.
    if not has_header and start < len(text) and form.frames[0].trigger is None:
        return _read_from(text, start, form, tools)
    start += len(form.words_header) * has_header
    begins = form.find_trigger(text, start)
    if cause := stray_call(text[start:begins], tools):
        raise Unreadable(cause)
    return [] if begins is None else _read_from(text, begins, form, tools)


def _read_from(text: str, start: int, form: ToolFormat, tools: Mapping[str, Json]) -> list[Json]:
    faults = []
    for frame in form.frames:
        try:
            return _Reader(text, start, form, tools).calls(frame)
        except Unreadable as fault:
            faults.append(fault)
    raise max(faults, key=lambda fault: fault.at)


class _Reader:
    def __init__(self, text: str, start: int, form: ToolFormat, tools: Mapping[str, Json]) -> None:
        self._text, self._at, self._form, self._tools = text, start, form, tools
        self._names: list[str] = []

    def calls(self, frame: Frame) -> list[Json]:
        if not self._take(frame.first):
            raise self._expected(frame.first)
        arguments = [self._arguments()]
        while frame.further is not None and self._take(frame.further):
            arguments.append(self._arguments())
        if not self._take(frame.last):
            raise self._expected(frame.last)
        if rest := self._text[self._at :].strip():
            is_call = self._form.find_trigger(rest) is not None
            what = "a further call cannot be read" if is_call else "text follows the last call"
            raise Unreadable(f"{what}: {clip(rest, 80)}", self._at)
        return [{"name": name, "arguments": each} for name, each in zip(self._names, arguments, strict=True)]

    def _take(self, literal: str, *, after_blanks: bool = True) -> bool:
        start = skip_blanks(self._text, self._at) if after_blanks else self._at
        if found := pattern(literal.strip()).match(self._text, start):
            self._at = found.end()
            self._names += [found["name"]] if NAME in literal else []
        return found is not None

    def _expected(self, literal: str) -> Unreadable:
        shown = literal.strip().replace(NAME, "NAME").replace(ID, "ID").replace(ARGUMENTS, "...")
        rest = self._text[self._at :].strip()
        instead = f"but has: {clip(rest, 80)}" if rest else "but the reply ends"
        return Unreadable(f"a call needs {clip(shown)} here, {instead}", self._at)

    def _arguments(self) -> Json:
        pairs = self._form.pairs
        if pairs is None:
            return self._value()
        readings: dict[str, list[Json]] = {}
        schema = self._tools.get(self._names[-1], {})
        while (found := self._key(pairs, pairs.further if readings else pairs.first)) is not None:
            key, field = found
            if key in readings:
                raise Unreadable(f'the argument "{key}" is there twice', self._at)
            types = schemas.types(schemas.at(schema, (key,)))
            readings[key] = self._tagged(pairs, field, types) if pairs.is_tagged else [self._value()]
        choices = [
            dict(zip(readings, values, strict=True)) for values in islice(product(*readings.values()), _MOST_READINGS)
        ]
        valid = (choice for choice in choices if len(choices) == 1 or Validator(schema).problem(choice) is None)
        return next(valid, choices[0])

    def _key(self, pairs: Pairs, opening: str) -> tuple[str, Field] | None:
        start = self._at
        if self._take(opening):
            at = self._at if pairs.is_tagged else skip_blanks(self._text, self._at)
            if key := re.compile(f"[^{re.escape(pairs.not_in_keys)}]+").match(self._text, at):
                self._at = key.end()
                for field in pairs.fields:
                    if self._take(field.before, after_blanks=not pairs.is_tagged):
                        return key[0], field
        self._at = start
        return None

    def _value(self) -> Json:
        try:
            value, self._at = read_value(self._text, self._at, self._form.notation)
        except ValueError as error:
            raise Unreadable(f"a call's arguments cannot be read: {error}", self._at + 1) from None
        return value

    def _tagged(self, pairs: Pairs, field: Field, types: set[str]) -> list[Json]:
        """What the text up to the end tag may mean, likeliest first. `7` may be a string, and `null` too."""
        end_tag = field.after.strip()
        text, closed, _ = self._text[self._at :].partition(end_tag)
        if not closed or any(other in text for other in pairs.not_in_values(field)):
            raise Unreadable(f"an argument lacks its {end_tag}", self._at)
        self._at += len(text) + len(end_tag)
        string = text.removeprefix(field.before[len(field.before.rstrip()) :])
        string = string.removesuffix(field.after.partition(end_tag)[0])
        if field.types == {"string"} or ("string" in field.types and types == {"string"}):
            return [string]
        may_be_string = "string" in field.types and (not types or "string" in types)
        try:
            value, end = read_value(text, 0, self._form.notation)
            if text[end:].strip():
                raise ValueError(f"a value is followed by: {clip(text[end:].strip(), 40)}")
        except ValueError as error:
            # A word where a number belongs is a string, which the schema will refuse.
            if may_be_string or ("string" in field.types and not text.lstrip().startswith(("[", "{"))):
                return [string]
            raise Unreadable(f"a call's arguments cannot be read: {error}", self._at) from None
        if isinstance(value, str) and "string" in field.types:
            return [string]
        return [value, string] if may_be_string else [value]
