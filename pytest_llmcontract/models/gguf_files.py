"""Picks one model out of the files of a GGUF repository."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from pytest_llmcontract.support.text import some, unknown
from pytest_llmcontract.values import UserError

DEFAULT_TYPE = "Q4_K_M"
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_TYPE = re.compile(r"(?<![A-Z\d])(?:UD-)?(?:[IT]?Q\d|B?F(?:16|32)|(?:MX|NV)?FP\d+)(?:_[A-Z\d]{1,3})*(?![A-Z\d])")
# Image and audio encoders, importance matrices and draft heads are GGUF files too.
_NOT_A_MODEL = re.compile(r"mmproj|^imatrix|imatrix\.gguf$|^mtp-", re.IGNORECASE)


def parts_of(name: str) -> list[str]:
    """All the files of the model that this file belongs to, in order."""
    split = _PART.fullmatch(name)
    return [f"{split[1]}-{n + 1:05}-of-{split[2]}.gguf" for n in range(int(split[2]))] if split else [name]


def choose_gguf(repository: str, files: Iterable[str], wanted: str | None) -> list[str]:
    """The files to download. `wanted` is a type, a file's name, or None for the default type."""
    listed = [name for name in files if name.lower().endswith(".gguf")]
    models = sorted({parts_of(name)[0] for name in listed if _is_model(name)})
    if not models:
        raise UserError(f'model "{repository}" has neither safetensors weights nor a GGUF file of a language model')
    if wanted and wanted.lower().endswith(".gguf"):
        first = parts_of(wanted)[0]
        found = [name for name in models if name == first] or [n for n in models if PurePosixPath(n).name == first]
        if not found:
            raise UserError(f'model "{repository}": {unknown("model file", wanted, models)}')
    else:
        found = _of_type(repository, models, wanted or DEFAULT_TYPE)
    whole = {_stem(name) for name in found if not _PART.fullmatch(name)}
    found = [name for name in found if not (_PART.fullmatch(name) and _stem(name) in whole)]
    if len(found) > 1:
        raise UserError(
            f'model "{repository}" has several {wanted or DEFAULT_TYPE} files: {some(found)}. '
            f'Name one, as in "{repository}:{found[0]}".'
        )
    if missing := [name for name in parts_of(found[0]) if name not in listed]:
        raise UserError(f'model "{repository}" lacks part of a split file: {some(missing)}')
    return parts_of(found[0])


def _of_type(repository: str, models: list[str], wanted: str) -> list[str]:
    types = {name: _type_of(name) for name in models}
    # Some repositories have a type only in Unsloth's "UD-" variant.
    for spelling in (wanted, f"UD-{wanted}"):
        if found := [name for name in models if types[name] == spelling]:
            return found
    if found := [name for name in models if _stem(name).upper().endswith((f"-{wanted}", f".{wanted}"))]:
        return found
    offered = sorted({kind or name for name, kind in types.items()})
    raise UserError(
        f'model "{repository}" has no {wanted} file. It offers {", ".join(offered)}. '
        f'Name one, as in "{repository}:{offered[0]}".'
    )


def _is_model(name: str) -> bool:
    found = _NOT_A_MODEL.search(PurePosixPath(name).name)
    # "model-Q4_K_M-imatrix.gguf" is a model that was made with such a matrix.
    return not found or (found[0].lower() == "imatrix.gguf" and bool(_TYPE.search(_stem(name).upper())))


def _type_of(name: str) -> str | None:
    """The last one in the path, so the file's own name counts before its folder's."""
    return next(reversed(_TYPE.findall(name.upper())), None)


def _stem(name: str) -> str:
    file = PurePosixPath(name)
    split = _PART.fullmatch(file.name)
    return split[1] if split else file.stem
