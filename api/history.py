"""`history`."""

from collections.abc import Iterator

import msgspec

from evalledger.analysis.intervals import mean_score
from evalledger.analysis.report import Outcomes, outcomes
from evalledger.api.reporting import summary_of
from evalledger.api.settings import AsOf, Openable, open_ledger
from evalledger.api.trial_history import TrialHistory, trial_history
from evalledger.ledger.authors import author_of
from evalledger.ledger.baselines import Setting, settings_of
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import NOT_SAMPLED, Run, baseline_run, load_run, select_runs, timestamp
from evalledger.ledger.scores import GraderRef, Scores
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import find_grader, graders_of, scores_of


class Point(Outcomes, frozen=True, kw_only=True):
    """For one task, the interval is over its trials."""

    at: str  # When the run became the baseline, or else when it began.
    order: int  # The same, in microseconds since 1970.
    run: str
    name: str
    baseline: str | None
    set_by: str | None
    actor: str | None  # Who ran it, and from which commit.
    commit: str | None
    dirty: bool
    finished: bool
    config_hash: str | None
    suite_version: str
    pass_rate: float | None
    ci: tuple[float, float] | None
    suite_changed: bool  # Since the point before, in this series.
    task_changed: bool


class Series(msgspec.Struct, frozen=True, kw_only=True):
    grader: str
    grader_version: str
    points: list[Point]


class History(msgspec.Struct, frozen=True, kw_only=True):
    """One series for each grader version, and oldest first."""

    task: str | None
    series: list[Series]
    notes: list[str]


Stop = tuple[Run, Setting | None]


def _points(store: Ledger, stops: list[Stop], ref: GraderRef, task: str | None) -> Iterator[Point]:
    def content(scores: Scores) -> object:
        return task and (scores.tasks[task].task_hash, scores.tasks[task].expected_hash)

    before = None
    for run, setting in stops:
        scores = scores_of(store, run, ref)
        if task is None:
            report = summary_of(store, scores)
            rate, ci = report.pass_rate, report.ci
        elif task in scores.tasks:
            own = [trial for trial in scores.trials if trial.task_id == task]
            scores = msgspec.structs.replace(scores, trials=own)
            estimate = mean_score([score for _, score in scores.graded()])
            rate, ci = estimate.value, estimate.ci
        else:
            continue
        before = before or scores
        counts = report if task is None else outcomes(scores)
        yield Point(
            **{name: getattr(counts, name) for name in Outcomes.__struct_fields__},
            **author_of(store, run.id),
            at=timestamp((setting or run).at),
            order=(setting or run).at,
            run=run.id,
            name=run.name,
            baseline=setting.name if setting else None,
            set_by=author_of(store, setting.id)["actor"] if setting else None,
            finished=run.finished,
            config_hash=run.config_hash,
            suite_version=scores.suite_version,
            pass_rate=rate,
            ci=ci,
            suite_changed=before.suite_version != scores.suite_version,
            task_changed=content(before) != content(scores),
        )
        before = scores


def _by_grader(store: Ledger, stops: list[Stop], grader: str | None) -> dict[GraderRef, list[Stop]]:
    if grader and stops:
        find_grader(store, grader, *(run for run, _ in stops))  # It says which there are.
    name, _, version = (grader or "").partition("@")
    found: dict[GraderRef, list[Stop]] = {}
    for stop in stops:
        for ref in dict.fromkeys(graders_of(store, stop[0], headline=not grader)):
            if name in ("", ref.name) and ref.version.startswith(version):
                found.setdefault(ref, []).append(stop)
    return found


def history(
    *,
    task: str | None = None,
    trial: str | None = None,
    all: bool = False,
    baseline: str | None = None,
    grader: str | None = None,
    as_of: AsOf = None,
    ledger: Openable = None,
) -> History | TrialHistory:
    """The score of the suite or of one task at each baseline, or with `all` at each run. Or, for a
    trial's id, all that has happened to that trial."""
    if (trial and (task or all or baseline or grader)) or (all and baseline):
        raise InputError("Give --trial on its own, and only one of --all and --baseline.")
    task = None if task is None else str(task)
    with open_ledger(ledger, as_of=as_of) as store:
        if trial:
            return trial_history(store, trial)
        if baseline:
            baseline_run(store, baseline)  # It says how to set one.
        settings = [] if all else settings_of(store, baseline)
        stops: list[Stop] = [(load_run(store, setting.run), setting) for setting in settings]
        notes = [] if all or stops else ["No baseline was ever set, so this lists every run."]
        stops = stops or [(run, None) for run in reversed([*select_runs(store, NOT_SAMPLED)])]
        series = [
            Series(grader=ref.name, grader_version=ref.version, points=points)
            for ref, scored in _by_grader(store, stops, grader).items()
            if (points := list(_points(store, scored, ref, task)))
        ]
        if task is not None and not series:
            raise InputError(
                f"No scored {'baseline' if settings else 'run'} has a task {task!r}. List a run's "
                "tasks with `evalledger show RUN`" + (", or add --all." if settings else ".")
            )
        if len(series) > 1:
            notes.append("Scores under different grader versions cannot be compared.")
            if len(series[-1].points) < len({p.order for s in series for p in s.points}):
                which = "--baselines" if settings else "--all"
                notes[-1] += f" To put every point under today's: evalledger rescore {which}"
        return History(task=task, series=series, notes=notes)
