"""Content hashes of model files, remembered so that a cached run does not read the weights."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_llmcontract.support.files import digest, digest_file, write_text
from pytest_llmcontract.values import Place, UserError

# A file this fresh could change again within one tick of the file system's clock.
_SETTLED_SECONDS = 2


def model_home() -> Path:
    """Where converted models are kept, for all projects."""
    caches = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.getenv("LLMCONTRACT_HOME") or caches / "llmcontract")


def hash_files(paths: Iterable[Path]) -> str:
    return digest([_content_hash(path) for path in paths])


def _content_hash(path: Path) -> str:
    try:
        stat = path.stat()
        # ctime moves on every write, even when a copy tool puts mtime back.
        identity = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        memo = model_home() / "hashes" / digest(identity)
        with suppress(OSError):
            return memo.read_text()
        settled = time.time() - stat.st_ctime > _SETTLED_SECONDS
        content_hash = digest_file(path)
    except OSError as error:
        raise Place(path).error(f"cannot read the model file: {error.strerror}") from None
    if settled:
        with suppress(UserError):
            write_text(memo, content_hash)
    return content_hash
