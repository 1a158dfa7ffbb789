"""Writes a few-shot example's answer as the model should have given it."""

from pytest_llmcontract.contract.alignment.transducer import NoCounterpart
from pytest_llmcontract.contract.messages import call_turns
from pytest_llmcontract.contract.output_form import OutputForm
from pytest_llmcontract.contract.prompt import Example
from pytest_llmcontract.values import Message


def answer_turns(example: Example, number: int, form: OutputForm) -> list[Message]:
    """No turns for an abstention, in an arm that may not abstain."""
    words = example.output if form.tools and isinstance(example.output, str) else None
    output = example.output if words is None else []
    if form.abstains(output) and not form.offer_abstain:
        return []
    try:
        if problem := form.problem(output):
            raise NoCounterpart(problem)
        answer = form.write(output)
    except NoCounterpart as error:
        raise example.place.error(f"the example's output breaks the contract: {error}") from None
    if not form.tools:
        return [Message(role="assistant", content=answer)]
    if output:
        # Servers and templates want a result for each call, and then the assistant's turn.
        return [*call_turns(answer, "ok", f"example {number}"), Message(role="assistant", content="Done.")]
    if not words:
        raise example.place.error("this example makes no tool call, so its output must be the text of the reply")
    return [Message(role="assistant", content=words)]
