"""A local model as a Decoder: finds and hashes its files here, and decodes in a worker process."""

import dataclasses
import platform
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cached_property

from pytest_llmcontract.decoding import events, hardware
from pytest_llmcontract.decoding.backends import BACKENDS, Resources
from pytest_llmcontract.decoding.engines import COMPILE_SECONDS
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.models.architectures import convertible_config
from pytest_llmcontract.models.file_hashes import hash_files
from pytest_llmcontract.models.gguf_store import CONVERTER_VERSION, gguf_path
from pytest_llmcontract.models.resolve import Source, resolve
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.support.machine import package_version
from pytest_llmcontract.support.worker import Worker, WorkerDied
from pytest_llmcontract.values import Generation, Json, Model, Request, UserError

# Raise this with any change to prompts, grammars or the token loop that can change an answer.
DECODER_VERSION = 1

_PRECISIONS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_LOADERS = {"llama.cpp": "llama_cpp:LlamaSequences", "transformers": "transformers:load"}
_LOAD_SECONDS = 1800
_CRASHES_IN_A_ROW = 5


def llama_decoder(model: Model, resources: Resources) -> "LocalDecoder":
    if model.adapter:
        raise UserError("an adapter needs the transformers back end")
    source = resolve(model.name, resources.progress, model.base, model.revision, convertible_config)
    if model.dtype and source.quantisation:
        raise UserError(f'model "{model.name}" names a quantisation, so it cannot have a dtype as well')
    source = Source(source.path, _PRECISIONS[model.dtype]) if model.dtype else source
    settings = LocalSettings(source, None, model.dtype, model.template_args, model.reasoning)
    return LocalDecoder("llama.cpp", model, settings, resources)


def transformers_decoder(model: Model, resources: Resources) -> "LocalDecoder":
    source = resolve(model.name, resources.progress, model.base, model.revision)
    if source.is_gguf or source.quantisation:
        raise UserError(f'the transformers back end cannot run "{model.name}": GGUF needs llama.cpp')
    adapter = resolve(model.adapter, resources.progress, model.base) if model.adapter else None
    settings = LocalSettings(source, adapter, model.dtype, model.template_args, model.reasoning)
    return LocalDecoder("transformers", model, settings, resources)


class LocalDecoder:
    def __init__(self, backend: str, model: Model, settings: LocalSettings, resources: Resources) -> None:
        gpu = hardware.gpu_for(resources.process)
        self.device = "cpu" if gpu is None else f"gpu{gpu}"
        """Decoders with the same device take turns, also across processes."""
        self._backend, self._name, self._timeout, self._settings = backend, model.name, model.timeout, settings
        self._batch, self._progress = resources.batch, resources.progress
        self._before_loading = resources.before_loading
        self._engine = BACKENDS[backend].engine
        self._worker = Worker(
            "pytest_llmcontract.decoding.model_worker:ModelWorker",
            f"{__package__}.{_LOADERS[backend]}",
            settings,
            environment=hardware.worker_environment(gpu),
        )
        self._refusal: UserError | None = None

    def describe(self) -> Mapping[str, Json]:
        return self._description

    @cached_property
    def _description(self) -> Mapping[str, Json]:
        from pytest_llmcontract.models.chat import TEMPLATE_DATE

        settings = self._settings
        source, adapter = settings.source, settings.adapter
        packages = ["llama-cpp-python"] if self._backend == "llama.cpp" else ["torch", "transformers", "peft"]
        return {
            "backend": self._backend,
            "device": f"{hardware.device(self._backend)} ({platform.machine()})",
            "weights": ":".join(filter(None, [hash_files(source.weights()), source.quantisation])),
            "precision": source.quantisation or settings.dtype,
            "tokenizer": hash_files(source.settings()),
            "adapter": adapter and hash_files(adapter.weights() + adapter.settings()),
            "template": {"date": str(TEMPLATE_DATE.date()), "args": dict(settings.template_args)},
            "reasoning": settings.reasoning and dataclasses.asdict(settings.reasoning),
            "versions": {name: package_version(name) for name in [*packages, "tokenizers"]}
            | {"decoder": DECODER_VERSION, "converter": CONVERTER_VERSION},
        }

    def cache_key(self, request: Request) -> str:
        request = self._with_engine(request)
        return digest([self._description, request.sampling(), request.engine and package_version(request.engine)])

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Generation]]:
        pending = {index: self._with_engine(request) for index, request in enumerate(requests)}
        suspects: list[int] = []
        crashes = 0
        while pending:
            self._load()
            alone = suspects.pop() if suspects else None
            if alone is not None and alone not in pending:
                continue
            crash = yield from self._attempt(pending, alone)
            crashes = crashes + 1 if crash else 0
            if crash:
                error, in_flight = crash
                if not in_flight or crashes > _CRASHES_IN_A_ROW:
                    raise error
                if alone is None and len(in_flight) > 1:
                    suspects = sorted(in_flight, reverse=True)
                else:
                    yield from _fail(pending, sorted(in_flight), str(error))

    def close(self) -> None:
        self._worker.close()

    def _with_engine(self, request: Request) -> Request:
        return dataclasses.replace(request, engine=(request.engine or self._engine) if request.constraint else None)

    def _attempt(
        self, pending: dict[int, Request], alone: int | None
    ) -> Generator[tuple[int, Generation], None, tuple[WorkerDied, set[int]] | None]:
        """Takes what ends out of `pending`. After a crash, returns it with the requests that were in flight."""
        requests = dict(pending) if alone is None else {alone: pending[alone]}
        in_flight: set[int] = set()
        compiling: Request | None = None
        stream = self._worker.stream(
            "generate",
            requests,
            self._batch,
            idle_timeout=lambda: COMPILE_SECONDS if compiling else self._timeout,
        )
        try:
            for event in stream:
                self._progress.tick()
                compiling = requests[event.index] if isinstance(event, events.Compiling) else None
                if isinstance(event, events.Step):
                    in_flight = in_flight.union(event.entered).difference(event.ended)
                    for index, generation in event.ended.items():
                        del pending[index]
                        yield index, generation
        except WorkerDied as error:
            if compiling is None:
                return error, in_flight
            grammar = (compiling.engine, compiling.constraint)
            users = [index for index, request in pending.items() if (request.engine, request.constraint) == grammar]
            yield from _fail(pending, users, f"the grammar does not compile: {error}")
        finally:
            stream.close()
        return None

    def _load(self) -> None:
        if self._refusal:
            raise self._refusal
        self._before_loading(self.close)
        try:
            if self._backend == "llama.cpp" and not gguf_path(self._settings.source).exists():
                self._convert()
            list(self._worker.stream("load", idle_timeout=_LOAD_SECONDS))
        except UserError as error:
            self._refusal = UserError(f'model "{self._name}" does not load: {error}')
            raise self._refusal from None

    def _convert(self) -> None:
        converter = Worker("pytest_llmcontract.models.gguf_store:Converter", self._settings.source)
        try:
            with self._progress.task(f"converting {self._name}", "step") as update:
                for done, total in converter.stream("run", idle_timeout=_LOAD_SECONDS):
                    update(done, total)
        finally:
            converter.close()


def _fail(pending: dict[int, Request], indices: Sequence[int], cause: str) -> Iterator[tuple[int, Generation]]:
    for index in indices:
        del pending[index]
        yield index, Generation(error=cause)
