"""The commands that check a grader against labels."""

import sys
from typing import TYPE_CHECKING, Any

import click

import evalledger as api
from evalledger.analysis.wording import count, percent, points
from evalledger.cli.options import grader_option, judging, several
from evalledger.cli.output import DONE, FAILED, Output, printed
from evalledger.cli.text import Lines, brief, known, safe, table, version

if TYPE_CHECKING:
    from evalledger.analysis.agreement import Agreement
    from evalledger.api.calibrating import Calibration
    from evalledger.api.labelling import Blind
    from evalledger.api.pinning import Pinned

_whose = several(
    click.argument("runs", nargs=-1, required=True),
    grader_option,
    click.option("--judge", help="A pairwise judge, as file.py:name, for two runs."),
    click.option("--by", metavar="NAME", help="The labeller. Default: the ledger's actor."),
)
_labels = click.option("--labels", metavar="FILE", help="Store its labels, and use only those.")


def _ask(blind: "Blind") -> str | None:
    rubric = f"\nRubric: {blind.rubric}" if blind.rubric else ""
    click.echo(safe(f"\n--- {blind.number} of {blind.of} ---\n{blind.material}{rubric}"), err=True)
    answers = {**{word: word for word in blind.allowed}, "skip": "", "quit": None}
    while True:
        click.echo(f"{', '.join(answers)}? ", nl=False, err=True)
        if not (line := sys.stdin.readline()):
            return None
        for word, answer in answers.items():
            if line.strip().lower() in (word, word[0]):
                return answer


def _kappa(a: "Agreement") -> str:
    if a.kappa is None or a.ci is None:
        return "undefined, with only one class" if a.items else "unknown"
    return f"{a.kappa:.2f}  (95% interval {a.ci[0]:.2f} to {a.ci[1]:.2f}, on {a.items})"


def _calibration(c: "Calibration") -> Lines:
    yield f"{version(c.grader, c.grader_version)} against {count(c.labelled, 'labelled item')}"
    rows = [("kappa", _kappa(c)), ("agreement", percent(c.agreement))]
    rows += [(f"with {run} first", _kappa(a)) for run, a in zip("AB", c.orders, strict=False)]
    if c.orders:
        rows.append(("survive the swap", f"{c.items} of {c.items + c.inconsistent}"))
        rows.append(("position", f"the first wins {percent(c.position_bias)}"))
    if lean := c.length_bias:
        what, form = ("the longer wins", percent) if c.orders else ("longer less shorter", points)
        rows.append(("length", f"{what} {form(lean.grader)}; by the labels, {form(lean.labels)}"))
    rows += [(" and ".join(each.between), f"kappa {_kappa(each)}") for each in c.labellers]
    rows.append(("left out", f"{c.ungraded} ungraded, {c.split} with labellers split"))
    rows.append(("fresh", f"{c.fresh}, which no earlier version was calibrated on"))
    yield from table([*rows, ("spent", known(c.spent_usd, "${:,.4f}"))])
    for label, row in c.confusion.items():
        yield f"Labelled {label}: graded {', '.join(f'{v} {n}' for v, n in row.items())}"
    for each in (*c.disagreements, *c.unjudged):
        said = (
            f"labelled {each.label}, {f'graded {each.verdict}' if each.verdict else 'no verdict'}"
        )
        reason = f": {brief(each.reason, 600)}" if each.reason else ""
        yield f"{each.run}, task {each.task_id}, trial {each.index}, {said}{reason}"


def _pinned(p: "Pinned") -> Lines:
    yield f"{version(p.grader, p.grader_version)} is {'pinned' if p.pinned else 'refused a pin'}."
    yield f"Kappa on fresh labels: {_kappa(p)}"
    if p.used:
        yield f"Left out: {count(p.used, 'label')} that an earlier version was calibrated on."
    for model, snapshots in (p.pin.snapshots if p.pin else {}).items():
        yield f"{model} answered as {', '.join(snapshots) or 'an unknown snapshot'}."
    yield from p.reasons


@click.command()
@_whose
@click.option("-n", type=int, default=60, help="How many to draw. Default: 60.")
@click.option("--seed", type=int, default=0, help="Of the sample. Default: 0.")
@click.option("--pairs", is_flag=True, help="Ask which of two runs' trials is better.")
@click.option("--export", metavar="FILE.csv", help="Write the sample as a sheet to fill in.")
@click.option("--import", "import_", metavar="FILE", help="Store the labels of such a sheet.")
@printed
def label(**options: Any) -> Output:
    """Label a stratified sample of trials, blind to the run and to any verdict."""
    asks = options["export"] is None and options["import_"] is None
    result = api.label(ask=_ask if asks else None, **options)
    line = f"Stored {count(result.stored, 'new label')} by {result.by}."
    if result.exported:
        line = (
            f"Wrote {count(result.items, 'item')} to {result.exported}. Fill in its `label` "
            "column, and run this again with --import in place of --export."
        )
    return Output(result, [line])


@click.command()
@_whose
@_labels
@judging
@printed
def calibrate(**options: Any) -> Output:
    """How well a grader agrees with labels, and every disagreement."""
    result = api.calibrate(**options)
    return Output(result, _calibration(result))


@click.command()
@_whose
@_labels
@click.option("--min-kappa", type=float, help="For the low end of its interval. Default: 0.6.")
@click.option("--min-labels", type=int, help="Fresh ones. Default: 50.")
@judging
@printed
def pin(**options: Any) -> Output:
    """Let a model grader gate, once it agrees with fresh labels. Exits 1 if it does not."""
    result = api.pin(**{name: value for name, value in options.items() if value is not None})
    return Output(result, _pinned(result), DONE if result.pinned else FAILED)


COMMANDS = (label, calibrate, pin)
