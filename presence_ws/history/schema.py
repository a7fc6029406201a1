"""The tables. Moments are milliseconds since 1970; days are in the deployment's time zone.

A change here needs a migration, and a new REVISION.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Date,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    false,
    literal_column,
)

from presence_ws.history.columns import Id, Name, Prose

REVISION = "0008"
# Alembic's table: the last migration that was applied.
REVISION_TABLE = "presence_revision"
# The oldest revision whose code can read the database. A release refuses one that is beyond it.
VERSION_TABLE = "presence_version"
# The whole site has a row in `rooms`, `days` and `minutes`, as if it were a room with no name.
SITE_ID = 0

FIRST_PLACES = 1000  # in each show
# Milliseconds. Longer visits have indexes of their own.
LONG_VISIT = 3_600_000

metadata = MetaData()


def _key(name: str, kind: Any = BigInteger) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _columns(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def is_user(viewer: ColumnElement[Any]) -> ColumnElement[bool]:
    # Not LIKE, which ignores letter case in SQLite. ';' is the character after ':'.
    return (viewer < "guest:") | (viewer >= "guest;")


version = Table(VERSION_TABLE, metadata, _key("version_num", String(32)))

archive = Table(
    "presence_archive",
    metadata,
    _key("id", Id),
    *_columns(String(64), "identity", "prefix", "timezone"),
    *_columns(BigInteger, "last_id"),
    Column("retention_days", Integer),  # see retention.py
    Column("address_secret", LargeBinary),  # see address_digests.py
    Column("wipes", BigInteger),  # see sqlite_wipe.py
)

# See gaps.py.
gaps = Table(
    "presence_gaps",
    metadata,
    _key("scope", String(32)),
    _key("cause", String(32)),
    _key("lacks", Integer),
    _key("since"),
    *_columns(BigInteger, "until"),
    sqlite_with_rowid=False,
)

shards = Table(
    "presence_shards",
    metadata,
    _key("id", Id),
    *_columns(String(64), "epoch"),
    *_columns(JSON, "cursors"),
    *_columns(BigInteger, "number", "serial", "heard_at", "complete_at", "doubt_at", "roll"),
    *_columns(Boolean, "calling"),
    Column("redraw_from", BigInteger, nullable=False, server_default="0"),
    Column("tried_at", BigInteger, nullable=False, server_default="0"),
)

# See outages.py.
outages = Table(
    "presence_outages",
    metadata,
    _key("node", String(32)),
    *_columns(BigInteger, "shards", "since", "until"),  # `shards` has a bit for each
)

# A copy of Redis's `once:` keys. See operator.lua.
idempotency_keys = Table(
    "presence_idempotency_keys",
    metadata,
    _key("digest", String(32)),
    *_columns(String(255), "answer"),
    *_columns(BigInteger, "ends_at"),
    sqlite_with_rowid=False,
)

rooms = Table(
    "presence_rooms",
    metadata,
    _key("id", Id),
    *_columns(Name, "name"),
    *_columns(Integer, "shard", "viewers", "minute_peak", "ranked"),
    *_columns(BigInteger, "since", "minute_ms", "show_id", "longest_visit", "active_at"),
    *_columns(BigInteger, "erased", "serial", "roll"),
    *_columns(Boolean, "kept"),
    Column("untallied", BigInteger, nullable=False, server_default="0"),
    Index("presence_rooms_name", "name", unique=True),
    Index("presence_rooms_serial", "shard", "serial"),
    Index("presence_rooms_occupied", "viewers"),
)

days = Table(
    "presence_days",
    metadata,
    _key("room_id"),
    _key("day", Date),
    *_columns(BigInteger, "pv", "uv", "ips", "peak", "watch_ms"),
    *_columns(JSON, "counters", "parts"),
    *_columns(LargeBinary, "uv_sketch", "ips_sketch"),
    Column("alias_sketch", LargeBinary),  # see archiving/unique_viewers.py
    Index("presence_days_day", "day", "room_id"),
)

minutes = Table(
    "presence_minutes",
    metadata,
    _key("room_id"),
    _key("at"),
    *_columns(BigInteger, "viewer_ms"),
    *_columns(Integer, "peak", "closing"),
    Index("presence_minutes_at", "at"),
    sqlite_with_rowid=False,
)

shows = Table(
    "presence_shows",
    metadata,
    _key("room_id"),
    _key("id"),
    *_columns(BigInteger, "total", "peak"),
    *_columns(JSON, "counters"),
    *_columns(Boolean, "rough"),
    *_columns(LargeBinary, "members", "sketch"),
    Column("title", Name),
    Column("off_air", Boolean, nullable=False, server_default=false()),
    Column("day_ms_before", BigInteger),
    Column("summary", JSON(none_as_null=True)),
    Column("summary_until", BigInteger, nullable=False, server_default="0"),
    Column("settled", Boolean, nullable=False, server_default=false()),
    Column("started", Boolean, nullable=False, server_default=false()),
    Index("presence_shows_settled", "settled", "id"),
)

firsts = Table(
    "presence_firsts",
    metadata,
    _key("room_id"),
    _key("show_id"),
    _key("place", Integer),
    *_columns(Name, "viewer"),
    *_columns(BigInteger, "at"),
    Index("presence_firsts_viewer", "viewer"),
    Index("presence_firsts_at", "at"),
    sqlite_with_rowid=False,
)

open_visits = Table(
    "presence_open_visits",
    metadata,
    _key("id", Id),
    *_columns(Name, "viewer"),
    *_columns(BigInteger, "room_id", "joined_at", "roll"),
    *_columns(Integer, "shard"),
    Column("away", Text),  # see away.py
    # Visits are looked up and written a shard at a time, so this order dirties few pages.
    Index("presence_open_visits_viewer", "shard", "viewer"),
    Index("presence_open_visits_room", "room_id", "joined_at"),
)

visits = Table(
    "presence_visits",
    metadata,
    _key("id", Id),
    *_columns(Name, "viewer"),
    *_columns(BigInteger, "room_id", "joined_at", "left_at"),
    Column("away", Text),  # see away.py
    Index("presence_visits_viewer", "viewer", "joined_at", "left_at", "room_id"),
    Index("presence_visits_room", "room_id", "joined_at", "left_at"),
    Index("presence_visits_time", "joined_at", "left_at"),
)

# A query must have these very words, with no parameter, for a database to use those indexes.
IS_LONG = visits.c.left_at - visits.c.joined_at > literal_column(str(LONG_VISIT))
# MySQL has no partial indexes.
LONG_VISIT_INDEXES = [
    Index(name, *visits.c[columns], sqlite_where=IS_LONG, postgresql_where=IS_LONG)
    for name, columns in (
        ("presence_visits_long_room", ("room_id", "left_at", "joined_at")),
        ("presence_visits_long_time", ("left_at", "joined_at")),
    )
]

# See reports/tally.py.
tallies = Table(
    "presence_tallies",
    metadata,
    _key("room_id"),
    _key("show_id"),
    *_columns(BigInteger, "since", "until"),
    *_columns(JSON, "sums"),
)

attendees = Table(
    "presence_attendees",
    metadata,
    _key("room_id"),
    _key("show_id"),
    _key("viewer", Name),
    Column("folded", Prose),  # the id as a search sees it, if that differs
    *_columns(BigInteger, "minus_watch_ms"),  # so that the longest come first in the index
    Column("active_ms", BigInteger),
    *_columns(BigInteger, "counted_ms", "first_at", "last_at"),
    *_columns(Boolean, "is_returning"),
    Index(
        "presence_attendees_order", "room_id", "show_id", "minus_watch_ms", "viewer", "active_ms"
    ),
    sqlite_with_rowid=False,
)

# A guest's visit that ended when its browser signed in, and the user who went on from it.
sign_ins = Table(
    "presence_sign_ins",
    metadata,
    _key("visit_id", Id),
    *_columns(Name, "viewer"),
    Column("signed_in_at", BigInteger),  # null for a visit before the one that this ended
    Index("presence_sign_ins_viewer", "viewer"),
    Index("presence_sign_ins_time", "signed_in_at"),
)

# Rooms and viewers whose rows are still being deleted. See archiving/erasure.py.
erasures = Table(
    "presence_erasures",
    metadata,
    _key("id", Id),
    *_columns(Name, "name"),
    Column("old_room_id", BigInteger),
    *_columns(BigInteger, "at"),
)

# See profiles.py.
profiles = Table(
    "presence_profiles",
    metadata,
    _key("viewer", Name),
    *_columns(Prose, "profile", "folded"),
    *_columns(BigInteger, "issued_at", "at"),
    Index("presence_profiles_at", "at"),
)

user_days = Table(
    "presence_user_days",
    metadata,
    _key("month", Date),
    _key("viewer", Name),
    *_columns(Integer, "days"),
    sqlite_with_rowid=False,
)

bans = Table(
    "presence_bans",
    metadata,
    _key("viewer", Name),
    _key("room", Name),
    *_columns(Integer, "shard"),
    *_columns(BigInteger, "ends_at", "serial"),
    *_columns(Boolean, "lifted"),
)

policies = Table(
    "presence_policies",
    metadata,
    _key("room", Name),
    Column("capacity", Integer),
    Column("devices", Integer),
    *_columns(Boolean, "hide_count", "deleted"),
    Column("queue", Boolean, nullable=False, server_default=false()),
    *_columns(Integer, "shard"),
    *_columns(BigInteger, "changed_at", "serial"),  # changed_at is in microseconds
)
