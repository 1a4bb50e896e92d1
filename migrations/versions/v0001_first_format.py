"""Events, blobs and the first projections."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from evalledger.migrations.triggers import refuse_changes_to_events

revision = "0001"
down_revision = None


def _position() -> sa.Column[int]:
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    return sa.Column("position", serial, primary_key=True, autoincrement=False)


def _required(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]


def _projection(table: str, indexes: list[list[str]], /, **columns: Any) -> None:
    optional = (sa.Column(name, kind) for name, kind in columns.items())
    op.create_table(table, _position(), *_required(id=sa.Text, at=sa.BigInteger), *optional)
    for index in indexes:
        op.create_index(f"{table}_by_{index[0]}", table, index)


def upgrade() -> None:
    text, count, big, real = sa.Text, sa.Integer, sa.BigInteger, sa.Double
    op.create_table(
        "events",
        _position(),
        *_required(id=text, type=text),
        sa.Column("run", text),
        *_required(body=sa.LargeBinary, chain=sa.LargeBinary),
    )
    op.create_index("events_by_id", "events", ["id"], unique=True)
    op.create_index("events_by_run", "events", ["run", "type"])
    refuse_changes_to_events(op.get_bind())

    head = op.create_table("head", *_required(position=big, chain=sa.LargeBinary))
    op.bulk_insert(head, [{"position": 0, "chain": bytes(32)}])

    op.create_table(
        "packs", sa.Column("id", text, primary_key=True), *_required(data=sa.LargeBinary)
    )
    op.create_table(
        "blobs",
        sa.Column("hash", text, primary_key=True),
        *_required(pack=text, start=big, size=big),
        sqlite_with_rowid=False,
    )

    _projection("runs", [["name"], ["code_hash"]], name=text, code_hash=text)
    _projection(
        "trials",
        [["run"]],
        run=text,
        task_id=text,
        index=count,
        outcome=text,
        failed=sa.Boolean,
        transcript=text,
        steps=count,
        tool_calls=count,
        input_tokens=big,
        output_tokens=big,
        cost_usd=real,
        latency_ms=real,
    )
    _projection(
        "recordings",
        [["task_hash"]],
        run=text,
        task_id=text,
        task_hash=text,
        index=count,
        transcript=text,
    )
    _projection(
        "graders",
        [["grader_version"], ["code_hash"]],
        grader_version=text,
        code_hash=text,
        definition=text,
    )
    _projection(
        "scorings", [["run"]], run=text, grader=text, grader_version=text, headline=sa.Boolean
    )
    _projection(
        "verdicts",
        [["run", "grader_version"], ["subject"]],
        run=text,
        trial=text,
        grader_version=text,
        status=text,
        score=real,
        reason=text,
        subject=text,
    )
