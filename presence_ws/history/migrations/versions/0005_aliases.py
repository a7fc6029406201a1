"""A day knows the guests who were a user too, so that `uv` counts such a person once.

A policy says whether its room has a line.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    _add_column("presence_days", sa.Column("alias_sketch", sa.LargeBinary))
    queue = sa.Column("queue", sa.Boolean, nullable=False, server_default=sa.false())
    _add_column("presence_policies", queue)


def _add_column(table: str, column: sa.Column[Any]) -> None:
    """MySQL commits each statement, so a run that was cut short must be able to go on."""
    if column.name not in {each["name"] for each in sa.inspect(op.get_bind()).get_columns(table)}:
        op.add_column(table, column)
