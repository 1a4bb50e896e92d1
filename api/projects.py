"""`init`."""

import json
import os
import random
import re
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import msgspec

from evalledger.analysis.power import Proposal, propose, stated_profile
from evalledger.api.settings import FILE_NAME, Location, or_default, read_settings
from evalledger.harness.holdout import Holdout, sealed_path
from evalledger.harness.suite_edits import new_canary
from evalledger.harness.suite_files import SuiteFiles
from evalledger.harness.tiers import is_smoke
from evalledger.ledger.buckets import Bucket
from evalledger.ledger.errors import InputError
from evalledger.ledger.locations import MEANT_FOR_A_SERVER, place_of
from evalledger.ledger.tasks import Task, held_out
from evalledger.ledger.version import __version__

TASKS, HOLDOUT, SMOKE = 150, 20, 12
WORKFLOW, REQUIREMENTS = ".github/workflows/evals.yml", "requirements.txt"
_HERE, _SUITE = Path(__file__).parent, Path("suite.jsonl")
_MESSAGES = ("It arrived broken.", "This is the wrong size.", "I was sent two.", "I want it back.")
# The starter's agent slips on one refund in twenty, whatever the task.
_STARTER_PASS_RATE, _STARTER_DIFFICULTY_SHARE = 0.97, 0.03
_SET_UP = """uses: actions/checkout@v5
        with:
          fetch-depth: 0 # A baseline is run again from its own commit, on tasks that changed.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt # Your agent's packages, evalledger among them."""


class NewProject(msgspec.Struct, frozen=True):
    folder: str
    files: list[str]
    proposal: Proposal | None  # The margin and k that were written.
    to_do: list[str] = []  # What the workflow needs, and the project lacks.


def _task(number: int) -> dict[str, object]:
    chance = random.Random(number)
    order_id, amount = f"A{1000 + number}", 5 + int(chance.random() * 300)
    age_days = int(chance.random() * 75)
    ending = "delivered" if age_days > 60 else "refunded" if amount <= 200 else "escalated"
    return {
        "id": f"order-{number}",
        "input": {"order_id": order_id, "message": _MESSAGES[number % len(_MESSAGES)]},
        "state": {
            "orders": {order_id: {"amount": amount, "age_days": age_days, "status": "delivered"}}
        },
        "expected": {"state": {"orders": {order_id: {"status": ending}}}},
    }


def _suite() -> dict[str, str]:
    tasks, canary = [_task(number) for number in range(1, TASKS + HOLDOUT + 1)], new_canary()
    steady = [task for task in tasks[:TASKS] if "refunded" not in str(task["expected"])]
    for task in steady[:SMOKE]:
        task["tags"] = ["smoke"]
    sealed = [held_out(msgspec.convert(task, Task)) for task in tasks[TASKS:]]
    holdout = Holdout(sealed, {str(task["id"]) for task in tasks[:TASKS]})
    return {
        _SUITE.name: "".join(json.dumps(t | {"canary": canary}) + "\n" for t in tasks[:TASKS]),
        sealed_path(_SUITE).name: holdout.as_bytes(canary).decode(),
    }


def _starter(proposal: Proposal, **places: str | None) -> dict[str, str]:
    paths = filter(Path.is_file, sorted((_HERE / "starter").iterdir()))
    files = {path.name: path.read_text("utf-8") for path in paths} | _suite()
    settings = files[FILE_NAME].format(k=proposal.k, margin=proposal.margin)
    lines = [f"{key} = {json.dumps(to, ensure_ascii=False)}\n" for key, to in places.items() if to]
    return files | {FILE_NAME: "".join(lines) + "\n" * bool(lines) + settings}


def _to_store(given: Location, folder: str | os.PathLike[str]) -> str | None:
    """A path from the project's folder, or a URL less its password."""
    if not (place := given and os.fspath(given)):
        return None
    if "://" not in place and not MEANT_FOR_A_SERVER.match(place):
        return os.path.relpath(place, folder)
    if place.startswith("s3://"):
        return str(Bucket(place))
    return place if place.startswith(("sqlite", "file")) else str(place_of(place))


