"""What the gate can resolve on a suite, and the margin and k that harmless changes pass."""

from math import ceil, floor

import msgspec

from evalledger.analysis.report import mean, outcomes
from evalledger.analysis.simulation import Draws, differences, draw
from evalledger.analysis.variance import split_of, variance
from evalledger.analysis.wording import percent
from evalledger.ledger.errors import InputError
from evalledger.ledger.scores import MISSING, Scores, filled

POWER = 0.8
ASSUMED_SHARE = 1 / 3
KS = (1, 2, 3, 5, 8)
_WIDE = 0.1
_WORTH_A_TRIAL = 0.005  # The margin that one more trial of every task must save.


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """A suite and an agent. The tasks' chances of passing follow the beta distribution that has
    this pass rate and leaves this much to luck."""

    tasks: int
    clusters: tuple[str | None, ...] | None = None  # One for each task.
    pass_rate: float
    difficulty: float  # With `luck`, the variance of one trial's score.
    luck: float
    measured: bool = False  # Otherwise the split between those two is assumed.
    miss_rate: float = 0.0  # The share of trials errored, unreplayable or ungraded.
    cost_usd: float | None = None  # Of one trial.


class Option(msgspec.Struct, frozen=True, kw_only=True):
    margin: float  # In half points. At 1, none will do.
    k: int
    ships: float  # How often an unchanged agent does.
    trials: int  # Of one gate run, which plays only the candidate.
    cost_usd: float | None
    margin_without_misses: float


class Proposal(Option, frozen=True, kw_only=True):
    options: list[Option]
    notes: list[str]


def stated_profile(
    pass_rate: float,
    tasks: int,
    miss_rate: float = 0,
    cost_usd: float | None = None,
    difficulty_share: float = ASSUMED_SHARE,
) -> Profile:
    total = pass_rate * (1 - pass_rate)
    return Profile(
        tasks=tasks,
        pass_rate=pass_rate,
        difficulty=total * difficulty_share,
        luck=total * (1 - difficulty_share),
        miss_rate=miss_rate,
        cost_usd=cost_usd,
    )


def profile_of(scores: Scores) -> Profile:
    counts, graded = outcomes(scores), scores.by_task.values()
    if not graded:
        raise InputError(
            f"Run {scores.name} has no score to plan from ({counts}). See `evalledger report`."
        )
    means = [mean(trials) for trials in graded]
    split = split_of(graded)
    total = variance(means) if len(means) > 1 else means[0] * (1 - means[0])
    tasks = sorted(filled(scores, 0.0) if scores.finished else scores.tasks)
    clusters = tuple(scores.tasks[task].cluster for task in tasks)
    missing = sum(getattr(counts, kind) for kind in MISSING)
    costs = [t.cost_usd for t in scores.trials if t.outcome == "completed"]
    known = [cost for cost in costs if cost is not None]
    return Profile(
        tasks=len(tasks),
        clusters=clusters if any(clusters) else None,
        pass_rate=mean(means),
        difficulty=split.difficulty if split else total * ASSUMED_SHARE,
        luck=split.luck if split else total * (1 - ASSUMED_SHARE),
        measured=split is not None,
        miss_rate=missing / (missing + counts.graded),
        cost_usd=mean(known) if len(known) == len(costs) else None,
    )


