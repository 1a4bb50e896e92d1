"""The command for pairwise judges."""

import sys
from typing import TYPE_CHECKING, Any

import click

import evalledger as api
from evalledger.analysis.wording import count, percent
from evalledger.cli.options import judging
from evalledger.cli.output import Output, pair_by, printed
from evalledger.cli.text import Lines, brief, known, table, version

if TYPE_CHECKING:
    from evalledger.api.preferring import Preference


def _preference(p: "Preference") -> Lines:
    yield f"{p.b} against {p.a}, by {version(p.grader, p.grader_version)}"
    interval = f"95% interval {percent(p.ci[0])} to {percent(p.ci[1])}" if p.ci else "no interval"
    left_out = f"{p.inconsistent} changed with the order, {p.ungraded} ungraded"
    yield from table(
        [
            ("B's win rate", f"{percent(p.win_rate)}  ({interval}, on {count(p.tasks, 'task')})"),
            ("pairs", f"{p.wins} won, {p.losses} lost, {p.ties} tied"),
            ("left out", f"{left_out}, {count(p.unpaired, 'trial')} unpaired"),
            ("spent", known(p.spent_usd, "${:,.4f}")),
        ]
    )
    for outcome, label in (("a", "Lost"), ("ungraded", "Ungraded")):
        for each in [each for each in p.pairs if each.outcome == outcome][:5]:
            yield f"{label}, task {each.task_id}: {brief(each.reasons[0], 200)}"


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--judge", required=True, help="A pairwise judge, as file.py:name or module:name.")
@pair_by
@judging
@printed
def prefer(**options: Any) -> Output:
    """How often a pairwise judge prefers B to A, asked in both orders."""
    result = api.prefer(progress=sys.stderr.isatty(), **options)
    return Output(result, _preference(result))
