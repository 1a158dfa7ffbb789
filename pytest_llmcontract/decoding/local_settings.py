"""The settings of a model that runs on this machine. They are sent to its worker process."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_llmcontract.models.resolve import Source, read_json
from pytest_llmcontract.support.file_store import FileStore
from pytest_llmcontract.values import Json, Reasoning


@dataclass(frozen=True)
class LocalSettings:
    source: Source
    adapter: Source | None = None
    dtype: str | None = None
    template_args: Mapping[str, Json] = field(default_factory=dict)
    reasoning: Reasoning | None = None
    device: str = "cpu"
    """What the report records. The worker runs there or not at all."""
    notes: tuple[str, ...] = ()
    """What was chosen for the user. Each generation carries them to the report."""
    name: str = ""
    """What the user called the model, for messages."""
    prefix_store: FileStore | None = None

    def weight_bytes(self) -> int:
        """About how much memory the checkpoint takes once transformers has loaded it."""
        config = read_json(self.source.path, "config.json")
        stored = config.get("dtype") or config.get("torch_dtype")
        width = {"float32": 4}
        return self.source.size() * width.get(self.dtype or str(stored), 2) // width.get(str(stored), 2)
