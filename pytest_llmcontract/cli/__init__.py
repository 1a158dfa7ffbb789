"""The `llmcontract` command. Each subcommand imports only what it needs."""

import argparse
import json
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from pytest_llmcontract.support.files import write_text
from pytest_llmcontract.support.text import printable
from pytest_llmcontract.values import Place, UserError


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    try:
        said = options.pop("run")(**options)
    except UserError as error:
        print(printable(str(error)), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    text, code = (said, 0) if isinstance(said, str) else said
    print(printable(text))
    return int(code)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="llmcontract", description="Run suites with: pytest --llm-contract")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {}
    for run in (init, register, add, draft, threshold, compare, verify, doctor, schema):
        parsers[run.__name__] = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        parsers[run.__name__].set_defaults(run=run)
    parsers["init"].add_argument("folder", nargs="?", type=Path, default=Path())
    parsers["register"].add_argument("suite", type=Path)
    parsers["register"].add_argument("--reason", metavar="TEXT", help="why the gates, cases or grading changed")
    parsers["add"].add_argument("suite", type=Path)
    parsers["add"].add_argument("--input", metavar="JSON", required=True, dest="values")
    parsers["add"].add_argument("--expect", metavar="JSON", required=True)
    parsers["add"].add_argument("--id", dest="identifier", metavar="ID")
    parsers["add"].add_argument("--known-failure", metavar="REASON", help="add it as an expected failure (xfail)")
    parsers["draft"].add_argument("suite", type=Path)
    parsers["draft"].add_argument("inputs", type=Path, help="a case file or a log")
    parsers["draft"].add_argument("--out", metavar="FILE", type=Path, required=True, help="xlsx, CSV, JSONL or YAML")
    parsers["draft"].add_argument(
        "--column",
        metavar="THEIRS=OURS",
        action="append",
        default=[],
        dest="columns",
        help="read the file's column or key THEIRS as the prompt's input OURS",
    )
    parsers["draft"].add_argument("--sheet", metavar="NAME")
    parsers["threshold"].add_argument("suite", type=Path)
    parsers["threshold"].add_argument(
        "--risk", metavar="SHARE", type=float, default=0.05, help="the share of wrong answers allowed (default: 0.05)"
    )
    parsers["threshold"].add_argument("--confidence", metavar="LEVEL", type=float, default=0.95, help="default: 0.95")
    parsers["threshold"].add_argument("--arm", metavar="NAME", help="default: the arm under test")
    parsers["compare"].add_argument("suite", type=Path)
    parsers["compare"].add_argument(
        "models", metavar="MODEL", nargs="+", help="a name, or settings such as '{name: NAME, url: URL}'"
    )
    reaching = ("backend", "url", "cache", "no-cache", "batch")
    for command, names in {
        "draft": ("model", *reaching),
        "threshold": ("model", *reaching),
        "compare": (*reaching, "baseline", "out", "require-lock"),
    }.items():
        for name in names:
            is_switch = name in ("no-cache", "require-lock")
            parsers[command].add_argument(
                f"--{name}",
                f"--llm-{name}",
                dest=name,
                action="store_true" if is_switch else "store",
                default=argparse.SUPPRESS,
                help=f"the same as pytest's --llm-{name}",
            )
    parsers["verify"].add_argument("folder", type=Path)
    parsers["doctor"].add_argument("contract", nargs="?", type=Path)
    parsers["schema"].add_argument("kind", nargs="?", choices=["contract", "suite"])
    return parser


def init(folder: Path) -> str:
    """write a first contract and suite"""
    from pytest_llmcontract.decoding.backends import BACKENDS

    files = {folder / f"{kind}s" / f"first.{kind}.yaml": f"{kind}.yaml" for kind in ("contract", "suite")}
    for path in filter(Path.exists, files):
        raise Place(path).error("the file already exists, so nothing was written")
    for path, name in files.items():
        write_text(path, (resources.files(__name__) / "starter" / name).read_text("utf-8"))
    lines = [f"wrote {path}" for path in files]
    if not any(backend.is_local and backend.is_installed for backend in BACKENDS.values()):
        lines.append(
            f"the suite's model runs on this machine. Install its back end: {BACKENDS['llama.cpp'].install_command}"
        )
        lines.append("or, to use a server and install nothing, run pytest with: --llm-url URL --llm-model NAME")
    return "\n".join([*lines, f"next: pytest --llm-contract {folder / 'suites'}"])


def register(suite: Path, reason: str | None) -> str:
    """record a suite's gates, cases and grading in a lock file, so that changing them fails the run"""
    from pytest_llmcontract.cli.suites import register_suite

    return register_suite(suite, reason)


def add(suite: Path, values: str, expect: str, identifier: str | None, known_failure: str | None) -> str:
    """append a regression case to a suite"""
    from pytest_llmcontract.cli.suites import add_case

    return add_case(suite, values, expect, identifier, known_failure)


def draft(suite: Path, inputs: Path, out: Path, columns: list[str], sheet: str | None, **given: str) -> str:
    """turn inputs with no answers into a case file to review"""
    from pytest_llmcontract.cli.drafting import draft_cases

    return draft_cases(suite, inputs, out, columns, sheet, given)


def threshold(suite: Path, risk: float, confidence: float, arm: str | None, **given: str) -> str:
    """find the probability below which the application should pass an answer to a person"""
    from pytest_llmcontract.cli.thresholds import find_threshold

    return find_threshold(suite, risk, confidence, arm, given)


def compare(suite: Path, models: list[str], **given: str) -> tuple[str, int]:
    """run a suite on several models, and name the cheapest one that passes its gates"""
    from pytest_llmcontract.cli.comparing import compare_models

    return compare_models(suite, models, given)


def verify(folder: Path) -> str:
    """check that a results folder is complete and has not been edited"""
    from pytest_llmcontract.report import verify

    if faults := verify.verify(folder):
        raise UserError("\n".join(f"{folder}: {fault}" for fault in faults))
    return f"{folder}: the file hashes match, no output is missing, and the summary agrees with the outputs"


def doctor(contract: Path | None) -> str:
    """show the hardware and back ends, and what each grammar engine can enforce of a contract"""
    from pytest_llmcontract.cli.diagnosis import diagnose

    return "\n".join(diagnose(contract))


def schema(kind: str | None) -> str:
    """print the JSON Schemas of contract and suite files, for editors"""
    from pytest_llmcontract.loading.config import ContractConfig, SuiteConfig

    found = {"contract": ContractConfig.model_json_schema(), "suite": SuiteConfig.model_json_schema()}
    return json.dumps(found[kind] if kind else found, indent=2)
