"""What a trial owns, its state and its working folder, as part of a recording."""

import shutil
from collections.abc import Iterator
from copy import deepcopy
from functools import reduce
from operator import getitem
from threading import Lock
from typing import Any, NamedTuple

from evalledger.ledger.hashing import digest
from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.values import canonical, decode, dumps
from evalledger.replay.folder import Folder, Listing, needs_folder
from evalledger.replay.patches import Patch, apply_patch, make_patch

Route = list[str | int]


class Snapshot(NamedTuple):
    state: bytes
    files: Listing


EMPTY = Snapshot(b"{}", {})


def _containers(value: Any, route: Route) -> Iterator[tuple[Any, Route]]:
    """Outermost first."""
    items: Any = ()
    if isinstance(value, dict):
        items = ((key, item) for key, item in list(value.items()) if type(key) is str)
    elif isinstance(value, list):
        items = enumerate(value)
    if isinstance(value, dict | list | set):
        yield value, route
    for key, item in items:
        if isinstance(item, dict | list | set):
            yield from _containers(item, [*route, key])


class Belongings:
    def __init__(self, state: dict[str, Any], secrets: TrialSecrets) -> None:
        self.state = state
        self.folder: Folder | None = None
        self._secrets = secrets
        self._lock = Lock()
        self._hashed: tuple[Snapshot, str | None] = (EMPTY, None)

    def open_folder(self) -> Folder:
        with self._lock:
            self.folder = self.folder or Folder()
            return self.folder

    def copy(self) -> "Belongings":
        copy = Belongings(deepcopy(self.state), self._secrets)
        if self.folder:
            shutil.copytree(self.folder.path, copy.open_folder().path, True, dirs_exist_ok=True)
        return copy

    def dumps(self, value: Any) -> bytes:
        return self.folder.hide(dumps(value)) if self.folder else dumps(value)

    def reveal(self, data: bytes) -> bytes:
        """Recorded data as this trial would have been given it."""
        data = self._secrets.reveal(data)
        return self.open_folder().reveal(data) if needs_folder(data) else data

    def snapshot(self) -> Snapshot:
        while self.state or self.folder:
            try:
                return Snapshot(
                    self.dumps(self.state), self.folder.listing() if self.folder else {}
                )
            except RuntimeError as error:  # A parallel tool changed it while it was being read.
                if "changed size" not in str(error) and "keys changed" not in str(error):
                    raise
        return EMPTY

    def hash(self, snapshot: Snapshot, *, afresh: bool = False) -> str | None:
        """None for a trial that owns nothing."""
        if snapshot is EMPTY:
            return None
        if afresh or snapshot != self._hashed[0]:
            state = decode(self._secrets.scrub(snapshot.state))
            self._hashed = (
                snapshot,
                None if snapshot == EMPTY else digest(canonical([state, snapshot.files])),
            )
        return self._hashed[1]

    def changes(self, before: Snapshot, after: Snapshot) -> Patch:
        if before is after:
            return []
        files = self.folder.changes(before.files, after.files) if self.folder else []
        return changes_to("state", before.state, after.state) + files

    def apply(self, patch: Patch, arguments: dict[str, Any]) -> None:
        if files := [change for change in patch if change[0][0] == "files"]:
            self.open_folder().apply(files)
        values = [change for change in patch if change[0][0] != "files"]
        apply_patch({"state": self.state, "arguments": arguments}, values)

    def shared_with(self, result: Any) -> list[list[Route]]:
        """[route in the result, route in the state] of each object that is in both: whoever
        changes it through one changes the other."""
        if not self.state or not isinstance(result, dict | list | set):
            return []
        in_state = {id(value): route for value, route in _containers(self.state, [])}
        shared: list[list[Route]] = []
        for value, route in _containers(result, []):
            inside_last = shared and route[: len(shared[-1][0])] == shared[-1][0]
            if id(value) in in_state and not inside_last:
                shared.append([route, in_state[id(value)]])
        return shared

    def share(self, result: Any, shared: list[list[Route]]) -> Any:
        for in_result, in_state in shared:
            value = reduce(getitem, in_state, self.state)  # type: ignore[arg-type]
            if not in_result:
                return value
            reduce(getitem, in_result[:-1], result)[in_result[-1]] = value
        return result


def changes_to(part: str, before: bytes, after: bytes) -> Patch:
    return [] if before == after else make_patch({part: decode(before)}, {part: decode(after)})
