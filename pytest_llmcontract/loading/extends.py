"""Applies `extends`. Each value keeps the file that gave it, so its paths and its errors lead there."""

from collections.abc import Callable, Collection
from functools import reduce
from pathlib import Path

from pytest_llmcontract.loading.documents import MergedMapping, Node, read_document
from pytest_llmcontract.support.text import some, unknown
from pytest_llmcontract.values import Place

Chain = tuple[Path, ...]
"""The files that extend this one."""

_OUTPUT_KINDS = {"schema", "pydantic", "regex", "grammar", "choices", "tools", "per_case"}
# Half of one file's and half of another's would mean what neither does.
_TAKEN_WHOLE = {"cases", "where", "abstain", "checks", "system", "user", *_OUTPUT_KINDS}
# The keys of these are the user's own names, and so may be any of the above.
_BY_NAME = {"gates", "arms", "extra_body", "template_args"}
_REPLACES = {
    "code": {"system", "examples", "user", "messages"},
    "messages": {"examples", "user", "code"},
    "user": {"messages", "code"},
}


def replaced_parts(given: Collection[str]) -> set[str]:
    """The keys of a prompt that these take the place of."""
    return {part for key in given for part in _REPLACES.get(key, ())}


def extended_contract(node: Node, chain: Chain = ()) -> Node:
    """`node` holds a contract, or the name of its file."""
    if isinstance(node.value, str):
        node = read_document(node.file(node.value))
    return _extended(node, chain, extended_contract)


def extended_suite(node: Node, chain: Chain = ()) -> Node:
    def read_base(base: Node, chain: Chain) -> Node:
        # A lock holds one suite's exam.
        return _without(extended_suite(base, chain), {"lock"})

    return _extended(node, chain, read_base)


def _extended(node: Node, chain: Chain, read_base: Callable[[Node, Chain], Node]) -> Node:
    named = node["extends"]
    if named.value is None:
        return node
    chain, bases = (*chain, node.place.file.resolve()), []
    for entry in named.one_or_many():
        if not isinstance(entry.value, str):
            raise entry.error("extends takes the name of a file, or a list of them")
        if (path := entry.file(entry.value)) in chain:
            raise entry.error(f"these files extend each other: {some(str(Place(each)) for each in (*chain, path))}")
        if not isinstance((base := read_document(path)).value, dict):
            raise base.error("expected keys and values, since another file extends this one")
        bases.append(read_base(base, chain))
    return reduce(_merged, [*bases, _without(node, {"extends"})])


def _without(node: Node, keys: Collection[str]) -> Node:
    return Node(MergedMapping({key: node[key] for key in node.value if key not in keys}), node.place)


def _merged(base: Node, own: Node, name: str = "", *, is_key: bool = True) -> Node:
    """`name` is the key that holds both. `is_key` is False where the user chose that name."""
    key = name if is_key else ""
    if not isinstance(own.value, dict) or key in _TAKEN_WHOLE:
        return own
    if key == "contract" and isinstance(base.value, str | dict):
        base, own = extended_contract(base), extended_contract(own)
    elif key in ("model", "arms") and isinstance(base.value, str | list):
        parts = {"name": base} if key == "model" else {str(mode): Node({}, base.place) for mode in base.value}
        base = Node(MergedMapping(parts), base.place)
    if not isinstance(base.value, dict) or own["metric"].value not in (None, base["metric"].value):
        return own
    dropped = replaced_parts(own.value) if key == "prompt" else set()
    if key == "output" and (kinds := own.value.keys() & _OUTPUT_KINDS) and not kinds & base.value.keys():
        return own
    nodes = {each: base[each] for each in base.value if each not in dropped}
    if key == "arms" and nodes.keys() <= own.value.keys():
        # The first arm is the one under test, so a file that names them all decides their order.
        nodes = {each: nodes.get(each, own[each]) for each in own.value}
    for each, value in own.value.items():
        if each not in nodes and value is False and key in ("gates", "arms"):
            raise own[each].error(
                f"false removes an inherited entry, but there is none to remove: {unknown(key[:-1], each, nodes)}"
            )
        if each not in nodes:
            nodes[each] = own[each]
        elif value is False and key in ("gates", "arms"):
            del nodes[each]
        elif value is not None or ("arms" not in (key, each) and each != "gates"):
            nodes[each] = _merged(nodes[each], own[each], each, is_key=key not in _BY_NAME)
    return Node(MergedMapping(nodes), own.place)


def merged(base: Node, own: Node) -> Node:
    """`own` over `base`, key by key."""
    return base if own.value is None else _merged(base, own)
