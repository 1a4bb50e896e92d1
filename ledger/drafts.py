"""Files that appear whole and durable, or not at all."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO


def draft_beside(path: Path) -> Path:
    return path.with_name(f".{os.urandom(8).hex()}.partial")


@contextmanager
def opened_folder(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def replacing(drafts: Mapping[Path, Path]) -> Iterator[list[IO[bytes]]]:
    """Yields the open draft of each path. None takes its path's place, and its permissions, until
    all are on disk."""
    try:
        with ExitStack() as stack:
            files: list[IO[bytes]] = [stack.enter_context(d.open("xb")) for d in drafts.values()]
            for path in filter(Path.exists, drafts):
                shutil.copymode(path, drafts[path])
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
    for parent in {path.parent for path in drafts}:
        with opened_folder(parent) as folder:
            os.fsync(folder)
