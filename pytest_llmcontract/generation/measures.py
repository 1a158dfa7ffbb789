"""What a generation holds besides its text: whether that is sound, whether it is enough, and what it cost."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real

from pytest_llmcontract.suite.arm import Measure
from pytest_llmcontract.values import Decoder, Generation, Json, Model, Request


def checked(generation: Generation) -> Generation:
    """A function or a plugin may put anything into these fields, such as a log-probability or NumPy's numbers."""
    fields: dict[str, Json] = {}
    try:
        for name, most in {"probability": 1, "cost": math.inf, "seconds": math.inf, "prompt_tokens": math.inf}.items():
            if (value := getattr(generation, name)) is not None:
                fields[name] = _number(name, value, most)
        if (given := generation.probabilities) is not None:
            if not (isinstance(given, Mapping) and all(isinstance(at, str) and at[:1] in "/" for at in given)):
                raise ValueError('probabilities must be a dict by JSON Pointer, such as {"/intent": 0.9}')
            fields["probabilities"] = {at: _number(f"the probability of {at}", given[at], 1) for at in given}
            fields.setdefault("probability", fields["probabilities"].pop("", None))
        if not isinstance(generation.overridden, bool | None):
            raise ValueError("overridden must be a bool")
    except ValueError as fault:
        return Generation(error=f"the model returned a Generation that cannot be used: {fault}")
    is_same = all(getattr(generation, name) is value for name, value in fields.items())
    return generation if is_same else dataclasses.replace(generation, **fields)


def _number(name: str, value: object, most: float) -> float:
    if type(value) is float and 0 <= value <= most and value < math.inf:
        return value
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not (0 <= float(value) <= most and math.isfinite(value))
    ):
        raise ValueError(f"{name} is {value!r:.40}, not a number " + ("from 0 to 1" if most == 1 else "of 0 or more"))
    return int(value) if isinstance(value, Integral) else float(value)


def is_enough(kept: Generation, request: Request, needs: Collection[Measure]) -> bool:
    """Whether a cached generation can serve. A latency gate is about today, so it takes none but a local model's."""
    return not (
        (request.probabilities and kept.probability is None and not kept.probabilities)
        or ("override" in needs and kept.overridden is None)
        or ("cost" in needs and kept.cost is None and kept.prompt_tokens is None)
        or ("latency" in needs and kept.usage is None)
    )


def priced(generation: Generation, model: Model, decoder: Decoder) -> Generation:
    """Prices are applied after the cache, so that a new one holds for old generations."""
    read, written = generation.prompt_tokens, generation.tokens
    # No prompt is empty, so a server that counts 0 tokens does not count at all.
    if not read or written is None:
        return generation
    if model.price:
        return dataclasses.replace(generation, cost=(read * model.price.input + written * model.price.output) / 1e6)
    list_price = getattr(decoder, "list_price", None)
    return dataclasses.replace(generation, cost=list_price(read, written)) if list_price else generation
