"""The sets of outputs behind the page's figures. A link names one, and the page lists its cases."""

from collections.abc import Iterable, Sequence

from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Json, Result


class Selections:
    def __init__(self, cases: Iterable[str]) -> None:
        """`cases` are in the page's order."""
        self._positions = {case: index for index, case in enumerate(cases)}
        self.by_key: dict[str, Json] = {}

    def link(self, text: object, title: str, results: Sequence[Result]) -> Json:
        """A piece of text that leads to these outputs, which are all of one arm. With none, it is plain text."""
        if not results:
            return str(text)
        arm, samples = results[0].arm, 1 + max(result.sample for result in results)
        # Not a running number, so that a link still means the same in the next run's report.
        key = digest([arm, title])[:10]
        outputs = sorted(self._positions[result.case] * samples + result.sample for result in results)
        self.by_key[key] = {"title": title, "arm": arm, "samples": samples, "ranges": _ranges(outputs)}
        return {"text": str(text), "view": {"of": key, "arm": arm}}


def _ranges(numbers: Sequence[int]) -> list[int]:
    """The start and the end of each run of consecutive numbers, in one flat list."""
    ends: list[int] = []
    for number in numbers:
        if ends and ends[-1] == number:
            ends[-1] += 1
        else:
            ends += [number, number + 1]
    return ends
