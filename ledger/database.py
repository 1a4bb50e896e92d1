"""Opening the database, migrating it, and transactions on it."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from evalledger import migrations
from evalledger.ledger.errors import InputError, StoreError

T = TypeVar("T")

FILE_NAME = "ledger.db"
LOCK_WAIT_S = 120


class NoLedger(InputError):
    """There is no ledger at the place given."""


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Lists short enough for one SQL `IN`."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def insert(connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert rows given in column order, without SQLAlchemy's cost for each row."""
    if rows:
        connection.exec_driver_sql(str(table.insert().compile(connection)), rows)


def database_path(location: str | Path) -> Path:
    """The SQLite file for a folder, a database file or a `sqlite:///` URL."""
    scheme, is_url, rest = str(location).partition("://")
    if not is_url:
        path = Path(os.path.expanduser(location))
        return (path if path.is_file() else path / FILE_NAME).absolute()
    if scheme != "sqlite" or len(rest) < 2:
        raise InputError(f"Cannot open a {scheme}:// ledger. Give a folder, or sqlite:///FILE.")
    return Path(rest[1:]).absolute()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # Transactions are begun by `Database`, so DDL is atomic too.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA cache_size = -16384")


class Database:
    def __init__(self, location: str | Path, *, create: bool) -> None:
        self.path = database_path(location)
        if not self.path.exists():
            if not create:
                raise self._absent()
            self._make_folder()
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(self.path)),
            connect_args={"timeout": LOCK_WAIT_S},
            max_overflow=-1,
        )
        sa.event.listen(self._engine, "connect", _configure)
        try:
            self._migrate(create)
        except BaseException:
            self.close()
            raise

    def _absent(self) -> NoLedger:
        return NoLedger(
            f"There is no ledger at {self.path}. Start one with `evalledger run` or "
            "`evalledger import`, or name another with --ledger."
        )

    def _make_folder(self) -> None:
        folder = self.path.parent
        try:
            if not folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / ".gitignore").write_text(f"/.gitignore\n/{self.path.name}*\n")
        except OSError as error:
            raise StoreError(f"Cannot make a ledger in {folder}: {error.strerror}.") from error

    def _is_current(self, connection: sa.Connection, create: bool) -> bool:
        tables = sa.inspect(connection).get_table_names()
        if not tables:
            if create:
                return False
            raise self._absent()
        if "alembic_version" not in tables or not {"head", "packs"} & set(tables):
            raise InputError(f"{self.path} is some other database, not a ledger. Check --ledger.")
        revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if revision is None:
            raise StoreError(f"{self.path} does not say what format it has. Restore a backup.")
        if revision not in migrations.REVISIONS:
            raise InputError(
                f"{self.path} has format {revision}, which is newer than this evalledger can read. "
                "Upgrade evalledger."
            )
        return bool(revision == migrations.REVISIONS[-1])

    def _migrate(self, create: bool) -> None:
        with self.reading() as connection:
            if self._is_current(connection, create):
                return
        self._use_write_ahead_log()
        with self.writing() as connection:
            if not self._is_current(connection, create):  # Another process may have been first.
                migrations.upgrade(connection)

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for the lock that this takes, so processes that race retry.
        deadline = time.monotonic() + LOCK_WAIT_S
        with self._connected() as connection:
            while True:
                try:
                    connection.exec_driver_sql("PRAGMA page_size = 16384")  # Packs span many.
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    return
                except sa.exc.OperationalError as error:
                    if "locked" not in str(error.orig) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)

    @contextmanager
    def _connected(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            if "not a database" in str(error.orig) and self.path.name != FILE_NAME:
                raise InputError(f"{self.path} is not a ledger. Check --ledger.") from error
            raise StoreError(
                f"The ledger at {self.path} failed: {error.orig}. Check disk space and "
                "permissions. If they are in order, run `evalledger verify`."
            ) from error

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One consistent view, whatever is written meanwhile."""
        with self._connected() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """The only write in progress. It is durable when the block ends, or leaves no trace."""
        with self._connected() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def begin_connections_with(self, statements: Sequence[str]) -> None:
        def prepare(connection: sqlite3.Connection, _: object) -> None:
            for statement in statements:
                connection.execute(statement)

        self._engine.dispose()
        sa.event.listen(self._engine, "connect", prepare)

    def close(self) -> None:
        self._engine.dispose()
