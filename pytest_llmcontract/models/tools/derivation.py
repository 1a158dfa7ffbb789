"""Works out a template's format of calls, by having it write made-up replies and comparing them."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.models.tools.formats import (
    ARGUMENTS,
    ID,
    MARKER,
    NAME,
    Field,
    Frame,
    Notation,
    Pairs,
    ToolFormat,
    atoms,
    without_shared_start,
)
from pytest_llmcontract.models.tools.parser import Unreadable, read_calls
from pytest_llmcontract.models.tools.variants import variants
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Json, Tool, UserError

Turn: TypeAlias = Callable[[str, Sequence[Json]], str]
"""An assistant's words and calls, to all that the template writes after the question."""

PROBE_NAME, PROBE_KEY, PROBE_TEXT = "probe_tool", "probe_key", "probe_text"
PROBE_TOOL: Tool = {
    "type": "function",
    "function": {
        "name": PROBE_NAME,
        "description": "A tool.",
        "parameters": {"type": "object", "properties": {PROBE_KEY: {"type": "string", "description": "A key."}}},
    },
}
PROBE_CALL = {"name": PROBE_NAME, "arguments": {PROBE_KEY: PROBE_TEXT}}

_WORDS = "probe_words"
_NUMBER = 70707
_IDS = re.compile(r"call\d{5}|(?<![\w.])\d(?!\w)")
_THINKING = re.compile("think|thought", re.I)
# A value of each type, and how to find it in any notation. Some templates wrap a string that has signs of XML.
_SAMPLES: list[tuple[str, Json, str]] = [
    ("string", PROBE_TEXT, PROBE_TEXT),
    ("string", f"{PROBE_TEXT} < &\n{PROBE_TEXT}", f"{PROBE_TEXT} < &\n{PROBE_TEXT}"),
    ("number", _NUMBER, str(_NUMBER)),
    ("boolean", True, "[tT]rue"),
    ("null", None, "null|None"),
    ("array", [_NUMBER], rf"\[\s*{_NUMBER}\s*\]"),
    ("object", {"inner": _NUMBER}, rf"\{{[^{{}}]*{_NUMBER}\s*\}}"),
]
_NESTED = {"z": [1.5, PROBE_TEXT, {"y": True, "x": "s"}], "a": False, "m": {"k": []}, PROBE_KEY: "7"}


@dataclass(frozen=True)
class Derived:
    form: ToolFormat
    before: str
    """What the template writes between the question and a reply that calls tools."""
    after: str
    """What it writes from the reply's stop token on."""


def derive(turn: Turn, prompt: str, stops: Collection[str], markers: Collection[str]) -> Derived:
    """`prompt` is what follows the question in a prompt. Raises UserError for a format that cannot be read."""
    pairs, notation, arguments = _arguments_syntax(turn)

    def outline(words: str, count: int) -> str:
        text = arguments.sub(ARGUMENTS, turn(words, [PROBE_CALL] * count))
        return _IDS.sub(ID, text.replace(PROBE_NAME, NAME))

    one = outline("", 1)
    in_words, _, trailer = _IDS.sub(ID, turn(_WORDS, [])).partition(_WORDS)
    header, reply = _past_the_prompt(_IDS.sub(ID, prompt), in_words, one)
    skipped = len(one) - len(reply)
    opening = reply.partition(ARGUMENTS)[0]
    if ARGUMENTS not in reply or NAME not in opening:
        raise _unknown(turn)
    if stop := next((stop for stop in stops if stop in opening), None):
        raise UserError(f"it writes {stop} before a call, and that token ends the reply")
    # Some templates write no stop token after a call, and go straight on to the next turn.
    next_turn = [after for before, after in pairwise(atoms(prompt)) if before in stops and MARKER.fullmatch(after)]
    stops = [*stops, *(each for each in next_turn if each in _up_to_stop(reply.partition(ARGUMENTS)[2], stops))]
    ordinary = header + _up_to_stop(trailer, stops)
    several = _or_nothing(lambda: outline("", 2))[skipped:]
    outlines = [(reply, several), *variants(reply, several, markers)]
    if (parts := _up_to_stop(several, stops).split(ARGUMENTS))[2:] and parts[0] == opening:
        # Some templates close the list of calls only where it has more than one.
        outlines.append((opening + ARGUMENTS + parts[-1], several))
    before_words, _, after_words = _or_nothing(lambda: outline(_WORDS, 1)).partition(_WORDS)
    if before_words.strip() == in_words.strip() and ARGUMENTS in _up_to_stop(after_words, stops):
        outlines.append((after_words, several.replace(opening, after_words.partition(ARGUMENTS)[0], 1)))
    frames = [frame_of(_up_to_stop(one, stops), _up_to_stop(two, stops), ordinary) for one, two in outlines]
    if frames[0].trigger is None and not header:
        raise UserError("the start of a tool call looks the same as the start of a plain text reply")
    # A header that ends in a word keeps its line break, since a tool's name may start with that word.
    header = header if header.rstrip()[-1:].isalnum() else header.rstrip()
    form = ToolFormat(tuple(dict.fromkeys(frames)), pairs, notation, header)
    whole = turn("", [PROBE_CALL])
    derived = Derived(form, whole[:skipped], whole[skipped + len(_up_to_stop(whole[skipped:], stops)) :])
    _check(derived, turn)
    return derived


