"""Whatever two ledgers have been through, their projections rebuild to what they were."""

import json
import os
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from desk import AGENT, GRADER, STRICTER, write_project
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import evalledger
from evalledger import InputError
from evalledger.ledger import tables

TASKS = 6
PROJECTIONS = [projection.table.name for projection in tables.PROJECTIONS.values()]
SEQUENCES = {"local": 3, "team": 2}  # For a longer search, set EVALLEDGER_TEST_SEQUENCES.
sides, picks, tasks = st.integers(0, 1), st.integers(0, 9), st.integers(0, TASKS - 1)


def answers(store):
    runs = evalledger.runs(ledger=store.url)
    return (
        {table: store.execute(f"select * from {table} order by position") for table in PROJECTIONS},
        [evalledger.report(run.run, ledger=store.url) for run in runs],
        runs,
        evalledger.verify(ledger=store.url),
    )


class TwoLedgers(RuleBasedStateMachine):
    def __init__(self, new_store, folder):
        super().__init__()
        os.chdir(tempfile.mkdtemp(dir=folder))
        write_project(TASKS)
        self.stores, self.done, self.numbers = [new_store(), new_store()], set(), count()

    def do(self, side, command, *given, **options):
        """A refusal, such as of a sealed or an erased task, is part of the sequence."""
        with suppress(InputError):
            command(*given, **options, ledger=self.stores[side].url)
            self.done.add(command.__name__)

    def some_run(self, side, pick):
        found = self.stores[side].execute("select id from runs order by position")
        return found[pick % len(found)][0]

    @initialize()
    def begin(self):
        self.run(0, "record", 0)
        self.run(1, "record", 1)

    @rule(side=sides, tools=st.sampled_from(["record", "replay"]), seed=picks)
    def run(self, side, tools, seed):
        name = f"r{next(self.numbers) // 2}"  # So names clash, in one ledger and between them.
        self.do(
            side, evalledger.run, "suite.jsonl", AGENT, GRADER, tools=tools, seed=seed, name=name
        )

    @rule(side=sides, scores=st.lists(st.sampled_from([0, 0.1, 1]), min_size=1, max_size=TASKS))
    def import_run(self, side, scores):
        rows = (json.dumps({"task_id": f"t{n}", "score": s}) for n, s in enumerate(scores))
        Path("scores.jsonl").write_text("\n".join(rows))
        self.do(side, evalledger.import_run, "scores.jsonl", f"i{next(self.numbers)}")

    @rule(side=sides, pick=picks, graders=st.sampled_from([[STRICTER], [GRADER, STRICTER]]))
    def rescore(self, side, pick, graders):
        self.do(side, evalledger.rescore, self.some_run(side, pick), graders)

    @rule(side=sides, pick=picks, task=tasks, score=st.sampled_from([0, 1, None]))
    def correct(self, side, pick, task, score):
        given = {"score": score, "revoke": score is None, "reason": "Read again."}
        self.do(side, evalledger.correct, self.some_run(side, pick), f"t{task}", **given)

    @rule(side=sides, pick=picks)
    def baseline(self, side, pick):
        self.do(side, evalledger.baseline_set, self.some_run(side, pick))

    @rule(side=sides, a=picks, b=picks)
    def gate(self, side, a, b):
        self.do(side, evalledger.gate, self.some_run(side, a), self.some_run(side, b), margin=0.5)

    @rule(side=sides)
    def seal(self, side):
        self.do(side, evalledger.suite_seal, "suite.jsonl", share=0.3)

    @rule(side=sides, pick=st.none() | picks)
    def pull(self, side, pick):
        """Sound ledgers never refuse each other."""
        runs = () if pick is None else self.some_run(1 - side, pick)
        evalledger.pull(self.stores[1 - side].url, runs, ledger=self.stores[side].url)
        self.done.add("pull")

    @rule(side=sides, pick=picks, task=tasks, index=st.sampled_from([0, None]), keep=st.booleans())
    def erase(self, side, pick, task, index, keep):
        trial = self.some_run(side, pick), f"t{task}", index
        self.do(side, evalledger.erase, *trial, reason="Asked to.", keep_task=keep)

    def teardown(self):
        for store in filter(lambda store: store.exists(), self.stores):
            live = answers(store)
            assert live[-1].ok, live[-1].problem
            store.tamper("".join(f"drop table {table};" for table in PROJECTIONS))
            evalledger.rebuild(ledger=store.url)
            assert answers(store) == live


@pytest.mark.both_stores
def test_rebuilt_projections_equal_the_live_ones_after_any_sequence(
    project, new_store, store_kind, tmp_path
):
    search = settings(
        max_examples=int(os.environ.get("EVALLEDGER_TEST_SEQUENCES", SEQUENCES[store_kind])),
        stateful_step_count=20,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )

    run_state_machine_as_test(lambda: TwoLedgers(new_store, tmp_path), settings=search)


@pytest.mark.both_stores
def test_and_after_one_in_which_no_operation_is_refused(project, new_store, tmp_path):
    ledgers = TwoLedgers(new_store, tmp_path)
    ledgers.run(side=0, tools="record", seed=0)
    ledgers.import_run(side=1, scores=[0, 0.1])
    ledgers.rescore(side=0, pick=0, graders=[GRADER, STRICTER])
    ledgers.correct(side=0, pick=0, task=1, score=0)
    ledgers.baseline(side=0, pick=0)
    ledgers.gate(side=0, a=0, b=0)
    ledgers.erase(side=0, pick=0, task=2, index=0, keep=True)
    ledgers.seal(side=0)
    ledgers.pull(side=1, pick=None)

    assert len(ledgers.done) == 9, ledgers.done
    ledgers.teardown()
