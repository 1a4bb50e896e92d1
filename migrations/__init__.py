"""Alembic migrations. Once released, a migration stays as it is."""

from pathlib import Path

from sqlalchemy import Connection

# Every revision, oldest first. Only a ledger of an older one needs Alembic, which loads slowly.
REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006")


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Bring the schema up to date, inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, revision)
