"""History keeps its own retention, the times that it lacks, and which guests signed in."""

import sqlalchemy as sa
from alembic import op

from presence_ws.history.columns import Id, Name

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """MySQL commits each statement, so a run that was cut short must be able to go on."""
    connection, metadata = op.get_bind(), sa.MetaData()
    present = {each["name"] for each in sa.inspect(connection).get_columns("presence_archive")}
    for column in (
        sa.Column("retention_days", sa.Integer),
        sa.Column("address_secret", sa.LargeBinary),
        sa.Column("wipes", sa.BigInteger),
    ):
        if column.name not in present:
            op.add_column("presence_archive", column)
    gaps = sa.Table(
        "presence_gaps",
        metadata,
        sa.Column("scope", sa.String(32), primary_key=True),
        sa.Column("cause", sa.String(32), primary_key=True),
        sa.Column("lacks", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("since", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("until", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    sign_ins = sa.Table(
        "presence_sign_ins",
        metadata,
        sa.Column("visit_id", Id, primary_key=True, autoincrement=False),
        sa.Column("viewer", Name, nullable=False),
        sa.Index("presence_sign_ins_viewer", "viewer"),
    )
    for table in (gaps, sign_ins):
        table.create(connection, checkfirst=True)
        for index in table.indexes:
            index.create(connection, checkfirst=True)
