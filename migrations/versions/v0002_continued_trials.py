"""Trials that went live at a miss, and those that take an unreplayable one's place."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("trials", sa.Column("went_live", sa.Boolean, server_default=sa.false()))
    op.add_column("trials", sa.Column("continues", sa.Text))
