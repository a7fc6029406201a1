"""Shows get a title, an end and a summary. Code that knows only 0001 can still use the tables."""

import sqlalchemy as sa
from alembic import op

from presence_ws.history.columns import Name

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """MySQL commits each statement, so a run that was cut short must be able to go on."""
    inspector = sa.inspect(op.get_bind())
    present = {column["name"] for column in inspector.get_columns("presence_shows")}
    indexes = {index["name"] for index in inspector.get_indexes("presence_shows")}
    for column in (
        sa.Column("title", Name),
        sa.Column("off_air", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("day_ms_before", sa.BigInteger),
        sa.Column("summary", sa.JSON),
        sa.Column("summary_until", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("settled", sa.Boolean, nullable=False, server_default=sa.false()),
    ):
        if column.name not in present:
            op.add_column("presence_shows", column)
    if "presence_shows_settled" not in indexes:
        op.create_index("presence_shows_settled", "presence_shows", ["settled", "id"])
    _admit_first_release()


def _admit_first_release() -> None:
    """It takes this table for Alembic's, so it has made it already if it came first."""
    connection = op.get_bind()
    column = sa.Column("version_num", sa.String(32), primary_key=True)
    version = sa.Table("presence_version", sa.MetaData(), column)
    version.create(connection, checkfirst=True)
    if connection.scalar(sa.select(column)) is None:
        connection.execute(version.insert().values(version_num="0001"))
