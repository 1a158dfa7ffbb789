"""The python back end: a function of the user's, such as a whole application or recorded outputs."""

import asyncio
import dataclasses
import inspect
import time
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pytest_llmcontract.decoding.backends import FUNCTION_PREFIX, Resources
from pytest_llmcontract.decoding.backends.function_calls import check_calls, returned_calls
from pytest_llmcontract.decoding.replies import split_thinking
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.support.import_scope import imports_from
from pytest_llmcontract.support.usercode import Code, CodeFailed, guarded, load_code
from pytest_llmcontract.values import Generation, Invalid, Json, Model, Place, Reasoning, Request, UserError

_DEFAULT_BATCH = 8

Value = TypeVar("Value")


@dataclass(frozen=True)
class FunctionSettings:
    name: str
    cache_version: str | None
    """The suite's `revision`. A function has no content to hash, so without one nothing is cached."""
    reasoning: Reasoning | None
    timeout: float


class FunctionDecoder:
    def __init__(self, model: Model, resources: Resources) -> None:
        self._settings = FunctionSettings(model.name, model.revision, model.reasoning, model.timeout)
        self._batch = resources.batch or _DEFAULT_BATCH
        try:
            self._code = load_code(model.name.removeprefix(FUNCTION_PREFIX), model.base)
        except UserError as error:
            raise UserError(f'model "{model.name}" does not load: {error}') from None
        self.identity = _identity(self._code)
        """The same for one function, however it was named."""
        # One loop for the whole run, since async clients are bound to the loop that first used them.
        self._loop = asyncio.new_event_loop()

    def describe(self) -> Mapping[str, Json]:
        return {"backend": "python", "revision": self._settings.cache_version}

    def cache_key(self, request: Request) -> str | None:
        settings = self._settings
        if settings.cache_version is None:
            return None
        # The file counts too, since two folders may each have a model.py.
        model = [
            settings.name,
            str(self._code.file),
            settings.cache_version,
            settings.reasoning and settings.reasoning.end,
        ]
        names = [request.input, request.case_id, request.arm, request.sample, request.attempt, request.seed]
        return digest([model, request.sampling(), names])

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Generation]]:
        running: dict[asyncio.Task[tuple[object, float]], int] = {}
        for index, request in enumerate(requests):
            reply, seconds = self._call(request)
            if inspect.isawaitable(reply):
                running[self._loop.create_task(self._await(reply, seconds))] = index
            else:
                yield index, self._generation(reply, seconds, request)
            while len(running) >= (self._batch if index + 1 < len(requests) else 1):
                with imports_from(self._code.folder):
                    finished, _ = self._run(asyncio.wait(running, return_when="FIRST_COMPLETED"))
                for task in finished:
                    ended = running.pop(task)
                    yield ended, self._generation(*task.result(), requests[ended])

    def close(self) -> None:
        tasks = asyncio.all_tasks(self._loop)
        for task in tasks:
            task.cancel()
        if tasks:
            self._run(asyncio.wait(tasks, timeout=1))
        self._loop.close()

    def _run(self, waiting: Awaitable[Value]) -> Value:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            # A thread runs one loop at a time, and in a notebook this one is taken.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(self._loop.run_until_complete, waiting).result()
        return self._loop.run_until_complete(waiting)

    def _call(self, request: Request) -> tuple[object, float]:
        """What it returned, and in how many seconds."""
        messages, values, tools = jsontext.copied([request.messages, request.input, request.tools])
        own = dataclasses.replace(request, messages=messages, input=values, tools=tools)
        started = time.perf_counter()
        try:
            reply = self._code.call(own, timeout=self._settings.timeout)
        except (UserError, Invalid) as error:
            reply = Generation(error=str(error))
        return reply, time.perf_counter() - started

    async def _await(self, pending: Awaitable[object], seconds_before: float) -> tuple[object, float]:
        deadline, started = asyncio.timeout(self._settings.timeout), time.perf_counter()
        try:
            with guarded(self._code.reference, None):
                async with deadline:
                    reply = await pending
        except (CodeFailed, Invalid) as error:
            late = f"{self._code.reference} did not return within {self._settings.timeout:g} s"
            reply = Generation(error=late if deadline.expired() else str(error))
        return reply, seconds_before + time.perf_counter() - started

    def _generation(self, reply: object, seconds: float, request: Request) -> Generation:
        try:
            # A time that the function gives may be a recording, and a latency gate must not pass on that.
            return dataclasses.replace(self._read(reply, request), seconds=seconds)
        except ValueError as fault:
            return Generation(error=f"{self._code.reference} returned {fault}")

    def _read(self, reply: object, request: Request) -> Generation:
        """Raises ValueError, which says what was returned."""
        if isinstance(reply, str):
            return split_thinking(Generation(reply), self._settings.reasoning)
        if isinstance(reply, list) and request.tools:
            return returned_calls(reply, request.tools)
        if not isinstance(reply, Generation):
            raise ValueError(f"{type(reply).__name__}, not str" + (" or a list of calls" if request.tools else ""))
        if not (isinstance(reply.text, str) and isinstance(reply.tokens, int | None)):
            raise ValueError("a Generation whose text or tokens has a wrong type")
        check_calls(reply, request.tools)
        return reply


def _identity(code: Code) -> str:
    function = code.target
    # Functions that one factory made share their code, and differ in what they close over.
    if (
        inspect.isfunction(function)
        and function.__qualname__.isidentifier()
        and not (function.__closure__ or function.__defaults__)
    ):
        return f"{Place(Path(function.__code__.co_filename).resolve())}:{function.__qualname__}"
    return f"{Place((code.file or Path()).resolve())}:{code.reference.rpartition(':')[2]}"
