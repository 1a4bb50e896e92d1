"""`suite check`."""

from collections import Counter

import msgspec

from evalledger.analysis.wording import count, some
from evalledger.api.settings import Location, Project
from evalledger.api.suite_adding import SuitePath, suite_path
from evalledger.harness.holdout import drawn_in
from evalledger.harness.similarity import redundant
from evalledger.harness.suite_edits import canary_of
from evalledger.harness.suite_files import SuiteFiles, save
from evalledger.harness.suites import SOURCES
from evalledger.ledger.database import chunks
from evalledger.ledger.secrets import secrets_in
from evalledger.ledger.tasks import pin, source_of, suite_version


class SuiteCheck(msgspec.Struct, frozen=True, kw_only=True):
    ok: bool
    suite: str
    suite_version: str
    tasks: int
    sealed: int
    sources: dict[str, int]
    canary: str | None
    problems: list[str]
    notes: list[str]


def _problems(files: SuiteFiles, canary: str | None) -> list[str]:
    problems = [] if canary else ["It has no canary. Add one with `evalledger suite check --fix`."]
    suspects = (task for part in chunks(files.open, 20) if secrets_in(part) for task in part)
    if leaky := [task.id for task in suspects if secrets_in(task)]:
        problems.append(f"A credential is in {some(leaky)}. Take it out, and replace the key.")
    if len(files.open) + len(files.tagged) < len(files.listed):
        problems.append("Some sealed tasks are in the file too. Run `evalledger suite seal`.")
    if near := drawn_in(files.open, files.sealed):
        problems.append(
            f"Open tasks that give a sealed one away, by cluster or wording: {len(near)}. Seal "
            "them too with `evalledger suite seal --share 0`."
        )
    return problems


def _notes(files: SuiteFiles, sources: Counter[str]) -> list[str]:
    notes = []
    if other := sorted(sources.keys() - set(SOURCES)):
        notes.append(f"Sources other than {', '.join(SOURCES)}: {some(other)}.")
    if repeats := [files.open[place].id for place in redundant(files.open)]:
        found = f"{count(len(repeats), 'near-duplicate')}: {some(repeats)}"
        notes.append(f"{found}. See `evalledger suite merge`.")
    if files.tagged:
        notes.append(
            f"Anyone can read the {count(len(files.tagged), 'task')} tagged holdout. Move them out "
            "of the file with `evalledger suite seal --share 0`."
        )
    return notes


def suite_check(
    suite: SuitePath = None, *, fix: bool = False, ledger: Location = None
) -> SuiteCheck:
    """Read a suite, and look for what would spoil its scores. With `fix`, give it a canary."""
    files = SuiteFiles(suite_path(Project(), suite))
    if fix:
        save(files.changes())
    canary, sources = canary_of(files.path), Counter(map(source_of, files.open))
    problems = _problems(files, canary)
    return SuiteCheck(
        ok=not problems,
        suite=str(files.path),
        suite_version=suite_version([pin(task, "") for task in files.open]),
        tasks=len(files.open),
        sealed=len(files.sealed),
        sources=dict(sources),
        canary=canary,
        problems=problems,
        notes=_notes(files, sources),
    )
