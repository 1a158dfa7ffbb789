"""Finds a model's files, on disk or on the Hugging Face Hub."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.text import clip, some
from pytest_llmcontract.values import Json, Place, UserError

_QUANTISATION = re.compile(r"(?P<name>.+):(?P<type>[A-Za-z]{1,5}\d\w*)")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SETTINGS = ["config.json", "generation_config.json", "tokenizer*.json", "special_tokens_map.json"]
_SETTINGS += ["chat_template.*", "adapter_config.json", "*.safetensors.index.json"]


@dataclass(frozen=True)
class Source:
    """A checkpoint folder or a GGUF file, and the quantisation still to be applied to it."""

    path: Path
    quantisation: str | None = None

    @property
    def is_gguf(self) -> bool:
        return self.path.is_file()

    def weights(self) -> list[Path]:
        if self.is_gguf:
            shards = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", self.path.name)
            names = shards and [f"{shards[1]}-{n + 1:05}-of-{shards[2]}.gguf" for n in range(int(shards[2]))]
            return [self.path.with_name(name) for name in names or [self.path.name]]
        # The same order of preference as transformers has.
        for name in ("model.safetensors", "adapter_model.safetensors"):
            if (self.path / name).exists():
                return [self.path / name]
        index = read_json(self.path, "model.safetensors.index.json").get("weight_map", {})
        return [self.path / name for name in sorted(set(index.values()))]

    def settings(self) -> list[Path]:
        """The files beside the weights that can change an answer."""
        return [] if self.is_gguf else sorted({p for pattern in _SETTINGS for p in self.path.glob(pattern)})


def read_json(folder: Path, name: str) -> dict[str, Json]:
    path = folder / name
    try:
        return dict(json.loads(read_text(path))) if path.exists() else {}
    except json.JSONDecodeError as error:
        raise Place(path, error.lineno).error(f"not valid JSON: {error.msg}") from None


def names_gguf(name: str) -> bool:
    """Whether the name alone shows that only llama.cpp can run the model."""
    return name.lower().endswith("gguf") or bool(_QUANTISATION.fullmatch(name))


def resolve(
    model: str,
    progress: Progress,
    base: Path = Path(),
    hub_revision: str | None = None,
    check: Callable[[Path], object] = lambda folder: None,
) -> Source:
    """`check` sees a checkpoint's settings, and may refuse it before its weights are fetched."""
    parts = _QUANTISATION.fullmatch(model)
    name, quantisation = (parts["name"], parts["type"].upper()) if parts else (model, None)
    path = base / Path(name).expanduser()
    if path.is_file():
        return Source(path, quantisation)
    if path.is_dir():
        check(path)
    elif name.lower().endswith(".gguf") or not _REPOSITORY.fullmatch(name):
        raise UserError(f'model "{model}" not found: there is no file or folder {path}')
    else:
        path = _download(name, hub_revision, _SETTINGS, progress)
        if not any(path.glob("*config.json")) or name.lower().endswith("gguf"):
            return _download_gguf(name, path.name, quantisation or "Q4_K_M", progress)
        check(path)
        _download(name, path.name, [*_SETTINGS, "model*.safetensors", "adapter_model.safetensors"], progress)
    source = Source(path, quantisation)
    if not source.weights():
        raise UserError(f'model "{model}" has no safetensors weights')
    return source


def _download_gguf(repository: str, commit: str, quantisation: str, progress: Progress) -> Source:
    either_case = "".join(f"[{letter}{letter.lower()}]" for letter in quantisation)
    patterns = [f"*[-.]{either_case}.gguf", f"*[-.]{either_case}-0*-of-*.gguf"]
    folder = _download(repository, commit, patterns, progress)
    files = sorted(p for pattern in patterns for p in folder.glob(pattern) if "mmproj" not in p.name)
    if not files:
        raise UserError(f'model "{repository}" has neither a checkpoint nor a {quantisation} GGUF file')
    if set(files) != set(Source(files[0]).weights()):
        raise UserError(f'model "{repository}" has several {quantisation} files: {some(p.name for p in files)}')
    return Source(files[0])


def _download(repository: str, revision: str | None, patterns: list[str], progress: Progress) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download
    from tqdm.auto import tqdm

    with progress.task(f"downloading {repository}", "B") as update:

        class Relay(tqdm):  # type: ignore[type-arg]
            def display(self, *_: Any, **__: Any) -> None:
                if self.unit == "B":
                    update(self.n, self.total or 0)

            def close(self) -> None:
                self.disable = True

        try:
            folder = snapshot_download(
                repository,
                revision=revision,
                allow_patterns=patterns,
                ignore_patterns="*/*",
                tqdm_class=Relay,
            )
        except Exception as error:
            cause = clip(" ".join(str(error).split()), 300)
            raise UserError(
                f'model "{repository}" not found: it is not a local path, and the Hugging Face Hub says: {cause}'
            ) from None
    return Path(str(folder))
