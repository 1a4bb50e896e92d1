"""The commands. Each parses, calls its Python twin, and says how to print the result."""

import gc
import sys
from io import TextIOWrapper
from itertools import chain
from typing import Any, TypeVar

import click

import evalledger as api
from evalledger.cli import audit, audit_text, breakdown_text, calibration, text
from evalledger.cli.drift import drift
from evalledger.cli.erasing import erase
from evalledger.cli.exporting import export
from evalledger.cli.gating import baseline, ci, gate
from evalledger.cli.judging import prefer
from evalledger.cli.options import (
    STORED,
    executor,
    frontier,
    grader_option,
    graders_option,
    judging,
    on_miss,
    playing,
    remote,
    tools,
)
from evalledger.cli.output import DONE, FAILED, INCONCLUSIVE, Output, as_of, pair_by, printed
from evalledger.cli.planning import power, simulate
from evalledger.cli.recordings import recordings
from evalledger.cli.sharing import pull, push
from evalledger.cli.suite import suite
from evalledger.cli.viewer.command import view

T = TypeVar("T")

_by_tag = click.option("--by-tag", is_flag=True, help="Also give the figures of each tag.")


def _at_rest(twin: T) -> T:
    """For one that will load users' code: no later collection searches what has been imported."""
    gc.freeze()
    return twin


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(api.__version__, prog_name="evalledger")
def cli() -> None:
    """Rescore history, audit a score change, and gate a merge on replayed tools.

    Start with `demo` or `init`. A RUN is a name, an id prefix, `latest` or `baseline:NAME`. Exit
    codes: 0 done or ship, 1 block or a failed check, 2 wrong usage or input, 3 inconclusive, 4
    evalledger or its store broke, 130 interrupted.
    """


@cli.command()
@click.argument("folder", default=".")
@click.option("--workflow", is_flag=True, help="Add a GitHub Actions workflow, also to a project.")
@click.option("--remote", metavar="PATH_OR_URL", help="Where the team shares its runs.")
@printed
def init(**options: Any) -> Output:
    """Write a small working project to edit."""
    made = api.init(**options)
    return Output(made, text.project(made))


@cli.command()
@click.argument("folder", required=False)
@printed
def demo(folder: str | None, ledger: str | None) -> Output:
    """See the three jobs on a scripted agent.

    It needs no key and no network. Give a FOLDER to keep its project and ledger.
    """
    result = api.demo(folder, ledger=ledger)
    return Output(result, text.demo(result))


@cli.command()
@click.argument("suite", required=False)
@click.option("--agent", help="file.py:name or module:name.")
@graders_option
@click.option("-k", type=int, help="Trials of each task. Default: 1.")
@tools
@on_miss
@click.option("--name", help="Default: the date and time.")
@click.option("--seed", type=int, help="Fixes task order and trial.seed. Default: 0.")
@click.option("--resume", is_flag=True, help="Finish the run of this name.")
@click.option("--holdout", is_flag=True, help="Run the sealed tasks in place of the open ones.")
@playing
@printed
def run(graders: tuple[str, ...], **options: Any) -> Output:
    """Run an agent on a suite, and store and grade its trials.

    What is left out comes from evalledger.toml. Exits 3 at --max-cost, and 1 if live tools no
    longer answer as recorded.
    """
    result = _at_rest(api.run)(graders=graders or None, progress=sys.stderr.isatty(), **options)
    code = INCONCLUSIVE if result.stopped else FAILED if result.changed_answers else DONE
    return Output(result, text.report(result), code)


@cli.command("continue")
@click.argument("run", required=False)
@click.option("--agent", help="Default: the one that the run named.")
@graders_option
@playing
@remote
@printed
def continue_(graders: tuple[str, ...], **options: Any) -> Output:
    """Take a run's unreplayable trials on from their misses, with live tools.

    With no RUN, the newest of the working tree's agent. Exits 3 if any trial is left.
    """
    result = api.continue_run(graders=graders or None, progress=sys.stderr.isatty(), **options)
    return Output(result, text.continued(result), INCONCLUSIVE if result.left else DONE)


@cli.command("import")
@click.argument("path")
@click.option("--name", help="Default: the file's name. Several runs are named NAME.LABEL.")
@click.option("--cluster-by", metavar="FIELD", help="The field that groups related tasks.")
@printed
def import_(**options: Any) -> Output:
    """Store another tool's logs, traces, chats or scores as runs.

    PATH is a file, folder or archive of Inspect logs, tau-bench, tau2-bench or AgentDojo results,
    Harbor jobs or ATIF, OpenTelemetry traces, OpenAI or Anthropic chats, or score tables.
    """
    result = api.import_run(**options)
    return Output(result, text.imported(result))


