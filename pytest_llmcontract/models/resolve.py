"""Finds a model's files, on disk or on the Hugging Face Hub."""

import glob
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pytest_llmcontract.models.gguf_files import choose_gguf, parts_of
from pytest_llmcontract.models.hub import download, list_files
from pytest_llmcontract.support.files import read_text
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.values import Json, Place, UserError

_QUANTISATION = re.compile(r"(?P<name>.+):(?P<type>(?i:UD-)?[A-Za-z]{1,5}\d\w*)")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_OF_REPOSITORY = re.compile(rf"(?P<name>{_REPOSITORY.pattern}):(?P<file>.+\.(?i:gguf))")
_SETTINGS = ["config.json", "generation_config.json", "tokenizer*.json", "special_tokens_map.json"]
_SETTINGS += ["chat_template.*", "adapter_config.json", "*.safetensors.index.json"]
TOOL_USE = "tool_use"
"""The name of a chat template that is only for prompts with tools."""
TOOL_TEMPLATE_FILE = f"additional_chat_templates/{TOOL_USE}.jinja"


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
            return [self.path.with_name(name) for name in parts_of(self.path.name)]
        # The same order of preference as transformers has.
        for name in ("model.safetensors", "adapter_model.safetensors"):
            if (self.path / name).exists():
                return [self.path / name]
        index = read_json(self.path, "model.safetensors.index.json").get("weight_map", {})
        return [self.path / name for name in sorted(set(index.values()))]

    def size(self) -> int:
        """The bytes of the weights on disk."""
        return sum(path.stat().st_size for path in self.weights() if path.exists())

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
    elif one := _FILE_OF_REPOSITORY.fullmatch(model):
        snapshot = download(one["name"], hub_revision, _SETTINGS, progress)
        return _download_gguf(one["name"], snapshot, one["file"], progress)
    elif name.lower().endswith(".gguf") or not _REPOSITORY.fullmatch(name):
        raise UserError(f'model "{model}" not found: there is no file or folder {path}')
    else:
        path = download(name, hub_revision, _SETTINGS, progress)
        if _is_gguf_repository(name, path):
            return _download_gguf(name, path, quantisation, progress)
        check(path)
        download(name, path.name, [*_SETTINGS, "model*.safetensors", "adapter_model.safetensors"], progress)
        if TOOL_TEMPLATE_FILE in list_files(name, path):
            download(name, path.name, [TOOL_TEMPLATE_FILE], progress, subfolders=True)
    source = Source(path, quantisation)
    if not source.weights():
        raise UserError(f'model "{model}" has no safetensors weights')
    return source


def _download_gguf(repository: str, snapshot: Path, wanted: str | None, progress: Progress) -> Source:
    files = choose_gguf(repository, list_files(repository, snapshot), wanted)
    folder = download(repository, snapshot.name, list(map(glob.escape, files)), progress, subfolders=True)
    return Source(folder / files[0])


def _is_gguf_repository(repository: str, snapshot: Path) -> bool:
    """Some have a config.json too, and some checkpoints have GGUF files beside their own weights."""
    if repository.lower().endswith("gguf") or not any(snapshot.glob("*config.json")):
        return True
    kinds = {Path(name).suffix for name in list_files(repository, snapshot)}
    return ".gguf" in kinds and ".safetensors" not in kinds
