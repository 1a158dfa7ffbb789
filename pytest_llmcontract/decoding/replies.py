"""Replies that arrive as whole text."""

import dataclasses

from pytest_llmcontract.values import Generation, Reasoning


def split_thinking(generation: Generation, reasoning: Reasoning | None) -> Generation:
    """With no end marker the whole text is the answer: most servers take the thinking out themselves."""
    if reasoning is None or reasoning.end not in generation.text:
        return generation
    thinking, _, answer = generation.text.partition(reasoning.end)
    return dataclasses.replace(generation, text=answer.lstrip(), thinking=thinking)
