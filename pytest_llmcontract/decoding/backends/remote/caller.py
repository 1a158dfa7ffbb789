"""Turns requests into generations through a server or a hosted provider, several at a time."""

import dataclasses
import json
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from pytest_llmcontract.decoding.backends.remote import logprobs
from pytest_llmcontract.decoding.backends.remote.cut_prompts import CutPromptCheck
from pytest_llmcontract.decoding.backends.remote.dropped_tools import DroppedToolsCheck
from pytest_llmcontract.decoding.backends.remote.endpoint import (
    Call,
    Denied,
    Endpoint,
    Refused,
    TimedOut,
    Transient,
    Unavailable,
    turn_text,
)
from pytest_llmcontract.decoding.backends.remote.parameters import ParameterAdapter
from pytest_llmcontract.decoding.backends.remote.probe import ConstraintSender
from pytest_llmcontract.decoding.backends.remote.retries import Retrier
from pytest_llmcontract.decoding.backends.remote.secrets import Secrets
from pytest_llmcontract.decoding.backends.remote.tool_names import ToolRenamer
from pytest_llmcontract.decoding.backends.remote.tool_replies import (
    ignored_settings,
    problem_with_calls,
    read_calls,
    settled,
)
from pytest_llmcontract.decoding.backends.remote.tool_sender import ToolSender
from pytest_llmcontract.decoding.backends.remote.wire_json import as_written, read_json
from pytest_llmcontract.decoding.replies import Finish, Reply
from pytest_llmcontract.values import Generation, Reasoning, Request, UserError

_DEFAULT_BATCH = 8
_FAILURES_IN_A_ROW = 8
_ONLY_THINKING = (
    "some replies reached max_tokens before the answer began, as happens with reasoning models. "
    "To leave room for thinking, set reasoning: {max_tokens: 4096} in the model's settings"
)


@dataclasses.dataclass(frozen=True)
class _Answer:
    generation: Generation
    in_doubt: bool = False
    """It has no call, and only the other replies can show that the server gave the model its tools."""


