"""Groups the cases that are not independent evidence: those that ask the same, or share the `cluster` tag's value."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pytest_llmcontract.loading.documents import Node
from pytest_llmcontract.loading.tables import fold
from pytest_llmcontract.loading.tags import tag_values
from pytest_llmcontract.support.text import unknown
from pytest_llmcontract.values import Case


def find_clusters(cases: Sequence[Case], questions: Mapping[str, int], tag: str | None, node: Node) -> dict[str, str]:
    """For each counted case that shares a cluster, the ID that names it. Links chain: A with B, and B with C."""
    counted = [case for case in cases if case.role == "counted"]
    if tag and not any(fold(tag) in tag_values(case.tags) for case in counted):
        raise node.error("cluster: " + unknown("tag", tag, (name for case in counted for name in case.tags)))
    parents = {case.id: case.id for case in counted}

    def root(case: str) -> str:
        while parents[case] != case:
            parents[case] = parents[parents[case]]
            case = parents[case]
        return case

    first: dict[object, str] = {}
    for case in counted:
        values = tag_values(case.tags).get(fold(tag), []) if tag else []
        if tag and not values:
            raise case.place.error(
                f'case "{case.id}" has no tag "{tag}", which the suite\'s "cluster" setting needs. '
                "If the case is independent of all others, give it a value that no other case has."
            )
        for link in [questions[case.id], *(value.casefold() for value in values)]:
            if (other := first.setdefault(link, case.id)) != case.id:
                low, high = sorted([root(other), root(case.id)])
                parents[high] = low
    roots = {case: root(case) for case in parents}
    sizes = Counter(roots.values())
    return {case: name for case, name in roots.items() if sizes[name] > 1}
