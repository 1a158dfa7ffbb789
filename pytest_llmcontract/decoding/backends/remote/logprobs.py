"""A server's log-probabilities: read from its reply, and taken under the grammar that it was sent."""

import dataclasses
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, takewhile
from typing import cast

from pytest_llmcontract.decoding.backends.remote.endpoint import Format
from pytest_llmcontract.decoding.backends.remote.wire_json import read_json
from pytest_llmcontract.decoding.engines import BYTE_STOP, Grammar, Rewindable, byte_vocabulary, load_engine
from pytest_llmcontract.decoding.probabilities import ScoredToken, field_probabilities, whole_probability
from pytest_llmcontract.decoding.replies import TokenChoice
from pytest_llmcontract.languages import jsontext, pointer
from pytest_llmcontract.languages.strict_schema import WRAPPER_KEY
from pytest_llmcontract.support.files import encoded
from pytest_llmcontract.values import Constraint, Generation, Json, UserError

# OpenAI and vLLM give at most 20.
PARAMETERS = {"logprobs": True, "top_logprobs": 20}
_END_TOKEN = re.compile(rb"|<.+>")
_WRAPPER = f"/{WRAPPER_KEY}"


def read_logprobs(entries: Json) -> tuple[TokenChoice, ...]:
    """From OpenAI's list of tokens. One entry that cannot be read spoils them all."""
    try:
        return tuple(TokenChoice(_token(each), tuple(map(_token, each.get("top_logprobs") or ()))) for each in entries)
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
        return ()


def _token(entry: Json) -> ScoredToken:
    # Rounding may put a certain token just above 0.
    if not (jsontext.is_number(logprob := entry["logprob"]) and logprob < 1e-3):
        raise ValueError
    text = bytes(list(entry["bytes"])) if entry.get("bytes") else encoded(entry["token"])
    return ScoredToken(text, min(0.0, float(logprob)))


def with_probabilities(generation: Generation, choices: Sequence[TokenChoice], format: Format | None) -> Generation:
    """`generation` still has the text as the model wrote it. It is left alone unless the tokens spell that text."""
    if not (
        answer := _of_the_answer(choices, encoded(generation.text), has_calls=generation.calls not in (None, "[]"))
    ):
        return generation
    tokens = _under_the_grammar(answer, format) if format else [choice.taken for choice in answer]
    whole, fields = whole_probability(tokens), field_probabilities(tokens) if generation.calls is None else {}
    if format and format.wrapped:
        whole = fields.get(_WRAPPER, whole)
        fields = {at.removeprefix(_WRAPPER): value for at, value in fields.items() if at.startswith(f"{_WRAPPER}/")}
    if format and fields:
        # Strict mode may have made the model write keys that are then taken out.
        kept = read_json(format.read_back(generation.text))
        fields = {at: value for at, value in fields.items() if pointer.has(kept, pointer.parse(at))}
    return dataclasses.replace(generation, probability=whole, probabilities=fields)


def _of_the_answer(choices: Sequence[TokenChoice], answer: bytes, *, has_calls: bool) -> Sequence[TokenChoice]:
    """Without the thinking before it, and with no text for the end token after it, which some servers spell out."""
    if has_calls:
        # Some servers list only the words beside the calls.
        return choices if len(b"".join(each.taken.text for each in choices).strip()) > len(answer.strip()) else ()
    *pieces, last = [choice.taken.text for choice in choices] or [b""]
    # A short answer, such as "en", may occur inside "<|im_end|>".
    has_ended = _END_TOKEN.fullmatch(last) and b"".join(pieces).rstrip().endswith(answer.rstrip())
    start = b"".join(pieces if has_ended else [*pieces, last]).rfind(answer) if answer else -1
    if start < 0:
        return ()
    end, found = start + len(answer), []
    for choice, token_end in zip(choices, accumulate(len(each.taken.text) for each in choices), strict=True):
        token_start = token_end - len(choice.taken.text)
        if token_end > start:
            text = choice.taken.text[max(0, start - token_start) : max(0, end - token_start)]
            # Where the server has trimmed a token's start, its rivals would have been trimmed too.
            found.append(TokenChoice(choice.taken._replace(text=text), choice.likeliest * (token_start >= start)))
    return found


def _under_the_grammar(choices: Sequence[TokenChoice], format: Format) -> list[ScoredToken]:
    """llama-server scores a token before the grammar. So the listed rivals that it forbids are taken out.

    It is an estimate: the tokens that are not listed are taken to be allowed about as often as the listed ones.
    """
    tokens = [choice.taken for choice in choices]
    source = jsontext.dumps(format.source) if format.field.language == "schema" else format.source
    if (grammar := _grammar(Constraint(format.field.language, source, "flexible"))) is None:
        return tokens
    matcher = cast(Rewindable, grammar.start())
    for index, (taken, rivals) in enumerate(choices):
        if not taken.text and matcher.is_closed():
            tokens[index] = taken._replace(logprob=0)
            continue
        # The taken token is listed too, perhaps with more text, and a rival may be exactly as likely.
        itself = next((r for r in rivals if r.logprob == taken.logprob and r.text.startswith(taken.text)), None)
        others = [rival for rival in rivals if rival is not itself]
        allowed = [rival for rival in others if _allows(matcher, rival.text)]
        if not all(map(matcher.accept, taken.text)):
            # The server's grammar is not ours, so nothing more is known of what it forbade.
            break
        unlisted = max(0.0, 1 - _mass([taken, *others])) * (len(allowed) + 1) / (len(others) + 1)
        if len(allowed) < len(others) and (left := _mass([taken, *allowed]) + unlisted):
            tokens[index] = taken._replace(logprob=taken.logprob - math.log(left))
    return tokens


def _mass(tokens: Sequence[ScoredToken]) -> float:
    return sum(math.exp(token.logprob) for token in tokens)


def _allows(matcher: Rewindable, text: bytes) -> bool:
    if _END_TOKEN.fullmatch(text) and matcher.accept(BYTE_STOP):
        return True
    taken = len(list(takewhile(matcher.accept, text)))
    matcher.rewind(taken)
    return taken == len(text) > 0


@lru_cache(maxsize=64)
def _grammar(constraint: Constraint) -> Grammar | None:
    try:
        return load_engine("llguidance", byte_vocabulary()).compile(constraint)
    except UserError:
        return None
