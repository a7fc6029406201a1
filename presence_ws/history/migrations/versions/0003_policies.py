"""Rooms get a policy. Code that knows only 0001 can still use the other tables."""

import sqlalchemy as sa
from alembic import op

from presence_ws.history.columns import Name

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """MySQL commits each statement, so a run that was cut short must be able to go on."""
    if sa.inspect(op.get_bind()).has_table("presence_policies"):
        return
    op.create_table(
        "presence_policies",
        sa.Column("room", Name, primary_key=True),
        sa.Column("capacity", sa.Integer),
        sa.Column("devices", sa.Integer),
        sa.Column("hide_count", sa.Boolean, nullable=False),
        sa.Column("deleted", sa.Boolean, nullable=False),
        sa.Column("shard", sa.Integer, nullable=False),
        sa.Column("changed_at", sa.BigInteger, nullable=False),
        sa.Column("serial", sa.BigInteger, nullable=False),
    )
