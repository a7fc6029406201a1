"""Each user's newest `profile` claim. It is kept for as long as any visit of theirs.

`profile` is its JSON text, and `folded` the id and the values as a search sees them. `issued_at` is
of the token, and `at` is when it last came.
"""

import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, exists, select

from presence_ws.core.ids import SHARDS
from presence_ws.history.database import select_in, upsert
from presence_ws.history.schema import open_visits, profiles, visits


def fold(text: str) -> str:
    """Letter case, the width of characters and the kind of space mean nothing to a search."""
    # PostgreSQL's text cannot hold a NUL.
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\0", " ").split())


def has_in_profile(text: str) -> ColumnElement[bool]:
    """For a row of `profiles`: whether the id or one of the values contains this."""
    return profiles.c.folded.contains(fold(text), autoescape=True)


def is_unused_since(cutoff: int) -> ColumnElement[bool]:
    """For a row of `profiles`: whether it came before then, and its user has no visit left."""
    ended, going_on = (
        exists().where(table.c.viewer == profiles.c.viewer) for table in (visits, open_visits)
    )
    going_on = going_on.where(open_visits.c.shard.in_(range(SHARDS)))
    return (profiles.c.at < cutoff) & ~ended & ~going_on


def profiles_of(connection: Connection, viewers: Collection[str]) -> dict[str, dict[str, Any]]:
    """Of those who have one."""
    query = select(profiles.c.viewer, profiles.c.profile)
    found = select_in(connection, query, profiles.c.viewer, viewers)
    return {viewer: orjson.loads(profile) for viewer, profile in found}


def save_profiles(connection: Connection, arrivals: Sequence[tuple[str, int, str, int]]) -> None:
    """Each is a user, when their token was issued, its profile, and when that came."""
    if not arrivals:
        return
    query = select(profiles.c.viewer, profiles.c.issued_at)
    found = select_in(connection, query, profiles.c.viewer, {each[0] for each in arrivals})
    newest, rows = {row.viewer: row.issued_at for row in found}, {}
    for viewer, issued_at, text, at in arrivals:
        if issued_at >= newest.get(viewer, 0):
            newest[viewer] = issued_at
            values = (str(value) for value in orjson.loads(text).values() if value is not None)
            folded = "\n".join(map(fold, (viewer, *values)))
            row = {"viewer": viewer, "profile": text, "folded": folded}
            rows[viewer] = row | {"issued_at": issued_at, "at": at}
    upsert(connection, profiles, list(rows.values()))
