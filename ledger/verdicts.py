"""Finding stored graders, and reading their verdicts."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.batches import Batch
from evalledger.ledger.corrections import overrule, recombine, standing_corrections
from evalledger.ledger.database import chunks
from evalledger.ledger.definitions import Definition, Member
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import GraderDefined, ScoringBegan
from evalledger.ledger.runs import Run, cause_of, suite_of, trials_of
from evalledger.ledger.scores import (
    MISSING,
    Corrected,
    GraderRef,
    Scores,
    TrialRow,
    VerdictRow,
    is_alias,
    screen_name,
)
from evalledger.ledger.sealing import Seals
from evalledger.ledger.snapshots import snapshots_of
from evalledger.ledger.steps import Transcript
from evalledger.ledger.store import Ledger, per_run


def _scorings(ledger: Ledger, *run_ids: str) -> Sequence[Any]:
    """Oldest first."""
    c = tables.scorings.c
    query = sa.select(c.grader, c.grader_version, c.headline)
    read = partial(ledger.rows, query.where(c.run.in_(run_ids)).order_by(c.at, c.id))
    return ledger.remembered(run_ids[0], "scorings", read) if len(run_ids) == 1 else read()


def graders_of(ledger: Ledger, *runs: Run, headline: bool = False) -> list[GraderRef]:
    """The graders that have scored any of these runs, oldest use first, with repeats."""
    rows = _scorings(ledger, *(run.id for run in runs))
    return [GraderRef(r.grader, r.grader_version) for r in rows if r.headline or not headline]


def own_grader(ledger: Ledger, run: Run) -> GraderRef | None:
    """The first headline grader of a run. No later rescoring changes it."""
    return next(iter(graders_of(ledger, run, headline=True)), None)


def find_grader(ledger: Ledger, reference: str, *runs: Run) -> GraderRef:
    """`NAME@VERSION`, or `NAME` for the version most recently used on any of these runs."""
    name, _, version = reference.partition("@")
    used = graders_of(ledger, *runs)
    matches = [ref for ref in used if ref.name == name and ref.version.startswith(version)]
    if version and len(set(matches)) > 1:
        raise InputError(f"{reference} matches several versions. Give more of the version.")
    if matches:
        return matches[-1]
    if any(ref.name == screen_name(name) for ref in used):
        raise InputError(
            f"No grader {reference!r} has scored every trial; only its screen has. Name the panel "
            f"by its code, as --grader FILE.py:{name}."
        )
    raise InputError(
        f"No grader {reference!r} has scored {' or '.join(dict.fromkeys(r.name for r in runs))}. "
        f"Stored graders: {', '.join(map(str, dict.fromkeys(used))) or 'none'}. To apply another, "
        "use `evalledger rescore RUN --grader FILE.py:NAME`."
    )


def has_scored(ledger: Ledger, grader: GraderRef, run: Run) -> bool:
    return any(ref.version == grader.version for ref in graders_of(ledger, run))


def definitions(ledger: Ledger, where: sa.ColumnElement[bool]) -> Iterator[Definition]:
    """Stored grader definitions, oldest first."""
    c = tables.graders.c
    for row in ledger.rows(sa.select(c.definition).where(where).order_by(c.at, c.id)):
        yield ledger.load(row.definition, Definition)


def definition_of(ledger: Ledger, version: str) -> Definition:
    if version not in (known := ledger.definitions):
        known[version] = next(definitions(ledger, tables.graders.c.grader_version == version))
    return known[version]


def members_of(ledger: Ledger, grader: GraderRef) -> list[Member]:
    """A grader that is no combination is its own one member."""
    return definition_of(ledger, grader.version).members or [Member(grader.name, grader.version)]


def define(
    ledger: Ledger, batch: Batch, definition: Definition, code_hash: str | None = None
) -> None:
    """Store a grader version, unless the ledger has it with all the files that it looks for."""
    version = definition.hash
    stored = list(definitions(ledger, tables.graders.c.grader_version == version))
    files = {name for earlier in stored for name in earlier.files}
    is_news = definition.asked_a_judge and not any(each.asked_a_judge for each in stored)
    if not stored or is_news or not files.issuperset(definition.files):
        blob = batch.put(definition)
        batch.add(GraderDefined(grader_version=version, definition=blob, code_hash=code_hash))


def begin_scoring(
    ledger: Ledger, batch: Batch, run: Run, grader: GraderRef, headline: bool
) -> None:
    """Make this the run's latest version of its name, and its latest headline, unless it is."""
    earlier = _scorings(ledger, run.id)
    latest = [[row for row in earlier if row.grader == grader.name][-1:]]
    if headline:
        latest.append([row for row in earlier if row.headline][-1:])
    if not all(rows and rows[0][:2] == (grader.name, grader.version) for rows in latest):
        batch.add(
            ScoringBegan(
                run=run.id, grader=grader.name, grader_version=grader.version, headline=headline
            )
        )


def verdicts_of(ledger: Ledger, run_id: str, version: str) -> dict[str, VerdictRow]:
    """The grader's own, by trial id. The first real verdict stands. Until there is one, the latest
    failure to grade does."""
    c = tables.verdicts.c
    query = sa.select(c.trial, c.status, c.score, c.reason).order_by(c.at, c.id)
    query = query.where(c.run == run_id, c.grader_version == version)
    settled: dict[str, VerdictRow] = {}
    for trial, status, score, reason in ledger.rows(query):
        if trial not in settled or settled[trial].status == "ungraded":
            settled[trial] = VerdictRow(status, score, reason)
    return settled


