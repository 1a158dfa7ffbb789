"""A small grammar over bytes, which translates the arguments of a call to JSON as it reads them.

Engines enforce schemas on JSON alone. So they are shown the translation, whatever the model's own format is.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Fits: TypeAlias = Callable[[str, bytes], bool]
"""Whether the arguments of a tool may start with this JSON."""
Test: TypeAlias = Callable[[str, bytes, Fits], bool]

_ESCAPES = {b"\b": rb"\b", b"\f": rb"\f", b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"\\": rb"\\"}
_ESCAPES = {bytes([byte]): rb"\u%04x" % byte for byte in [*range(0x20), 0x7F]} | _ESCAPES
IN_JSON = [_ESCAPES.get(bytes([byte]), bytes([byte])) for byte in range(256)]
"""Each byte, as a JSON string holds it."""


@dataclass(frozen=True, eq=False)
class Byte:
    """Reads one of these bytes."""

    members: frozenset[int]
    copied: bool = False


@dataclass(frozen=True, eq=False)
class Character:
    """Reads a byte of a string or a key, and writes it as JSON would."""

    barred: frozenset[int]
    never: tuple[bytes, ...]
    """Texts that the string may not hold, as JSON spells them."""
    risky: frozenset[int]
    """A token with none of these bytes can only be more of the string, and is the same in JSON."""


@dataclass(frozen=True, eq=False)
class Write:
    """Reads nothing, and adds to the JSON."""

    json: bytes


@dataclass(frozen=True, eq=False)
class Begin:
    """Starts the JSON for a call of this tool."""

    tool: str


@dataclass(frozen=True, eq=False)
class Check:
    holds: Test


@dataclass(eq=False)
class Either:
    """Each option is a sequence. They may be added later, so that a rule can hold itself."""

    options: list[tuple["Node", ...]]


Node: TypeAlias = Byte | Character | Write | Begin | Check | Either
Rest: TypeAlias = tuple[tuple[Node, ...], int, "Rest"] | None
"""A sequence, the place in it, and what follows it."""


class Reading(NamedTuple):
    """One way to read the text so far."""

    rest: Rest
    tool: str = ""
    json: bytes = b""


def begin(*nodes: Node) -> Reading:
    return Reading((nodes, 0, None))


def either(*options: tuple[Node, ...]) -> Either:
    return Either(list(options))


def optional(*nodes: Node) -> Either:
    return either(nodes, ())


def repeat(*nodes: Node) -> Either:
    loop = Either([()])
    loop.options.append((*nodes, loop))
    return loop


def up_to(count: int, node: Node) -> Either:
    chain = optional(node)
    for _ in range(count - 1):
        chain = optional(node, chain)
    return chain


_BYTES = {copied: [Byte(frozenset([byte]), copied) for byte in range(256)] for copied in (False, True)}


def text(literal: str, *, copied: bool = False) -> tuple[Node, ...]:
    return tuple(_BYTES[copied][byte] for byte in literal.encode())


def in_json(data: bytes) -> bytes:
    return b"".join(IN_JSON[byte] for byte in data)


class Choice(NamedTuple):
    """What a reading can take next. `node` is None where it can end."""

    node: Byte | Character | None
    after: Reading
    checks: tuple[tuple[Test, bytes], ...]


def choices(reading: Reading) -> list[Choice]:
    """No engine is asked here, since most choices will not match the next byte anyway."""
    found = []
    waiting: list[tuple[Rest, str, bytes, tuple[tuple[Test, bytes], ...]]] = [(*reading, ())]
    while waiting:
        rest, tool, json, checks = waiting.pop()
        if rest is None:
            found.append(Choice(None, Reading(None, tool, json), checks))
            continue
        nodes, at, outer = rest
        node, rest = nodes[at], (nodes, at + 1, outer) if at + 1 < len(nodes) else outer
        if isinstance(node, Byte | Character):
            found.append(Choice(node, Reading(rest, tool, json), checks))
        elif isinstance(node, Either):
            waiting += [((option, 0, rest) if option else rest, tool, json, checks) for option in node.options]
        elif isinstance(node, Write):
            waiting.append((rest, tool, json + node.json, checks))
        elif isinstance(node, Begin):
            waiting.append((rest, node.tool, b"", ()))
        else:
            waiting.append((rest, tool, json, (*checks, (node.holds, json))))
    return found


def take(options: list[Choice], byte: int | None, fits: Fits, *, is_text: bool = True) -> Iterator[Reading]:
    """The readings after one more byte, or after the end. The bytes of a special token are no part of a string."""
    for node, (rest, tool, json), checks in options:
        if node is None or byte is None:
            if (node is None) != (byte is None):
                continue
        elif isinstance(node, Byte):
            if byte not in node.members:
                continue
            json += bytes([byte]) if node.copied else b""
        elif not is_text or byte in node.barred or (json := json + IN_JSON[byte]).endswith(node.never):
            continue
        if (not json or fits(tool, json)) and all(holds(tool, then, fits) for holds, then in checks):
            yield Reading(rest, tool, json)
