"""Reasoning that is worked out from the chat template. The templates are small models of the makers' styles."""

import json

import pytest
from scripted_model import reply
from tiny_models import TURNS, ask, small_tokenizer

from pytest_llmcontract import Constraint
from pytest_llmcontract.models.thinking_format import may_think
from pytest_llmcontract.values import Reasoning

YES_OR_NO = Constraint("choices", json.dumps(["no", "yes"]))
ASSISTANT = "<|im_start|>assistant\n"
SPECIAL = ["<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|ponder|>", "<|say|>", "<|channel>", "<channel|>"]
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
TO_FINAL = "<|end|><|start|>assistant" + FINAL


def prompted(opening, turns=TURNS):
    return turns + "{% if add_generation_prompt %}" + opening + "{% endif %}"


def turns_with(past_reply):
    return (
        "{% for m in messages %}{% if m.role == 'assistant' %}"
        + past_reply
        + "{{ m.content }}{% else %}{{ m.role }}: {{ m.content }}{% endif %}<|im_end|>{% endfor %}"
    )


OPEN = prompted(ASSISTANT + "<think>\n")
OPTIONAL = prompted(
    ASSISTANT + "{% if enable_thinking is false or '/no_think' in messages[0].content %}<think></think>{% endif %}",
    turns_with(ASSISTANT + "<think>\n{{ m.reasoning_content }}\n</think>\n\n"),
)
MENTIONED = prompted(ASSISTANT, "Reason in <think> </think> first." + TURNS)
CHANNELS = prompted(
    "<|start|>assistant",
    turns_with(
        "{% if m.thinking %}<|start|>assistant"
        + ANALYSIS
        + "{{ m.thinking }}<|end|>{% endif %}<|start|>assistant"
        + FINAL
    ),
)
UNHEARD_OF = prompted(ASSISTANT + "<|ponder|>", turns_with(ASSISTANT + "<|ponder|>{{ m['reasoning'] }}<|say|>"))


@pytest.fixture
def answer(tmp_path):
    def run(template, wish, constraint=YES_OR_NO, system=None, added=("<think>", "</think>"), question="?", **settings):
        folder = small_tokenizer(tmp_path, template, SPECIAL, added)
        request = ask(question, system, constraint=constraint, engine=constraint and "llguidance")
        return reply(folder, wish, request, **settings)

    return run


@pytest.mark.parametrize("constraint", [YES_OR_NO, None], ids=["constrained", "free"])
@pytest.mark.parametrize(
    ("template", "wish", "end"),
    [
        (OPEN, "Hm.</think>\n\nyes", "</think>"),
        (OPTIONAL, "<think>Hm.</think>\n\nyes", "</think>"),
        (MENTIONED, "\n<think>Hm.</think>yes", "</think>"),
        (prompted("[/INST]", "Use [THINK] and [/THINK]." + TURNS), "[THINK]Hm.[/THINK]yes", "[/THINK]"),
        (CHANNELS, f"{ANALYSIS}Hm.{TO_FINAL}yes", TO_FINAL),
        (prompted("<|start|>assistant<|channel|>"), f"analysis<|message|>Hm.{TO_FINAL}yes", TO_FINAL),
        (prompted("<|start|>assistant" + ANALYSIS), f"Hm.{TO_FINAL}yes", TO_FINAL),
        (prompted(ASSISTANT, "{# <|channel>thought #}" + TURNS), "<|channel>thoughtHm.<channel|>yes", "<channel|>"),
        (UNHEARD_OF, "Hm.<|say|>yes", "<|say|>"),
    ],
    ids=["open", "optional", "mentioned", "brackets", "channels", "header", "open-channel", "gemma", "unheard-of"],
)
def test_the_model_thinks_and_then_answers(answer, template, wish, end, constraint):
    generation, written = answer(template, wish, constraint)
    assert (generation.thinking, generation.text) == ("Hm.", "yes")
    assert wish.startswith(written) and end in generation.note and may_think(template)


@pytest.mark.parametrize(("template", "header"), [(OPTIONAL, ""), (MENTIONED, ""), (CHANNELS, FINAL)])
def test_a_model_that_may_think_need_not(answer, template, header):
    generation, written = answer(template, "yes")
    assert (generation.thinking, generation.text, written) == (None, "yes", header + "ye")


@pytest.mark.parametrize("off", [{"template_args": {"enable_thinking": False}}, {"system": "/no_think"}])
def test_thinking_that_the_prompt_has_closed_stays_closed(answer, off):
    generation, written = answer(OPTIONAL, "<think>", **off)
    assert (generation.thinking, generation.note, written) == (None, None, "n")


def test_a_tag_in_a_question_opens_nothing(answer):
    generation, _ = answer("{# <think> #}{{ messages[-1].content }}", "yes", question="Is this a tag: <think>")
    assert (generation.thinking, generation.text) == (None, "yes")


def test_an_ordinary_template_gets_no_reasoning(answer):
    template = prompted(ASSISTANT, "Think before you answer." + TURNS)
    generation, _ = answer(template, "<think>", None)
    assert (generation.text, generation.note, may_think(template)) == ("<think>", None, False)


def test_the_answer_goes_to_the_final_channel_whichever_the_model_names(answer):
    generation, written = answer(CHANNELS, f"{ANALYSIS}Hm.<|end|>yes")
    assert (generation.text, written) == ("yes", f"{ANALYSIS}Hm.{TO_FINAL}ye")


@pytest.mark.parametrize(
    ("wish", "constraint", "thinking", "text"),
    [
        ("<think>Hm.</think>yes", YES_OR_NO, "Hm.", "yes"),
        ("<think>Hm.</think><td>", None, "Hm.", "<td>"),
        ("<table>", None, None, "<table>"),
        ("<th>", Constraint("regex", "<t[dh]>"), None, "<th>"),
        ("<think>Hm.</think><td>", Constraint("regex", "<t[dh]>"), "Hm.", "<td>"),
    ],
)
def test_a_marker_of_several_tokens_is_told_from_an_answer_that_starts_alike(answer, wish, constraint, thinking, text):
    generation, _ = answer(MENTIONED, wish, constraint, added=())
    assert (generation.thinking, generation.text) == (thinking, text)


def test_thinking_that_is_cut_off_is_reported(answer):
    generation, _ = answer(OPEN, "a" * 2000)
    assert (len(generation.thinking), generation.text) == (1024, "no") and "cut off at 1,024" in generation.note


@pytest.mark.parametrize(
    ("template", "wish", "written"),
    [
        (OPEN, "Hm.", "</think>n"),
        (OPTIONAL, "<think>Hm.", "<think></think>n"),
        (CHANNELS, ANALYSIS + "Hm.", f"{ANALYSIS}{TO_FINAL}n"),
    ],
)
def test_a_budget_of_nothing_closes_the_templates_own_block(answer, template, wish, written):
    generation, found = answer(template, wish, reasoning=Reasoning("</think>", 0))
    assert (generation.thinking, found) == ("", written) and "closed at once" in generation.note


def test_a_suites_own_marker_comes_before_the_templates(answer):
    generation, _ = answer(OPEN, "Hm.</think>So:yes", reasoning=Reasoning("So:", 50))
    assert (generation.thinking, generation.text, generation.note) == ("Hm.</think>", "yes", None)
