"""Erasures are noted, so that their rows can be deleted in batches."""

import sqlalchemy as sa
from alembic import op

from presence_ws.history.columns import Id, Name

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    erasures = sa.Table(
        "presence_erasures",
        sa.MetaData(),
        sa.Column("id", Id, primary_key=True, autoincrement=False),
        sa.Column("name", Name, nullable=False),
        sa.Column("old_room_id", sa.BigInteger),
        sa.Column("at", sa.BigInteger, nullable=False),
    )
    erasures.create(op.get_bind(), checkfirst=True)
