"""What an audit reads grows with what it asks for, and not with the ledger."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

import evalledger
from evalledger.api.settings import open_ledger
from evalledger.ledger.batches import Batch
from evalledger.ledger.events import GraderPinned
from evalledger.ledger.pins import Pin, latest_pin
from evalledger.ledger.store import Ledger

look = evalledger.tool(lambda key: key, name="look", effect="read")


def passed(t):
    return evalledger.Verdict(t.task.id < "t3", f"it was {t.task.id}")


@contextmanager
def counted():
    """Statements, and the steps of SQLite's engine."""
    counts = SimpleNamespace(queries=0, steps=0)

    def step():
        counts.steps += 1

    def query(connection, cursor, *_):
        counts.queries += 1
        cursor.connection.set_progress_handler(step, 1)

    sa.event.listen(sa.Engine, "before_cursor_execute", query)
    try:
        yield counts
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", query)


def cost_of(commands):
    found = {}
    for name, command in commands.items():
        with counted() as found[name]:
            command()
    return found


def add_runs(project, name, tasks):
    """One that records and is labelled, and one in which every trial misses."""
    project.suite(tasks)
    project.run(lambda t: look("old"), passed, name=name, tools="record")
    project.run(lambda t: look("new"), passed, name=f"{name}-missed", tools="replay")
    project.write("labels.csv", "task_id,label\n" + "".join(f"t{n},pass\n" for n in range(tasks)))
    evalledger.calibrate(name, "passed", "labels.csv")


def reading(run):
    return {
        "log": lambda: list(evalledger.log(run)),
        "calibrate": lambda: evalledger.calibrate(run, "passed"),
        "misses": lambda: evalledger.recordings_misses(f"{run}-missed"),
    }


@pytest.mark.local_store
def test_an_audit_makes_no_query_a_trial_and_scans_no_other_run(project):
    add_runs(project, "small", 4)
    version, trial = evalledger.report("small").grader_version, evalledger.show("small").trials[0]
    narrow = reading("small") | {
        "task": lambda: list(evalledger.log("small", task="t1")),
        "version": lambda: list(evalledger.log("small", grader_version=version)),
        "type": lambda: list(evalledger.log(types="gate")),
        "trial": lambda: evalledger.history(trial=trial.id),
    }
    alone = cost_of(narrow)

    add_runs(project, "large", 150)

    for name, cost in cost_of(narrow).items():
        assert cost.steps < alone[name].steps + 600, name
    for name, cost in cost_of(reading("large")).items():
        assert cost.queries < alone[name].queries + 50, name  # A pack of payloads takes one.


def test_pins_of_one_moment_settle_alike_whichever_arrives_first(project, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 1_700_000_000 * 10**9)
    with open_ledger(None, create=True) as store:
        batches = [Batch(store.origin), Batch(store.origin)]
    for version, batch in zip("ab", batches, strict=True):
        unused = dict.fromkeys(Pin.__struct_fields__, 1) | {"snapshots": {}, "configs": []}
        named = {"grader": "g", "grader_version": version}
        pin = Pin(**unused | named | {"rubric_version": None, "prompt_hash": None})
        batch.add(GraderPinned(**named, details=batch.put(pin)))

    settled = set()
    for folder, arrivals in (("one", batches), ("other", batches[::-1])):
        with Ledger(folder, create=True) as store:
            for batch in arrivals:
                store.receive([body for *_, body in batch.events], batch.blobs)
            settled.add(latest_pin(store, "g").grader_version)

    assert len(settled) == 1
