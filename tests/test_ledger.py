import sqlite3
from collections import OrderedDict
from http import HTTPStatus

import pytest
import sqlalchemy as sa
import zstandard
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

import evalledger
from evalledger import InputError, StoreError, migrations, tool
from evalledger.ledger import tables
from evalledger.ledger.hashing import digest
from evalledger.ledger.locations import place_of
from evalledger.ledger.secrets import TrialSecrets, scrubber
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import dumps, loads, pack
from evalledger.replay.belongings import Belongings
from evalledger.replay.patches import apply_patch, make_patch

find = tool(lambda name: {"found": name}, name="find", effect="read")


@pytest.fixture
def stored(project):
    project.suite(3)
    project.record(lambda t: find(t.task_id), evalledger.step_budget(9), name="a")
    project.run(lambda t: [find(t.task_id)], evalledger.step_budget(8), name="b")
    return project


def tamper(project, script):
    project.store.tamper(script)


@pytest.mark.local_store
@pytest.mark.parametrize(
    "statement",
    [
        "update events set type = 'x'",
        "delete from events",
        "insert or replace into events select * from events",
    ],
)
def test_the_database_refuses_to_change_events(stored, statement):
    with pytest.raises(sqlite3.IntegrityError, match="immutable"):
        stored.store.execute(statement)


ALTER = "update events set body = replace(body, 'completed', 'errored') where position = 4;"
ITS_BLOB = "hash = (select transcript from trials where position = 4)"
SWAP = """
    update events set position = -position where position in (4, 5);
    update events set position = 9 + position where position < 0;
"""


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        (ALTER, "position 4 was altered"),
        (
            ALTER + "update events set id = digest(body) where position = 4",
            "chain breaks at position 4",
        ),
        ("update events set body = 'text' where position = 4", "position 4 was altered"),
        ("update events set type = 'x' where position = 4", "position 4 was altered"),
        ("delete from events where position = 4", "position 4 is missing"),
        ("delete from events where position >= 4", "from position 4 on are missing"),
        (SWAP, "chain breaks at position 4"),
        ("update trials set outcome = 'errored' where position = 4", "trials does not match"),
        ("delete from trials where position = 4", "trials does not match"),
        (
            f"delete from blobs where {ITS_BLOB}",
            "position 4, is missing",
        ),
        (
            f"update blobs set start = start + 1 where {ITS_BLOB}",
            "position 4, was altered",
        ),
    ],
)
def test_verify_names_the_place_of_any_change(stored, script, problem):
    tamper(stored, script)

    result = evalledger.verify()

    assert (result.ok, result.position) == (False, 4)
    assert problem in result.problem


@pytest.mark.parametrize(
    "change", ["update packs set data = 'x', start = start + 1", "delete from packs"]
)
def test_damaged_packs_fail_verify_and_are_never_graded(stored, change):
    tamper(
        stored, f"{change} where id in (select pack from blobs join trials on hash = transcript)"
    )

    assert "used by the event at position" in stored.cli("verify", code=1)
    with pytest.raises(StoreError, match="evalledger verify"):
        evalledger.rescore(all=True, graders=evalledger.step_budget(1))


def test_a_payload_rewritten_inside_a_valid_pack_fails_verify(stored):
    execute = stored.store.execute
    for name, data in stored.store.packs().items():
        forged = zstandard.compress(zstandard.decompress(data).replace(b"found", b"FOUND"))
        change = "update packs set id = ?, data = ?, object = null where id = ?"
        execute(change, digest(forged), forged, name)
        execute("update blobs set pack = ? where pack = ?", digest(forged), name)

    assert "was altered" in evalledger.verify().problem


def test_a_noted_head_catches_a_ledger_put_back_to_an_earlier_state(stored):
    earlier = evalledger.verify()
    head = evalledger.gate("a", "a").head
    stored.run(lambda t: "more")
    assert evalledger.verify(head).ok

    names = ["events", *(projection.table.name for projection in tables.PROJECTIONS.values())]
    tamper(stored, "".join(f"delete from {n} where position > {earlier.events};" for n in names))
    move = "update head set position = ?, chain = ?"
    stored.store.execute(move, earlier.events, bytes.fromhex(earlier.head))

    assert evalledger.verify().ok
    assert "not in the chain" in stored.cli("verify", "--head", head, code=1)


def test_projections_rebuild_to_the_same_answers(stored):
    def answers():
        return (
            evalledger.runs(),
            evalledger.report("a"),
            evalledger.show("b", "t1"),
            evalledger.verify(),
        )

    before = answers()
    tamper(stored, "".join(f"drop table {p.table.name};" for p in tables.PROJECTIONS.values()))
    assert "evalledger rebuild" in evalledger.verify().problem

    assert evalledger.rebuild().ok
    assert answers() == before


def test_the_migrations_make_what_a_new_ledger_has(new_store):
    made, migrated = new_store(), new_store()
    if path := place_of(migrated.url).path:
        path.parent.mkdir(exist_ok=True)
    engine = sa.create_engine(place_of(migrated.url).url)
    with engine.begin() as connection:
        migrations.upgrade(connection)
    engine.dispose()

    def layout(store):
        with Ledger(store.url, create=True) as ledger, ledger.database.reading() as connection:
            context = MigrationContext.configure(connection)
            assert compare_metadata(context, tables.metadata) == []
            assert context.get_current_revision() == migrations.REVISIONS[-1]
            triggers = (
                "select sql from sqlite_master where type = 'trigger'"
                if path
                else "select tgname from pg_trigger where tgrelid = 'events'::regclass"
            )
            columns = sa.inspect(connection).get_multi_columns().items()
            return (
                {table: [column["name"] for column in found] for table, found in columns},
                sorted(connection.exec_driver_sql(triggers).scalars()),
                ledger.head(),
            )

    assert layout(made) == layout(migrated) and layout(made)[1]


