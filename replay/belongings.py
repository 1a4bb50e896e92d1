"""What a trial owns, its state and its working folder, as part of a recording."""

import pickle
import shutil
from collections.abc import Iterator
from copy import deepcopy
from io import BytesIO
from threading import Lock
from typing import Any, NamedTuple, NoReturn

from msgspec import Raw

from evalledger.ledger.hashing import digest
from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.values import canonical, canonical_json, decode, dumps, encode
from evalledger.replay.folder import Folder, Listing, needs_folder
from evalledger.replay.moves import HeldOtherwise, make_moves, moves_in
from evalledger.replay.outlines import Outline, Route, at, has_identity, name_of, parts_of, put
from evalledger.replay.patches import Patch, apply_patch, make_patch, patched


class Snapshot(NamedTuple):
    state: bytes
    files: Listing


EMPTY = Snapshot(b"{}", {})


def _shared(value: Any, route: Route, held: Outline) -> Iterator[list[Route]]:
    if value in held:
        yield [route, held.routes(value)[0]]
        return
    for key, part in parts_of(value).items():
        if type(part) is not str:
            yield from _shared(part, [*route, name_of(key)], held)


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

    def outline(self, arguments: dict[str, Any]) -> Outline:
        return Outline({"state": self.state, "arguments": arguments})

    def stored(self, packed: Any) -> Any:
        return decode(self.folder.hide(encode(packed)) if self.folder else encode(packed))

    def apply(self, patch: Patch, arguments: dict[str, Any], stand_ins: dict[int, Any]) -> None:
        """Raises HeldOtherwise, also where that has spoilt the state."""
        if files := [change for change in patch if change[0][0] == "files"]:
            self.open_folder().apply(files)
        own = [change for change in patch if change[0][0] == "state"]
        given = [change for change in patch if change[0][0] == "arguments"]
        before = self._encoded() if own else b"{}"
        if moves := moves_in(patch):
            names = moves.arguments
            involved = {name: value for name, value in arguments.items() if name in names}
            make_moves(moves, {"state": self.state, "arguments": involved}, stand_ins)
            given = [change for change in given if change[0][1] not in involved]
        apply_patch({"state": self.state, "arguments": arguments}, given if moves else own + given)
        if own:
            wanted, made = patched({"state": decode(before)}, own)["state"], decode(self._encoded())
            is_right = wanted == made or canonical(wanted) == canonical(made)
            if not is_right and self.outline({}).holds_one_twice():
                raise HeldOtherwise

    def shared_with(self, result: Any, arguments: dict[str, Any]) -> list[list[Route]]:
        """[route in the result, route in the state or the arguments] of each object that is in
        both: whoever changes it through one changes the other."""
        if not (has_identity(result) or parts_of(result)):
            return []
        shared = list(_shared(result, [], self.outline(arguments)))
        return shared and self.stored(shared)

    def share(self, result: Any, arguments: dict[str, Any], shared: list[list[Route]]) -> Any:
        root = {"state": self.state, "arguments": arguments}
        try:
            for in_result, route in decode(self.reveal(encode(shared))):
                result = put(result, in_result, at(root, route))
        except (LookupError, TypeError):
            raise HeldOtherwise from None
        return result


def changes_to(part: str, before: bytes, after: bytes) -> Patch:
    return [] if before == after else make_patch({part: decode(before)}, {part: decode(after)})
