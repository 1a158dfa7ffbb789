"""A local model as a Decoder: finds and hashes its files here, and decodes in a worker process."""

import dataclasses
import platform
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cached_property

from pytest_llmcontract.decoding import events, hardware
from pytest_llmcontract.decoding.backends import BACKENDS, Resources
from pytest_llmcontract.decoding.engines import COMPILE_SECONDS, grammar_version
from pytest_llmcontract.decoding.loaded_models import LOADED
from pytest_llmcontract.decoding.local_settings import LocalSettings
from pytest_llmcontract.models.architectures import NotConvertible, convertible_config
from pytest_llmcontract.models.file_hashes import hash_files
from pytest_llmcontract.models.gguf_store import CONVERTER_VERSION, gguf_path
from pytest_llmcontract.models.resolve import TOOL_TEMPLATE_FILE, Source, names_gguf, resolve
from pytest_llmcontract.models.tools.history import has_tool_turns
from pytest_llmcontract.models.traits import read_traits
from pytest_llmcontract.support.file_store import FileStore
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.support.machine import package_version, processor
from pytest_llmcontract.support.worker import Worker, WorkerDied
from pytest_llmcontract.values import Generation, Json, Model, Request, UserError

# Raise this with any change to prompts, grammars or the token loop that can change an answer by more than rounding.
DECODER_VERSION = 1
# Or one of these, if the change can reach only such models. The others keep their cached generations.
_PART_VERSIONS = {"torch decoder": 1, "sentencepiece": 1, "thinking": 1}
# Or this, for a change to how tools are shown, or to how calls are constrained or read.
TOOLS_VERSION = 2

_PRECISIONS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_LOADERS = {"llama.cpp": "llama_cpp:LlamaSequences", "transformers": "transformers:load"}
_LOAD_SECONDS = 1800
_CRASHES_IN_A_ROW = 5


def llama_decoder(model: Model, resources: Resources) -> "LocalDecoder":
    if model.adapter:
        raise UserError("an adapter needs the transformers back end")
    try:
        source = resolve(model.name, resources.progress, model.base, model.revision, convertible_config)
    except NotConvertible as refusal:
        if not BACKENDS["transformers"].is_installed:
            raise UserError(f"{refusal} Run: {BACKENDS['transformers'].install_command}") from None
        if model.backend or names_gguf(model.name):
            raise
        note = f'"{model.name}" runs on transformers, since it cannot be converted for llama.cpp: {refusal.obstacle}'
        # The suite's grammars are checked on llama.cpp's engine, so that is the one to decode with.
        return transformers_decoder(model, resources, note, BACKENDS["llama.cpp"].engine)
    if model.dtype and source.quantisation:
        raise UserError(f'model "{model.name}" names a quantisation, so it cannot have a dtype as well')
    source = Source(source.path, _PRECISIONS[model.dtype]) if model.dtype else source
    return LocalDecoder("llama.cpp", model, _settings("llama.cpp", model, source), resources)


def transformers_decoder(
    model: Model, resources: Resources, note: str | None = None, engine: str | None = None
) -> "LocalDecoder":
    source = resolve(model.name, resources.progress, model.base, model.revision)
    if source.is_gguf or source.quantisation:
        raise UserError(f'the transformers back end cannot run "{model.name}": GGUF needs llama.cpp')
    adapter = resolve(model.adapter, resources.progress, model.base) if model.adapter else None
    settings = _settings("transformers", model, source, adapter, note)
    return LocalDecoder("transformers", model, settings, resources, engine)


def _settings(
    backend: str, model: Model, source: Source, adapter: Source | None = None, note: str | None = None
) -> LocalSettings:
    notes = tuple(filter(None, [note, hardware.unused_gpu(backend)]))
    device = hardware.device(backend)
    return LocalSettings(source, adapter, model.dtype, model.template_args, model.reasoning, device, notes, model.name)


