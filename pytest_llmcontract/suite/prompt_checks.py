"""Renders every prompt before anything is decoded, and refuses those that would examine nothing."""

import inspect
from collections.abc import Collection, Mapping, Sequence

from pytest_llmcontract.contract.contract import Contract
from pytest_llmcontract.contract.messages import as_text
from pytest_llmcontract.decoding.backends import FUNCTION_PREFIX, backend_of
from pytest_llmcontract.languages import jsontext
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.suite.cases import input_digest
from pytest_llmcontract.support.usercode import load_code
from pytest_llmcontract.values import Case, Json, Message, Model

_OWN_PROMPT = "If the model is a function that builds its own prompt, leave prompt out."


def check_prompts(arms: Collection[Arm], cases: Sequence[Case]) -> dict[str, int]:
    """Returns a number for each case. Cases with one number put the same question to the arm under test."""
    for arm in arms:
        check_has_prompt(arm)
    contracts = {id(arm.contract): arm.contract for arm in arms}
    models = {key: [arm.model for arm in arms if arm.model and id(arm.contract) == key] for key in contracts}
    return next(iter([_check(contract, cases, models[key]) for key, contract in contracts.items()]))


def _reads_the_input(model: Model) -> bool:
    """Whether it is a function that looks at `request.input`, and so may see what the prompt leaves out."""
    if not model.name.startswith(FUNCTION_PREFIX):
        return False
    function = load_code(model.name.removeprefix(FUNCTION_PREFIX), model.base).target
    return inspect.isfunction(function) and "input" in function.__code__.co_names


def check_has_prompt(arm: Arm) -> None:
    prompt = arm.contract.prompt
    if arm.model and not prompt.parts and (backend := backend_of(arm.model)) and backend.needs_prompt:
        raise prompt.place.error(
            'the key "prompt" is missing. '
            f'Only a function can do without one, and the model "{arm.model.name}" is not a function'
        )


def _check(contract: Contract, cases: Sequence[Case], models: Sequence[Model]) -> dict[str, int]:
    prompt, is_asked = contract.prompt, bool(models)
    given = {name for case in cases for name in case.input}
    for name, place in prompt.single_braces() if is_asked else ():
        if name in given:
            raise place.error(
                f"the prompt has {{{name}}} in single braces, which is not filled in. Write {{{{ {name} }}}}."
            )
    examples = {contract.example_question(example).strip(): example for example in prompt.examples}
    seen: dict[object, int] = {}
    numbers, chats = {}, []
    for case in cases:
        form = contract.form(case.input, case.place)
        messages = contract.messages(case.input, case.place)
        question = _question(messages) if messages else input_digest(case.input)
        numbers[case.id] = seen.setdefault((question, id(form) if form.tools else None), len(seen))
        chats += [(case, messages)] if prompt.code and is_asked else []
        example = examples.get(messages[-1]["content"].strip()) if examples and is_asked else None
        if example and case.role == "counted" and _same_inputs(example.input, case.input, prompt.inputs):
            raise case.place.error(
                f'case "{case.id}" is also the few-shot example at {example.place}, so the model is shown its answer. '
                "Change the example, or exclude the case."
            )
    _refuse_built_examples(chats)
    contract.check_pointers()
    if is_asked and prompt.parts and len(seen) == 1:
        differ = len({input_digest(case.input) for case in cases}) > 1
        if differ and prompt.code:
            raise prompt.place.error(f"{prompt.code.reference} builds the same prompt for every case")
        if (given and not given & prompt.inputs and not prompt.code) or (
            differ and not all(map(_reads_the_input, models))
        ):
            unused = min(given - prompt.inputs or given)
            raise prompt.place.error(
                f"the prompt is the same for every case. Put an input in it, such as {{{{ {unused} }}}}. {_OWN_PROMPT}"
            )
    return numbers


def _refuse_built_examples(chats: Sequence[tuple[Case, Sequence[Message]]]) -> None:
    """In a prompt that a function builds, the examples are the earlier questions that every case has."""
    earlier = [{turn["content"].strip() for turn in chat[:-1] if turn["role"] == "user"} for _, chat in chats]
    examples = set.intersection(*earlier) if len(chats) > 1 else set()
    for case, chat in chats:
        if case.role == "counted" and chat[-1]["content"].strip() in examples:
            raise case.place.error(
                f'case "{case.id}" is also a few-shot example in its prompt, so the model is shown its answer. '
                "Change the example, or exclude the case."
            )


def _question(messages: Sequence[Message]) -> int:
    return hash(tuple((message["role"], as_text(message).strip()) for message in messages))


def _same_inputs(example: Mapping[str, Json], case: Mapping[str, Json], used: frozenset[str]) -> bool:
    """The user turn may be alike, and the question still differ by what the system message takes from the case."""
    names = example.keys() & case.keys() & used
    return all(jsontext.spelling(example[name]).strip() == jsontext.spelling(case[name]).strip() for name in names)
