"""What runs in a local model's worker process: loading, compiling and the token loop."""

import dataclasses
import pkgutil
from collections.abc import Generator, Hashable, Iterator, Mapping
from functools import lru_cache

from pytest_llmcontract.decoding import events
from pytest_llmcontract.decoding.engines import Engine, Grammar, load_engine
from pytest_llmcontract.decoding.leading_space import LeadingSpace
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.decoding.loop import SharedSequence, TokenLoop
from pytest_llmcontract.decoding.request_state import RequestState
from pytest_llmcontract.decoding.sequences import OutOfMemory, Sequences
from pytest_llmcontract.decoding.thinking import ThinkingPlan, plan_thinking
from pytest_llmcontract.decoding.tools.grammar import ToolCompiler
from pytest_llmcontract.decoding.tools.reading import with_calls
from pytest_llmcontract.decoding.usage import UsageMeter
from pytest_llmcontract.models.chat import Chat, TokenizedPrompt
from pytest_llmcontract.models.tools.history import has_tool_turns
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.support.worker import heartbeat
from pytest_llmcontract.values import Constraint, Generation, LocalUsage, Request, ToolChoice, UserError


class ModelWorker:
    def __init__(self, loader: str, settings: LocalSettings) -> None:
        self._model: Sequences = pkgutil.resolve_name(loader)(settings)
        self._chat = Chat(self._model.tokenizer, settings.template_args)
        self._name, self._reasoning, self._notes = settings.name, settings.reasoning, settings.notes
        self._device = settings.device
        tokenizer = self._model.tokenizer
        self._leading_space = LeadingSpace(tokenizer.vocabulary) if tokenizer.adds_leading_space else None
        self._engines: dict[str, Engine] = {}
        self._tool_compilers: dict[str, ToolCompiler] = {}
        self._grammar = lru_cache(maxsize=64)(self._compile)

    def load(self) -> Iterator[None]:
        yield None

    def generate(self, requests: Mapping[int, Request], batch: int | None) -> Iterator[events.Event]:
        pending = dict(requests)
        if any(request.tools or has_tool_turns(request.messages) for request in requests.values()):
            # A format that cannot be read is the model's fault, and not one case's.
            self._chat.tool_format(self._name)
        grammars: dict[tuple[Hashable, ...], Grammar | UserError] = {}
        for index, request in requests.items():
            if request.constraint and (key := _grammar_key(request)) not in grammars:
                yield events.Compiling(index)
                grammars[key] = self._grammar(*key)
        while pending:
            groups: dict[tuple[int, ...], SharedSequence] = {}
            for index, request in list(pending.items()):
                heartbeat()
                try:
                    grammar = grammars.get(_grammar_key(request))
                    if isinstance(grammar, UserError):
                        raise grammar
                    prompt = self._prompt(request)
                except UserError as error:
                    del pending[index]
                    yield events.Step([], {index: Generation(error=str(error))})
                    continue
                state = RequestState(index, request, grammar, self._model.tokenizer, self._plan(prompt))
                groups.setdefault(prompt.tokens, SharedSequence(prompt, [])).states.append(state)
            if groups:
                batch = yield from self._decode(list(groups.values()), pending, batch)

    def _decode(
        self, groups: list[SharedSequence], pending: dict[int, Request], batch: int | None
    ) -> Generator[events.Event, None, int]:
        """Takes what ends out of `pending`. Returns the batch to go on with, if memory ran out."""
        yield events.Step([], {})
        prompts = {state.index: group.prompt for group in groups for state in group.states}
        meter = UsageMeter(self._device, self._model.weight_bytes)
        longest = max(self._room(state.request, group.prompt) for group in groups for state in group.states)
        capacity = 1
        try:
            capacity = self._model.prepare([group.prompt for group in groups], longest, batch)
            for states in TokenLoop(self._model, groups, capacity).run():
                entered = [state.index for state in states if not state.generation]
                replies = {state.index: state.generation for state in states if state.generation}
                ended = {
                    index: self._completed(replies[index], pending.pop(index), prompts[index], usage)
                    for index, usage in meter.step(entered, replies).items()
                }
                yield events.Step(entered, ended)
        except OutOfMemory as error:
            if capacity == 1:
                raise UserError(f"the device ran out of memory with a single sequence: {clip(str(error))}") from None
        return max(1, capacity // 2)

    def _completed(self, reply: Generation, request: Request, prompt: TokenizedPrompt, usage: LocalUsage) -> Generation:
        if request.tools:
            reply = with_calls(reply, self._chat.tool_format(self._name), request.tools)
        note = "; ".join(filter(None, [prompt.note, *self._notes, reply.note])) or None
        return dataclasses.replace(reply, note=note, prompt_tokens=len(prompt.tokens), usage=usage)

    def _prompt(self, request: Request) -> TokenizedPrompt:
        prompt = self._chat.encode(request.messages, request.tools)
        room = self._room(request, prompt)
        if len(prompt.tokens) + room > self._model.context_length:
            reply = "the reply" if room == request.max_tokens else "the thinking and the reply"
            raise UserError(
                f'the prompt of case "{request.case_id}" is too long: its {len(prompt.tokens):,} tokens, '
                f"plus {room:,} for {reply}, do not fit in a context of {self._model.context_length:,}"
            )
        return prompt

    def _plan(self, prompt: TokenizedPrompt) -> ThinkingPlan | None:
        return plan_thinking(self._reasoning, prompt.thinking)

    def _room(self, request: Request, prompt: TokenizedPrompt) -> int:
        """The most tokens that the reply can have, thinking included."""
        plan = self._plan(prompt)
        return request.max_tokens + (plan.room if plan else 0)

    def _compile(
        self, engine: str, constraint: Constraint, tool_choice: ToolChoice, parallel: bool
    ) -> Grammar | UserError:
        try:
            if constraint.kind == "tools":
                # A reply with tools may start with a space anyway.
                return self._tool_compiler(engine).compile(constraint, tool_choice, parallel=parallel)
            grammar = self._engine(engine).compile(constraint)
            return self._leading_space.ignored_by(grammar) if self._leading_space else grammar
        except UserError as refusal:
            return UserError(f"the grammar does not compile. {refusal}")

    def _engine(self, name: str) -> Engine:
        if name not in self._engines:
            self._engines[name] = load_engine(name, self._model.tokenizer.vocabulary)
        return self._engines[name]

    def _tool_compiler(self, engine: str) -> ToolCompiler:
        if engine not in self._tool_compilers:
            form, vocabulary = self._chat.tool_format(self._name), self._model.tokenizer.vocabulary
            self._tool_compilers[engine] = ToolCompiler(
                form, vocabulary, engine, lambda constraint: self._engine(engine).compile(constraint)
            )
        return self._tool_compilers[engine]


def _grammar_key(request: Request) -> tuple[Hashable, ...]:
    return request.engine, request.constraint, request.tool_choice, request.parallel
