"""Turns requests into generations through a server or a hosted provider, several at a time."""

import dataclasses
import queue
import threading
from collections.abc import Iterator, Sequence

from pytest_llmcontract.decoding.backends.remote.cut_prompts import CutPromptCheck
from pytest_llmcontract.decoding.backends.remote.endpoint import (
    Call,
    Denied,
    Endpoint,
    Refused,
    Transient,
    Unavailable,
)
from pytest_llmcontract.decoding.backends.remote.parameters import ParameterAdapter
from pytest_llmcontract.decoding.backends.remote.probe import ConstraintSender
from pytest_llmcontract.decoding.backends.remote.retries import Retrier
from pytest_llmcontract.decoding.backends.remote.secrets import Secrets
from pytest_llmcontract.decoding.replies import Finish, Reply
from pytest_llmcontract.values import Generation, Reasoning, Request, UserError

_DEFAULT_BATCH = 8
_FAILURES_IN_A_ROW = 8
_ONLY_THINKING = (
    "some replies reached max_tokens before the answer began, as a model that thinks does: "
    "give it room with reasoning: {max_tokens: 4096} in the model's settings"
)


class Caller:
    def __init__(self, endpoint: Endpoint, secrets: Secrets, reasoning: Reasoning | None, batch: int | None) -> None:
        self._endpoint, self._secrets, self._reasoning = endpoint, secrets, reasoning
        self._batch = batch or _DEFAULT_BATCH
        self._retrier = Retrier()
        self._send = ParameterAdapter(self._send_with_retries, endpoint.adaptable).send
        self._constraints = ConstraintSender(self._send, endpoint.formats, reasoning, secrets)
        self._cut_prompts = CutPromptCheck(self._send)
        self._failures: list[str] = []

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Generation]]:
        waiting = list(enumerate(requests))[::-1]
        replies: queue.SimpleQueue[tuple[int, Generation] | BaseException] = queue.SimpleQueue()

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
        try:
            for _ in requests:
                if isinstance(reply := replies.get(), BaseException):
                    raise reply
                yield reply
        finally:
            waiting.clear()

    def close(self) -> None:
        self._retrier.close()
        self._endpoint.close()

    def _answer(self, request: Request) -> Generation:
        if len(failures := self._failures) >= _FAILURES_IN_A_ROW:
            return Generation(error=f"not sent, since the server keeps failing: {failures[0]}")
        try:
            generation = self._complete(request)
        except UserError as error:
            if isinstance(error, Unavailable | Denied):
                self._failures.append(str(error))
            return Generation(error=str(error))
        self._failures = []
        return generation

    def _complete(self, request: Request) -> Generation:
        room = request.max_tokens + (self._reasoning.max_tokens if self._reasoning else 0)
        call = Call(request.messages, room, {"temperature": request.temperature, "top_p": 1, "seed": request.seed})
        call, reply = (
            self._constraints.send(call, request.constraint) if request.constraint else (call, self._send(call))
        )
        said, reply = reply.text, self._masked(reply, request)
        if reply.text != said:
            # Grading the masked text would hide the leak from a check for it.
            error = f"the answer holds a secret from the model's settings: {self._secrets.quote(said or '')}"
            return Generation(error=error, served_model=reply.served_model)
        if problem := reply.problem():
            return Generation(error=self._secrets.quote(problem), served_model=reply.served_model)
        overflow = self._retrier.call(lambda: self._endpoint.overflow(call, reply))
        if cut := overflow or self._cut_prompts.problem(call, reply):
            raise Refused(cut)
        generation = reply.generation(self._reasoning)
        if generation.error:
            return generation
        notes = [*reply.notes, self._cut_prompts.note(call, reply)]
        if generation.truncated and reply.is_blank:
            notes.append(_ONLY_THINKING)
        if call.format:
            if call.format.field.language == "schema" and reply.is_blank and not generation.truncated:
                raise Refused("the reply has no content, which no schema allows")
            generation = dataclasses.replace(generation, text=call.format.read_back(generation.text))
            notes += call.format.notes
        return dataclasses.replace(generation, note="; ".join(filter(None, notes)) or None)

    def _send_with_retries(self, call: Call) -> Reply:
        def once() -> Reply:
            reply = self._endpoint.send(call)
            if reply.finish is Finish.FAILED:
                raise Transient(f'the server ended the reply with "{self._secrets.quote(reply.finish_name)}"')
            # With no finish reason, only the count shows that the reply was cut.
            at_limit = not reply.finish_name and (reply.completion_tokens or 0) >= call.max_tokens
            return (
                dataclasses.replace(reply, finish=Finish.LENGTH) if at_limit and reply.finish is Finish.STOP else reply
            )

        return self._retrier.call(once)

    def _masked(self, reply: Reply, request: Request) -> Reply:
        turns = [message["content"] for message in request.messages]
        question = "\n".join([*turns, request.constraint.source if request.constraint else ""])

        def mask(text: str | None) -> str | None:
            return text and self._secrets.mask_answer(text, question)

        return dataclasses.replace(
            reply,
            text=mask(reply.text),
            thinking=mask(reply.thinking),
            served_model=mask(reply.served_model),
        )