class LocalDecoder:
    def __init__(
        self, backend: str, model: Model, settings: LocalSettings, resources: Resources, engine: str | None = None
    ) -> None:
        self._backend, self._name, self._timeout, self._settings = backend, model.name, model.timeout, settings
        gpu = hardware.gpu_for(resources.process) if settings.device == "cuda" else None
        if gpu is not None and not hardware.fits_one_gpu(self._weight_bytes(), hardware.device_memory("cuda")):
            gpu = None
        self._gpus = hardware.cuda_devices() if gpu is None else 1
        self.device = "cpu" if gpu is None else f"gpu{gpu}"
        """Decoders with the same device take turns, also across processes."""
        self._batch, self._progress = resources.batch, resources.progress
        self._engine = engine or BACKENDS[backend].engine
        if resources.cache and backend == "llama.cpp":
            # Another processor rounds in its own way, and an answer must not depend on who read its prompt.
            store = FileStore(resources.cache / "prefixes", digest([self._description, processor()]))
            settings = dataclasses.replace(settings, prefix_store=store)
        self._worker = Worker(
            "pytest_llmcontract.decoding.model_worker:ModelWorker",
            f"{__package__}.{_LOADERS[backend]}",
            settings,
            environment=hardware.worker_environment(gpu),
        )
        self._round_trips = Worker("pytest_llmcontract.decoding.tools.round_trip:RoundTrip", settings)
        self._refusal: UserError | None = None

    def describe(self) -> Mapping[str, Json]:
        return self._description

    @cached_property
    def _description(self) -> Mapping[str, Json]:
        from pytest_llmcontract.models.template import TEMPLATE_DATE

        settings = self._settings
        source, adapter = settings.source, settings.adapter
        packages = ["llama-cpp-python"] if self._backend == "llama.cpp" else ["torch", "transformers", "peft"]
        traits = read_traits(source)
        parts = {
            "torch decoder": self._backend == "transformers",
            "sentencepiece": traits.sentencepiece,
            "thinking": traits.may_think,
        }
        automatic = "from the template" if traits.may_think else None
        return {
            "backend": self._backend,
            "device": f"{settings.device} ({platform.machine()})",
            "weights": ":".join(filter(None, [hash_files(source.weights()), source.quantisation])),
            "precision": source.quantisation or settings.dtype,
            "tokenizer": hash_files(source.settings()),
            "adapter": adapter and hash_files(adapter.weights() + adapter.settings()),
            "template": {"date": str(TEMPLATE_DATE.date()), "args": dict(settings.template_args)},
            "reasoning": dataclasses.asdict(settings.reasoning) if settings.reasoning else automatic,
            "versions": {name: package_version(name) for name in [*packages, "tokenizers"]}
            | {"decoder": DECODER_VERSION, "converter": CONVERTER_VERSION}
            | {part: _PART_VERSIONS[part] for part, applies in parts.items() if applies},
        }

    def cache_key(self, request: Request) -> str:
        request = self._with_engine(request)
        grammar = grammar_version(request.constraint) if request.constraint else []
        tools = [self._tools_version] if request.tools or has_tool_turns(request.messages) else []
        engine = request.engine and package_version(request.engine)
        return digest([self._description, request.sampling(), engine, *grammar, *tools])

    @cached_property
    def _tools_version(self) -> Json:
        template = self._settings.source.path / TOOL_TEMPLATE_FILE
        # A template that is only for tools may think, though the default one does not.
        return [TOOLS_VERSION, _PART_VERSIONS["thinking"], hash_files([template]) if template.is_file() else None]

    def tool_round_trip(self, request: Request, drawn: Sequence[list[Json]]) -> list[str]:
        """A message for each list of calls that, as the template writes it, fails the grammar or parses back changed.

        It raises UserError if the model's format cannot be read.
        """
        request = self._with_engine(request)
        return list(self._round_trips.stream("faults", request, drawn, idle_timeout=COMPILE_SECONDS))

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Generation]]:
        pending = {index: self._with_engine(request) for index, request in enumerate(requests)}
        suspects: list[int] = []
        crashes = 0
        while pending:
            self._load()
            alone = suspects.pop() if suspects else None
            if alone is not None and alone not in pending:
                continue
            try:
                crash = yield from self._attempt(pending, alone)
            except UserError:
                # Not even one sequence fits, but another model may be holding the memory.
                if not LOADED.unload_others(self.close, self._settings.device):
                    raise
                continue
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
        self._round_trips.close()
        LOADED.forget(self.close)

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
        try:
            if self._backend == "llama.cpp" and not gguf_path(self._settings.source).exists():
                self._convert()
            self._load_weights()
        except UserError as error:
            self.close()
            self._refusal = UserError(f'model "{self._name}" does not load: {error}')
            raise self._refusal from None

    def _load_weights(self) -> None:
        device = self._settings.device
        LOADED.make_room(self.close, device, self._weight_bytes(), hardware.device_memory(device, self._gpus))
        try:
            list(self._worker.stream("load", idle_timeout=_LOAD_SECONDS))
        except UserError:
            # Lack of memory shows in many ways, a killed process among them. So any failure gets a try alone.
            if not LOADED.unload_others(self.close, device):
                raise
            self._worker.close()
            list(self._worker.stream("load", idle_timeout=_LOAD_SECONDS))

    def _weight_bytes(self) -> int:
        if self._backend == "transformers":
            return self._settings.weight_bytes()
        converted = gguf_path(self._settings.source)
        return (Source(converted) if converted.exists() else self._settings.source).size()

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
