"""SIGKILL `run`, `rescore`, `import` and `pull` at random moments, and check what each leaves.

Usage: python bench/kills.py local|team [KILLS [SEED]]

A command runs in a fork of this process, so no kill is spent on start-up. It is killed up to 10 ms
after a statement drawn from those that it sends to the database, whatever it is doing by then. Its
batches are made small, so that it has many commits to be killed around.
"""

import json
import os
import random
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from itertools import count, cycle
from pathlib import Path

import sqlalchemy as sa
import tqdm
from desk import AGENT, GRADER, STRICTER, stores, write_project

import evalledger
from evalledger.graders import scoring
from evalledger.harness import workers
from evalledger.ledger import importing
from evalledger.ledger.buckets import Bucket
from evalledger.ledger.database import Database, NoLedger
from evalledger.ledger.sharing import parcels
from evalledger.ledger.store import Ledger

TASKS, K = 40, 2
NOTES = Path("notes")
TOO_LATE = "after the last commit"
CONTENTS = {
    "trials": 'select name, task_id, "index", outcome, transcript from trials x '
    "join runs r on r.id = x.run",
    "recordings": 'select task_id, "index", transcript from recordings',
    "verdicts": 'select name, task_id, "index", grader_version, score, reason from verdicts x '
    "join trials t on t.id = x.trial join runs r on r.id = x.run",
    "types": "select type, count(*) from events group by type",
}


def run(url, name="r", **options):
    options = {"tools": "record", "resume": True, "progress": True} | options
    evalledger.run("suite.jsonl", AGENT, GRADER, k=K, name=name, ledger=url, **options)


def report_to_notes(note):
    """In the fork: what the progress bar shows, what the store acknowledges, and where it is."""

    class Bar(tqdm.tqdm):
        def __init__(self, *, desc, **_):
            super().__init__(disable=True)
            self.update = lambda done: note("progress", desc, done)

    locked, commit, put = Database._locked, Ledger._commit, Bucket.put

    @contextmanager
    def noted_transaction(database):
        note("at", "in a transaction")
        with locked(database) as connection:
            yield connection
        note("at", "between commits")

    def noted_commit(ledger, events, *rest):
        added = commit(ledger, events, *rest)
        note("stored", [event[0] for event in events])
        return added

    def noted_put(bucket, *given):
        note("at", "in an upload")
        put(bucket, *given)
        note("at", "in a transaction")

    tqdm.tqdm, Bucket.put = Bar, noted_put
    Database._locked, Ledger._commit = noted_transaction, noted_commit
    workers.BATCH = importing.BATCH_EVENTS = 16
    parcels.PARCEL_ITEMS, scoring.COMMIT_EVERY_S = 64, 0.002


