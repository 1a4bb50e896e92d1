"""A small project, and the places for its ledgers, which the scripts on durability share."""

import json
import os
import sys
import tempfile
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from uuid import uuid4

AGENT, GRADER, STRICTER = "desk.py:agent", "desk.py:fair", "desk.py:strict"
SOURCE = """
from evalledger import Verdict, tool

@tool(effect="read")
def find(name):
    return {"name": name, "orders": [f"{name}-{n}" for n in range(20)]}

def agent(trial):
    return f"{find(trial.input)['orders'][trial.seed % 20]} for {trial.index}"

def fair(t):
    return Verdict("-1" not in t.output, f"It said {t.output}")

def strict(t):
    return Verdict("-1" not in t.output and "-2" not in t.output, f"It answered {t.output}")
"""


def write_project(tasks):
    """Into the working folder."""
    Path("desk.py").write_text(SOURCE)
    lines = (json.dumps({"id": f"t{n}", "input": f"customer{n}"}) for n in range(tasks))
    Path("suite.jsonl").write_text("\n".join(lines))


@contextmanager
def stores(kind):
    """In a new working folder, yields a function that makes a place for a ledger. "team" starts the
    tests' PostgreSQL and S3 servers on loopback."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from servers import S3, Postgres, running
    from stores import Local, Team

    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:
        if kind == "local":
            yield lambda: Local(Path(folder) / uuid4().hex)
        else:
            postgres, s3 = (stack.enter_context(running(server)) for server in (Postgres, S3))
            os.environ.update(s3.environment())
            yield lambda: Team(postgres, s3)
