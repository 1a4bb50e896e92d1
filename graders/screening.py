"""A panel's screen, as a grader of its own that stands in for the panel."""

from collections.abc import Sequence
from dataclasses import replace

from evalledger.graders.grader import Grader
from evalledger.graders.judges import Panel, Rubric
from evalledger.graders.rescoring import name_of
from evalledger.graders.trajectory import Trajectory
from evalledger.ledger.juries import stored_replies
from evalledger.ledger.runs import Run, suite_of, trials_of
from evalledger.ledger.scores import screen_name
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import verdicts_of


def screened_panels(graders: Sequence[Grader]) -> dict[str, Panel]:
    found = ((name_of(grader), grader.function) for grader in graders)
    return {name: judge for name, judge in found if isinstance(judge, Panel) and judge.screen}


def with_screens(graders: Sequence[Grader]) -> list[Grader]:
    screens = {name: panel.screen for name, panel in screened_panels(graders).items()}
    return [
        replace(grader, function=screen, name=screen_name(name_of(grader)))
        if (screen := screens.get(name_of(grader)))
        else grader
        for grader in graders
    ]


def confidences(ledger: Ledger, run: Run, screen: Rubric, version: str) -> dict[str, float | None]:
    """By trial. A reply is found by its question, since equal trials share one."""
    verdicts, tasks = verdicts_of(ledger, run.id, version), suite_of(ledger, run)
    tools = next(ledger.payloads([run.started.tools])) if run.started.tools else None
    trials, asked = trials_of(ledger, run), {}
    graded = {
        trial.id: (trial.transcript, tasks[trial.task_id].blob)
        for trial in trials
        if trial.transcript and not trial.failed
        if trial.id in verdicts and verdicts[trial.id].status == "graded"
    }
    payloads = ledger.payloads(blob for blobs in graded.values() for blob in blobs)
    for name in graded:
        asked[name] = screen.question(Trajectory(next(payloads), next(payloads), tools)).hash
    said = {r: reply.confidence for r, reply in stored_replies(ledger, set(asked.values())).items()}
    crashed = {trial.id: 1.0 for trial in trials if trial.failed}
    return {name: said.get(request) for name, request in asked.items()} | crashed
