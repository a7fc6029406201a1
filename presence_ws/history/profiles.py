"""Each user's newest `profile` claim. It is kept for as long as any visit of theirs.

`profile` is its JSON text, `folded` its values as a search sees them, and `at` when it last came.
"""

import unicodedata
from collections.abc import Collection
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, select

from presence_ws.history.database import select_in
from presence_ws.history.schema import profiles


def fold(text: str) -> str:
    """Letter case, the width of characters and the kind of space mean nothing to a search."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def has_in_profile(text: str) -> ColumnElement[bool]:
    """For a row of `profiles`: whether one of its values contains this."""
    return profiles.c.folded.contains(fold(text), autoescape=True)


def profiles_of(connection: Connection, viewers: Collection[str]) -> dict[str, dict[str, Any]]:
    """Of those who have one."""
    query = select(profiles.c.viewer, profiles.c.profile)
    found = select_in(connection, query, profiles.c.viewer, viewers)
    return {viewer: orjson.loads(profile) for viewer, profile in found}