def test_log_filters_across_runs(stored):
    b = evalledger.report("b")

    def log(**filters):
        return [(entry.type, entry.task_id) for entry in evalledger.log(**filters)]

    assert (
        log(task="t1", types=["tool_called", "verdict"])
        == [("tool_called", "t1"), ("verdict_given", "t1")] * 2
    )
    assert {entry.run for entry in evalledger.log(config_hash=b.config_hash[:8])} == {b.run}
    by_version = [kind for kind, _ in log(grader_version=b.grader_version[:8])]
    assert by_version == ["grader_defined", "scoring_began", *["verdict_given"] * 3]
    assert log(config_hash=b.config_hash, task="t2", types="trial") == [("trial_ended", "t2")]
    with pytest.raises(InputError, match="no event type 'nope'"):
        log(types="nope")


def test_every_entry_of_the_log_can_be_shown(stored):
    entries = stored.cli("log", "a", "--task", "t0", "--json")

    shown = [evalledger.show(entry["id"]) for entry in entries]

    assert shown[1].data["result"] == {"found": "t0"}
    assert shown[3].trials[0].output == {"found": "t0"}


def test_a_lone_surrogate_and_a_nul_are_stored_and_read_back(project):
    odd = "a\ud800\0\x1b[31m"
    project.suite(input=odd)

    def agent(trial):
        return find(trial.input)["found"]

    project.record(agent)
    report = project.run(agent, lambda t: evalledger.Verdict(t.output == t.task.input == odd, odd))

    assert report.pass_rate == 1
    assert project.trials()[0].verdicts[0].reason == odd
    assert "a\\ud800\\x00\\x1b[31m" in project.cli("show", "latest", "t0")


atoms = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary()
    | st.text(st.characters(exclude_categories=())) | st.dates() | st.just("$evalledger")
)  # fmt: skip
values = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(atoms, inner) | st.sets(atoms)
    ),
    max_leaves=12,
)


@given(values)
def test_any_value_is_stored_without_loss(value):
    back = loads(dumps(value), object)

    assert back == value and dumps(back) == dumps(value)


@given(
    st.dictionaries(st.sampled_from("abc"), values), st.dictionaries(st.sampled_from("abc"), values)
)
def test_a_patch_turns_any_state_into_any_other(before, after):
    patch = make_patch({"state": pack(before)}, {"state": pack(after)})

    apply_patch({"state": before, "arguments": {}}, patch)

    assert before == after


@pytest.mark.parametrize(
    ("before", "after"),
    [([1, 2, 3], [2]), ({"x": 1}, {"y": 2}), ({1, 2, 3}, {2, 3}), ({1: 2}, {"x": 2}), ([], [1])],
)
def test_a_patch_changes_an_object_that_the_state_holds_twice(before, after):
    state = {"a": before, "b": [before]}
    patch = make_patch({"state": pack(state)}, {"state": pack({"a": after, "b": [after]})})

    apply_patch({"state": state, "arguments": {}}, patch)

    assert state == {"a": after, "b": [after]} and state["a"] is state["b"][0] is before


@given(values, values)
def test_a_snapshot_sees_any_change_of_the_state(before, after):
    owned = Belongings({"x": before}, TrialSecrets(scrubber()))
    owned.snapshot()

    owned.state["x"] = after

    assert owned.snapshot().state == dumps({"x": after})


def test_a_snapshot_sees_a_change_of_type_alone():
    owned = Belongings({}, TrialSecrets(scrubber()))

    for value in (1, True, 1.0, HTTPStatus(100), 100, [1], (1,), [1], {}, OrderedDict(), {}):
        owned.state["x"] = value
        assert owned.snapshot().state == dumps({"x": value})


def test_a_state_that_contains_itself_twice_is_refused_at_once():
    tree = {"children": []}
    tree["children"] += [{"parent": tree}, {"parent": tree}]

    with pytest.raises(InputError, match="contains itself"):
        Belongings(tree, TrialSecrets(scrubber())).snapshot()


def test_a_change_that_is_undone_during_a_snapshot_leaves_no_trace(monkeypatch):
    owned = Belongings({"busy": False}, TrialSecrets(scrubber()))

    def beside_a_parallel_call(value):
        owned.state["busy"] = True
        data = dumps(value)
        owned.state["busy"] = False
        return data

    with monkeypatch.context() as patch:
        patch.setattr("evalledger.replay.belongings.dumps", beside_a_parallel_call)
        owned.snapshot()

    assert owned.snapshot().state == b'{"busy":false}'


ONLY_IN_SQLITE = [
    "update blobs set start = 'x'",
    "update events set type = cast(x'ff' as text) where position = 4",
    "pragma writable_schema = 1; update sqlite_schema set sql = replace(sql, '(run', '(trial')"
    " where name = 'verdicts_by_run'",
]


@pytest.mark.parametrize(
    "script",
    [
        "drop table packs",
        "drop table head",
        "alter table trials drop column steps",
        *(pytest.param(script, marks=pytest.mark.local_store) for script in ONLY_IN_SQLITE),
    ],
)
def test_damage_to_the_database_itself_fails_verify(stored, script):
    tamper(stored, script)

    assert not evalledger.verify().ok
