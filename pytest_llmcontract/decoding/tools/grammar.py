"""The grammar of a reply with tools: any words, and from where a call begins, only valid calls."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pytest_llmcontract.decoding.engines import Grammar, byte_vocabulary, load_engine
from pytest_llmcontract.decoding.tools import rules
from pytest_llmcontract.decoding.tools.arguments import Arguments, Compile, Cursors
from pytest_llmcontract.decoding.tools.masks import Masks
from pytest_llmcontract.decoding.tools.syntax import Begin, Fits, Reading, begin, choices, take, text
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.tool_calls import stray_call
from pytest_llmcontract.models.tokenizer import Vocabulary
from pytest_llmcontract.models.tools.formats import NAME, ToolFormat
from pytest_llmcontract.values import Constraint, ToolChoice, UserError, Whitespace

# Stands in the place of a tool's name once the header of words has been read.
_WORDS = "\0"


class ToolCompiler:
    """For one model and one engine. `over_tokens` is that engine on the model's vocabulary."""

    def __init__(self, form: ToolFormat, vocabulary: Vocabulary, engine: str, over_tokens: Compile) -> None:
        self.form, self.vocabulary, self.masks = form, vocabulary, Masks(vocabulary)
        over_bytes = load_engine(engine, byte_vocabulary()).compile
        self.arguments = lru_cache(maxsize=1024)(
            lambda schema: Arguments(jsontext.loads(schema), form.notation, over_bytes, over_tokens)
        )
        self.rules = lru_cache(lambda whitespace: rules.Rules(form, whitespace))

    def compile(self, constraint: Constraint, tool_choice: ToolChoice, *, parallel: bool) -> Grammar:
        tools = self.tools(constraint)
        reply = Reply(self, tools, constraint.whitespace, tool_choice, parallel=parallel)
        unenforced = [pointer.spell((name,)) + at for name, each in tools.items() for at in each.grammar.unenforced]

        def start(thought: str = "") -> ReplyMatcher:
            return ReplyMatcher(reply, Cursors(tools), owes_a_call=self.form.find_trigger(thought) is not None)

        return Grammar(start, tuple(unenforced), start)

    def tools(self, constraint: Constraint) -> dict[str, Arguments]:
        tools = {}
        for name, schema in constraint.value.items():
            try:
                tools[name] = self.arguments(jsontext.dumps(schema))
            except UserError as refusal:
                raise UserError(f'Tool "{name}": {refusal}') from None
        return tools


class Reply:
    """What all the generations of one grammar share."""

    def __init__(
        self,
        compiler: ToolCompiler,
        tools: dict[str, Arguments],
        whitespace: Whitespace,
        tool_choice: ToolChoice,
        *,
        parallel: bool,
    ) -> None:
        self.tools, self.vocabulary, self.masks = tools, compiler.vocabulary, compiler.masks
        self._form = form = compiler.form
        # The name decides the schema, so it must come before the arguments.
        frames = [frame for frame in form.frames if NAME in frame.first]
        calls = {frame: compiler.rules(whitespace).calls(frame, tools, parallel=parallel) for frame in frames}
        self.after_words = [begin(*nodes) for frame, nodes in calls.items() if frame.trigger]
        self.call_starts = [choice for reading in self.after_words for choice in choices(reading)]
        self.first_bytes = {frame.first.encode()[0] for frame in frames if frame.trigger}
        self.has_header = tool_choice == "auto" and bool(form.words_header)
        self.starts_in_words = tool_choice == "auto" and not self.has_header
        header = [(*text(form.words_header), Begin(_WORDS))] * self.has_header
        self.start = {begin(rules.gap(), *nodes) for nodes in [*calls.values(), *header] if not self.starts_in_words}

    def are_words(self, data: bytes) -> bool:
        """By the parser's own two tests, so that what ends as words is graded as words."""
        words = data.decode(errors="replace")
        return self._form.find_trigger(words) is None and stray_call(words.lstrip(), self.tools) is None


class ReplyMatcher:
    """A token that is refused among the words was the start of a call, in a wrong form or with a wrong name.

    The words then end, and the model must make its call. Were it only kept from that token, it would write nearly the
    same call, and that would pass for an answer in words.
    """

    def __init__(self, reply: Reply, fits: Fits, *, owes_a_call: bool = False) -> None:
        """A model that wrote a call while it thought owes one, unless it goes on to answer in words."""
        self._reply, self._fits, self._owes_a_call = reply, fits, owes_a_call
        self._readings = set(reply.start)
        self._words = b"" if reply.starts_in_words else None

    def accept(self, token: int) -> bool:
        reply = self._reply
        if token in reply.vocabulary.stop:
            if self._words is None:
                return self._is_complete()
            return bool(self._words.strip()) or not self._owes_a_call or self._refuse()
        readings, words, data = self._readings, self._words, reply.vocabulary.tokens[token]
        for byte in data:
            options = [choice for reading in readings for choice in choices(reading)]
            if words is not None:
                options += reply.call_starts if byte in reply.first_bytes and reply.are_words(words) else []
                words += bytes([byte])
            readings = set(take(options, byte, self._fits, is_text=token not in reply.vocabulary.special))
            if words is None and reply.has_header and any(map(_ends_header, readings)):
                readings, words = set(), b""
        if words is not None and not reply.are_words(words):
            words = None
        if words is not None or (data and readings):
            self._readings, self._words = readings, words
            return True
        return self._refuse()

    def _refuse(self) -> bool:
        if self._words is not None:
            self._readings, self._words = self._readings.union(self._reply.after_words), None
        return False

    def allowed(self) -> NDArray[np.bool_]:
        """Among the words it is every token, since one that is refused there changes what is allowed."""
        reply = self._reply
        if self._words is not None:
            return np.ones(len(reply.vocabulary.tokens), np.bool_)
        mask = reply.masks.allowed(self._readings, reply.tools, self._fits)
        mask[list(reply.vocabulary.stop)] = self._is_complete()
        return mask

    def is_closed(self) -> bool:
        return self._words is None and all(each.rest is None for each in self._readings) and self._is_complete()

    def _is_complete(self) -> bool:
        return any(take([choice for reading in self._readings for choice in choices(reading)], None, self._fits))


def _ends_header(reading: Reading) -> bool:
    return any(choice.node is None and choice.after.tool == _WORDS for choice in choices(reading))
