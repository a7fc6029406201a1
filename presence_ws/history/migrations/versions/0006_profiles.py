"""Users have profiles, and visits say when their viewer was away."""

import sqlalchemy as sa
from alembic import op

from presence_ws.history.columns import Name, Prose

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    """MySQL commits each statement, so a run that was cut short must be able to go on."""
    connection = op.get_bind()
    for name in ("presence_visits", "presence_open_visits"):
        if "away" not in {each["name"] for each in sa.inspect(connection).get_columns(name)}:
            op.add_column(name, sa.Column("away", sa.Text))
    profiles = sa.Table(
        "presence_profiles",
        sa.MetaData(),
        sa.Column("viewer", Name, primary_key=True),
        sa.Column("profile", Prose, nullable=False),
        sa.Column("folded", Prose, nullable=False),
        sa.Column("issued_at", sa.BigInteger, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Index("presence_profiles_at", "at"),
    )
    profiles.create(connection, checkfirst=True)
    for index in profiles.indexes:
        index.create(connection, checkfirst=True)
