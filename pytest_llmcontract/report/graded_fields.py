"""Which fields of the output a suite's cases grade."""

from collections import Counter

from pytest_llmcontract.contract import operators
from pytest_llmcontract.languages import pointer, schemas
from pytest_llmcontract.languages.pointer import Steps
from pytest_llmcontract.suite.suite import Suite


def graded_fields(suite: Suite) -> list[Steps]:
    """The places that cases grade, the most often graded first."""
    if suite.tested.contract.score:
        return []
    counts = Counter(
        steps for case in suite.cases if case.graded for steps in dict.fromkeys(operators.graded_places(case.expect))
    )
    return [steps for steps, _ in counts.most_common()]


def ungraded_fields(suite: Suite) -> list[str]:
    contract = suite.tested.contract
    if contract.score or contract.execute or not contract.fixed_output or contract.has_tools:
        return []
    graded, found = graded_fields(suite), list[Steps]()
    for steps, _ in schemas.places(contract.fixed_output.schema)[1:]:
        if not any(pointer.overlaps(steps, other) for other in [*graded, *found]):
            found.append(steps)
    return list(map(pointer.spell, found))
