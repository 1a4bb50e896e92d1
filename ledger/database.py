"""Opening the database, migrating it, and transactions on it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa

from evalledger import migrations
from evalledger.ledger import tables
from evalledger.ledger.errors import InputError, StoreError
from evalledger.ledger.hashing import GENESIS
from evalledger.ledger.locations import Place
from evalledger.migrations.triggers import refuse_changes_to_events

T = TypeVar("T")

LOCK_WAIT_S = 120
Rows = Sequence[tuple[Any, ...]]
_VERSION = sa.Table(  # Alembic's own.
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32), nullable=False),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)
_REVISION = sa.select(_VERSION)


class NoLedger(InputError):
    """There is no ledger at the place given."""


class ReadOnly(StoreError):
    """This user or role may not do that."""


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Lists short enough for one SQL `IN`."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def streamed(query: sa.Select[*tuple[Any, ...]]) -> sa.Select[*tuple[Any, ...]]:
    """Its rows are fetched a few at a time, within `reading` or `writing`."""
    return query.execution_options(yield_per=1000)


def _lay_out(connection: sa.Connection) -> None:
    """Make an empty ledger as all the migrations would leave it."""
    tables.metadata.create_all(connection, checkfirst=False)
    refuse_changes_to_events(connection)
    connection.execute(tables.head.insert().values(position=0, chain=GENESIS))
    _VERSION.create(connection)
    connection.execute(_VERSION.insert().values(version_num=migrations.REVISIONS[-1]))


class Database(ABC):
    """All that differs between SQLite and PostgreSQL is in a subclass. Their drivers begin no
    transaction by themselves, so DDL is atomic too."""

    begin_reading: str
    who_may_migrate: str

    def __init__(self, place: Place, engine: sa.Engine, create: bool) -> None:
        self.place, self._engine = place, engine
        try:
            self._migrate(create)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def begin_writing(self, connection: sa.Connection) -> None:
        """Wait until no other writer is at work."""

    @abstractmethod
    def failure(self, cause: BaseException) -> Exception:
        """For an error of the driver."""

    @abstractmethod
    def insert(self, connection: sa.Connection, table: sa.Table, rows: Rows) -> None:
        """Insert rows given in column order, without SQLAlchemy's cost for each row."""

    @abstractmethod
    def as_it_stood(self, table: str, position: int) -> str:
        """A query for a table's rows up to `position`, which may stand under the table's name."""

    @abstractmethod
    def wipe_deleted(self) -> None:
        """Leave nothing of deleted packs in the database's files."""

    @abstractmethod
    def identity(self, connection: sa.Connection) -> str:
        """It differs in a copy of the ledger, such as a restored backup."""

    @abstractmethod
    def damage(self, connection: sa.Connection) -> str | None:
        """What the database itself finds wrong with its files."""

    def renew(self, connection: sa.Connection, table: sa.Table) -> None:
        """Leave it empty and sound, whatever state it was in."""
        table.drop(connection, checkfirst=True)
        table.create(connection)

    def table_names(self, connection: sa.Connection) -> list[str]:
        return sa.inspect(connection).get_table_names()

    def before_migrating(self) -> None:
        return None

    def absent(self) -> NoLedger:
        return NoLedger(
            f"There is no ledger at {self.place}. Start one with `evalledger run` or "
            "`evalledger import`, or name another with --ledger."
        )

    def _known(self, revision: str | None) -> str:
        if revision is None:
            raise StoreError(f"{self.place} does not say what format it has. Restore a backup.")
        if revision not in migrations.REVISIONS:
            raise InputError(
                f"{self.place} has format {revision}, which is newer than this evalledger can "
                "read. Upgrade evalledger."
            )
        return revision

    def _revision(self, connection: sa.Connection, create: bool) -> str | None:
        """None where the ledger is still to be made."""
        names = self.table_names(connection)
        if not names:
            if create:
                return None
            raise self.absent()
        if _VERSION.name not in names or not {"head", "packs"} & set(names):
            raise InputError(
                f"{self.place} has other tables, and is not a ledger. Check --ledger: a ledger "
                "needs a database or a schema of its own."
            )
        return self._known(connection.scalar(_REVISION))

    def _migrate(self, create: bool) -> None:
        newest = migrations.REVISIONS[-1]
        with self.reading() as connection:
            if (found := self._revision(connection, create)) == newest:
                return
        try:
            self.before_migrating()
            with self._locked() as connection:
                now = self._revision(connection, create)  # Another may have been first.
                if now != newest:
                    (migrations.upgrade if now else _lay_out)(connection)
        except ReadOnly as error:
            if found is None:
                raise
            raise ReadOnly(
                f"The ledger at {self.place} has format {found}, and this evalledger needs "
                f"{newest}. Nothing was changed, for lack of permission. {self.who_may_migrate}"
            ) from error

    @contextmanager
    def connected(self) -> Iterator[sa.Connection]:
        """Each statement stands alone."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise self.failure(error.orig or error) from error

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One consistent view, whatever is written meanwhile."""
        with self.connected() as connection:
            connection.exec_driver_sql(self.begin_reading)
            yield connection

    @contextmanager
    def _locked(self) -> Iterator[sa.Connection]:
        with self.connected() as connection:
            self.begin_writing(connection)
            yield connection
            connection.commit()

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """The only write in progress. It is durable when the block ends, or leaves no trace."""
        with self._locked() as connection:
            self._known(connection.scalar(_REVISION))  # A newer evalledger may have come since.
            yield connection

    def shadow(self, queries: dict[str, str]) -> None:
        """From now on, a SELECT reads these in place of the tables of their names."""
        named = (f"{name} AS NOT MATERIALIZED ({query})" for name, query in queries.items())
        prefix = f"WITH {', '.join(named)} "

        def shadowed(_: object, cursor: object, statement: str, given: Any, *rest: object) -> Any:
            return prefix + statement if statement.startswith("SELECT") else statement, given

        sa.event.listen(self._engine, "before_cursor_execute", shadowed, retval=True)

    @property
    def bytes_type(self) -> str:
        return sa.LargeBinary().compile(self._engine.dialect)

    def close(self) -> None:
        self._engine.dispose()
