"""Earlier calls and their results, in the shapes that chat templates take."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby

from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.models.tools import fallback
from pytest_llmcontract.values import Json, Message, UserError


def has_tool_turns(messages: Sequence[Message]) -> bool:
    return any(message.get("tool_calls") or message["role"] == "tool" for message in messages)


def parsed(messages: Sequence[Message]) -> list[Json]:
    """As transformers takes them: arguments are mappings, and a result has the name of its tool."""
    turns: list[Json] = []
    names: dict[str, str] = {}
    for message in messages:
        turn: Json = {key: value for key, value in message.items() if key != "tool_calls"}
        for call in message.get("tool_calls", ()):
            name = names[call["id"]] = call["function"]["name"]
            try:
                function = {"name": name, "arguments": jsontext.loads(call["function"]["arguments"])}
            except ValueError as error:
                raise UserError(f'the arguments of an earlier call of "{name}" are not JSON: {error}') from None
            turn.setdefault("tool_calls", []).append({**call, "function": function})
        if turn.get("tool_call_id") in names:
            turn["name"] = names[turn["tool_call_id"]]
        turns.append(turn)
    return turns


def short_id(number: int) -> str:
    """Nine letters and digits, which is all that Mistral's templates take."""
    return f"call{number:05d}"


def with_short_ids(turns: Sequence[Json]) -> Iterator[Json]:
    ids: dict[str, str] = {}
    fresh = map(short_id, count(1))
    for turn in turns:
        if calls := turn.get("tool_calls"):
            renamed = [call | {"id": next(fresh)} for call in calls]
            ids |= {old["id"]: new["id"] for old, new in zip(calls, renamed, strict=True)}
            yield turn | {"tool_calls": renamed}
        elif "tool_call_id" in turn:
            yield turn | {"tool_call_id": ids.get(turn["tool_call_id"]) or next(fresh)}
        else:
            yield turn


def one_call_a_turn(turns: Sequence[Json]) -> Iterator[Json]:
    """Each call in a turn of its own, followed by its result."""
    rest = list(turns)
    while rest:
        turn = rest.pop(0)
        if len(turn.get("tool_calls", ())) < 2:
            yield turn
            continue
        for index, call in enumerate(turn["tool_calls"]):
            yield turn | {"tool_calls": [call], "content": "" if index else turn["content"]}
            answer = next((at for at, each in enumerate(rest) if each.get("tool_call_id") == call["id"]), None)
            if answer is not None:
                yield rest.pop(answer)


def calls_as_text(turns: Sequence[Json], write: Callable[[Sequence[Json]], str]) -> Iterator[Json]:
    for turn in turns:
        if calls := turn.get("tool_calls"):
            text = "\n".join(filter(None, [turn["content"], write([call["function"] for call in calls])]))
            yield {"role": turn["role"], "content": text}
        else:
            yield turn


def results_as_text(turns: Sequence[Json]) -> Iterator[Json]:
    """Results become a user's turn, with any words that follow them, since roles must often alternate."""
    for is_input, group in groupby(turns, lambda turn: turn["role"] in ("tool", "user")):
        run = list(group)
        if is_input and any(turn["role"] == "tool" for turn in run):
            texts = [fallback.result(turn["content"]) if turn["role"] == "tool" else turn["content"] for turn in run]
            yield {"role": "user", "content": "\n".join(texts)}
        else:
            yield from run