class Caller:
    def __init__(self, endpoint: Endpoint, secrets: Secrets, reasoning: Reasoning | None, batch: int | None) -> None:
        self._endpoint, self._secrets, self._reasoning = endpoint, secrets, reasoning
        self._batch = batch or _DEFAULT_BATCH
        self._retrier = Retrier()
        self._send = ToolRenamer(ParameterAdapter(self._send_with_retries, endpoint.adaptable).send).send
        self._constraints = ConstraintSender(self._send, endpoint.formats, reasoning, secrets)
        self._tools = ToolSender(self._send, endpoint.strict_forms)
        self._dropped_tools = DroppedToolsCheck(self._tools.send_as_it_is)
        self._cut_prompts = CutPromptCheck(self._tools.send_as_it_is)
        self._failures: list[str] = []

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Generation]]:
        waiting = list(enumerate(requests))[::-1]
        replies: queue.SimpleQueue[tuple[int, _Answer] | BaseException] = queue.SimpleQueue()

        def work() -> None:
            while True:
                try:
                    index, request = waiting.pop()
                except IndexError:
                    return
                try:
                    replies.put((index, self._answer(request)))
                except BaseException as bug:
                    replies.put(bug)

        # Daemon threads, so that Ctrl-C need not wait for a slow server.
        for _ in range(min(self._batch, len(requests))):
            threading.Thread(target=work, daemon=True).start()
        held_back = []
        try:
            for _ in requests:
                if isinstance(reply := replies.get(), BaseException):
                    raise reply
                index, answer = reply
                if answer.in_doubt:
                    held_back.append((index, answer.generation))
                else:
                    yield index, answer.generation
        finally:
            waiting.clear()
        doubt = self._dropped_tools.remaining_doubt()
        for index, generation in held_back:
            yield index, Generation(error=doubt) if doubt else generation

    def close(self) -> None:
        self._retrier.close()
        self._endpoint.close()

    def _answer(self, request: Request) -> _Answer:
        if len(failures := self._failures) >= _FAILURES_IN_A_ROW:
            return _Answer(Generation(error=f"not sent, since the server keeps failing: {failures[0]}"))
        try:
            call, reply = self._ask(request)
            generation = self._generation(request, call, reply)
            in_doubt = bool(call.tools and not generation.error) and self._dropped_tools.is_in_doubt(call, reply)
        except UserError as error:
            if isinstance(error, Unavailable | Denied):
                self._failures.append(str(error))
            return _Answer(Generation(error=str(error)))
        self._failures = []
        return _Answer(generation, in_doubt)

    def _ask(self, request: Request) -> tuple[Call, Reply]:
        room = request.max_tokens + (self._reasoning.max_tokens if self._reasoning else 0)
        sampling = {"temperature": request.temperature, "top_p": 1, "seed": request.seed}
        call = Call(request.messages, room, sampling | (logprobs.PARAMETERS if request.probabilities else {}))
        if request.tools:
            return self._tools.send(call, request)
        return self._constraints.send(call, request.constraint) if request.constraint else (call, self._send(call))

    def _generation(self, request: Request, call: Call, reply: Reply) -> Generation:
        mask = self._masker(request)
        reply = dataclasses.replace(reply, thinking=mask(reply.thinking), served_model=mask(reply.served_model))
        if leak := next((text for text in _as_read(reply) if mask(text) != text), None):
            # Grading the masked text would hide the leak from a check for it.
            error = f"the answer holds a secret from the model's settings: {self._secrets.quote(leak)}"
            return Generation(error=error, served_model=reply.served_model)
        reply = dataclasses.replace(
            reply,
            transcript=mask(reply.transcript),
            broken_call=reply.broken_call and self._secrets.quote(reply.broken_call),
        )
        if problem := problem_with_calls(reply, call) if call.tools else reply.problem():
            return Generation(error=self._secrets.quote(problem), served_model=reply.served_model)
        overflow = self._retrier.call(lambda: self._endpoint.overflow(call, reply))
        if cut := overflow or self._cut_prompts.problem(call, reply):
            raise Refused(cut)
        generation = reply.generation(self._reasoning)
        if generation.error:
            return generation
        notes = [*reply.notes, self._cut_prompts.note(call, reply)]
        if call.tools:
            generation = read_calls(generation, reply, call, request)
            notes += [*call.tools.notes, *ignored_settings(reply, call.tools, request)]
        if generation.truncated and reply.is_blank and not (reply.calls or generation.unreadable):
            notes.append(_ONLY_THINKING)
        if request.probabilities:
            generation = logprobs.with_probabilities(generation, reply.logprobs, call.format)
        if call.format:
            if call.format.field.language == "schema" and reply.is_blank and not generation.truncated:
                raise Refused("the reply has no content, which no schema allows")
            generation = dataclasses.replace(generation, text=call.format.read_back(generation.text))
            notes += call.format.notes
        return dataclasses.replace(generation, note="; ".join(filter(None, notes)) or None)

    def _send_with_retries(self, call: Call) -> Reply:
        timed_out: list[float] = []

        def once() -> Reply:
            # Only the try that succeeds is timed, and no wait before it.
            started = time.perf_counter()
            try:
                reply = self._endpoint.send(call)
            except TimedOut:
                timed_out.append(time.perf_counter() - started)
                raise
            reply = dataclasses.replace(reply, seconds=max([time.perf_counter() - started, *timed_out]))
            reply = settled(reply, call) if call.tools else reply
            if reply.finish is Finish.FAILED:
                raise Transient(f'the server ended the reply with "{self._secrets.quote(reply.finish_name)}"')
            # With no finish reason, only the count shows that the reply was cut.
            at_limit = not reply.finish_name and (reply.completion_tokens or 0) >= call.max_tokens
            return (
                dataclasses.replace(reply, finish=Finish.LENGTH) if at_limit and reply.finish is Finish.STOP else reply
            )

        return self._retrier.call(once)

    def _masker(self, request: Request) -> Callable[[str | None], str | None]:
        constraint = request.constraint.source if request.constraint else ""
        question = "\n".join([*map(turn_text, request.messages), constraint, json.dumps(request.tools)])
        return lambda text: text and self._secrets.mask_answer(text, question)


def _as_read(reply: Reply) -> list[str]:
    """The answer's texts, and the strings in its arguments, where an escape may have hidden a secret."""
    return [*reply.writings(), *(as_written(read_json(call.arguments)) for call in reply.calls)]
