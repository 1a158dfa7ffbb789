"""The command that adds an extra to this installation. The project is not on PyPI, so its name alone will not do."""

import importlib.metadata
import json
import re
import shlex
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

_PROJECT = "pytest-llmcontract"


def install_command(extra: str) -> str:
    origin = {}
    with suppress(importlib.metadata.PackageNotFoundError, ValueError):
        origin = json.loads(importlib.metadata.distribution(_PROJECT).read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    requirement, editable = f"PATH/TO/CLONE[{extra}]", False
    if vcs := origin.get("vcs_info"):
        requirement = f"{_PROJECT}[{extra}] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    elif url.scheme == "file" and (path := Path(url2pathname(url.path))).exists():
        requirement, editable = f"{path}[{extra}]", origin.get("dir_info", {}).get("editable", False)
    quoted = shlex.quote(requirement) if re.search(r'["$`\\!]', requirement) else f'"{requirement}"'
    return f"pip install {'-e ' if editable else ''}{quoted}"
