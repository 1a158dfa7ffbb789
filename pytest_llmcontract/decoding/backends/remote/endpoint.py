"""What plain servers and hosted providers have in common: their settings, one call, and the ways that it fails."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, TypeAlias

import httpx

from pytest_llmcontract.decoding.replies import Reply
from pytest_llmcontract.languages.strict_schema import SentSchema
from pytest_llmcontract.values import Constraint, Json, Message, Model, Reasoning, ToolChoice, UserError

MAX_REPLY_BYTES = 16 * 2**20
# It asks for plain text, so that a model that is only shown a schema has a reason not to follow it.
_GREETING = "Say hello, in plain text and not in JSON."


@dataclass(frozen=True)
class ServerSettings:
    name: str
    url: str | None = field(repr=False)
    api_key_env: str | None = field(repr=False)
    extra_body: Mapping[str, Json] = field(repr=False)
    template_args: Mapping[str, Json]
    reasoning: Reasoning | None
    timeout: float
    cache_version: str | None
    """The suite's `revision`. A server has no content to hash, so without one nothing is cached."""

    @classmethod
    def of(cls, model: Model) -> "ServerSettings":
        return cls(
            model.name,
            model.url,
            model.api_key_env,
            model.extra_body,
            model.template_args,
            model.reasoning,
            model.timeout,
            model.revision,
        )

    def address(self) -> httpx.URL:
        try:
            url = httpx.URL(self.url or "")
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise UserError("the model needs a url that starts with http:// or https://")
        return url

    def key(self) -> str | None:
        # The messages leave the variable's name out, since people put the key itself there.
        if not self.api_key_env:
            return None
        if not (key := os.getenv(self.api_key_env, "").strip()):
            raise UserError("api_key_env names an environment variable that is not set")
        if not (key.isascii() and key.isprintable()):
            raise UserError("the API key (from api_key_env) has characters that are not allowed in an HTTP header")
        return key

    def refuse_own_tools(self) -> None:
        """With `tool_choice: none`, say, every reply would be an abstention."""
        for name in ("tools", "tool_choice", "toolConfig", "tool_config", "functions", "function_call"):
            if self.extra_body.get(name) is not None:
                raise Refused(
                    f"extra_body sets {name}, but tool settings come from the contract. Remove it from extra_body"
                )


@dataclass(frozen=True)
class Field:
    """A place in a request where a constraint can go."""

    name: str
    language: Literal["schema", "regex", "grammar"]


@dataclass(frozen=True)
class Format:
    """One way to send a constraint."""

    field: Field
    source: Json
    """A schema, a pattern or a grammar."""
    read_back: Callable[[str], str] = str
    """Turns an answer in this format into an answer to the constraint itself."""
    notes: tuple[str, ...] = ()
    """How this differs from what the contract asks for."""
    wrapped: bool = False
    """Whether the model writes the answer inside an object."""


@dataclass(frozen=True)
class OfferedTool:
    name: str
    description: str | None
    parameters: SentSchema
    strict: bool = False


@dataclass(frozen=True)
class ToolOffer:
    """One way to send a request's tools."""

    tools: tuple[OfferedTool, ...]
    choice: ToolChoice = "auto"
    parallel: bool | None = True
    """None leaves it to the server."""
    notes: tuple[str, ...] = ()
    """How this differs from what the contract asks for."""

    @property
    def names(self) -> list[str]:
        return [tool.name for tool in self.tools]

    def definitions(self) -> list[Json]:
        """In OpenAI's form."""
        functions = [
            {"name": tool.name}
            | ({} if tool.description is None else {"description": tool.description})
            | {"parameters": tool.parameters.schema}
            | ({"strict": True} if tool.strict else {})
            for tool in self.tools
        ]
        return [{"type": "function", "function": function} for function in functions]


@dataclass(frozen=True)
class Call:
    messages: list[Message]
    max_tokens: int
    sampling: Mapping[str, float]
    format: Format | None = None
    limit_name: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    tools: ToolOffer | None = None

    def greeting(self, format: Format | None = None) -> "Call":
        """The same settings with a short, harmless prompt. If that fails too, the case's own prompt is not to blame."""
        return replace(self, messages=[{"role": "user", "content": _GREETING}], format=format, tools=None)

    def asking(self, question: str, tools: ToolOffer) -> "Call":
        """A probe with tools of its own."""
        sampling = {**self.sampling, "temperature": 0}
        return replace(self, messages=[{"role": "user", "content": question}], sampling=sampling, tools=tools)


def turn_text(turn: Message) -> str:
    """A turn's content, with the calls that it makes."""
    functions = [call["function"] for call in turn.get("tool_calls", ())]
    return turn["content"] + "".join(f" {function['name']} {function['arguments']}" for function in functions)


Send: TypeAlias = Callable[[Call], Reply]


class Endpoint(Protocol):
    adaptable: Sequence[str]
    """The parameters that may be renamed or left out if they are refused."""
    strict_forms: Sequence[Callable[[Json], SentSchema]]
    """The ways to rewrite a tool's schema for strict mode, best first."""

    def formats(self, constraint: Constraint) -> Sequence[Format]:
        """The ways to send it, best first."""

    def send(self, call: Call) -> Reply:
        """One try. Raises Transient or Refused, with no secret in the message."""

    def overflow(self, call: Call, reply: Reply) -> str | None:
        """How the call overflowed the model's context, where this kind of server can be asked."""

    def close(self) -> None: ...


class CallFailed(UserError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body: Json = None
        """The server's reply. It may hold secrets."""


class Transient(CallFailed):
    """A fault that may be gone on the next try."""

    def __init__(self, message: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message, status)
        self.retry_after = retry_after


class TimedOut(Transient):
    """The server was slow, which a latency has to show, even if the next try is quick."""


class Unavailable(CallFailed):
    """The server gave no usable answer, however often it was asked."""


class Refused(CallFailed):
    """The server understood the request, and will not serve it."""


class BadRequest(Refused):
    """Something in the request is to blame, so a changed request may be served."""


class Denied(Refused):
    """The key, the account or the model's name is to blame, so every other request will fail too."""


def http_failure(status: int, message: str, retry_after: float | None = None) -> CallFailed:
    # 520 to 524 are Cloudflare's, for a server behind it that is down or slow.
    if status in (408, 409, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529):
        return Transient(message, status, retry_after)
    if status in (400, 422):
        return BadRequest(message, status)
    if status == 401:
        return Denied(f"{message}. Check the key; api_key_env names the environment variable that holds it", status)
    if status == 404:
        return Denied(f"{message}. Check the model's name and url", status)
    return (Denied if status == 402 else Refused)(message, status)