def _clusters_at(profile: Profile, tasks: int) -> tuple[str | None, ...] | None:
    if not profile.clusters or tasks > 100 * profile.tasks:  # So many clusters cost nothing.
        return None
    labels = sorted(profile.clusters, key=lambda label: label or "")
    places = (divmod(n * max(len(labels), tasks) // tasks, len(labels)) for n in range(tasks))
    return tuple(labels[place] and f"{copy} {labels[place]}" for copy, place in places)


def resized(profile: Profile, tasks: int) -> Profile:
    """A smaller suite thins every cluster alike, and a larger one adds clusters like these."""
    return msgspec.structs.replace(profile, tasks=tasks, clusters=_clusters_at(profile, tasks))


def _unchanged(profile: Profile, k: int, baseline_k: int | None, tasks: int | None) -> Draws:
    per_task = differences(
        profile.pass_rate, profile.luck, k, baseline_k=baseline_k, miss_rate=profile.miss_rate
    )
    size = tasks or profile.tasks
    return draw(per_task, size, _clusters_at(profile, size))


def _ships(draws: Draws, margin: float) -> float:
    return float((draws.low > -margin).mean())


def _margin(draws: Draws) -> float:
    needed: list[float] = sorted((-draws.low).tolist())
    return min(needed[ceil(POWER * len(needed)) - 1] + 1e-9, 1.0)


def ship_chance(
    profile: Profile,
    margin: float,
    k: int,
    *,
    baseline_k: int | None = None,
    tasks: int | None = None,
) -> float:
    """How often an unchanged agent ships, with both sides' misses counted against it."""
    return _ships(_unchanged(profile, k, baseline_k, tasks), margin)


def margin_for(
    profile: Profile, k: int, *, baseline_k: int | None = None, tasks: int | None = None
) -> float:
    """The least margin at which an unchanged agent ships 80% of the time, or 1 if there is none."""
    return _margin(_unchanged(profile, k, baseline_k, tasks))


def detectable(profile: Profile, k: int, *, tasks: int | None = None) -> float:
    """The loss whose interval lies below zero 80% of the time, or 1 if there is none."""
    # Blocking leaves missing trials out, so they thin the suite and do not count against it.
    scored = 1 - profile.miss_rate**k
    size = round((tasks or profile.tasks) * scored**2)
    if size < 2:
        return 1.0
    graded = max(round(k * (1 - profile.miss_rate) / scored), 1)
    clusters = _clusters_at(profile, size)

    def blocked(loss: float) -> bool:
        per_task = differences(profile.pass_rate, profile.luck, graded, effect=-loss)
        return bool((draw(per_task, size, clusters).high < 0).mean() >= POWER)

    low, high = 0.0, profile.pass_rate
    if not blocked(high):
        return 1.0
    while high - low > high / 100:
        middle = (low + high) / 2
        low, high = (low, middle) if blocked(middle) else (middle, high)
    return high


def _half_points(margin: float) -> float:
    return min((floor(margin * 200) + 1) / 200, 1.0)


def assumptions(profile: Profile) -> list[str]:
    total = profile.difficulty + profile.luck
    if profile.measured or not total:
        return []
    return [
        f"This assumes that {profile.difficulty / total:.0%} of the variance is task difficulty "
        "and the rest luck. A run with -k 2 or more measures it."
    ]


def _notes(profile: Profile, chosen: Option) -> list[str]:
    notes = assumptions(profile)
    if chosen.margin_without_misses < chosen.margin:
        notes.append(
            f"{percent(profile.miss_rate)} of trials are missing, and count against a candidate. "
            f"Without them the margin could be {chosen.margin_without_misses * 100:g} points: "
            "continue any that are unreplayable, and run or rescore the others again."
        )
    if chosen.margin > _WIDE:
        more = "Add independent tasks" if profile.clusters else "Add tasks"
        step = more if chosen.margin_without_misses > _WIDE else "Deal with the missing trials"
        notes.append(f"A margin over {_WIDE * 100:g} points lets real losses through. {step}.")
    return notes


def propose(profile: Profile) -> Proposal:
    """The margin at which an unchanged agent ships 80% of the time, at the k past which one more
    trial of every task saves less than half a point."""
    drawn = {k: _unchanged(profile, k, None, None) for k in KS}
    needed = {k: _margin(drawn[k]) for k in KS}
    whole = msgspec.structs.replace(profile, miss_rate=0.0)

    def option(k: int) -> Option:
        margin, trials = _half_points(needed[k]), profile.tasks * k
        return Option(
            margin=margin,
            k=k,
            ships=_ships(drawn[k], margin),
            trials=trials,
            cost_usd=None if profile.cost_usd is None else profile.cost_usd * trials,
            margin_without_misses=(
                _half_points(margin_for(whole, k)) if profile.miss_rate else margin
            ),
        )

    options = [option(k) for k in KS]
    chosen = min(options, key=lambda option: needed[option.k] + _WORTH_A_TRIAL * option.k)
    return Proposal(
        **msgspec.structs.asdict(chosen), options=options, notes=_notes(profile, chosen)
    )
