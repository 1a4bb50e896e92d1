"""The commands of the merge gate."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import evalledger as api
from evalledger.cli import gate_text as text
from evalledger.cli.options import (
    frontier,
    grader_option,
    on_miss,
    playing,
    remote,
    screening,
    several,
    tools,
)
from evalledger.cli.output import DONE, FAILED, INCONCLUSIVE, Output, pair_by, printed
from evalledger.ledger.errors import InputError

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_deciding = several(
    click.option("--margin", type=float, help="The loss to rule out. Default: the policy's."),
    click.option(
        "--override",
        metavar="REASON",
        help="Allow a looser policy, dropped tasks or an unpinned judge.",
    ),
    click.option("--accept", metavar="REASON", help="Ship on an inconclusive result."),
    click.option("--junit", type=_FILE, help="Also write the result as JUnit XML."),
    click.option("--markdown", type=_FILE, help="Also write it as a pull request comment."),
)
_running = several(
    click.option("-k", type=int, help="Trials of each task. Default: that of evalledger.toml."),
    tools,
    on_miss,
    playing,
    remote,
)
_name = click.option("--name", help="Of the baseline. Default: main.")


def _write(result: Any, junit: Path | None, markdown: Path | None) -> None:
    from evalledger.cli import gate_files

    for path, text_of in ((junit, gate_files.junit), (markdown, gate_files.markdown)):
        if path is None:
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text_of(result), "utf-8")
        except OSError as error:
            problem = f"{error.strerror}. The decision, {result.decision}, is stored."
            raise InputError.at(path, None, problem) from None


def _decided(
    decide: Callable[..., Any], junit: Path | None, markdown: Path | None, **options: Any
) -> Output:
    result = decide(**options)
    if junit or markdown:
        _write(result, junit, markdown)
    code = {"ship": DONE, "block": FAILED, "inconclusive": INCONCLUSIVE}[result.decision]
    return Output(result, text.decision(result), code)


@click.command()
@click.argument("baseline")
@click.argument("candidate")
@grader_option
@pair_by
@frontier
@_deciding
@printed
def gate(**options: Any) -> Output:
    """Decide between two stored runs: ship (exit 0), block (1) or inconclusive (3)."""
    return _decided(api.gate, **options)


@click.command()
@click.option(
    "--tier",
    type=click.Choice(["smoke", "full", "live", "holdout"]),
    default="full",
    help="Default: full.",
)
@click.option("--baseline", help="Its name. Default: main.")
@click.option("--sample", type=int, metavar="TASKS", help="Run a stratified sample of the suite.")
@click.option("--seed", type=int, help="Fixes the sample and trial.seed. Default: 0.")
@click.option("--again", is_flag=True, help="Add an attempt. Earlier ones still count.")
@click.option("--anyway", is_flag=True, help="Run even if the suite cannot resolve the margin.")
@screening
@_deciding
@_running
@printed
def ci(**options: Any) -> Output:
    """Gate the working tree's agent against the baseline, running only what is not stored.

    The suite, agent, graders and policy are those of evalledger.toml. Exits as `gate` does.
    """
    return _decided(api.ci, progress=sys.stderr.isatty(), **options)


@click.group()
def baseline() -> None:
    """Set and show the runs that candidates are compared with."""


@baseline.command("set")
@click.argument("run")
@_name
@remote
@printed
def set_(**options: Any) -> Output:
    """Point a baseline to a run."""
    result = api.baseline_set(**options)
    return Output(result, text.baselines([result]))


@baseline.command()
@click.argument("name", required=False)
@remote
@printed
def show(**options: Any) -> Output:
    """Every baseline, or one."""
    result = api.baseline_show(**options)
    return Output(result, text.baselines(result))


@baseline.command()
@_name
@click.option("--at", metavar="COMMIT", help="Take the agent of this git commit instead.")
@click.option("--again", is_flag=True, help="Run it even if it has a stored run.")
@_running
@printed
def promote(**options: Any) -> Output:
    """After a merge, make the working tree's agent the baseline.

    Its stored run is taken if there is one. Otherwise it is run.
    """
    result = api.baseline_promote(progress=sys.stderr.isatty(), **options)
    return Output(result, text.baselines([result]))
