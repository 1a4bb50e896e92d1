"""Judges' replies, and pins."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def _projection(table: str, indexed: list[str], *others: str) -> None:
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        table,
        sa.Column("position", serial, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text) for name in (*indexed, *others)),
    )
    for name in indexed:
        op.create_index(f"{table}_by_{name}", table, [name])


def upgrade() -> None:
    _projection("replies", ["request", "grader_version"], "verdict", "snapshot")
    _projection("pins", ["grader"], "grader_version")
