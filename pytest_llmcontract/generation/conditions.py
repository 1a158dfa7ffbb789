"""Says what produced an arm's outputs, so that two runs can be told apart."""

from collections.abc import Mapping

from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Json

WORDS = {"backend": "back end", "align": "alignment", "template": "template settings"}
WORDS |= {"tokenizer": "tokenizer or config"}


def conditions(arm: Arm, decoder: Mapping[str, Json]) -> dict[str, Json]:
    contract = arm.contract
    return {
        "mode": arm.mode,
        "model": arm.model and arm.model.name,
        **decoder,
        "engine": arm.engine,
        "prompt": contract.prompt_digest[:16],
        "align": digest([contract.align.value or None, contract.whitespace, contract.offer_abstain])[:16],
        "decoding": arm.decoding.model_dump() | {"attempts": arm.attempts},
        **({"price": vars(arm.model.price)} if arm.model and arm.model.price else {}),
    }


def differences(now: Mapping[str, Json], before: Mapping[str, Json]) -> list[str]:
    return [WORDS.get(key, key) for key in {**now, **before} if now.get(key) != before.get(key)]
