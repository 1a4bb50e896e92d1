"""A suite on disk: its file of open tasks, with the sealed and the retired ones beside it."""

from collections.abc import Collection, Sequence
from pathlib import Path

from evalledger.harness.holdout import Holdout, opened, read_holdout, sealed_path
from evalledger.harness.suite_edits import canary_of, edited, new_canary
from evalledger.harness.suites import read_suite
from evalledger.ledger.drafts import draft_beside, replacing
from evalledger.ledger.errors import InputError
from evalledger.ledger.tasks import Task, is_held_out

Changes = list[tuple[Path, bytes]]


def save(changes: Changes) -> None:
    """In order. Each file has all of its change, or stays as it was."""
    for path, data in changes:
        target = path.resolve()
        try:
            with replacing({target: draft_beside(target)}) as [file]:
                file.write(data)
        except OSError as error:
            raise InputError.at(path, None, f"Cannot be written: {error.strerror}.") from None


class SuiteFiles:
    """A task that is tagged holdout counts as sealed, though anyone can read it in the file."""

    def __init__(self, path: Path, *, may_be_new: bool = False) -> None:
        self.path, self.retired_path = path, path.with_name(f"{path.stem}.retired.jsonl")
        is_new = may_be_new and not (path.exists() and path.stat().st_size)
        self.listed = [] if is_new else read_suite(path)
        self.holdout: Holdout = read_holdout(path)
        sealed = {task.id: task for task in self.holdout.tasks}
        for task in self.listed:
            if task.id in sealed and opened(task) != opened(sealed[task.id]):
                problem = f"The holdout has another task with the id {task.id!r}."
                raise InputError.at(path, None, f"{problem} Give this one its own id.")
        # A task is in both files after a merge, or if `seal` was stopped between the two.
        self.open = [t for t in self.listed if not is_held_out(t) and t.id not in sealed]
        self.tagged = [t for t in self.listed if is_held_out(t) and t.id not in sealed]

    @property
    def sealed(self) -> list[Task]:
        return [*self.holdout.tasks, *self.tagged]

    def changes(
        self,
        add: Sequence[Task] = (),
        remove: Collection[str] = (),
        *,
        holdout: Holdout | None = None,
        retire: bool = False,
        returning: bool = False,
    ) -> Changes:
        """Checked, and in an order in which a task reaches its new place before it leaves the old
        one. `returning` tasks are those that the holdout gives back."""
        canary = canary_of(self.path) or canary_of(sealed_path(self.path)) or new_canary()
        if not add and all(task.id in remove for task in self.listed):
            raise InputError.at(self.path, None, "That would leave no task. Add others first.")
        files = [(self.path, edited(self.path, add, remove, canary, returning=returning))]
        if retire:
            gone = [task for task in self.listed if task.id in remove]
            files.insert(0, (self.retired_path, edited(self.retired_path, gone, remove, canary)))
        if holdout is not None:
            is_growing = len(holdout.tasks) >= len(self.holdout.tasks)
            files.insert(0 if is_growing else 1, (sealed_path(self.path), holdout.as_bytes(canary)))
        return files
