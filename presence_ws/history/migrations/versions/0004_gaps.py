"""History keeps its retention, the times that it lacks, sign-ins and idempotency keys."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from presence_ws.history.columns import Id, Name

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """MySQL commits each statement, so a run that was cut short must be able to go on."""
    connection, metadata = op.get_bind(), sa.MetaData()
    _add_columns(
        "presence_archive",
        sa.Column("retention_days", sa.Integer),
        sa.Column("address_secret", sa.LargeBinary),
        sa.Column("wipes", sa.BigInteger),
    )
    _add_columns(
        "presence_shards",
        sa.Column("redraw_from", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("tried_at", sa.BigInteger, nullable=False, server_default="0"),
    )
    _move_notes_out_of_cursors()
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
    outages = sa.Table(
        "presence_outages",
        metadata,
        sa.Column("node", sa.String(32), primary_key=True),
        sa.Column("shards", sa.BigInteger, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
    )
    idempotency_keys = sa.Table(
        "presence_idempotency_keys",
        metadata,
        sa.Column("digest", sa.String(32), primary_key=True),
        sa.Column("answer", sa.String(255), nullable=False),
        sa.Column("ends_at", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    for table in (gaps, sign_ins, outages, idempotency_keys):
        table.create(connection, checkfirst=True)
        for index in table.indexes:
            index.create(connection, checkfirst=True)


def _add_columns(table: str, *columns: sa.Column[Any]) -> None:
    present = {each["name"] for each in sa.inspect(op.get_bind()).get_columns(table)}
    for column in columns:
        if column.name not in present:
            op.add_column(table, column)


def _move_notes_out_of_cursors() -> None:
    """0.2 kept its notes on outages among the epochs. Only an unfinished redrawing matters now."""
    connection = op.get_bind()
    plain = (sa.column(name, sa.BigInteger) for name in ("id", "doubt_at", "redraw_from"))
    shards = sa.table("presence_shards", sa.column("cursors", sa.JSON), *plain)
    for row in connection.execute(sa.select(shards)).all():
        cursors = {name: value for name, value in row.cursors if not name.startswith("cut:")}
        cursors.pop("silent_until", None)
        redraw_from = cursors.pop("redraw_from", row.redraw_from)
        changes = {"cursors": [*cursors.items()], "redraw_from": redraw_from if row.doubt_at else 0}
        connection.execute(shards.update().where(shards.c.id == row.id).values(changes))