def _required(ledger: Ledger, version: str) -> list[GraderRef]:
    members = definition_of(ledger, version).members
    return [GraderRef(m.name, m.version) for m in members if m.role == "required"]


@per_run
def standing_verdicts(ledger: Ledger, run_id: str, grader: GraderRef) -> dict[str, VerdictRow]:
    """With corrections applied. One of a whole combination outranks those of its members."""
    verdicts = verdicts_of(ledger, run_id, grader.version)
    if standing := standing_corrections(ledger, run_id):
        members = _required(ledger, grader.version)
        recombine(verdicts, {m.name: standing_verdicts(ledger, run_id, m) for m in members})
        overrule(verdicts, grader, standing)
    return verdicts


def cached_verdicts(ledger: Ledger, subjects: Iterable[str]) -> dict[str, VerdictRow]:
    """The first real verdict, from any run, by the hash of the grader version and all that it saw.
    Each run that met a subject again holds a copy, and the database folds those."""
    c = tables.verdicts.c
    said = c.subject, c.status, c.score, c.reason
    query = sa.select(*said).where(c.subject.in_(sa.bindparam("asked")), c.status != "ungraded")
    query = query.group_by(*said).order_by(sa.func.min(c.at).desc(), sa.func.min(c.id).desc())
    return {
        subject: VerdictRow(*verdict)
        for chunk in chunks(subjects)
        for subject, *verdict in ledger.rows(query.params(asked=chunk))
    }


def _reads_tags(ledger: Ledger, version: str) -> bool:
    definition = definition_of(ledger, version)
    in_own_code = any(".tags" in str(part.text) for part in definition.parts.values())
    return in_own_code or any(_reads_tags(ledger, member.version) for member in definition.members)


@per_run
def scores_of(ledger: Ledger, run: Run, grader: GraderRef | None) -> Scores:
    """Sealed tasks are under aliases."""
    scores = Scores(
        run_id=run.id,
        name=run.name,
        config_hash=run.config_hash,
        suite_version=run.started.suite_version,
        tool_mode=run.started.tool_mode,
        recordings=run.started.recordings,
        snapshots=snapshots_of(ledger, run.id),
        planned=run.started.planned,
        finished=run.finished,
        grader=grader,
        reads_tags=grader is not None and _reads_tags(ledger, grader.version),
        verdicts=standing_verdicts(ledger, run.id, grader) if grader else {},
        tasks=suite_of(ledger, run),
        trials=trials_of(ledger, run),
    )
    return Seals(ledger).masked(scores)


def under(ledger: Ledger, scores: Scores, grader: GraderRef) -> Scores:
    """The same trials as `scores`, under another grader."""
    verdicts = standing_verdicts(ledger, scores.run_id, grader)
    return msgspec.structs.replace(scores, grader=grader, verdicts=verdicts)


def _reason_line(name: str, verdict: VerdictRow, text: str | None) -> str | None:
    if isinstance(verdict, Corrected):
        text = f"(corrected) {text}"
    standing = "ungraded" if verdict.score is None else "failed"
    return name + (text or standing) if name else text


class Reasons:
    """Why trials did not pass. For a combination: the reasons of the members that they failed."""

    def __init__(self, ledger: Ledger, run_id: str, version: str) -> None:
        used = [row.grader for row in _scorings(ledger, run_id) if row.grader_version == version]
        self._ledger = ledger
        self._own = standing_verdicts(ledger, run_id, GraderRef("".join(used[-1:]), version))
        self._members = {
            f"{m.name}: ": standing_verdicts(ledger, run_id, m) for m in _required(ledger, version)
        }

    def _failures(self, trial: str) -> Iterator[tuple[str, VerdictRow]]:
        own = self._own.get(trial)
        by_members = self._members and not (isinstance(own, Corrected) and own.reason)
        for name, verdicts in (self._members if by_members else {"": self._own}).items():
            verdict = verdicts.get(trial)
            if verdict and verdict.status != "not_applicable" and verdict.score != 1:
                yield name, verdict

    def of_each(self, trials: Iterable[str]) -> Iterator[str | None]:
        for chunk in chunks(list(self._failures(trial)) for trial in trials):
            texts = self._ledger.texts(v.reason for failures in chunk for _, v in failures)
            for failures in chunk:
                lines = (_reason_line(name, v, texts.get(v.reason)) for name, v in failures)
                yield "\n".join(filter(None, lines)) or None

    def of(self, trial: str) -> str | None:
        return next(self.of_each([trial]))


def missing_examples(ledger: Ledger, scores: Scores) -> dict[str, str]:
    """For crashes, and for each way of having no score, the cause for the first such task."""
    first: dict[str, TrialRow] = {}
    for trial in scores.trials:
        kind = "crash" if trial.failed else scores.standing(trial)
        if kind in (*MISSING, "crash") and not is_alias(trial.task_id):
            first[kind] = min(trial, first.get(kind, trial), key=lambda t: (t.task_id, t.index))
    examples = {}
    for kind, trial in sorted(first.items()):
        if kind == "crash" and trial.transcript:
            cause = ledger.load(trial.transcript, Transcript).failure
        elif kind == "ungraded" and scores.grader:
            cause = Reasons(ledger, scores.run_id, scores.grader.version).of(trial.id)
        else:
            cause = cause_of(ledger, trial.id)
        if cause:
            examples[kind] = f"task {trial.task_id}: {cause}"
    return examples
