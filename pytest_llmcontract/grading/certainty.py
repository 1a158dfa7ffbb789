"""A generation's probabilities in the caller's terms, and the one that `abstain.below` looks at."""

from collections.abc import Mapping

from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.languages import pointer
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.values import Generation, Json, UserError

WHO_GIVES_IT = (
    "Probabilities come from local models, servers that return logprobs, and functions that set them in a Generation."
)
NO_PROBABILITY = f"abstain.below needs the answer's probability, and the model gave none. {WHO_GIVES_IT}"


def caller_probabilities(form: OutputForm, generation: Generation, written: Json) -> dict[str, float]:
    """By pointer into the caller's value. `written` is that value as the model wrote it."""
    if not isinstance(written, dict | list):
        return {} if generation.probability is None else {"": generation.probability}
    found = generation.probabilities or {}
    # Passed over, a misspelt pointer would leave the threshold with nothing to act on.
    for at in (at for at in found if not pointer.has(written, pointer.parse(at))):
        raise UserError(f'the model gave a probability for "{at}", which is not in the text that it wrote')
    return {form.other_pointer(at, to_model=False): probability for at, probability in found.items()}


def probability_at(steps: Steps, value: Json, whole: float | None, fields: Mapping[str, float]) -> float | None:
    """With a `*`, the lowest of the items'. A field that was not written, or has none of its own, takes the whole's."""
    found = [fields.get(pointer.spell(place), whole) for place, _ in pointer.find(value, steps)] or [whole]
    return None if None in found else min(each or 0.0 for each in found)
