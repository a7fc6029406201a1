"""A day knows the guests who were a user too, so that `uv` counts such a person once."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    """MySQL commits each statement, so a run that was cut short must be able to go on."""
    present = {each["name"] for each in sa.inspect(op.get_bind()).get_columns("presence_days")}
    if "alias_sketch" not in present:
        op.add_column("presence_days", sa.Column("alias_sketch", sa.LargeBinary))
