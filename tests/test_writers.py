"""Writers that work at once, and writers that are killed."""

import multiprocessing
import time
from itertools import pairwise

import pytest
from desk import AGENT, GRADER, write_project
from kills import TOO_LATE, Campaign

import evalledger
from evalledger.harness import workers
from evalledger.ledger.database import NoLedger
from evalledger.ledger.store import Ledger

WRITERS, TASKS = 8, 25
pytestmark = [pytest.mark.both_stores, pytest.mark.filterwarnings("ignore:.*use of fork")]


def test_kills_at_random_moments_lose_and_double_nothing(project, new_store):
    landed = Campaign(new_store, seed=1).play(kills=4)  # It checks the ledger after each.

    assert sum(places.total() - places[TOO_LATE] for places in landed.values()) == 4


def test_eight_writers_and_a_reader_start_at_once_with_no_ledger(project, monkeypatch):
    forks, url = multiprocessing.get_context("fork"), project.store.url
    start, sizes = forks.Barrier(WRITERS + 1), set()
    monkeypatch.setattr(workers, "BATCH", 4)
    write_project(TASKS)

    def write(name):
        start.wait()
        evalledger.run("suite.jsonl", AGENT, GRADER, tools="record", name=name)

    def read():
        try:
            verified = evalledger.verify()
        except NoLedger:
            assert not sizes
            return
        with Ledger(url) as ledger:
            positions = [position for position, *_ in ledger.events()]
        assert verified.ok, verified.problem
        assert positions == list(range(1, len(positions) + 1))
        assert len(positions) >= verified.events >= max(sizes, default=0)
        assert all(run.trials <= TASKS for run in evalledger.runs())
        sizes.add(len(positions))

    writers = [forks.Process(target=write, args=[f"w{n}"], daemon=True) for n in range(WRITERS)]
    for writer in writers:
        writer.start()
    start.wait()
    while any(writer.is_alive() for writer in writers):
        read()
        time.sleep(0.05)
    read()

    assert [writer.exitcode for writer in writers] == [0] * WRITERS
    assert [evalledger.report(f"w{n}").graded for n in range(WRITERS)] == [TASKS] * WRITERS
    order = project.store.execute("select run from trials order by position")
    assert len(order) == WRITERS * TASKS and len(sizes) > 1
    assert sum(a != b for a, b in pairwise(order)) >= WRITERS  # They did take turns.
