"""evalledger.toml: a project's defaults, found in the working folder or above it."""

import os
import re
import tomllib
from datetime import date
from difflib import get_close_matches
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from evalledger.analysis.policy import Policy
from evalledger.executors.choice import Executor
from evalledger.harness.scrubbing import ScrubSettings
from evalledger.ledger import baselines
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import OnMiss, ToolMode
from evalledger.ledger.past import AsOf as AsOf
from evalledger.ledger.steps import Declaration
from evalledger.ledger.store import Ledger
from evalledger.models.budget import Budget
from evalledger.models.prices import Price

FILE_NAME = "evalledger.toml"
_UNKNOWN_KEY = re.compile(r"unknown field `([^`]+)`")  # As msgspec words it.
Location = str | os.PathLike[str] | None
Openable = Location | Ledger  # One that is open already is taken as it is.


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class RunDefaults(_Table, frozen=True):
    suite: str | None = None
    agent: str | None = None
    graders: list[str] = []
    k: Annotated[int, msgspec.Meta(ge=1)] = 1
    seed: int = 0
    tools: ToolMode = "replay"
    on_miss: OnMiss = "stop"
    max_cost: float | None = None
    concurrency: Annotated[int, msgspec.Meta(ge=1)] = 8
    retries: int = 2
    sandbox: Literal["bwrap"] | None = None
    executor: Executor = "auto"


class BaselineNames(_Table, frozen=True):
    main: str = baselines.MAIN
    release: str = "release"


class Hosts(_Table, frozen=True):
    allow: list[str] = []
    model_hosts: list[str] = []


class DriftDefaults(_Table, frozen=True):
    graders: list[str] = []
    sample: Annotated[int, msgspec.Meta(ge=1)] = 200
    seed: int = 0
    since: date | None = None


class Settings(_Table, frozen=True):
    ledger: str = ".evalledger"
    remote: str | None = None
    run: RunDefaults = RunDefaults()
    gate: Policy | None = None
    drift: DriftDefaults = DriftDefaults()
    baselines: BaselineNames = BaselineNames()
    tools: dict[str, Declaration] = {}
    network: Hosts = Hosts()
    prices: dict[str, Price] = {}
    scrub: ScrubSettings = ScrubSettings()


def _line_of(text: str, problem: str) -> int | None:
    """The line of the key that msgspec complains about."""
    unknown = _UNKNOWN_KEY.search(problem)
    key = unknown or re.search(r"(\w+)(?:\[\w*\])?`$", problem)
    found = key and re.search(rf"^[ \t\[]*(?:\S+\.)?{re.escape(key[1])}\b", text, re.MULTILINE)
    return text.count("\n", 0, found.end()) + 1 if found else None


def _hint(problem: str) -> str:
    if problem.endswith("`$.gate.margin`"):
        return "A margin is a fraction: 0.02 is 2 points. "
    if not (unknown := _UNKNOWN_KEY.search(problem)):
        return ""
    tables = msgspec.json.schema(Settings)["$defs"].values()
    keys = {key for table in tables for key in table.get("properties", ())}
    if unknown[1] in keys:
        return "It belongs in another table. "
    return "".join(f"Did you mean `{key}`? " for key in get_close_matches(unknown[1], keys, 1))


def read_settings(path: Path) -> Settings:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.convert(tomllib.loads(text), Settings)
    except msgspec.ValidationError as error:
        problem = f"{error}. {_hint(str(error))}Correct it, or remove it to get the default."
        raise InputError.at(path, _line_of(text, str(error)), problem) from None
    except (OSError, ValueError) as error:
        raise InputError.at(path, None, f"{error}. Save it as valid TOML, in UTF-8.") from None


class Project:
    """Paths in the file are relative to the file."""

    def __init__(self) -> None:
        here = Path.cwd()
        self.root = next((p for p in (here, *here.parents) if (p / FILE_NAME).is_file()), None)
        self.settings = read_settings(self.root / FILE_NAME) if self.root else Settings()
        self.policy = self.settings.gate

    @property
    def home(self) -> Path:
        return self.root or Path.cwd()

    def path(self, name: str) -> str:
        return os.path.relpath(self.home / os.path.expanduser(name))

    def code(self, reference: str) -> str:
        return self.path(reference) if ".py:" in reference else reference

    def budget(self, max_cost: float | None) -> Budget | None:
        limit = or_default(max_cost, self.settings.run.max_cost)
        if limit is not None and not (isinstance(limit, int | float) and 0 < limit < inf):
            raise InputError(f"max_cost is {limit!r}. Give an amount of dollars above 0.")
        return Budget(limit) if limit else None

    def remote(self, given: Location) -> str:
        """Where the team's runs are kept. An empty name, given or returned, means nowhere."""
        if given is not None:
            return os.fspath(given)
        default = self.settings.remote or ""
        default = self.path(default) if default and "://" not in default else default
        return os.environ.get("EVALLEDGER_REMOTE", default)

    def open(self, location: Openable, *, create: bool = False, as_of: AsOf = None) -> Ledger:
        if isinstance(location, Ledger):
            return location
        default = self.settings.ledger
        chosen = location or os.environ.get("EVALLEDGER_URL")
        chosen = chosen or (default if "://" in default else self.path(default))
        return Ledger(os.fspath(chosen), create=create, as_of=as_of)


def open_ledger(location: Openable, *, create: bool = False, as_of: AsOf = None) -> Ledger:
    return Project().open(location, create=create, as_of=as_of)


def or_default(value: Any, default: Any) -> Any:
    return default if value is None else value
