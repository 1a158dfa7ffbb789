"""Starts each model's decoder once, on first need."""

import pkgutil
from collections.abc import Callable
from pathlib import Path

from pytest_llmcontract.decoding import backends
from pytest_llmcontract.decoding.backends import BACKENDS, Resources, choose_backend
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Decoder, Model, UserError


class Decoders:
    """Call it with a Model to get that model's Decoder."""

    def __init__(
        self,
        batch: int | None = None,
        progress: Progress | None = None,
        process: int | None = None,
        outside_backend: Callable[[Model], Decoder | None] = lambda model: None,
        cache: Path | None = None,
    ) -> None:
        self._resources = Resources(batch, progress or Progress(), process, cache)
        self._outside_backend = outside_backend
        self._started: dict[Model, Decoder | UserError] = {}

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

    def close(self, *models: Model) -> None:
        """These, or else all."""
        for model in models or list(self._started):
            if close := getattr(self._started.pop(model, None), "close", None):
                close()

    def _start(self, model: Model) -> Decoder:
        name = choose_backend(model)
        if (backend := BACKENDS.get(name)) is None:
            raise UserError(unknown("back end", name, BACKENDS))
        if not backend.is_installed:
            raise UserError(
                f'the {name} back end, which "{model.name}" needs, is not installed. Run: {backend.install_command}'
            )
        if not backend.is_local and model.adapter:
            raise UserError(f'the {name} back end cannot apply the adapter "{model.adapter}"')
        decoder: Decoder = pkgutil.resolve_name(f"{backends.__name__}.{backend.decoder}")(model, self._resources)
        return decoder
