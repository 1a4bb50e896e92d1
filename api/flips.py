"""The flip list of a comparison, with its evidence and reasons."""

from functools import cache
from itertools import islice

import msgspec

from evalledger.analysis.compare import Comparison
from evalledger.analysis.flips import expected_flips, luck_in_words, p_value, single_flip_chance
from evalledger.analysis.report import mean, task_means
from evalledger.ledger import tables
from evalledger.ledger.runs import load_run, select_runs, trial_events
from evalledger.ledger.scores import Scores, by_task, is_alias
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import Reasons, scores_of

_MOST_REPEATS = 8


class Flip(msgspec.Struct, frozen=True, kw_only=True):
    task_id: str
    before: float
    after: float
    p_value: float  # How often luck parts this task's trials as far.
    reason: str | None  # Why the worse side's worst trial did not pass.
    trial_a: str  # The two to read: the better side's best, and the worse side's worst.
    trial_b: str


class Flips(msgspec.Struct, frozen=True, kw_only=True):
    """Strongest evidence first, and then largest change."""

    grader: str
    grader_version: str
    regressed: list[Flip]
    fixed: list[Flip]
    sealed: int = 0  # Flips of sealed tasks, which are not listed.
    luck_flips: float | None  # How many luck alone would give, in both directions together.
    luck: str  # The same in words.


def _repeats(store: Ledger, scores: Scores) -> dict[str, list[float]]:
    """Each task's scores in this run and in the latest others of its config."""
    found = {trial.id: (trial, score) for trial, score in scores.graded()}
    if scores.config_hash is not None:
        code = load_run(store, scores.run_id).started.code_hash
        runs = (
            run
            for run in select_runs(store, tables.runs.c.code_hash == code)
            if (run.config_hash, run.started.tool_mode) == (scores.config_hash, scores.tool_mode)
        )
        latest = list(islice(runs, _MOST_REPEATS))
        for run in latest if len(latest) > 1 else ():  # If there is one, it is this one.
            other = scores_of(store, run, scores.grader)
            for trial, score in other.graded():
                if other.tasks[trial.task_id] == scores.tasks.get(trial.task_id):
                    found[trial.id] = trial, score
    return by_task(found.values())


def with_luck(store: Ledger, a: Scores, b: Scores, comparison: Comparison) -> Comparison:
    """Where one trial a side leaves luck unknown, other runs of the two configs may tell."""
    if comparison.luck_flips is not None:
        return comparison
    configs = [_repeats(store, side) for side in (a, b)]
    tasks = (task_means(a).keys() & task_means(b).keys()) - set(comparison.changed)
    chances = [single_flip_chance([config[task] for config in configs]) for task in tasks]
    return msgspec.structs.replace(comparison, luck_flips=expected_flips(chances))


def _extremes(scores: Scores, tasks: set[str], sign: int) -> dict[str, str]:
    """Each task's best trial, or with a sign of -1 its worst. The earliest wins a tie."""
    graded = (pair for pair in scores.graded() if pair[0].task_id in tasks)
    ranked = sorted(graded, key=lambda pair: (sign * pair[1], -pair[0].index))
    return {trial.task_id: trial.id for trial, _ in ranked}


def flips_of(store: Ledger, a: Scores, b: Scores, comparison: Comparison) -> Flips:
    old, new = a.by_task, b.by_task
    reasons = cache(lambda run: Reasons(store, run, comparison.grader_version))

    def listed(tasks: list[str], sign: int) -> list[Flip]:
        in_a, in_b = _extremes(a, set(tasks), -sign), _extremes(b, set(tasks), sign)
        worst = in_a if sign > 0 else in_b
        ended = trial_events(store, worst.values())  # A gate pools runs, so each may be another's.
        found = [
            Flip(
                task_id=task,
                before=mean(old[task]),
                after=mean(new[task]),
                p_value=p_value(old[task], new[task]),
                reason=reasons(ended[worst[task]].run).of(worst[task]),
                trial_a=in_a[task],
                trial_b=in_b[task],
            )
            for task in tasks
            if not is_alias(task)
        ]
        return sorted(found, key=lambda f: (f.p_value, -round(abs(f.after - f.before), 9)))

    c = with_luck(store, a, b, comparison)
    return Flips(
        grader=c.grader,
        grader_version=c.grader_version,
        regressed=listed(c.regressed, -1),
        fixed=listed(c.fixed, 1),
        sealed=sum(map(is_alias, c.regressed + c.fixed)),
        luck_flips=c.luck_flips,
        luck=luck_in_words(len(c.fixed), len(c.regressed), c.luck_flips, c.ci),
    )