@cli.command()
@click.argument("runs", nargs=-1)
@graders_option
@click.option("--all", is_flag=True, help="Every run in the ledger.")
@click.option("--baselines", is_flag=True, help="Only runs that are or were a baseline.")
@click.option(
    "--since", metavar="TIME", help="Only runs begun on or after this date or time (UTC)."
)
@click.option("--until", metavar="TIME", help="Only runs begun on or before this one.")
@click.option("--sample", type=int, metavar="N", help="Try it on N trials. No run's score changes.")
@click.option("--seed", type=int, default=0, help="Of the sample. Default: 0.")
@click.option("--dry-run", is_flag=True, help="Count what would be graded, and store nothing.")
@click.option("--changes", is_flag=True, help="List the verdicts and gate decisions that flip.")
@judging
@executor
@printed
def rescore(**options: Any) -> Output:
    """Grade stored trajectories, without running the agent."""
    result = _at_rest(api.rescore)(progress=sys.stderr.isatty(), **options)
    return Output(result, chain(text.rescored(result), audit_text.changes(result)))


@cli.command()
@click.argument("run")
@grader_option
@_by_tag
@click.option("--tasks", is_flag=True, help="Also list the mean of each task.")
@as_of
@printed
def report(**options: Any) -> Output:
    """A run's pass rate, with its error bar and outcome counts."""
    result = api.report(**options)
    return Output(result, chain(text.report(result), breakdown_text.report(result)))


@cli.command()
@click.argument("a")
@click.argument("b")
@grader_option
@pair_by
@_by_tag
@frontier
@as_of
@printed
def compare(**options: Any) -> Output:
    """B minus A, paired by task."""
    result = api.compare(**options)
    return Output(result, chain(text.comparison(result), breakdown_text.comparison(result)))


@cli.command()
@click.argument("a")
@click.argument("b")
@grader_option
@pair_by
@as_of
@printed
def flips(**options: Any) -> Output:
    """The tasks that regressed or were fixed, and why, strongest evidence first."""
    result = api.flips(**options)
    return Output(result, text.flips(result))


@cli.command()
@click.argument("a")
@click.argument("b")
@click.option("--grader-a", help=STORED)
@click.option("--grader-b", help=STORED)
@pair_by
@as_of
@printed
def explain(**options: Any) -> Output:
    """Split a score change into suite, grader, agent, missing trials and corrections."""
    result = api.explain(**options)
    return Output(result, text.explanation(result))


@cli.command()
@as_of
@printed
def runs(**options: Any) -> Output:
    """List the runs, newest first."""
    from evalledger.cli import records

    result = api.runs(**options)
    return Output(result, records.runs(result))


@cli.command()
@click.argument("target")
@click.argument("task", required=False)
@click.argument("index", type=int, required=False)
@as_of
@printed
def show(**options: Any) -> Output:
    """A run, one task's trials in full, or an event by its id."""
    from evalledger.cli import records

    result = api.show(**options)
    return Output(result, records.shown(result))


@cli.command()
@click.argument("run", required=False)
@click.option("--config-hash", metavar="PREFIX", help="Only runs of this agent config.")
@click.option("--grader-version", metavar="PREFIX", help="Only events of this grader version.")
@click.option("--task", metavar="ID", help="Only events of this task.")
@click.option("--type", "types", multiple=True, help="Such as trial, tool_called or verdict.")
@as_of
@printed
def log(**options: Any) -> Output:
    """Events and steps, oldest first, across runs."""
    from evalledger.cli import records

    entries = api.log(**options)
    return Output(entries, records.log(entries))


@cli.command()
@click.option("--head", help="A head noted earlier, which the chain must still pass through.")
@printed
def verify(**options: Any) -> Output:
    """Check the hash chain, every blob and every projection."""
    result = api.verify(**options)
    return Output(result, text.verification(result), DONE if result.ok else FAILED)


@cli.command()
@printed
def rebuild(**options: Any) -> Output:
    """Make the projections again from the events."""
    result = api.rebuild(**options)
    return Output(result, text.verification(result), DONE if result.ok else FAILED)


for command in (
    prefer,
    *calibration.COMMANDS,
    gate,
    ci,
    baseline,
    power,
    simulate,
    *audit.COMMANDS,
    recordings,
    drift,
    suite,
    export,
    erase,
    view,
    push,
    pull,
):
    cli.add_command(command)


def main() -> None:
    # Trials make many short-lived containers and few cycles: collecting less often saves a tenth.
    gc.set_threshold(20_000)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    cli(prog_name="evalledger")
