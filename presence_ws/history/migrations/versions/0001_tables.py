"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from presence_ws.history.columns import Id, Name

revision = "0001"
down_revision = None


def _create(
    name: str, keys: int, columns: dict[str, Any], indexes: dict[str, str], **options: Any
) -> None:
    """MySQL commits each statement, so a run that was cut short must be able to go on."""
    table = sa.Table(
        f"presence_{name}",
        sa.MetaData(),
        *(
            sa.Column(column, kind, primary_key=n < keys, nullable=False, autoincrement=False)
            for n, (column, kind) in enumerate(columns.items())
        ),
        *(
            sa.Index(f"presence_{name}_{index}", *indexed.split(), unique=index == "name")
            for index, indexed in indexes.items()
        ),
        **options,
    )
    table.create(op.get_bind(), checkfirst=True)
    for each in table.indexes:
        each.create(op.get_bind(), checkfirst=True)


def upgrade() -> None:
    _create(
        "archive",
        1,
        {
            "id": Id,
            "identity": sa.String(64),
            "prefix": sa.String(64),
            "timezone": sa.String(64),
            "last_id": sa.BigInteger,
        },
        {},
    )
    _create(
        "shards",
        1,
        {
            "id": Id,
            "epoch": sa.String(64),
            "cursors": sa.JSON,
            "number": sa.BigInteger,
            "serial": sa.BigInteger,
            "heard_at": sa.BigInteger,
            "complete_at": sa.BigInteger,
            "doubt_at": sa.BigInteger,
            "roll": sa.BigInteger,
            "calling": sa.Boolean,
        },
        {},
    )
    _create(
        "rooms",
        1,
        {
            "id": Id,
            "name": Name,
            "shard": sa.Integer,
            "viewers": sa.Integer,
            "minute_peak": sa.Integer,
            "ranked": sa.Integer,
            "since": sa.BigInteger,
            "minute_ms": sa.BigInteger,
            "show_id": sa.BigInteger,
            "longest_visit": sa.BigInteger,
            "active_at": sa.BigInteger,
            "erased": sa.BigInteger,
            "serial": sa.BigInteger,
            "roll": sa.BigInteger,
            "kept": sa.Boolean,
        },
        {"name": "name", "occupied": "viewers", "serial": "shard serial"},
    )
    _create(
        "days",
        2,
        {
            "room_id": sa.BigInteger,
            "day": sa.Date,
            "pv": sa.BigInteger,
            "uv": sa.BigInteger,
            "ips": sa.BigInteger,
            "peak": sa.BigInteger,
            "watch_ms": sa.BigInteger,
            "counters": sa.JSON,
            "parts": sa.JSON,
            "uv_sketch": sa.LargeBinary,
            "ips_sketch": sa.LargeBinary,
        },
        {"day": "day room_id"},
    )
    _create(
        "minutes",
        2,
        {
            "room_id": sa.BigInteger,
            "at": sa.BigInteger,
            "viewer_ms": sa.BigInteger,
            "peak": sa.Integer,
            "closing": sa.Integer,
        },
        {"at": "at"},
        sqlite_with_rowid=False,
    )
    _create(
        "shows",
        2,
        {
            "room_id": sa.BigInteger,
            "id": sa.BigInteger,
            "total": sa.BigInteger,
            "peak": sa.BigInteger,
            "counters": sa.JSON,
            "rough": sa.Boolean,
            "members": sa.LargeBinary,
            "sketch": sa.LargeBinary,
        },
        {},
    )
    _create(
        "firsts",
        3,
        {
            "room_id": sa.BigInteger,
            "show_id": sa.BigInteger,
            "place": sa.Integer,
            "viewer": Name,
            "at": sa.BigInteger,
        },
        {"at": "at", "viewer": "viewer"},
        sqlite_with_rowid=False,
    )
    _create(
        "open_visits",
        1,
        {
            "id": Id,
            "viewer": Name,
            "room_id": sa.BigInteger,
            "joined_at": sa.BigInteger,
            "roll": sa.BigInteger,
            "shard": sa.Integer,
        },
        {"room": "room_id joined_at", "viewer": "shard viewer"},
    )
    _create(
        "visits",
        1,
        {
            "id": Id,
            "viewer": Name,
            "room_id": sa.BigInteger,
            "joined_at": sa.BigInteger,
            "left_at": sa.BigInteger,
        },
        {
            "room": "room_id joined_at left_at",
            "time": "joined_at left_at",
            "viewer": "viewer joined_at left_at room_id",
        },
    )
    _create(
        "user_days",
        2,
        {"month": sa.Date, "viewer": Name, "days": sa.Integer},
        {},
        sqlite_with_rowid=False,
    )
    _create(
        "bans",
        2,
        {
            "viewer": Name,
            "room": Name,
            "shard": sa.Integer,
            "ends_at": sa.BigInteger,
            "serial": sa.BigInteger,
            "lifted": sa.Boolean,
        },
        {},
    )
