"""What a trial owns, its state and its working folder, as part of a recording."""

import pickle
import shutil
from collections.abc import Container
from copy import deepcopy
from functools import reduce
from io import BytesIO
from operator import getitem
from threading import Lock
from typing import Any, NamedTuple, NoReturn

from msgspec import Raw

from evalledger.ledger.hashing import digest
from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.values import canonical, canonical_json, class_name, decode, dumps, encode
from evalledger.replay.folder import Folder, Listing, needs_folder
from evalledger.replay.patches import Patch, applied, make_patch, patched
from evalledger.replay.references import Links, address
from evalledger.replay.revive import CannotRevive

Route = list[str | int]
Routes = list[tuple[int, Route]]  # Each after the address of what it leads to.
_CONTAINERS = (dict, list, set)
_LEAVES = frozenset({str, int, float})  # Quicker to rule out.


class Snapshot(NamedTuple):
    state: bytes
    files: Listing


EMPTY = Snapshot(b"{}", {})


def _find(value: Any, route: Route, wanted: Container[int] | None, found: Routes) -> Routes:
    """Note the route to each container whose address is `wanted`, or with None to every container.
    Outermost come first."""
    if wanted is None or address(value) in wanted:
        found.append((address(value), route.copy()))
    if not isinstance(value, set):
        is_dict = isinstance(value, dict)
        for key, item in list(value.items()) if is_dict else enumerate(value):
            if type(item) in _LEAVES or not isinstance(item, _CONTAINERS):
                continue
            if type(key) is str or not is_dict:
                route.append(key)
                _find(item, route, wanted, found)
                route.pop()
    return found


class _BuiltInsOnly(pickle.Pickler):
    def reducer_override(self, value: Any) -> NoReturn:
        raise ValueError


def _image(value: Any) -> bytes | None:
    """Bytes that differ for any two values of built-in types. None for other types, and for a
    value that contains itself."""
    pickler = _BuiltInsOnly(image := BytesIO())
    pickler.fast = True  # It keeps no note of each object.
    try:
        pickler.dump(value)
    except (ValueError, RecursionError):
        return None
    return image.getvalue()


class Belongings:
    def __init__(self, state: dict[str, Any], secrets: TrialSecrets) -> None:
        self.state = state
        self.folder: Folder | None = None
        self._secrets = secrets
        self._lock = Lock()
        self._hashed: tuple[Snapshot, str | None] = (EMPTY, None)
        self._seen = b"", b""  # The image and JSON of a past state.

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

    def _encoded(self) -> bytes:
        """Most calls leave the state as it was, and its image shows that many times faster."""
        if (image := _image(self.state)) is None:
            return dumps(self.state)
        last, data = self._seen
        if image != last:  # Read from the image, which no parallel call can change meanwhile.
            self._seen = image, (data := dumps(pickle.loads(image)))
        return data

    def snapshot(self) -> Snapshot:
        while self.state or self.folder:
            try:
                if self.folder:
                    return Snapshot(self.folder.hide(self._encoded()), self.folder.listing())
                return Snapshot(self._encoded(), {})
            except RuntimeError as error:  # A parallel tool changed it while it was being read.
                if "changed size" not in str(error) and "keys changed" not in str(error):
                    raise
        return EMPTY

    def hash(self, snapshot: Snapshot, *, afresh: bool = False) -> str | None:
        """None for a trial that owns nothing."""
        if snapshot is EMPTY:
            return None
        if afresh or snapshot != self._hashed[0]:
            whole = encode([Raw(self._secrets.scrub(snapshot.state)), snapshot.files])
            self._hashed = snapshot, None if snapshot == EMPTY else digest(canonical_json(whole))
        return self._hashed[1]

    def changes(self, before: Snapshot, after: Snapshot) -> Patch:
        files = self.folder.changes(before.files, after.files) if self.folder else []
        return changes_to("state", before.state, after.state) + files

    def apply(self, patch: Patch, arguments: dict[str, Any]) -> bool:
        """False if it spoilt the state. That takes an object that is held twice, of which the
        recording knew nothing."""
        if files := [change for change in patch if change[0][0] == "files"]:
            self.open_folder().apply(files)
        live: dict[str, Any] = {"state": self.state, "arguments": dict(arguments), "gone": []}
        own = [change for change in patch if change[0][0] == "state"]
        before, links = self._encoded() if own else b"{}", Links(live, patch)
        applied(live, [change for change in patch if change[0][0] in live])
        links.restore()
        for name, value in arguments.items():
            if live["arguments"][name] is not value:  # The caller's own object cannot be changed.
                raise CannotRevive(class_name(type(value)))
        if not own:
            return True
        wanted, made = patched({"state": decode(before)}, own)["state"], decode(self._encoded())
        if wanted == made or canonical(wanted) == canonical(made):
            return True
        found = _find(self.state, [], None, [])
        return len(dict(found)) == len(found)

    def shared_with(self, result: Any) -> list[list[Route]]:
        """[route in the result, route in the state] of each object that is in both: whoever
        changes it through one changes the other."""
        if not isinstance(result, _CONTAINERS):
            return []
        in_result = _find(result, [], None, [])
        in_state = dict(_find(self.state, [], dict(in_result), []))
        shared: list[list[Route]] = []
        for found, route in in_result:
            inside_last = shared and route[: len(shared[-1][0])] == shared[-1][0]
            if found in in_state and not inside_last:
                shared.append([route, in_state[found]])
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
