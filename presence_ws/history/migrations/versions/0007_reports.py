"""Tallies of large shows, indexes of long visits, and which shows somebody started."""

import sqlalchemy as sa
from alembic import op

from presence_ws.history.columns import Name, Prose

revision = "0007"
down_revision = "0006"

_IS_LONG = sa.text("left_at - joined_at > 3600000")


def upgrade() -> None:
    """MySQL commits each statement, so a run that was cut short must be able to go on."""
    connection = op.get_bind()
    for name, column in (
        (
            "presence_rooms",
            sa.Column("untallied", sa.BigInteger, nullable=False, server_default="0"),
        ),
        (
            "presence_shows",
            sa.Column("started", sa.Boolean, nullable=False, server_default=sa.false()),
        ),
        ("presence_sign_ins", sa.Column("signed_in_at", sa.BigInteger)),
    ):
        if column.name not in {each["name"] for each in sa.inspect(connection).get_columns(name)}:
            op.add_column(name, column)
    _mark_started_shows()

    metadata = sa.MetaData()
    sign_ins = sa.Table("presence_sign_ins", metadata, sa.Column("signed_in_at", sa.BigInteger))
    sa.Index("presence_sign_ins_time", sign_ins.c.signed_in_at).create(connection, checkfirst=True)
    for table in _new_tables(metadata):
        table.create(connection, checkfirst=True)
        for index in table.indexes:
            index.create(connection, checkfirst=True)

    if connection.dialect.name != "mysql":
        for name, columns in (
            ("presence_visits_long_room", ["room_id", "left_at", "joined_at"]),
            ("presence_visits_long_time", ["left_at", "joined_at"]),
        ):
            op.create_index(
                name, "presence_visits", columns, sqlite_where=_IS_LONG, postgresql_where=_IS_LONG
            )


def _mark_started_shows() -> None:
    """Only a room's first can be automatic, and nothing but a title tells that it was not."""
    op.execute("UPDATE presence_shows SET started = true")
    # MySQL reads the table that it updates only through a derived one.
    op.execute(
        "UPDATE presence_shows SET started = false WHERE title IS NULL AND (room_id, id) IN "
        "(SELECT * FROM (SELECT room_id, min(id) FROM presence_shows GROUP BY room_id) earliest)"
    )


def _new_tables(metadata: sa.MetaData) -> list[sa.Table]:
    def key() -> list[sa.Column[int]]:
        return [
            sa.Column(name, sa.BigInteger, primary_key=True, autoincrement=False)
            for name in ("room_id", "show_id")
        ]

    tallies = sa.Table(
        "presence_tallies",
        metadata,
        *key(),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
        sa.Column("sums", sa.JSON, nullable=False),
    )
    attendees = sa.Table(
        "presence_attendees",
        metadata,
        *key(),
        sa.Column("viewer", Name, primary_key=True),
        sa.Column("folded", Prose),
        sa.Column("minus_watch_ms", sa.BigInteger, nullable=False),
        sa.Column("active_ms", sa.BigInteger),
        sa.Column("counted_ms", sa.BigInteger, nullable=False),
        sa.Column("first_at", sa.BigInteger, nullable=False),
        sa.Column("last_at", sa.BigInteger, nullable=False),
        sa.Column("is_returning", sa.Boolean, nullable=False),
        sa.Index(
            "presence_attendees_order",
            "room_id",
            "show_id",
            "minus_watch_ms",
            "viewer",
            "active_ms",
        ),
        sqlite_with_rowid=False,
    )
    return [tallies, attendees]
