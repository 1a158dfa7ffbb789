"""How the command line changes the models that a suite names."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from pytest_llmcontract.decoding.backends import FUNCTION_PREFIX, backend_of, choose_backend
from pytest_llmcontract.values import Model


@dataclass(frozen=True)
class Overrides:
    model: Model | None = None
    backend: str | None = None
    url: str | None = None
    baseline: Model | None = None
    whole_model: Model | None = None
    """A model with settings of its own, which takes none from the suite."""
    probabilities: bool = False

    def candidate(self, written: Model | None) -> Model | None:
        """The model under test, given the one that the suite names."""
        if self.whole_model:
            return self.whole_model if self.whole_model.url else self._reached(self.whole_model)
        if self.model:
            written = _renamed(written, self.model)
            if not self.url and self.backend != "server" and _is_on_disk(written):
                written = _off_server(written)
        return written and self._reached(written)

    def live_baseline(self, written: Model | None) -> Model:
        assert self.baseline
        model = _renamed(written, self.baseline)
        # Many servers answer to any name, so a file sent there would be the candidate once more.
        if _is_on_disk(model) or model.name.startswith(FUNCTION_PREFIX):
            return _off_server(dataclasses.replace(model, backend=self.backend or model.backend))
        return self._reached(model)

    def _reached(self, model: Model) -> Model:
        if self.url:
            # A Hub revision, or another server's, says nothing of what this one holds, and would turn on the cache.
            its_own = model.url == self.url or (model.backend == "server" and not model.url)
            model = dataclasses.replace(model, url=self.url, revision=model.revision if its_own else None)
            if (backend := backend_of(model)) is None or backend.is_local:
                model = dataclasses.replace(model, backend="server")
        return dataclasses.replace(model, backend=self.backend) if self.backend else model


def _renamed(model: Model | None, other: Model) -> Model:
    # These four describe one particular model. The rest say how a model is reached and prompted.
    price = model.price if model and model.name == other.name else None
    renamed = dataclasses.replace(
        model or other, name=other.name, base=other.base, revision=None, adapter=None, dtype=None, price=price
    )
    if model and model.backend in (None, "hosted") and _provider(model) != _provider(renamed):
        # One provider's key and address must not be used for another's model.
        return dataclasses.replace(renamed, url=None, backend=None, api_key_env=None, extra_body={})
    return dataclasses.replace(renamed, backend=None) if renamed.backend == "python" else renamed


def _provider(model: Model) -> str | None:
    return model.name.partition(":")[0].partition("-")[0] if choose_backend(model) == "hosted" else None


def _is_on_disk(model: Model) -> bool:
    # With and without a quantisation, as in "folder:Q8_0".
    paths = [model.base / Path(name).expanduser() for name in (model.name, model.name.rpartition(":")[0]) if name]
    return any(path.suffix.lower() == ".gguf" or (path / "config.json").is_file() for path in paths)


def _off_server(model: Model) -> Model:
    if model.backend not in (None, "server"):
        return model
    return dataclasses.replace(model, url=None, backend=None, api_key_env=None, extra_body={})
