"""GGUF repositories and gated models, on a Hub that runs on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from pytest_llmcontract.models.resolve import names_gguf, resolve
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.values import UserError

COMMIT = "c0ffee" + "0" * 34
SPLIT = ["BF16/m-BF16-00001-of-00002.gguf", "BF16/m-BF16-00002-of-00002.gguf"]
REPOSITORIES = {
    "org/m-GGUF": [
        *SPLIT,
        *("m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "m-UD-Q2_K.gguf", "m-IQ4_XS-imatrix.gguf"),
        *("m-q8_0.gguf", "m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf"),
        *("Q6_K/m-00001-of-00001.gguf", "m-Q5_0-00001-of-00002.gguf", "big.Q3_K_S.gguf", "small[1].Q3_K_S.gguf"),
        *("mmproj-F16.gguf", "mmproj-m-Q8_0.gguf", "imatrix.gguf", "README.md"),
    ],
    "org/quantised": ["config.json", "m.Q4_K_M.gguf"],
    "org/both": ["config.json", "model.safetensors", "m.Q4_K_M.gguf"],
    "org/pickled": ["README.md", "pytorch_model.bin"],
    "org/gated": ["config.json", "model.safetensors"],
}


class Hub(BaseHTTPRequestHandler):
    """As on the real one, a gated repository lists its files and refuses only their content."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path).removeprefix("/api/models").split("/")
        repository, action = "/".join(path[1:3]), path[3:4]
        status, headers, body = 200, {}, b"{}"
        if action == ["tree"]:
            files = [{"type": "file", "path": name, "size": 2, "oid": "0" * 40} for name in REPOSITORIES[repository]]
            body = json.dumps(files).encode()
        elif action != ["resolve"]:
            body = json.dumps({"id": repository, "sha": COMMIT}).encode()
        elif repository == "org/gated":
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        else:
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(self.path.encode()).hexdigest()}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Gives the model's own files, and checks that no other weights were downloaded."""

    def run(name):
        weights = resolve(name, Progress(), tmp_path).weights()
        assert {*tmp_path.glob("**/snapshots/**/*.gguf"), *tmp_path.glob("**/*.safetensors")} == set(weights)
        return [str(path).partition(COMMIT + "/")[2] for path in weights]

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield run
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("org/m-GGUF", ["m-Q4_K_M.gguf"]),
        ("org/m-GGUF:UD-Q4_K_XL", ["m-UD-Q4_K_XL.gguf"]),
        ("org/m-GGUF:ud-q4_k_m", ["m-UD-Q4_K_M.gguf"]),
        ("org/m-GGUF:Q2_K", ["m-UD-Q2_K.gguf"]),
        ("org/m-GGUF:IQ4_XS", ["m-IQ4_XS-imatrix.gguf"]),
        ("org/m-GGUF:Q8_0", ["m-q8_0.gguf"]),
        ("org/m-GGUF:BF16", SPLIT),
        ("org/m-GGUF:Q6_K", ["Q6_K/m-00001-of-00001.gguf"]),
        ("org/m-GGUF:small[1].Q3_K_S.gguf", ["small[1].Q3_K_S.gguf"]),
        (f"org/m-GGUF:{SPLIT[1]}", SPLIT),
        ("org/m-GGUF:m-BF16-00001-of-00002.gguf", SPLIT),
        ("org/quantised", ["m.Q4_K_M.gguf"]),
        ("org/both", ["model.safetensors"]),
        ("org/both:m.Q4_K_M.gguf", ["m.Q4_K_M.gguf"]),
    ],
)
def test_only_the_named_model_is_downloaded_and_it_is_found_again_offline(fetch, monkeypatch, name, files):
    assert fetch(name) == files
    assert names_gguf(name) or ":" not in name
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch(name) == files


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "org/m-GGUF:F16",
            "no F16 file. It offers BF16, IQ4_XS, Q3_K_S, Q4_K_M, Q5_0, Q6_K, Q8_0, UD-Q2_K, UD-Q4_K_M,",
        ),
        ("org/m-GGUF:Q4_K", "no Q4_K file"),
        ("org/m-GGUF:Q3_K_S", 'several Q3_K_S files.*as in "org/m-GGUF:big.Q3_K_S.gguf"'),
        ("org/m-GGUF:Q5_0", "lacks part of a split file: m-Q5_0-00002-of-00002.gguf"),
        ("org/m-GGUF:m-Q4_KM.gguf", 'Did you mean "m-Q4_K_M.gguf"'),
        ("org/m-GGUF:mmproj-F16.gguf", "unknown model file"),
        ("org/pickled", "neither safetensors weights nor a GGUF file"),
        ("org/gated", "is gated. Accept its terms at https://huggingface.co/org/gated, and set HF_TOKEN"),
    ],
)
def test_a_refusal_says_what_to_do(fetch, name, message):
    with pytest.raises(UserError, match=message):
        fetch(name)
