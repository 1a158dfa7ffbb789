"""Starts each model's decoder once, on first need."""

from collections.abc import Callable
from contextlib import suppress

from pytest_llmcontract.decoding import hardware
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Decoder, Model, UserError

_LOADED_AT_ONCE = 2


class Decoders:
    """Call it with a Model to get that model's Decoder."""

    def __init__(
        self,
        batch: int | None = None,
        progress: Progress | None = None,
        process: int | None = None,
        outside_backend: Callable[[Model], Decoder | None] = lambda model: None,
    ) -> None:
        self._batch = batch
        self._progress = progress or Progress()
        self._process = process
        self._outside_backend = outside_backend
        self._started: dict[Model, Decoder | UserError] = {}
        self._holding_weights: list[Callable[[], None]] = []

    def __call__(self, model: Model) -> Decoder:
        if model not in self._started:
            try:
                self._started[model] = self._outside_backend(model) or self._start(model)
            except UserError as error:
                self._started[model] = error
        decoder = self._started[model]
        if isinstance(decoder, UserError):
            raise decoder.with_traceback(None)
        return decoder

    def close(self) -> None:
        for decoder in self._started.values():
            if close := getattr(decoder, "close", None):
                close()

    def _start(self, model: Model) -> Decoder:
        backend = hardware.choose_backend(model)
        if backend == "python":
            from pytest_llmcontract.decoding.backends.python import PythonDecoder

            return PythonDecoder(model, self._batch)
        if backend == "server":
            from pytest_llmcontract.decoding.backends.server import ServerDecoder

            return ServerDecoder(model, self._batch)
        if backend not in hardware.LOCAL_BACKENDS:
            raise UserError(unknown("back end", backend, [*hardware.LOCAL_BACKENDS, "server", "python"]))
        if backend == "transformers" and not hardware.has_transformers():
            raise UserError("the transformers back end is not installed: install pytest-llmcontract[transformers]")
        from pytest_llmcontract.decoding.local import LocalDecoder

        gpu = hardware.gpu_for(self._process)
        return LocalDecoder(model, backend, self._batch, self._progress, gpu, self._make_room)

    def _make_room(self, unload: Callable[[], None]) -> None:
        """A candidate and its baseline stay loaded. A run over many models must not hold them all."""
        with suppress(ValueError):
            self._holding_weights.remove(unload)
        self._holding_weights.append(unload)
        while len(self._holding_weights) > _LOADED_AT_ONCE:
            self._holding_weights.pop(0)()
