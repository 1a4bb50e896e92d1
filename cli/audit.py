"""The commands that correct verdicts, and follow scores over time."""

from typing import Any

import click

import evalledger as api
from evalledger.cli import audit_text as text
from evalledger.cli.output import Output, as_of, printed


@click.command()
@click.argument("run")
@click.argument("task")
@click.argument("index", type=int, required=False)
@click.option("--pass", "passed", is_flag=True, help="The score 1.")
@click.option("--fail", "failed", is_flag=True, help="The score 0.")
@click.option("--score", type=float, help="From 0 to 1.")
@click.option("--reason", help="Why the verdict is wrong.")
@click.option("--grader", help="NAME or NAME@VERSION. Default: the run's headline grader.")
@click.option("--revoke", is_flag=True, help="Let the grader's verdict stand again.")
@printed
def correct(passed: bool, failed: bool, score: float | None, **options: Any) -> Output:
    """Overrule one verdict, in your name and with a reason."""
    scores = [1.0] * passed + [0.0] * failed + ([] if score is None else [score])
    if len(scores) > 1:
        raise api.InputError("Give only one of --pass, --fail and --score.")
    result = api.correct(score=next(iter(scores), None), **options)
    return Output(result, text.corrected(result))


@click.command()
@click.argument("run", required=False)
@as_of
@printed
def corrections(**options: Any) -> Output:
    """List corrections, and flag those whose grader has changed since."""
    result = api.corrections(**options)
    return Output(result, text.corrections(result))


@click.command()
@click.option("--task", metavar="ID", help="One task's score.")
@click.option("--trial", metavar="ID", help="One trial's verdicts, corrections and continuation.")
@click.option("--all", is_flag=True, help="Every run. Default: the baselines.")
@click.option("--baseline", metavar="NAME", help="Only this baseline.")
@click.option("--grader", help="NAME or NAME@VERSION. Default: the headline graders.")
@as_of
@printed
def history(**options: Any) -> Output:
    """Follow the suite, a task or a trial over time."""
    from evalledger.api.history import History

    result = api.history(**options)
    lines = text.history(result) if isinstance(result, History) else text.trial_history(result)
    return Output(result, lines)


COMMANDS = (history, correct, corrections)
