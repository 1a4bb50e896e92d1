"""`recordings misses`."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import msgspec

from evalledger.analysis.compare import natural
from evalledger.api.settings import Openable, Project
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run, causes_of, find_run, suite_of, trials_of
from evalledger.ledger.scores import TrialRow
from evalledger.ledger.sealing import Sealed, Seals
from evalledger.ledger.steps import ToolCall, Transcript
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import loads_packed
from evalledger.replay.advice import Advice, Adviser, Case, MissGroup
from evalledger.replay.declarations import Declarations
from evalledger.replay.library import Tape, aged_by_task, by_task
from evalledger.replay.rehearsal import Missed, RulesOf
from evalledger.replay.toolbox import Rules, Toolbox


class Misses(msgspec.Struct, frozen=True, kw_only=True):
    """A trial that is recovered gets past the call that it missed. It may miss at a later one."""

    run: str
    name: str
    trials: int
    unreplayable: int
    groups: list[MissGroup]
    declarations: list[Advice]
    untried: int  # Rarer candidates.
    advised: str  # For evalledger.toml.
    advised_recovers: int  # With all of them at once.


def _transcripts(store: Ledger, trials: list[TrialRow]) -> Iterator[Transcript]:
    payloads = store.payloads([trial.transcript for trial in trials if trial.transcript])
    return (loads_packed(data, Transcript) for data in payloads)


def _as_run(store: Ledger, project: Project, trials: list[TrialRow]) -> tuple[RulesOf, str | None]:
    """The run's declarations and environment, as its own calls show them. For a tool that it never
    called, evalledger.toml and the recording have to do."""
    today = Toolbox(Declarations(project.settings.tools, project.home)).rules_of_recorded
    seen, environment = {}, None
    for transcript in _transcripts(store, trials):
        environment = environment or transcript.environment
        for step in transcript.steps:
            if isinstance(step, ToolCall) and step.effect and step.name not in seen:
                seen[step.name] = today(step)._replace(effect=step.effect, ignore=step.ignore)

    def rules(call: ToolCall) -> Rules:
        return seen.get(call.name) or today(call)

    return rules, environment


def _cases(
    store: Ledger, run: Run, tapes: list[Tape], missed: list[TrialRow]
) -> Callable[[], Iterator[Case]]:
    """For each pass, it reads one task at a time."""
    pinned, of_task, trials = suite_of(store, run), by_task(tapes), defaultdict(list)
    for trial in sorted(missed, key=lambda trial: trial.index):
        trials[trial.task_id].append(trial)
    names = sorted(of_task.keys() | trials.keys(), key=natural)
    causes = dict(zip((trial.id for trial in missed), causes_of(store, missed), strict=True))

    def cases() -> Iterator[Case]:
        tasks = store.payloads(pinned[name].blob for name in names)
        recorded = aged_by_task(store, [of_task[name] for name in names])
        stopped = _transcripts(store, [trial for name in names for trial in trials[name]])
        for name, task, own in zip(names, tasks, recorded, strict=True):
            misses = [
                (Missed(trial.index, next(stopped)), causes[trial.id] or "")
                for trial in trials[name]
            ]
            yield Case(name, task, own, misses)

    return cases


def recordings_misses(run: str, *, ledger: Openable = None) -> Misses:
    """Group a run's misses, and weigh the declarations that would recover them.

    It reads the ledger and evalledger.toml, and loads no code.
    """
    project = Project()
    with project.open(ledger) as store:
        found = find_run(store, run)
        if found.started.tool_mode != "replay":
            raise InputError(
                f"Run {found.name} did not replay its tools, so it has no misses. Name a run that "
                "did: see `evalledger runs`."
            )
        sealed, version = Seals(store).in_run(found.id), found.started.recordings
        trials = [trial for trial in trials_of(store, found) if trial.task_id not in sealed]
        if sealed and not trials:
            raise Sealed
        missed = [trial for trial in trials if trial.outcome == "unreplayable"]
        tapes = store.load(version, list[Tape]) if version and missed else []
        tapes = [tape for tape in tapes if tape.task_id not in sealed]
        rules, environment = _as_run(store, project, trials if missed else [])
        adviser = Adviser(_cases(store, found, tapes, missed), rules, environment)
    return Misses(
        run=found.id,
        name=found.name,
        trials=len(trials),
        unreplayable=len(missed),
        groups=adviser.groups,
        declarations=adviser.advice,
        untried=adviser.untried,
        advised=adviser.toml,
        advised_recovers=adviser.recovers,
    )
