"""Project modules that the caller imported itself, and whose files have been edited since."""

import os
import struct
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

from evalledger.identity.places import owner_of_file

_PYC_HEADER = struct.Struct("<4x3I")  # Flags, then the source's time and size, as in PEP 552.
_first_seen: dict[str, tuple[ModuleSpec, bytes]] = {}  # A reload makes a new spec.


def _is_the_projects(name: str, spec: ModuleSpec) -> bool:
    if name == "__main__" or type(spec.loader) is not SourceFileLoader:
        return False
    return owner_of_file(os.path.dirname(str(spec.origin))) == "project"


def _is_unlike_its_bytecode(spec: ModuleSpec) -> bool:
    with suppress(OSError, struct.error), open(str(spec.cached), "rb") as cached:
        flags, *written = _PYC_HEADER.unpack(cached.read(_PYC_HEADER.size))
        status = os.stat(str(spec.origin))
        return not flags and written != [int(status.st_mtime) % 2**32, status.st_size % 2**32]
    return False


def _was_edited(name: str, spec: ModuleSpec) -> bool:
    with suppress(OSError), open(str(spec.origin), "rb") as source:
        text = source.read()
        if name in _first_seen and _first_seen[name][0] is spec:
            return _first_seen[name][1] != text
        _first_seen[name] = spec, text
        return _is_unlike_its_bytecode(spec)
    return False


def forget_if_edited() -> None:
    """All of them, since any may hold a value from the edited one. The caller keeps its own."""
    specs = {name: m.__spec__ for name, m in sys.modules.copy().items() if type(m) is ModuleType}
    own = {name: spec for name, spec in specs.items() if spec and _is_the_projects(name, spec)}
    if [name for name, spec in own.items() if _was_edited(name, spec)]:
        for name in own:
            del sys.modules[name]
