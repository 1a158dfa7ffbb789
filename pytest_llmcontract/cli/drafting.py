"""`llmcontract draft`: from inputs with no answers to a case file for a person to review."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from pytest_llmcontract.contract.operators import ABSENT
from pytest_llmcontract.contract.outputs.protocol import Output
from pytest_llmcontract.decoding.decoders import Decoders
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.generation.generator import Generator
from pytest_llmcontract.grading.grader import Grader
from pytest_llmcontract.languages import schemas
from pytest_llmcontract.languages.schemas import Schema
from pytest_llmcontract.loading.config import SuiteConfig, read_config
from pytest_llmcontract.loading.documents import Node, read_document
from pytest_llmcontract.loading.extends import extended_suite
from pytest_llmcontract.plugin.project import project_of
from pytest_llmcontract.report.draft_file import SUFFIXES, write_draft
from pytest_llmcontract.session.batch import run_batch
from pytest_llmcontract.session.settings import read_settings
from pytest_llmcontract.session.suite_run import CASES_PER_BATCH
from pytest_llmcontract.suite.arm import Arm
from pytest_llmcontract.suite.cases import gather_cases
from pytest_llmcontract.suite.prompt_checks import check_has_prompt
from pytest_llmcontract.suite.raw_inputs import RawInputs, read_raw_inputs
from pytest_llmcontract.suite.suite import prompt_inputs, read_arms
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.text import plural, some
from pytest_llmcontract.values import Case, Json, Place, Result, UserError


def draft_cases(
    path: Path, inputs: Path, out: Path, columns: Sequence[str], sheet: str | None, given: Mapping[str, str]
) -> str:
    """`given` are options of a run, such as `model`."""
    path, out = path.absolute(), out.absolute()
    if out.suffix.lower() not in SUFFIXES:
        raise Place(out).error(f"the --out file must end in one of {', '.join(SUFFIXES)}")
    if out.exists():
        raise Place(out).error("the file already exists and may hold reviewed cases, so nothing was written")
    if not all("=" in each for each in columns):
        raise UserError("--column takes THEIRS=OURS: a column or key in the file, and the input to read it as")
    node = extended_suite(read_document(path))
    with project_of(path) as project:
        settings = read_settings(project.options.overridden(given))
        arms = read_arms(read_config(SuiteConfig, node), node, settings.overrides)
        arm, used = next((each for each in arms.values() if each.model), None), prompt_inputs(arms)
        if arm is None:
            raise node["arms"].error("no arm has a model to draft the answers")
        check_has_prompt(arm)
        arm = dataclasses.replace(arm, decoding=arm.decoding.model_copy(update={"samples": 1})).needing("probability")
        existing = _existing_cases(node["cases"], arm, used, out)
        names = (used - {"schema"}).union(*(case.input for case in existing))
        raw = read_raw_inputs(inputs.absolute(), names, dict(each.rsplit("=", 1) for each in columns), existing, sheet)
        if not raw.cases:
            raise Place(inputs).error(
                "the suite has all of these inputs already" if raw.known else "there are no inputs"
            )
        progress = Progress(sys.stderr)
        decoders = Decoders(settings.batch, progress, None, project.extensions.decoder, settings.cache)
        with closing(decoders), closing(GenerationCache(settings.cache)) as cache:
            results = _answers(raw.cases, arm, Generator(cache, progress), decoders)
        # What the model could not answer needs a person most, and then what it is least sure of.
        drafted = sorted(
            ((case, _completed(results[case.id], case, arm)) for case in raw.cases),
            key=lambda pair: (pair[1].valid, pair[1].probability or 0),
        )
        write_draft(out, drafted, arm.contract, used)
    return _report(raw, list(results.values()), out, path)


def _existing_cases(node: Node, arm: Arm, inputs: frozenset[str], out: Path) -> list[Case]:
    """A new suite may have none, or may already name the draft."""
    entries = node.one_or_many()

    def is_draft(entry: Node) -> bool:
        name = entry["file"].value or entry.value
        return isinstance(name, str) and (entry.place.file.parent / name).resolve() == out.resolve()

    return [
        case
        for entry in entries
        if entry.value and not is_draft(entry)
        for case in gather_cases(entry, arm.contract, inputs)
    ]


def _answers(cases: Sequence[Case], arm: Arm, generator: Generator, decoders: Decoders) -> dict[str, Result]:
    # So that a bad line of the log is found before anything is decoded.
    for case in cases:
        arm.contract.form(case.input, case.place)
        arm.messages(case)
    results: dict[str, Result] = {}
    for first in range(0, len(cases), CASES_PER_BATCH):
        batch = run_batch(
            [(case, arm) for case in cases[first : first + CASES_PER_BATCH]], generator, Grader(), decoders, "drafting"
        )
        results |= {result.case: result for result in batch.results}
        if all(result.outcome == "error" for result in results.values()):
            raise UserError(f"nothing was written, since the model gave no answer: {batch.results[0].reason}")
    return results


def _completed(result: Result, case: Case, arm: Arm) -> Result:
    if not result.valid or arm.contract.execute:
        return result
    output = arm.contract.form(case.input, case.place).output
    answer = _with_every_field(output.with_schema_keys(result.answer), output, schemas.at(output.schema, ()))
    return dataclasses.replace(result, answer=answer)


def _with_every_field(value: Json, output: Output, nodes: list[Schema]) -> Json:
    """A field that the model left out gets its default or `$absent`. A blank would let any later value pass."""
    if isinstance(value, list):
        return [
            _with_every_field(item, output, schemas.children(output.schema, nodes, str(n)))
            for n, item in enumerate(value)
        ]
    if not isinstance(value, dict):
        return value
    nodes, fields = [node for node in nodes if not schemas.other_tags(node, value)], {}
    for key in dict.fromkeys([*schemas.keys(nodes), *value]):
        inner = schemas.children(output.schema, nodes, key)
        # Only a class applies its defaults.
        defaults = [node["default"] for node in inner if "default" in node and output.code]
        fields[key] = _with_every_field(value[key], output, inner) if key in value else [*defaults, {ABSENT: True}][0]
    return fields


def _report(raw: RawInputs, results: Sequence[Result], out: Path, suite: Path) -> str:
    lines = [f"wrote {plural(len(results), 'case')} to {Place(out)}"]
    if failed := [result for result in results if not result.valid]:
        lines.append(
            f"the model gave no valid answer to the first {len(failed):,} in the file, "
            f"such as {failed[0].case}: {failed[0].explain()}"
        )
    left_out = {"blank": raw.blank, "repeated": raw.repeated, "already in the suite": raw.known}
    lines += [f"left out {plural(count, 'input')}: {why}" for why, count in left_out.items() if count]
    if raw.unused_keys:
        lines.append(f"left out the keys that the model is not given: {some(raw.unused_keys, 10)}")
    return "\n".join(
        [*lines, f"next: correct each answer, set reviewed to true, and list the file under cases in {Place(suite)}"]
    )
