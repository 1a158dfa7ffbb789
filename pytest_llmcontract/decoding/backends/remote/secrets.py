"""Keeps the secrets in a model's settings out of everything that is shown or stored."""

import base64
import logging
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote, unquote_plus

import httpx

from pytest_llmcontract.support.text import clip
from pytest_llmcontract.values import Json

MASK = "***"

_SECRET_NAME = re.compile(
    r"(?:key|token|secret|pass(?:word|wd|phrase)?|pwd|auth|authorization|bearer|credentials?|sig|signature|cookie|jwt"
    r"|(?:api|access)[-_]?(?:keys|tokens)|secrets|passwords|cookies)(?![a-z])",
    re.IGNORECASE,
)
_LOOKS_RANDOM = re.compile(
    r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{12}|[A-Za-z\d]{24}|^sk-|[\da-f]{8}(?:-[\da-f]{4}){3}"
)
# A shorter key is a placeholder such as "none" or "EMPTY", and may well be a word of an answer.
_SHORTEST_KEY = 8
_PIECE = 10
_READ_FOR_A_QUOTE = 20_000


def public_url(url: httpx.URL) -> str:
    """The address without its user, password and query, and without any part of its path that looks like a key."""
    parts = [MASK if _LOOKS_RANDOM.search(part) else part for part in url.path.split("/")]
    return str(url.copy_with(userinfo=b"", query=None, fragment=None, path="/".join(parts)))


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


class Secrets(logging.Filter):
    """Masks messages freely, and answers sparingly, since a masked one is an error. As a filter, it masks logs."""

    def __init__(self, url: httpx.URL | None, extra_body: Mapping[str, Json], key: str | None = None) -> None:
        super().__init__()
        self._keys: tuple[str, ...] = ()
        self._other_values: tuple[str, ...] = ()
        self._possible_keys: tuple[str, ...] = ()
        self.add(key)
        for name, value in [*_values(extra_body, ""), *(_url_values(url) if url else ())]:
            self.add_setting(name, value)

    def add_setting(self, name: str, value: str) -> None:
        if is_secret_name(name):
            self.add(value)
        elif _may_be_a_key(name, value):
            self._possible_keys += (value,)
        elif len(value) >= _SHORTEST_KEY:
            self._other_values += (value,)

    def add(self, key: str | None) -> None:
        # A header's value may start with its scheme, which a server may leave out when it quotes the rest.
        bare = re.sub(r"(?i)^(?:bearer|basic) +", "", (key or "").strip())
        if bare and bare not in self._keys:
            self._keys += (bare,)

    def mask_answer(self, text: str, question: str) -> str:
        """A value that only looks like a key is none if the question, with its constraint, holds it too."""
        keys = [*self._keys, *(value for value in self._possible_keys if value not in question)]
        for key in sorted(keys, key=len, reverse=True):
            if len(key) >= _SHORTEST_KEY or (len(key) >= 6 and not key.isalpha() and not key.isdecimal()):
                text = re.sub(_spellings(key), MASK, text)
        return text

    def mask(self, text: str) -> str:
        for secret in sorted([*self._keys, *self._possible_keys, *self._other_values], key=len, reverse=True):
            if len(secret) >= _SHORTEST_KEY:
                text = re.sub(_spellings(secret), MASK, text)
            elif len(secret) > 2:
                text = re.sub(rf"(?<![A-Za-z]){_spellings(secret)}(?![A-Za-z\d])", MASK, text)
        return self._mask_pieces(text)

    def quote(self, text: str, width: int = 400) -> str:
        """Another program's words, fit for a message. They are masked first, so that no cut leaves half a key."""
        return clip(self.mask(text[:_READ_FOR_A_QUOTE]), width)

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.mask(record.getMessage()), None
        return True

    def _mask_pieces(self, text: str) -> str:
        """Some servers quote only the start or the end of a key."""
        keys = (*self._keys, *self._possible_keys)
        pieces = {key[start : start + _PIECE] for key in keys for start in range(len(key) - _PIECE + 1)}
        starts = [start for start in range(len(text) - _PIECE + 1) if text[start : start + _PIECE] in pieces]
        hidden = {start + offset for start in starts for offset in range(_PIECE)}
        return "".join(c if n not in hidden else "" if n - 1 in hidden else MASK for n, c in enumerate(text))


def _may_be_a_key(name: str, value: str) -> bool:
    """Whether a value with no telling name is too unlike a word to be in an answer by chance."""
    # A list of choices, the template's variables and the model's name are meant to show in a reply.
    if name.endswith("[]") or name == ".model" or name.startswith(".chat_template_kwargs."):
        return False
    return bool(re.fullmatch(r"(?=.*[A-Za-z])(?:\S{12,}|(?=.*\d)\S{8,})", value))


def _values(value: Json, name: str) -> Iterator[tuple[str, str]]:
    """Each value inside, with the keys that lead to it."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _values(item, f"{name}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, f"{name}[]")
    elif isinstance(value, str) or (type(value) is int and is_secret_name(name) and value > 99_999):
        yield name, str(value)


def _url_values(url: httpx.URL) -> Iterator[tuple[str, str]]:
    if url.userinfo:
        yield "password", url.password
        # A user with no password is a token.
        yield "user" if url.password else "token", url.username
        yield "authorization", base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    for pair in url.query.decode().split("&"):
        name, _, value = pair.partition("=") if "=" in pair else ("", "", pair)
        yield from ((name, spelling) for spelling in (unquote(value), unquote_plus(value)))
    yield from (("", part) for part in url.path.split("/") if _LOOKS_RANDOM.search(part))


def _spellings(secret: str) -> str:
    """A pattern for the secret as it is, or escaped for JSON, a URL or HTML."""

    def character(plain: str) -> str:
        if plain.isascii() and plain.isalnum():
            return plain
        percent = "".join(f"%(?:25)?{byte:02x}" for byte in plain.encode(errors="replace"))
        escapes = rf"{percent}|\\{{1,4}}u{ord(plain):04x}|&#?\w{{2,6}};" + (r"|\+" if plain == " " else "")
        return rf"(?:\\{{0,4}}{re.escape(plain)}|(?i:{escapes}))"

    return "".join(map(character, secret))
