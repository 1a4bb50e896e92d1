"""The `power` and `simulate` commands, and their text."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import evalledger as api
from evalledger.analysis.wording import count, percent, points, span
from evalledger.cli.options import grader_option
from evalledger.cli.output import Output, pair_by, printed
from evalledger.cli.text import Lines, known, table

if TYPE_CHECKING:
    from evalledger.analysis.power import Proposal
    from evalledger.analysis.simulation import Simulated
    from evalledger.api.planning import Plan


def _number(flag: str, meaning: str) -> Callable[[Any], Any]:
    return click.option(flag, type=float, help=meaning)


def _figures(command: Any) -> Any:
    for option in (
        grader_option,
        _number("--difficulty-share", "The part of the variance that is not luck. Default: 0.33."),
        click.option("--unpaired", is_flag=True, help="Each version has tasks of its own."),
        click.option("-k", type=int, help="Trials of each task. Default: the RUN's, or 1."),
        click.option("--tasks", type=int, help="The size of the suite. Default: the RUN's."),
        _number("--effect", "The true change: 0.04 is a gain of 4 points, and -0.04 a loss."),
        _number("--pass-rate", "The baseline's, in place of a RUN: 0.7 is 70%."),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("runs", nargs=-1)
@_figures
@_number("--miss-rate", "The share of trials that get no score. Default: the RUN's, or 0.")
@_number("--variance-diff", "The variance over tasks of the true difference.")
@_number("--variance-a", "With it, A's variance between trials of a task. Default: 0.")
@_number("--variance-b", "The same for B.")
@_number("--budget", "Trials to spend on one run, split between tasks and k.")
@_number("--budget-usd", "The same in dollars.")
@_number("--trial-cost", "Dollars for one trial. Default: the RUN's.")
@_number("--task-cost", "What writing one more task costs, in the budget's unit.")
@pair_by
@printed
def power(**options: Any) -> Output:
    """Size a suite, and propose the gate's margin and k.

    It starts from stated figures, from one run, or from two for a measured paired variance.
    """
    result = api.power(**options)
    return Output(result, _plan(result))


@click.command()
@click.argument("run", required=False)
@_figures
@click.option("--draws", type=int, help="Comparisons to simulate. Default: 2,000.")
@click.option("--seed", type=int, help="Default: 0.")
@printed
def simulate(**options: Any) -> Output:
    """How often B wins, and how often the interval clears zero."""
    result = api.simulate(**{name: value for name, value in options.items() if value is not None})
    return Output(result, _simulated(result))


def _size(change: float | None) -> str:
    return "none" if change is None else f"{change * 100:.{1 if change >= 0.001 else 3}f} points"


def _design(p: "Plan | Simulated") -> str:
    rate = "" if p.pass_rate is None else f" from a pass rate of {percent(p.pass_rate)}"
    return f"{'paired' if p.paired else 'unpaired'} comparison{rate}, at k = {p.k}"


def proposal(p: "Proposal") -> Lines:
    if p.margin >= 1:
        yield "No margin lets an unchanged agent ship 80% of the time."
        return
    yield "For an unchanged agent to ship 80% of the time:"
    misses = any(o.margin_without_misses < o.margin for o in p.options)
    rows = [("k", "margin", "ships", "trials a run", "cost", "with no misses" * misses, "")]
    for o in p.options:
        figures = _size(o.margin), f"{o.ships:.0%}", f"{o.trials:,}", known(o.cost_usd, "${:,.2f}")
        whole = _size(o.margin_without_misses) * misses
        rows.append((str(o.k), *figures, whole, "<- proposed" * (o.k == p.k)))
    yield from table(rows)
    yield from ("In evalledger.toml:", "  [run]", f"  k = {p.k}")
    yield from ("  [gate]", f"  margin = {p.margin:g}")


def _plan(p: "Plan") -> Lines:
    yield f"With 80% power at the 5% level, for the {_design(p)}:"
    rows = []
    if p.tasks_needed and p.effect:
        change = f"{'gain' if p.effect > 0 else 'loss'} of {abs(p.effect) * 100:g} points"
        rows.append(("tasks needed", f"{p.tasks_needed:,} for a {change}"))
    if p.simulated_power is not None:
        rows.append(
            ("simulated", f"the gate's interval then shows it {p.simulated_power:.0%} of the time")
        )
    if p.tasks:
        smallest = f"gain {_size(p.detectable_gain)}, loss {_size(p.detectable_loss)}"
        rows.append(("detectable", f"{smallest}, on {count(p.tasks, 'task')}"))
    if p.se is not None:
        rows.append(("SE of one run", _size(p.se)))
    yield from table(rows)
    if p.budget:
        best = p.budget[0]
        yield f"The budget is best spent on {count(best.tasks, 'task')} at k = {best.k}:"
        ways = [
            (w.k, f"{w.tasks:,}", f"{w.spent:,.2f}".removesuffix(".00"), _size(w.detectable))
            for w in p.budget
        ]
        yield from table([("k", "tasks", p.budget_unit, "detectable"), *ways])
    if p.proposal:
        yield from proposal(p.proposal)
    if p.proposal and p.blocked_loss:
        yield f"At that k the gate detects a loss of {_size(p.blocked_loss)} 80% of the time."
    yield from (f"Note: {note}" for note in p.notes)


def _simulated(s: "Simulated") -> Lines:
    yield f"{s.draws:,} draws of the {_design(s)}, on {count(s.tasks, 'task')}:"
    sides = f"above it {percent(s.above_zero)}, below it {percent(s.below_zero)}"
    yield from table(
        [
            ("true change", f"{points(s.effect)} points"),
            ("measured change", f"{span(s.delta_range)} in 95% of draws"),
            ("B wins", f"{percent(s.b_wins)} (ties {percent(s.ties)}, A {percent(s.a_wins)})"),
            ("interval clears zero", f"{percent(s.clears_zero)} ({sides})"),
        ]
    )
    yield from (f"Note: {note}" for note in s.notes)
