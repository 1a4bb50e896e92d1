"""Agreement beyond chance between a grader and labels, and the bar for a pin."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

MIN_KAPPA, MIN_LABELS, MIN_OF_A_CLASS, MAX_UNJUDGED = 0.6, 50, 5, 0.1
_DRAWS = 4000


class Rated(NamedTuple):
    cluster: str
    label: str
    verdict: str


class Agreement(msgspec.Struct, frozen=True, kw_only=True):
    items: int
    agreement: float | None = None
    kappa: float | None = None  # None where both sides have one and the same class.
    ci: tuple[float, float] | None = None
    confusion: dict[str, dict[str, int]] = {}  # By label, then by verdict.


class Lean(msgspec.Struct, frozen=True):
    """One figure, from the grader's verdicts and from the labels. The gap is the bias."""

    grader: float
    labels: float


def _kappa(tables: Any) -> Any:
    shares = tables / tables.sum((-2, -1), keepdims=True)
    chance = (shares.sum(-1) * shares.sum(-2)).sum(-1)
    return (shares.trace(axis1=-2, axis2=-1) - chance) / (1 - chance)


def agreement(rated: Sequence[Rated]) -> Agreement:
    """Cohen's kappa. The interval is a Bayesian bootstrap over clusters, with two more spread over
    all cells, so that a few items in perfect agreement do not give a certain kappa of 1."""
    import numpy as np

    if not rated:
        return Agreement(items=0)
    classes = sorted({word for each in rated for word in each[1:]})
    size = len(classes)
    clusters: dict[str, list[int]] = defaultdict(lambda: [0] * size**2)
    for cluster, label, verdict in rated:
        clusters[cluster][classes.index(label) * size + classes.index(verdict)] += 1
    kinds, repeats = np.unique(list(clusters.values()), axis=0, return_counts=True)
    table = (repeats @ kinds).reshape(size, size)
    kappa = ci = None
    if size > 1:
        random = np.random.default_rng(0)
        drawn = random.gamma(repeats, size=(_DRAWS, len(repeats))) @ kinds
        drawn += random.gamma(2 / size**2, len(rated) / len(clusters), drawn.shape)
        low, high = np.quantile(_kappa(drawn.reshape(-1, size, size)), [0.025, 0.975])
        kappa = round(float(_kappa(table)), 12) + 0.0
        ci = min(float(low), kappa), max(float(high), kappa)
    rows = (dict(zip(classes, row, strict=True)) for row in table.tolist())
    return Agreement(
        items=len(rated),
        agreement=float(table.trace() / len(rated)),
        kappa=kappa,
        ci=ci,
        confusion=dict(zip(classes, rows, strict=True)),
    )


def majority(labels: Iterable[str]) -> str | None:
    votes = Counter(labels)
    return next((label for label, n in votes.items() if 2 * n > votes.total()), None)


def share(happened: Sequence[bool]) -> float | None:
    return sum(happened) / len(happened) if happened else None


def length_bias(rated: Sequence[Rated], lengths: Sequence[Sequence[int]]) -> Lean | None:
    """For trials: the pass rate of the longer half less that of the shorter. For pairs: how often
    the longer side wins."""
    import numpy as np

    known = [(each, sizes) for each, sizes in zip(rated, lengths, strict=True) if sizes]

    def lean(said: list[tuple[str, Sequence[int]]]) -> float | None:
        if len(said[0][1]) == 2:
            return share([(w == "a") == (a > b) for w, (a, b) in said if w != "tie" and a != b])
        sizes = np.array([size for _, (size,) in said])
        passed, middle = np.array([w == "pass" for w, _ in said]), np.median(sizes)
        longer = sizes > middle if (sizes > middle).any() else sizes == middle
        return None if longer.all() else float(passed[longer].mean() - passed[~longer].mean())

    if not known:
        return None
    grader, labels = (lean([(each[side], sizes) for each, sizes in known]) for side in (2, 1))
    return None if grader is None or labels is None else Lean(grader, labels)


def shortfalls(found: Agreement, unjudged: int, min_kappa: float, min_labels: int) -> list[str]:
    """Why this is not enough for a pin."""
    problems, labelled = [], found.items + unjudged
    if labelled < min_labels:
        problems.append(
            f"There are {labelled} fresh labels, and a pin needs {min_labels}. "
            "Add more with `evalledger label`."
        )
    if unjudged > MAX_UNJUDGED * labelled:
        problems.append(
            f"The grader gave no usable verdict on {unjudged} of {labelled}, which is over "
            f"{MAX_UNJUDGED:.0%}. See why with `evalledger calibrate`."
        )
    common = [row for row in found.confusion.values() if sum(row.values()) >= MIN_OF_A_CLASS]
    if found.items and len(common) < 2:
        problems.append(
            f"Nearly all the labels are alike, and a pin needs {MIN_OF_A_CLASS} each of two kinds. "
            "Label more, or add a run of a weaker or a stronger agent."
        )
    if found.kappa is not None and found.ci and found.ci[0] < min_kappa:
        step = (
            "More labels may settle it."
            if found.kappa > min_kappa
            else "Read the disagreements in `evalledger calibrate`, and fix the rubric."
        )
        problems.append(
            f"Kappa is {found.kappa:.2f} and may be as low as {found.ci[0]:.2f}; a pin needs its "
            f"whole interval at {min_kappa} or above. {step}"
        )
    return problems
