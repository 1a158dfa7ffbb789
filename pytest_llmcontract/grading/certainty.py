"""A generation's probabilities in the caller's terms, and the one that `abstain.below` looks at."""

from collections.abc import Mapping

from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.values import Generation, Json

WHO_GIVES_IT = "Local models give it, and servers that return logprobs. A function can return it in a Generation."
NO_PROBABILITY = f"abstain.below needs the answer's probability, and the model gave none. {WHO_GIVES_IT}"


def caller_probabilities(form: OutputForm, generation: Generation, written: Json) -> dict[str, float]:
    """By pointer into the caller's value. `written` is that value as the model wrote it."""
    if not isinstance(written, dict | list):
        return {} if generation.probability is None else {"": generation.probability}
    # A server's strict mode may have made the model write keys that were then taken out.
    found = (generation.probabilities or {}).items()
    return {form.other_pointer(at, to_model=False): p for at, p in found if pointer.has(written, pointer.parse(at))}


def probability_at(steps: Steps, whole: float | None, fields: Mapping[str, float]) -> float | None:
    """With a `*`, the lowest of the items'. A field that was not written, or has none of its own, takes the whole's."""
    if "*" not in steps:
        return fields.get(pointer.spell(steps), whole)
    return min((value for at, value in fields.items() if pointer.matches(steps, pointer.parse(at))), default=whole)
