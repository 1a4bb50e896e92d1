"""The set-up, the role and the backups of docs/teams.md, run from the page itself."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psycopg
import pytest
from desk import AGENT, GRADER, STRICTER, write_project
from servers import BIN, NOBODY, PROGRAMS, Postgres, running
from test_upgrades import bring_a_newer_format

import evalledger
from evalledger import StoreError
from evalledger.ledger import tables
from evalledger.ledger.buckets import Bucket, Denied
from evalledger.ledger.events import BaselineSet
from evalledger.ledger.store import Ledger

pytestmark = pytest.mark.local_store  # The page names the ledgers.
PAGE = (Path(__file__).parents[1] / "docs" / "teams.md").read_text()
OWNER, WRITER = (
    f"postgresql://evals_{role}@127.0.0.1/evals?blobs=s3://evals/ledger"
    for role in ("owner", "writer")
)
FORBIDDEN = [
    *(f"delete from {table}" for table in ("alembic_version", *tables.metadata.tables)),
    *(f"truncate {table}" for table in tables.metadata.tables),
    *(f"update {p.table.name} set at = 0" for p in tables.PROJECTIONS.values()),
    "update events set type = 'x'",
    "update packs set data = ''",
    "update blobs set pack = ''",
    "update alembic_version set version_num = '9999'",
    "insert into head select * from head",
    "drop trigger events_no_change on events",
    "alter table events disable trigger all",
    "set session_replication_role = replica",
    "create or replace function events_refuse() returns trigger language plpgsql as 'begin end'",
    "drop table events",
]


def block(start):
    [found] = re.findall(rf"^```\w+\n({re.escape(start)}.*?)^```", PAGE, re.S | re.M)
    return found.replace("db.example.com", "127.0.0.1")


def shell(start):
    path = [Path(sys.executable).parent, BIN, PROGRAMS / "copier" / "bin", os.environ["PATH"]]
    variables = os.environ | {"PATH": os.pathsep.join(map(str, path))}
    done = subprocess.run(["sh", "-ec", block(start)], env=variables, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def run(name, ledger=None, **options):
    return evalledger.run("suite.jsonl", AGENT, GRADER, name=name, ledger=ledger, **options)


@contextmanager
def being_written(url):
    """Each commit has a new payload. Yields the head from before."""
    stop = threading.Event()
    with Ledger(url) as ledger:
        event = BaselineSet(run=evalledger.report("a", ledger=url).run, name="main")

        def write():
            while not stop.wait(0.03):
                with ledger.write() as batch:
                    batch.put(os.urandom(8).hex())
                    batch.add(event)

        ledger.append(event)
        head, writer = ledger.head(), threading.Thread(target=write)
        writer.start()
        try:
            yield head
        finally:
            stop.set()
            writer.join()
        assert ledger.head() != head


@pytest.fixture
def local(project):
    write_project(20)
    return run("a", tools="record")


@pytest.fixture
def server(local, s3, s3_server, monkeypatch):
    """It has the page's roles, and its ledger."""
    with running(Postgres) as server:
        monkeypatch.setenv("PGPORT", str(server.port))
        monkeypatch.setenv("S3_ENDPOINT_URL", s3_server.endpoint)
        for statement in block("CREATE ROLE").splitlines():
            server.execute(statement)
        shell("evalledger pull")
        server.execute(block("GRANT"), server.url("evals", "evals_owner"))
        yield server


def test_the_writers_role_can_work_and_can_change_nothing(server, s3_server, tmp_path, monkeypatch):
    policy = json.loads(block("{"))
    for statement in policy["Statement"]:  # This server takes it only as the bucket's policy.
        statement["Principal"] = f"arn:aws:iam::000000000000:user/{NOBODY}"
    s3_server.client().put_bucket_policy(Bucket="evals", Policy=json.dumps(policy))
    key = next(Bucket("s3://evals").keys("ledger/"))
    for name, value in s3_server.environment(NOBODY).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("EVALLEDGER_URL", WRITER)
    Path("scores.csv").write_text("task_id,score\nt0,1")

    assert run("b").graded == 20 and evalledger.import_run("scores.csv").added
    assert evalledger.rescore(["a", "b"], STRICTER).graded
    assert evalledger.gate("a", "b", margin=0.5).decision == "ship"
    before = evalledger.verify()

    for statement in FORBIDDEN:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            server.execute(statement, server.url("evals", "evals_writer"))
    erase = partial(evalledger.erase, "a", "t0", reason="Asked to.")
    with pytest.raises(Denied):
        erase()
    with monkeypatch.context() as patch:  # The database refuses too, whatever the bucket allows.
        for name, value in s3_server.environment().items():
            patch.setenv(name, value)
        for command in evalledger.rebuild, erase:
            with pytest.raises(StoreError, match=r"permission denied.*the ledger's owner"):
                command()
    bucket = Bucket("s3://evals")
    with pytest.raises(Denied):
        bucket.put("elsewhere", b"")
    with pytest.raises(Denied):
        bucket._call(lambda s3: s3.delete_object(Bucket="evals", Key=key))
    assert evalledger.verify() == before and before.ok

    bring_a_newer_format(tmp_path, monkeypatch)
    with pytest.raises(StoreError, match=r"needs 9000. Nothing was changed.*the ledger's owner"):
        evalledger.runs()
    evalledger.runs(ledger=OWNER)
    assert run("c").graded == 20
    assert server.execute("select 1 from novelties", server.url("evals", "evals_writer"))


def test_a_teams_ledger_is_restored_from_a_backup_made_while_it_was_written(server, local):
    with being_written(OWNER) as head:
        shell("pg_dump")
    server.execute("drop database evals with (force)")
    server.execute("create database restored owner evals_owner")

    shell("s5cmd sync objects/")

    restored = WRITER.replace("/evals?", "/restored?").replace("/ledger", "/restored")
    assert evalledger.verify(head, ledger=restored).ok
    assert evalledger.report("a", ledger=restored) == local
    assert run("b", restored).pass_rate == local.pass_rate


def test_so_is_a_local_one(project, local):
    with being_written(project.store.url) as head, Ledger(project.store.url) as ledger:
        before = None
        while before in (None, ledger.head()):  # A backup can fit between two commits.
            shutil.rmtree("backup", ignore_errors=True)
            before = ledger.head()
            shell("mkdir backup")
    os.rename(".evalledger", "lost")

    os.rename("backup", ".evalledger")

    assert evalledger.verify(head).ok and evalledger.report("a") == local
    assert run("b").pass_rate == local.pass_rate
    assert project.store.execute("pragma journal_mode") == [("wal",)]
