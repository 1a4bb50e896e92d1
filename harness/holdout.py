"""The holdout: which tasks go into it, and the file that keeps them out of sight."""

import zlib
from base64 import b64decode, b64encode
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import MsgspecError
from msgspec.structs import replace

from evalledger.harness.similarity import related
from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.source import Source
from evalledger.ledger.tasks import HOLDOUT, Task, held_out, is_held_out, is_needed, pin, source_of
from evalledger.ledger.values import dumps, loads, value_hash

_NOTICE = "# A sealed holdout. Commit it, and do not decode it: use `evalledger suite unseal`."
_MOST_BYTES = 2**28  # Of one task.


def hash_of(task: Task) -> str:
    return pin(task, "").task_hash or ""


def opened(task: Task) -> Task:
    return replace(task, tags=[tag for tag in task.tags if tag.casefold() != HOLDOUT])


@dataclass
class Holdout:
    """Kept in a file beside the suite, one line a fact, so that two branches' changes merge."""

    tasks: list[Task] = field(default_factory=list)
    passed_over: set[str] = field(default_factory=set)  # The ids that a split has left open.
    unsealed: set[str] = field(default_factory=set)  # Task hashes.
    share: float | None = None  # That the last split aimed at.

    def as_bytes(self, canary: str) -> bytes:
        lines = [
            *([f"share {self.share}"] if self.share else []),
            *(f"sealed {b64encode(zlib.compress(dumps(task))).decode()}" for task in self.tasks),
            *(f"open {name}" for name in sorted(self.passed_over)),
            *(f"unsealed {task_hash}" for task_hash in sorted(self.unsealed)),
        ]
        return "\n".join([_NOTICE, f"# {canary}", *lines, ""]).encode()


def sealed_path(suite: Path) -> Path:
    return suite.with_name(f"{suite.name}.sealed")


def read_holdout(suite: Path) -> Holdout:
    path, found = sealed_path(suite), Holdout()
    for number, line in enumerate(Source(path).text.split("\n") if path.exists() else (), 1):
        kind, _, rest = line.partition(" ")
        try:
            if kind == "sealed":
                data = zlib.decompressobj().decompress(b64decode(rest, validate=True), _MOST_BYTES)
                found.tasks.append(held_out(loads(data, Task)))
            elif kind == "share":
                found.share = float(rest)
            elif kind not in ("", "#"):
                {"open": found.passed_over, "unsealed": found.unsealed}[kind].add(rest)
        except (KeyError, ValueError, zlib.error, MsgspecError):
            problem = "This line is damaged. Restore it from git; in a merge, keep both sides."
            raise InputError.at(path, number, problem) from None
    found.tasks = list({task.id: task for task in found.tasks}.values())
    return found


def stratum_of(task: Task) -> tuple[str, ...]:
    """Its source, then its tags."""
    return source_of(task), *sorted(opened(task).tags)


def _stratum(group: Iterable[Task]) -> tuple[str, ...]:
    counts = Counter(map(stratum_of, group))
    return min(counts, key=lambda stratum: (-counts[stratum], stratum))


def _followers(group: Sequence[Task]) -> list[Task]:
    """Its open tasks, if it has a sealed one. Those that the gate needs stay open, unless they
    are a sealed task under another id."""
    sealed = {hash_of(task) for task in group if is_held_out(task)}
    others = (task for task in group if sealed and not is_held_out(task))
    return [task for task in others if not is_needed(task) or hash_of(task) in sealed]


def drawn_in(tasks: Sequence[Task], sealed: Sequence[Task]) -> list[Task]:
    """The open tasks that share a cluster with a sealed one, or nearly repeat it."""
    groups = related([*sealed, *tasks]) if sealed else []
    return [task for group in groups for task in _followers(group)]


def split(tasks: Sequence[Task], holdout: Holdout, share: float, seed: int) -> list[Task]:
    """The open tasks to seal, so that each source and mix of tags has about its `share` sealed.

    Related tasks stay together. A task that an earlier split left open has been tuned on since, so
    it stays open, as does one that the gate's other tiers need."""
    strata = defaultdict(list)
    for group in related([*holdout.tasks, *tasks]):
        strata[_stratum(group)].append(group)
    chosen: list[Task] = []
    owed = 0.0  # What one stratum is too small to give, the next makes up.
    for stratum in sorted(strata, key=lambda stratum: value_hash([seed, stratum])):
        free = []
        for group in strata[stratum]:
            owed += share * len(group)
            if any(map(is_held_out, group)):
                chosen += _followers(group)
                owed -= len(group)
            elif not any(is_needed(t) or t.id in holdout.passed_over for t in group):
                free.append(group)
        for group in sorted(free, key=lambda g: value_hash([seed, min(t.id for t in g)])):
            if len(group) < 2 * round(owed, 9):
                chosen += group
                owed -= len(group)
        owed = max(-1.0, min(owed, 1.0))  # A larger debt would skew the next stratum.
    return chosen
