"""Who is writing, and from which commit."""

import getpass
import os
import subprocess
from contextlib import suppress

from evalledger.ledger.events import Origin
from evalledger.ledger.version import __version__

COMMIT = "EVALLEDGER_COMMIT"  # Names it, where the code has no repository around it.
_ACTORS = ("EVALLEDGER_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN")


def git(*arguments: str) -> str | None:
    """What git prints in the working folder. None if it fails, or there is no git."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            ["git", *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
        return os.fsdecode(done.stdout).strip()
    return None


def _actor() -> str | None:
    named = next(filter(None, map(os.environ.get, _ACTORS)), None) or git("config", "user.name")
    with suppress(OSError, KeyError):
        return named or getpass.getuser()
    return None


def origin_here() -> Origin:
    describe = ("describe", "--always", "--dirty", "--abbrev=64", "--exclude=*")
    commit, dirty, _ = (os.environ.get(COMMIT) or git(*describe) or "").partition("-dirty")
    program = f"evalledger {__version__}"
    return Origin(os.urandom(16).hex(), program, _actor(), commit or None, bool(dirty))