def in_a_fork(command, url, at=None, delay_s=0.0):
    """Returns whether it was killed, and its notes."""
    ready, signal_ready = os.pipe()
    file = os.open(NOTES, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    if not (pid := os.fork()):
        statements = count(1)

        def note(*what):
            os.write(file, json.dumps(what).encode() + b"\n")

        def on_statement(connection, cursor, statement, *_):
            if not statement.lstrip().startswith(("CREATE", "ALTER")) and next(statements) == at:
                os.write(signal_ready, b"!")

        try:
            report_to_notes(note)
            sa.event.listen(sa.Engine, "before_cursor_execute", on_statement)
            command(url)
            note("statements", next(statements))
            os._exit(0)
        except BaseException:
            note("error", traceback.format_exc())
            os._exit(1)
    for descriptor in signal_ready, file:
        os.close(descriptor)
    if os.read(ready, 1):
        time.sleep(delay_s)
        os.kill(pid, signal.SIGKILL)
    os.close(ready)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    notes = [json.loads(line) for line in NOTES.read_text().split("\n")[:-1]]
    assert code in (0, -signal.SIGKILL), notes[-1:]
    return code != 0, notes


def contents(store):
    """Rows as they are stored, before any rule for clashes could hide a double."""
    try:
        verified = evalledger.verify(ledger=store.url)
    except NoLedger:  # It was killed while it made one.
        return {part: Counter() for part in [*CONTENTS, "ids"]}
    assert verified.ok, verified.problem
    queries = CONTENTS | {"ids": "select id from events"}
    return {part: Counter(store.execute(query)) for part, query in queries.items()}


def check(found, notes, before, whole):
    """Nothing reported is lost, and nothing is there that an undisturbed command does not store."""
    stored = {(name,) for kind, *said in notes if kind == "stored" for name in said[0]}
    assert stored | set(before["ids"]) <= set(found["ids"]), "An acknowledged event is lost."
    for part in "trials", "recordings", "verdicts":
        assert found[part] <= whole[part], f"Doubled or wrong: {found[part] - whole[part]}"
    for label, part in ("running", "trials"), ("grading", "verdicts"):
        reported = sum(said[2] for said in notes if said[:2] == ["progress", label])
        kept = (found[part] - before[part]).total()
        assert kept >= reported, f"{reported} {part} were reported done, and {kept} are stored."


class Campaign:
    """It works in the working folder."""

    def __init__(self, new_store, seed):
        self.new_store, self.chance = new_store, random.Random(seed)
        write_project(TASKS)
        self.source = new_store()
        run(self.source.url, "recorded", progress=False)
        self.seed = Path("recorded").absolute()
        evalledger.pull(self.source.url, ledger=self.seed)
        run(self.source.url, "replayed", tools="replay", seed=1, progress=False)
        chats = (
            {"id": f"t{n}", "score": n % 2, "messages": [{"role": "user", "content": f"Hi {n}"}]}
            for n in range(TASKS * K)
        )
        Path("chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
        self.commands = {
            "run": run,
            "rescore": lambda url: evalledger.rescore(
                "recorded", STRICTER, progress=True, ledger=url
            ),
            "import": lambda url: evalledger.import_run("chats.jsonl", ledger=url),
            "pull": lambda url: evalledger.pull(self.source.url, ledger=url),
        }
        self.undisturbed = {}
        for name, command in self.commands.items():
            store = self.prepared(name)
            statements = in_a_fork(command, store.url)[1][-1][1]
            self.undisturbed[name] = statements, contents(store)

    def prepared(self, name):
        """Only `rescore` starts with a ledger."""
        store = self.new_store()
        if name == "rescore":
            evalledger.pull(self.seed, ledger=store.url)
        return store

    def round(self, name, most):
        """Kill the command, and then its repeat, up to `most` times. Yields where each landed."""
        command, store, (statements, whole) = (
            self.commands[name],
            self.prepared(name),
            self.undisturbed[name],
        )
        before = contents(store)
        for _ in range(most):
            at = self.chance.randrange(1, statements)
            killed, notes = in_a_fork(command, store.url, at, self.chance.uniform(0, 0.01))
            check(found := contents(store), notes, before, whole)
            before |= {"ids": found["ids"]}
            if not killed or found["types"] == whole["types"]:
                yield TOO_LATE
                break
            yield ["before the first write", *(said[1] for said in notes if said[0] == "at")][-1]
            statements = max(statements - at, statements // 3)
        in_a_fork(command, store.url)
        found = contents(store)
        assert before["ids"] <= found["ids"], "An event is lost."
        for part in CONTENTS:
            assert found[part] == whole[part], (
                f"After {name}, the {part} differ: {found[part] - whole[part]}"
            )

    def play(self, kills):
        """Until that many have landed before the work was done, an equal share in each command."""
        landed = {name: Counter() for name in self.commands}
        for name, places in landed.items():
            for most in cycle([2, 3, 1]):
                if (due := kills // len(landed) - places.total() + places[TOO_LATE]) <= 0:
                    break
                places.update(self.round(name, min(most, due)))
        return landed


if __name__ == "__main__":
    kind, kills, seed = [*sys.argv[1:], *["local", "200", "0"][len(sys.argv) - 1 :]]
    with stores(kind) as new_store:
        for name, places in Campaign(new_store, int(seed)).play(int(kills)).items():
            print(f"{name}: " + ", ".join(f"{n} {place}" for place, n in sorted(places.items())))
    print(
        "Nothing was lost or doubled, and each command then completed as an undisturbed one does."
    )
