"""Checks that calls, as a model's template writes them, pass the grammar and parse back unchanged."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from pytest_llmcontract.decoding.engines import load_engine
from pytest_llmcontract.decoding.grammar_checker import takes_some_spelling
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.tools.arguments import Arguments
from pytest_llmcontract.decoding.tools.grammar import Reply, ReplyMatcher, ToolCompiler
from pytest_llmcontract.decoding.tools.reading import schemas_by_name
from pytest_llmcontract.languages import jsontext, schemas
from pytest_llmcontract.languages.validation import Validator
from pytest_llmcontract.models.chat import Chat
from pytest_llmcontract.models.tokenizer import Tokenizer, checkpoint_tokenizer
from pytest_llmcontract.models.tools.parser import Unreadable, read_calls
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.support.worker import heartbeat
from pytest_llmcontract.values import Json, Request, UserError

_LIMITS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_LIMITS |= {"minLength", "maxLength", "pattern", "format"}


class RoundTrip:
    """It runs in a worker process, and loads no weights."""

    def __init__(self, settings: LocalSettings) -> None:
        self._tokenizer = _tokenizer_alone(settings)
        self._chat = Chat(self._tokenizer, settings.template_args)
        self._form = self._chat.tool_format(settings.name)
        self._compilers: dict[str, ToolCompiler] = {}

    def faults(self, request: Request, drawn: Sequence[list[Json]]) -> Iterator[str]:
        assert request.constraint and request.engine
        compiler = self._compiler(request.engine)
        try:
            tools = compiler.tools(request.constraint)
        except UserError as refusal:
            yield f"the grammar does not compile. {refusal}"
            return
        # How a value is spaced is the contract's choice, and no fault of the format.
        reply = Reply(compiler, tools, "spaced", request.tool_choice, parallel=request.parallel)
        for calls in drawn:
            heartbeat()
            carried = [
                call | {"arguments": schemas.in_schema_order(tools[call["name"]].schema, call["arguments"])}
                for call in calls
                if self._can_carry(call["arguments"])
            ]
            together = self._form.template_writes_several and request.parallel
            for made in filter(None, [carried] if together else [[call] for call in carried]):
                try:
                    text = self._chat.tool_template.reply(made, request.tools)
                except UserError as error:
                    yield f"the chat template cannot write {jsontext.show(made)}: {error}"
                    continue
                if fault := self._parser_fault(text, made, request) or self._grammar_fault(text, made, reply, compiler):
                    yield f"the chat template writes {jsontext.show(made)} as {clip(text, 300)}, {fault}"

    def _compiler(self, engine: str) -> ToolCompiler:
        if engine not in self._compilers:
            vocabulary = self._tokenizer.vocabulary
            self._compilers[engine] = ToolCompiler(
                self._form, vocabulary, engine, lambda constraint: load_engine(engine, vocabulary).compile(constraint)
            )
        return self._compilers[engine]

    def _can_carry(self, arguments: Json) -> bool:
        texts = list(jsontext.strings_in(arguments))
        has_marker = any(marker in text for text in texts for marker in self._chat.control_tokens)
        # A tokenizer may normalise text, or have no token for a byte.
        is_kept = all(self._text_of(self._tokenizer.encode_inside(text)) == text for text in texts)
        return self._form.can_carry(arguments) and is_kept and not has_marker

    def _parser_fault(self, text: str, calls: list[Json], request: Request) -> str | None:
        tools = schemas_by_name(request.tools)
        try:
            read = read_calls(text, self._form, tools)
        except Unreadable as fault:
            return f"which cannot be parsed: {fault}"
        if jsontext.same(read, calls):
            return None
        # Where a value may be a number or a string, a format with no quotes writes 7 and "7" alike.
        is_valid = all(Validator(tools.get(call["name"], False)).problem(call["arguments"]) is None for call in read)
        if read and is_valid and self._form.pairs and self._form.pairs.is_tagged and _spelt_alike(read, calls):
            return None
        return f"which is parsed back as {jsontext.show(read)}"

    def _grammar_fault(self, text: str, calls: list[Json], reply: Reply, compiler: ToolCompiler) -> str | None:
        """An engine fixes the spelling of numbers and escapes, so it is asked apart from the format."""
        translations: set[tuple[str, bytes]] = set()

        def take_any(tool: str, json: bytes) -> bool:
            translations.add((tool, json))
            return True

        vocabulary, matcher = self._tokenizer.vocabulary, ReplyMatcher(reply, take_any)
        tokens = [*self._tokenizer.encode_inside(text), min(vocabulary.stop)]
        if (refused := next((at for at, token in enumerate(tokens) if not matcher.accept(token)), None)) is not None:
            return f'but the grammar rejects what comes after "{clip(self._text_of(tokens[:refused])[-80:])}"'
        seen = list(_whole_calls(translations))
        for call in calls:
            if not any(jsontext.same(each, call) for each in seen):
                return f'but the grammar does not recognise the call of "{call["name"]}" in it'
            if not _engine_takes(call["arguments"], reply.tools[call["name"]], compiler):
                return f'but the grammar of "{call["name"]}" rejects its arguments'
        return None

    def _text_of(self, tokens: Sequence[int]) -> str:
        return b"".join(self._tokenizer.vocabulary.tokens[token] for token in tokens).decode(errors="replace")


def _engine_takes(arguments: Json, tool: Arguments, compiler: ToolCompiler) -> bool:
    # JSON need not escape DEL, but llguidance does.
    text = jsontext.dumps(arguments, "compact").replace("\x7f", "\\u007f")
    if takes_some_spelling(tool.grammar, text, tool.constraint):
        return True
    # Within a limit an engine writes only some values: xgrammar has six decimals, and no escapes in a short string.
    unlimited = compiler.arguments(jsontext.dumps(schemas.transform(tool.schema, _without_limits)))
    is_valid = Validator(tool.schema).problem(arguments) is None
    return is_valid and takes_some_spelling(unlimited.grammar, text, unlimited.constraint)


def _without_limits(node: schemas.Schema, _: object) -> schemas.Schema:
    return {keyword: value for keyword, value in node.items() if keyword not in _LIMITS}


def _whole_calls(translations: Iterable[tuple[str, bytes]]) -> Iterator[Json]:
    for tool, json in translations:
        with suppress(ValueError):
            if json.endswith(b"}"):
                yield {"name": tool, "arguments": jsontext.loads(json.decode())}


def _spelt_alike(read: list[Json], calls: list[Json]) -> bool:
    """Whether they differ only in strings that were read as the value that they spell."""

    def as_drawn(got: Json, call: Json) -> Json:
        drawn = call["arguments"]
        kept = {
            key: drawn[key] if isinstance(drawn.get(key), str) and not isinstance(value, str) else value
            for key, value in got["arguments"].items()
        }
        return got | {"arguments": kept}

    return len(read) == len(calls) and jsontext.same(list(map(as_drawn, read, calls)), calls)


def _tokenizer_alone(settings: LocalSettings) -> Tokenizer:
    if not settings.source.is_gguf:
        return checkpoint_tokenizer(settings.source.path)
    from pytest_llmcontract.decoding.backends.local.llama_model import LlamaModel

    return LlamaModel(settings.source.path, on_gpu=False, tokenizer_only=True).tokenizer()