def frame_of(one: str, two: str, ordinary: str = "") -> Frame:
    """From the outlines of replies with one call and with two. `ordinary` is what a reply in words has too."""
    first, _, last = one.strip().partition(ARGUMENTS)
    parts = two.strip().split(ARGUMENTS)
    repeats = len(parts) == 3 and (parts[0], parts[2]) == (first, last)
    return Frame(first, parts[1] if repeats else None, last, _trigger(first, ordinary))


def _trigger(first: str, ordinary: str) -> str | None:
    """The text up to the first marker that only calls have. With no marker, up to the list or the name."""
    text = ""
    for atom in atoms(first):
        if atom in (NAME, ID):
            break
        text += atom
        if (MARKER.fullmatch(atom) or (atom == "[" and text != atom)) and text not in ordinary:
            break
    return None if text.strip() in ordinary else text.strip()


def _past_the_prompt(prompt: str, in_words: str, with_call: str) -> tuple[str, str]:
    """The two replies from where the model starts to write, or ends its thinking."""
    in_words, with_call = (without_shared_start(prompt, text)[2].lstrip() for text in (in_words, with_call))
    shared, words_only, call_only = without_shared_start(in_words, with_call)
    if _THINKING.search(shared) or (MARKER.search(shared) and shared.strip() in prompt):
        return words_only.lstrip(), call_only.lstrip()
    return in_words, with_call


def _up_to_stop(text: str, stops: Collection[str]) -> str:
    return text[: min((text.index(stop) for stop in stops if stop in text), default=None)]


def _or_nothing(write: Callable[[], str]) -> str:
    try:
        return write()
    except UserError:
        return ""


def _arguments_syntax(turn: Turn) -> tuple[Pairs | None, Notation, re.Pattern[str]]:
    """Also a pattern for the arguments of PROBE_CALL."""

    def written(arguments: Mapping[str, Json]) -> str:
        return turn("", [{"name": PROBE_NAME, "arguments": arguments}]).rpartition(PROBE_NAME)[2]

    plain = written({PROBE_KEY: PROBE_TEXT})
    nested = written({PROBE_KEY: [PROBE_TEXT, True, None], "a_probe": True})
    sorts_keys = 0 <= nested.find("a_probe") < nested.find(PROBE_KEY)
    as_json = re.compile(rf'\{{(\s*)"{PROBE_KEY}":(\s*)"{PROBE_TEXT}"\s*\}}')
    if found := as_json.search(plain):
        whitespace: Json = "flexible" if found[1] else "spaced" if found[2] else "compact"
        return None, Notation(sorts_keys=sorts_keys, whitespace=whitespace), as_json
    if plain.count(PROBE_KEY) != 1:
        raise _unknown(turn)

    def field(value: Json, spelling: str) -> tuple[str, str, str] | None:
        """What stands before the value and after it, and what then leads to the next key."""
        last = written({PROBE_KEY: value}).partition(PROBE_KEY)[2]
        followed = written({PROBE_KEY: value, "second_key": 1}).partition(PROBE_KEY)[2].partition("second_key")[0]
        places = list(re.finditer(spelling, followed))
        if not places:
            return None
        start, end = places[-1].span()
        after = without_shared_start(last[end:], followed[end:])[0].rstrip()
        return followed[:start], after, followed[end + len(after) :]

    samples = [(kind, place) for kind, value, spelling in _SAMPLES if (place := field(value, spelling))]
    by_type = dict(reversed(samples))
    if not by_type.keys() >= {"string", "number"}:
        raise _unknown(turn)
    (before, after, further), number = by_type["string"], by_type["number"]
    first = without_shared_start(written({}), plain.partition(PROBE_KEY)[0])[2]
    quote = None if number[1] else after
    if quote is None:
        places = dict.fromkeys(place[:2] for _, place in samples)
        fields = [Field(*each, frozenset(kind for kind, place in samples if place[:2] == each)) for each in places]
    else:
        fields = [Field(number[0], "", frozenset(by_type))]
    notation = Notation(
        python_words=bool(re.search("True|None", nested)),
        python_strings=quote in ("'", '"') or f"'{PROBE_TEXT}'" in nested,
        quote=None if quote in ("'", '"') else quote,
        sorts_keys=sorts_keys,
        whitespace="spaced" if re.search(", [tT]rue", nested) else "compact",
    )
    pairs = Pairs(first, further, tuple(sorted(fields, key=lambda each: -len(each.before))))
    return pairs, notation, re.compile(re.escape(first + PROBE_KEY + before + PROBE_TEXT + after))


def _check(derived: Derived, turn: Turn) -> None:
    """A format is taken only if calls with values of every shape come back from it unchanged."""
    calls = [{"name": PROBE_NAME, "arguments": arguments} for arguments in (_NESTED, {}, PROBE_CALL["arguments"])]
    tools = {PROBE_NAME: PROBE_TOOL["function"]["parameters"]}
    for made in [[call] for call in calls] + [calls] * derived.form.template_writes_several:
        reply = turn("", made).removeprefix(derived.before).removesuffix(derived.after)
        try:
            if not jsontext.same(read_calls(reply, derived.form, tools), made):
                raise _unknown(turn)
        except Unreadable:
            raise _unknown(turn) from None


def _unknown(turn: Turn) -> UserError:
    example = without_shared_start(turn(_WORDS, []), turn("", [{"name": "f", "arguments": {"x": [1]}}]))[2]
    return UserError(f"it writes f(x=[1]) as {clip(example.strip(), 240)}, which is not a supported format")