def _for_a(kind: str, text: str) -> str:
    """Lines between `#if KIND` and `#end` are for a workflow of that kind alone."""
    part = re.compile(r"^#if (\w+)\n(.*?)^#end\n", re.MULTILINE | re.DOTALL)
    return part.sub(lambda found: found[2] * (found[1] == kind), text)


def _workflow(project: Path, bucket: str | None) -> dict[str, str]:
    """It goes at the top of the repository, wherever in it the project is."""
    top = next((p for p in (project, *project.parents) if (p / ".git").exists()), project)
    within = project.relative_to(top).as_posix()
    if not all(letter.isalnum() or letter in "._-/ " for letter in within):
        raise InputError(f"A workflow cannot name the folder {within!r}. Give it a plainer name.")
    if bucket and not re.fullmatch(r"s3://[\w./ =+-]+", bucket):
        raise InputError(
            "A workflow's remote is a bucket with a plain name, s3://BUCKET/PREFIX. Give one with "
            '--remote, or --remote "" to keep the ledger in the Actions cache.'
        )
    text = _for_a("bucket" if bucket else "cache", (_HERE / "workflow.yml").read_text("utf-8"))
    text = text.replace("SET_UP", _SET_UP)
    text = text.replace("PROJECT/", "" if within == "." else f"{within}/").replace(
        '"PROJECT"', f'"{within}"'
    )
    return {os.path.relpath(top / WORKFLOW, project): text.replace("s3://BUCKET", bucket or "")}


def _requirement() -> str | None:
    """This very evalledger, as another machine can install it. None if it came from a file."""
    source = json.loads(distribution("evalledger").read_text("direct_url.json") or "null")
    if source is None:
        return f"evalledger=={__version__}"
    if source["url"].startswith("file:"):
        return None
    vcs = source.get("vcs_info")
    url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}" if vcs else source["url"]
    return f"evalledger @ {url}"


def _lacks_in_suite(project: Path) -> Iterator[str]:
    suite = read_settings(project / FILE_NAME).run.suite
    if suite and (project / suite).is_file():
        files = SuiteFiles(project / suite)
        if not any(map(is_smoke, files.open)):
            yield "Tag a few tasks `smoke`, or remove the job of that name."
        if not files.sealed:
            yield "Seal a holdout with `evalledger suite seal`, or remove that step."


def init(
    folder: str | os.PathLike[str] = ".",
    *,
    workflow: bool = False,
    remote: Location = None,
    ledger: Location = None,
) -> NewProject:
    """Write a scripted agent with its tools, graders, suite and settings. Overwrites nothing.

    `workflow` adds one for GitHub Actions. To a project that exists, it adds only that. It keeps
    the runs in the `remote`, a bucket, or else in the Actions cache.
    """
    target, proposal, files = Path(folder).resolve(), None, {}
    shared = _to_store(or_default(remote, os.environ.get("EVALLEDGER_REMOTE")), folder)
    if not (workflow and (target / FILE_NAME).exists()):
        share = _STARTER_DIFFICULTY_SHARE
        proposal = propose(stated_profile(_STARTER_PASS_RATE, TASKS, difficulty_share=share))
        files = _starter(proposal, ledger=_to_store(ledger, folder), remote=shared)
    elif remote is None:
        shared = shared or read_settings(target / FILE_NAME).remote
    to_do = []
    if workflow:
        files |= _workflow(target, shared)
        listed, line = target / REQUIREMENTS, _requirement()
        if proposal and line and not listed.exists():
            files[REQUIREMENTS] = f"{line}\n"
        elif not (listed.is_file() and b"evalledger" in listed.read_bytes()):
            line = line or "evalledger @ git+URL@COMMIT"
            to_do.append(f"List your agent's packages in {REQUIREMENTS}, and `{line}`.")
        to_do += () if proposal else _lacks_in_suite(target)
    if taken := [name for name in files if (target / name).exists()]:
        step = "Name a new folder instead." if proposal else "Remove it to have it written anew."
        raise InputError(f"{target} already has {', '.join(taken)}. {step}")
    try:
        for name, text in files.items():
            path = (target / name).resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError.at(folder, None, f"{error.strerror}. Name another folder.") from None
    return NewProject(str(target), list(files), proposal, to_do)
