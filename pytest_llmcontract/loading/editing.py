"""Adds to a suite file by inserting text, so that its comments, layout and line ends stay as they are."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.loading.documents import parse_yaml
from pytest_llmcontract.support.files import read_bytes, read_text
from pytest_llmcontract.values import Json, Place, UserError

_NOT_FOR_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def with_key(path: Path, key: str, value: str) -> str:
    """The file's text, with a key added at the top level."""
    text = read_text(path)
    root: Any = yaml.compose(text)
    spelt = value if re.fullmatch(r"[A-Za-z][\w.-]*", value) else as_flow(value)
    first = root.value[0][0].start_mark
    if root.flow_style:
        edited = f"{text[: first.index]}{as_flow(key)}: {as_flow(value)}, {text[first.index :]}"
    else:
        edited = _insert_line(text, _end_of(root), f"{' ' * first.column}{key}: {spelt}")
    return _checked(path, edited, parse_yaml(text, path).value | {key: value})


def with_case(path: Path, case: Json) -> str:
    """The file's text, with one more entry under `cases`."""
    text = read_text(path)
    before = parse_yaml(text, path).value
    root: Any = yaml.compose(text)
    key, cases = next(pair for pair in root.value if pair[0].value == "cases")
    start, end, entry = cases.start_mark.index, _end_of(cases), as_flow(case)
    if isinstance(cases, yaml.SequenceNode) and not cases.flow_style:
        dash = text.rindex("-", 0, cases.value[0].start_mark.index) if cases.value else start
        column = min(dash - text.rfind("\n", 0, dash) - 1, cases.start_mark.column)
        edited = _insert_line(text, end, f"{' ' * column}- {entry}")
    elif isinstance(cases, yaml.SequenceNode):
        last = _end_of(cases.value[-1])
        edited = f"{text[:last]}, {entry}{text[last:]}"
    elif root.flow_style:
        edited = f"{text[:start]}[{text[start:end]}, {entry}]{text[end:]}"
    else:
        indent = " " * (key.start_mark.column + 2)
        appended = _insert_line(text, end, f"{indent}- {entry}")
        shift = " " * max(0, len(indent) + 2 - cases.start_mark.column)
        only = text[start:end].replace("\n", "\n" + shift)
        on_its_own_line = cases.start_mark.line > key.start_mark.line
        head = text[: text.rindex("\n", 0, start)] if on_its_own_line else text[:start].rstrip(" ")
        edited = f"{head}\n{indent}- {only}{appended[end:]}"
    listed = before["cases"] if isinstance(before["cases"], list) else [before["cases"]]
    return _checked(path, edited, before | {"cases": [*listed, case]})


def as_flow(value: Json) -> str:
    return _NOT_FOR_YAML.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", "\\x7f"), jsontext.dumps(value))


def _end_of(node: Any) -> int:
    """Where a node's last value ends. A block's own end mark lies after the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        pairs = node.value if isinstance(node, yaml.MappingNode) else [node.value]
        return max(_end_of(part) for pair in pairs for part in pair)
    return int(node.end_mark.index)


def _insert_line(text: str, after: int, line: str) -> str:
    text += "" if text.endswith("\n") else "\n"
    at = text.index("\n", after - 1) + 1
    return f"{text[:at]}{line}\n{text[at:]}"


def _checked(path: Path, edited: str, wanted: Json) -> str:
    try:
        intact = jsontext.same(parse_yaml(edited, path).value, wanted)
    except UserError:
        intact = False
    if not intact:
        raise Place(path).error("the file's layout cannot be edited safely, so it is unchanged. Add the entry by hand.")
    original = read_bytes(path)
    mark = "\ufeff" if original.startswith(b"\xef\xbb\xbf") else ""
    return mark + (edited.replace("\n", "\r\n") if b"\r\n" in original else edited)
