"""A chat template as it deals with tools: what it shows of them, what it must be given, and how it writes calls."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.models.template import TEMPLATE_DATE, Template
from pytest_llmcontract.models.tools import fallback, history
from pytest_llmcontract.models.tools.derivation import (
    PROBE_CALL,
    PROBE_KEY,
    PROBE_NAME,
    PROBE_TEXT,
    PROBE_TOOL,
    Derived,
    derive,
)
from pytest_llmcontract.models.tools.formats import ToolFormat
from pytest_llmcontract.values import Json, Tool, UserError

_QUESTION = {"role": "user", "content": "probe_question"}
_RESULT = "probe_result"


@dataclass(frozen=True)
class _Needs:
    """What a template must be given before it writes a call."""

    thinking_field: bool = False
    arguments_as_text: bool = False
    no_content: bool = False

    def met_by(self, turn: Json) -> Json:
        if self.thinking_field and turn["role"] == "assistant":
            turn = {"reasoning_content": ""} | turn
        if not turn.get("tool_calls"):
            return turn
        calls = [
            call | {"function": call["function"] | {"arguments": jsontext.dumps(call["function"]["arguments"])}}
            if self.arguments_as_text
            else call
            for call in turn["tool_calls"]
        ]
        return turn | {"tool_calls": calls, "content": turn["content"] or (None if self.no_content else "")}


class ToolTemplate:
    def __init__(self, template: Template, stops: Collection[str], markers: Collection[str]) -> None:
        self.source = template.source
        self._template, self._stops, self._markers = template, stops, markers
        self._takes_functions = "functions" in self.source and not re.search(r"\btools\b", self.source)
        self._needs = _Needs()
        self.writes_calls = self._find_needs()
        try:
            self._prompt = self.render([_QUESTION], [PROBE_TOOL])
        except UserError:
            self._prompt = ""
        self.shows_tools = PROBE_NAME in self._prompt

    def render(self, turns: Sequence[Json], tools: Sequence[Tool], generation_prompt: bool = True) -> str:
        turns = list(map(self._needs.met_by, turns))
        try:
            return self._template.render(turns, generation_prompt, self._variables(tools))
        except UserError:
            # Some templates were only ever tried on tools that transformers had made from functions.
            plainer = list(map(_plainer, tools))
            if plainer == tools:
                raise
            return self._template.render(turns, generation_prompt, self._variables(plainer))

    @cached_property
    def form(self) -> ToolFormat:
        """Raises UserError if the format cannot be read."""
        if self.writes_calls:
            return self._derived.form
        if "tool_calls" in self.source and not self.shows_tools:
            raise UserError("it mentions tool calls, but leaves them out when it renders a chat that has some")
        form = fallback.described_in(self._prompt) if self.shows_tools else fallback.STANDARD
        if form is None:
            raise UserError("it lists the tools, but neither renders tool calls nor tells the model how to write one")
        return form

    def reply(self, calls: Sequence[Json], tools: Sequence[Tool]) -> str:
        """What a model writes to make these calls."""
        if not self.writes_calls:
            return self.form.frames[0].fill(calls)
        return self._turn("", calls, tools).removeprefix(self._derived.before).removesuffix(self._derived.after)

    def adapt(self, turns: list[Json], tools: Sequence[Tool]) -> tuple[list[Json], list[str]]:
        """Turns that the template can write in full, and notes on what it could not do itself."""
        notes = []
        if not self.writes_calls:
            turns = list(history.calls_as_text(turns, lambda calls: self.reply(calls, tools)))
        elif not self._writes_several and (single := list(history.one_call_a_turn(turns))) != turns:
            turns = single
            notes.append("the chat template allows one tool call per turn, so earlier calls were given a turn each")
        if any(turn["role"] == "tool" for turn in turns) and not self._writes_results:
            turns = list(history.results_as_text(turns))
            notes.append("the chat template has no turn for a tool's result, so results were put into a user turn")
        if self._needs_short_ids:
            turns = list(history.with_short_ids(turns))
        if tools and not self.shows_tools:
            text = fallback.instructions(tools, self.reply([fallback.EXAMPLE], tools))
            own = [turns[0]["content"]] if turns[0]["role"] == "system" else []
            turns = [{"role": "system", "content": "\n\n".join([*own, text])}, *turns[len(own) :]]
            calls = "in the template's format" if self.writes_calls else "as JSON between <tool_call> tags"
            notes.append(
                f"the chat template does not support tools, so the system message lists them and asks for calls {calls}"
            )
        if tools and not self.form.holds_several:
            notes.append("the model's format holds only one tool call in a reply")
        return turns, notes

    def _variables(self, tools: Sequence[Tool]) -> Mapping[str, Json]:
        if not tools:
            return {}
        if self._takes_functions:
            functions = json.dumps([tool["function"] for tool in tools], indent=4, ensure_ascii=False)
            return {"functions": functions, "datetime": f"{TEMPLATE_DATE:%b %d %Y %H:%M:%S} GMT"}
        return {"tools": list(tools)}

    def _turn(self, words: str, calls: Sequence[Json], tools: Sequence[Tool] = (PROBE_TOOL,)) -> str:
        return _after_question(self.render([_QUESTION, _assistant(words, calls)], tools, generation_prompt=False))

    def _find_needs(self) -> bool:
        """Of the ways to pass a call that work, takes the plainest. Says whether there is any."""
        working = []
        for needs in (_Needs(*flags) for flags in product((False, True), repeat=3)):
            self._needs = needs
            with suppress(UserError):
                text = self._turn("", [PROBE_CALL])
                # A mapping that is printed as it is, or text that is encoded again.
                is_garbled = f"{{'{PROBE_KEY}'" in text or f'\\"{PROBE_KEY}' in text
                if PROBE_NAME in text and PROBE_TEXT in text:
                    working.append(((is_garbled, needs.thinking_field, needs.arguments_as_text, len(text)), needs))
        self._needs = min(working, key=lambda each: each[0])[1] if working else _Needs()
        return bool(working)

    @cached_property
    def _derived(self) -> Derived:
        return derive(self._turn, _after_question(self._prompt), self._stops, self._markers)

    @cached_property
    def _writes_several(self) -> bool:
        with suppress(UserError):
            return self.form.template_writes_several
        return False

    def _writes_history(self, call_id: str) -> bool:
        turn = _assistant("", [PROBE_CALL]) if self.writes_calls else _assistant("-", [])
        for call in turn.get("tool_calls", ()):
            call["id"] = call_id
        answer = {"role": "tool", "content": _RESULT, "tool_call_id": call_id, "name": PROBE_NAME}
        with suppress(UserError):
            return _RESULT in self.render([_QUESTION, turn, answer], [PROBE_TOOL])
        return False

    @cached_property
    def _writes_results(self) -> bool:
        # A template with no tools may print any role, but its model has not seen this one.
        return (self.shows_tools or self.writes_calls) and self._writes_history(history.short_id(1))

    @cached_property
    def _needs_short_ids(self) -> bool:
        return self._writes_results and not all(map(self._writes_history, ("1", "call_with_a_long_id")))


def _after_question(text: str) -> str:
    return text.rpartition(_QUESTION["content"])[2]


def _assistant(words: str, calls: Sequence[Json]) -> Json:
    made = [{"id": history.short_id(n), "type": "function", "function": call} for n, call in enumerate(calls, 1)]
    return {"role": "assistant", "content": words} | ({"tool_calls": made} if made else {})


def _plainer(tool: Json) -> Json:
    """The same tool as transformers would describe it: all has a description, and null is no type of its own."""

    def plain(field: Json) -> Json:
        if not isinstance(field, dict):
            return field
        kinds = field.get("type")
        if isinstance(kinds, list) and "null" in kinds and (others := [kind for kind in kinds if kind != "null"]):
            field = field | {"type": others[0] if len(others) == 1 else others, "nullable": True}
        return {"description": ""} | field

    function = {"description": ""} | tool["function"]
    fields = {key: plain(field) for key, field in function["parameters"].get("properties", {}).items()}
    return tool | {"function": function | {"parameters": function["parameters"] | {"properties": fields}}}
