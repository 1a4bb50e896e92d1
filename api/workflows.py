"""The GitHub Actions workflow that `init` writes, and what it needs of a project."""

import json
import os
import re
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

from evalledger.api.settings import FILE_NAME, read_settings
from evalledger.harness.suite_files import SuiteFiles
from evalledger.ledger.errors import InputError
from evalledger.ledger.tasks import is_smoke

WORKFLOW, REQUIREMENTS = ".github/workflows/evals.yml", "requirements.txt"
_SET_UP = """uses: actions/checkout@v5
        with:
          fetch-depth: 0 # A baseline is run again from its own commit, on tasks that changed.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt # Your agent's packages, evalledger among them."""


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
    text = _for_a(
        "bucket" if bucket else "cache", Path(__file__).with_name("workflow.yml").read_text("utf-8")
    )
    text = text.replace("SET_UP", _SET_UP)
    text = text.replace("PROJECT/", "" if within == "." else f"{within}/").replace(
        '"PROJECT"', f'"{within}"'
    )
    return {os.path.relpath(top / WORKFLOW, project): text.replace("s3://BUCKET", bucket or "")}


def _requirement() -> str | None:
    """This very evalledger, by the URL that it came from, if another machine can reach that.
    Never by name alone, which a public index may give to someone else's package, and never by a
    URL with a query or a login, where a token may be: the file is for committing."""
    source = json.loads(distribution("evalledger").read_text("direct_url.json") or "null")
    if source is None:
        return None
    parts = urlsplit(source["url"])
    if parts.scheme == "file" or parts.query or parts.netloc.rpartition("@")[0] not in ("", "git"):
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


def workflow_for(
    project: Path, bucket: str | None, is_new: bool
) -> tuple[dict[str, str], list[str]]:
    """The files to write, and what is left for the user to do."""
    files, to_do = _workflow(project, bucket), []
    listed, line = project / REQUIREMENTS, _requirement()
    if is_new and line and not listed.exists():
        files[REQUIREMENTS] = f"{line}\n"
    elif not (listed.is_file() and b"evalledger" in listed.read_bytes()):
        line = line or "evalledger @ git+URL@COMMIT"
        to_do.append(f"List your agent's packages in {REQUIREMENTS}, and `{line}`.")
    return files, to_do if is_new else [*to_do, *_lacks_in_suite(project)]
