"""The registry of back ends, and the choice among them. A back end's module is imported only when it is used."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pytest_llmcontract.decoding import hardware
from pytest_llmcontract.decoding.backends import extras
from pytest_llmcontract.models.resolve import names_gguf
from pytest_llmcontract.support.machine import package_version
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.values import Model

FUNCTION_PREFIX = "python:"

# PROVIDER:NAME, unless what follows the colon is a quantisation or a file of a local model.
_HOSTED_NAME = re.compile(r"[a-z][a-z\d-]*:(?!(?i:(?:UD-)?[IT]?Q\d\w*|B?F16|F32|MXFP4\w*|.*\.gguf)$).")
# With a url, "mistral:7b" is an Ollama model and its tag. So only the prefixes that the manual names mean a provider.
_HOSTED_NAME_WITH_URL = re.compile(r"(?:openai(?:-chat|-responses)?|anthropic|google):(?!latest$|\d).")


@dataclass(frozen=True)
class Resources:
    """What the run gives every decoder."""

    batch: int | None = None
    progress: Progress = field(default_factory=Progress)
    process: int | None = None
    """Which of the run's processes this is, where there are several."""
    cache: Path | None = None
    """The run's cache folder, if it has one."""


@dataclass(frozen=True)
class Backend:
    decoder: str
    """`module:name` of what makes the Decoder from a Model and Resources. It keeps only the settings that it uses."""
    engine: str | None = None
    """The default grammar engine, for a back end that loads weights and applies the grammar itself."""
    needs_prompt: bool = True
    packages: tuple[str, ...] = ()
    extra: str | None = None
    """The extra that installs those packages."""

    @property
    def is_local(self) -> bool:
        return self.engine is not None

    @property
    def is_installed(self) -> bool:
        return all(map(package_version, self.packages))

    @property
    def install_command(self) -> str | None:
        return self.extra and extras.install_command(self.extra)


BACKENDS = {
    "llama.cpp": Backend("local.decoder:llama_decoder", "llguidance", packages=("llama-cpp-python",), extra="llama"),
    "transformers": Backend(
        "local.decoder:transformers_decoder",
        "xgrammar",
        packages=("transformers", "torch", "xgrammar"),
        extra="transformers",
    ),
    "server": Backend("remote.server:ServerDecoder"),
    "hosted": Backend("remote.hosted:HostedDecoder", packages=("pydantic-ai-slim",), extra="hosted"),
    "python": Backend("function:FunctionDecoder", needs_prompt=False),
}


def choose_backend(model: Model) -> str:
    """The back end's name. One that is not in the registry is a plugin's, or a slip."""
    if model.name.startswith(FUNCTION_PREFIX):
        return "python"
    if model.backend:
        return model.backend
    if model.url:
        return "hosted" if _HOSTED_NAME_WITH_URL.match(model.name) else "server"
    if _HOSTED_NAME.match(model.name) and not (model.base / model.name).exists():
        return "hosted"
    can_run = BACKENDS["transformers"].is_installed and not names_gguf(model.name)
    is_better = can_run and (not BACKENDS["llama.cpp"].is_installed or hardware.device("transformers") == "cuda")
    return "transformers" if model.adapter or is_better else "llama.cpp"


def backend_of(model: Model) -> Backend | None:
    """None for a plugin's back end."""
    return BACKENDS.get(choose_backend(model))
