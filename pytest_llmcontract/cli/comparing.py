"""`llmcontract compare`: which of several models to ship."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_llmcontract.loading.documents import parse_yaml
from pytest_llmcontract.plugin.project import project_of
from pytest_llmcontract.report import comparison
from pytest_llmcontract.session.candidates import compare
from pytest_llmcontract.session.settings import Options, Settings, read_settings
from pytest_llmcontract.suite.models import read_model
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.values import Place, UserError


def compare_models(path: Path, models: Sequence[str], given: Mapping[str, object]) -> tuple[str, int]:
    """What to print, and the exit code. `given` are options of a run, such as `url`."""
    path = path.absolute()
    with project_of(path) as project:
        # A comparison must never record one of its candidates as the baseline.
        options = project.options.overridden({**given, "update-baseline": False})
        options = dataclasses.replace(options, ini={**options.ini, "update-baseline": False})
        comparison.clear(options.out)
        for model, count in Counter(models).most_common(1):
            if count > 1:
                raise UserError(f'the candidate "{model}" is named twice')
        runs = [_settings(model, options) for model in models]
        names = Counter(name for name, _ in runs)
        named = {name + f" #{number}" * (names[name] > 1): each for number, (name, each) in enumerate(runs, 1)}
        found = compare(path, named, project.extensions, Progress(sys.stderr))
    comparison.write(options.out, found)
    return "\n".join(
        [*comparison.lines(found), f"report: {Place(options.out / comparison.HTML)}"]
    ), not found.recommended


def _settings(model: str, options: Options) -> tuple[str, Settings]:
    """A candidate is a name, as for --llm-model, or all of a model's settings in braces."""
    if not model.strip():
        raise UserError("a candidate's name is empty")
    if not model.lstrip().startswith("{"):
        return model, read_settings(options.overridden({"model": model}))
    whole = read_model(parse_yaml(model, options.here / "the command line"))
    assert whole
    settings = read_settings(options)
    return whole.name, dataclasses.replace(
        settings, overrides=dataclasses.replace(settings.overrides, whole_model=whole)
    )
