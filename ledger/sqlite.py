"""A ledger in one file."""

import os
import re
import sqlite3
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from evalledger.ledger import tables
from evalledger.ledger.database import LOCK_WAIT_S, Database, ReadOnly, Rows
from evalledger.ledger.errors import InputError, StoreError
from evalledger.ledger.locations import FILE_NAME, Place

_OWN_TRIGGER = re.compile(
    r"CREATE TRIGGER events_no_\w+ BEFORE \w+ ON events (WHEN EXISTS \(SELECT 1 FROM events WHERE "
    r"position = NEW\.position OR id = NEW\.id\) )?"
    r"BEGIN SELECT RAISE\(ABORT, 'events are immutable'\); END"
)
_OWN_TABLES = {"alembic_version", *tables.metadata.tables}
_FORBIDDEN = ("SQLITE_READONLY", "SQLITE_CANTOPEN")
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")


def _names_another_file(journal: Path) -> bool:
    """SQLite deletes the "super-journal" that a rollback journal names, wherever that is."""
    try:
        with journal.open("rb") as file:
            file.seek(-len(_JOURNAL_MAGIC), 2)
            return file.read(len(_JOURNAL_MAGIC)) == _JOURNAL_MAGIC
    except OSError:
        return False


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA trusted_schema = OFF")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA cache_size = -16384")


@lru_cache
def _insertion(table: sa.Table) -> str:
    return str(table.insert().compile(dialect=sqlite.dialect()))


class Sqlite(Database):
    begin_reading = "BEGIN"
    who_may_migrate = "Make the file and its folder writable, or open a copy."

    def __init__(self, place: Place, create: bool) -> None:
        assert place.path
        self.place, self.path = place, place.path
        if not self.path.exists():
            if not create:
                raise self.absent()
            self._make_folder()
        self._stay_inside()
        engine = sa.create_engine(place.url, connect_args={"timeout": LOCK_WAIT_S}, max_overflow=-1)
        sa.event.listen(engine, "connect", _configure)
        super().__init__(place, engine, create)
        with suppress(ReadOnly):  # A backup has another journal, in which readers hold up writers.
            self._log_ahead()

    def _make_folder(self) -> None:
        folder = self.path.parent
        try:
            if not folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / ".gitignore").write_text(f"/.gitignore\n/{self.path.name}*\n")
        except OSError as error:
            raise StoreError(f"Cannot make a ledger in {folder}: {error.strerror}.") from error

    def _stay_inside(self) -> None:
        """The folder may have come with someone else's branch."""
        if self.path.is_symlink() and not (self.path.is_file() and self.path.stat().st_size):
            raise InputError(f"{self.path} is a link, and not to a ledger. Remove it.")
        if _names_another_file(journal := Path(f"{self.path.resolve()}-journal")):
            raise StoreError(f"evalledger did not write {journal}. Remove it.")

    def table_names(self, connection: sa.Connection) -> list[str]:
        """A trigger could drop or change what is written, and a view could do so on reading."""
        query = "SELECT lower(type), name, sql FROM sqlite_master WHERE sql IS NOT NULL"
        for kind, name, sql in connection.exec_driver_sql(query).all():
            stands_in = name.lower() in _OWN_TABLES and not sql.startswith("CREATE TABLE")
            if stands_in or (kind == "trigger" and not _OWN_TRIGGER.fullmatch(sql)):
                raise StoreError(
                    f"{self.path} has a {kind} {name!r} that evalledger did not make and will not "
                    "run. Check --ledger, drop it with sqlite3, or restore a backup."
                )
        return super().table_names(connection)

    def before_migrating(self) -> None:
        self._log_ahead()

    def _log_ahead(self) -> None:
        # SQLite does not wait for the lock that this takes, so processes that race retry.
        deadline = time.monotonic() + LOCK_WAIT_S
        with self.connected() as connection:
            while True:
                try:
                    connection.exec_driver_sql("PRAGMA page_size = 16384")  # Packs span many.
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    return
                except sa.exc.OperationalError as error:
                    if "locked" not in str(error.orig) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)

    def begin_writing(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def failure(self, cause: BaseException) -> Exception:
        if "not a database" in str(cause) and self.path.name != FILE_NAME:
            return InputError(f"{self.path} is not a ledger. Check --ledger.")
        if getattr(cause, "sqlite_errorname", "").startswith(_FORBIDDEN):
            return ReadOnly(
                f"The ledger at {self.path} failed: {cause}. Even a reader writes beside it. "
                f"{self.who_may_migrate}"
            )
        return StoreError(
            f"The ledger at {self.path} failed: {cause}. Check disk space and permissions. If "
            "they are in order, run `evalledger verify`."
        )

    def insert(self, connection: sa.Connection, table: sa.Table, rows: Rows) -> None:
        if rows:
            connection.exec_driver_sql(_insertion(table), rows)

    def as_it_stood(self, table: str, position: int) -> str:
        # The + keeps SQLite from scanning by position in place of an index.
        return f"SELECT * FROM main.{table} WHERE +position <= {position}"

    def wipe_deleted(self) -> None:
        with self.connected() as connection:
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise StoreError(
                    f"Another process is reading {self.path}, so erased bytes are still in its "
                    "journal. Run the same command again once that has ended."
                )

    def identity(self, connection: sa.Connection) -> str:
        return f"{os.uname().nodename} {self.path.resolve()}"

    def damage(self, connection: sa.Connection) -> str | None:
        problem = connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()
        return None if problem == "ok" else str(problem)
