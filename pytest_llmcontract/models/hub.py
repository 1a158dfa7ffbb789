"""Downloads from the Hugging Face Hub, and puts its refusals into plain words."""

import os
from pathlib import Path
from typing import Any

from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import UserError


def download(
    repository: str, revision: str | None, patterns: list[str], progress: Progress, *, subfolders: bool = False
) -> Path:
    """The snapshot's folder, which is named for its commit. With no network, what was downloaded before serves."""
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
                ignore_patterns=None if subfolders else "*/*",
                tqdm_class=Relay,
            )
        except Exception as error:
            raise _refusal(repository, error) from None
    return Path(str(folder))


def list_files(repository: str, snapshot: Path) -> list[str]:
    """All the files of a commit, from the listing that `download` has left in the cache."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return [file.path for file in get_cached_repo_tree(repository, revision=snapshot.name)]
    except CachedRepoTreeNotFoundError:
        # Offline, in a cache that another client has filled.
        return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]


def _refusal(repository: str, error: Exception) -> UserError:
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return UserError(
            f'model "{repository}" is gated. Accept its terms at https://huggingface.co/{repository}, and set '
            "HF_TOKEN to a token of that account."
        )
    cause = clip(" ".join(str(error).split()), 300)
    return UserError(f'model "{repository}" not found: it is not a local path, and the Hugging Face Hub says: {cause}')
