"""The times that history lacks, so that an answer can tell a loss from a zero.

A gap is recorded in the transaction that loses the data or notices the loss, and is never taken
back. It says which kinds of data are lacking, and its scope says whose.
"""

import hashlib
from collections.abc import Iterable
from enum import IntFlag
from itertools import pairwise
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from presence_ws.history.schema import gaps

Cause = Literal["retention", "store_lost", "database_lost", "backlog", "server_down"]

# Scopes. The functions below give the others.
EVERYWHERE = ""
SOME_ROOM = "rooms"  # for answers that list what all rooms have
ANY_NAME = "names"  # rooms were forgotten, and nothing says which
NAME_BUCKETS = 2**18
# For each scope, cause and kind. Beyond that, the two nearest losses become one.
MOST_KEPT = 100


class Data(IntFlag):
    """The values are stored."""

    FIGURES = 1  # of days and shows
    CURVE = 2
    GUEST_VISITS = 4
    USER_VISITS = 8
    FIRSTS = 16
    USER_DAYS = 32
    VISITS = GUEST_VISITS | USER_VISITS
    OF_GUEST_ROOMS = FIGURES | CURVE | GUEST_VISITS
    ALL = FIGURES | CURVE | VISITS | FIRSTS | USER_DAYS


class Gap(NamedTuple):
    since: int
    until: int
    cause: Cause

    @property
    def is_loss(self) -> bool:
        """While no node ran there was nothing to record, so figures are still whole."""
        return self.cause != "server_down"


def room_scope(room_id: int) -> str:
    return f"room:{room_id}"


def name_scope(name: str) -> str:
    """For a room that was forgotten whole. Names share these, which bounds the table."""
    digest = hashlib.blake2b(name.encode(), digest_size=4).digest()
    return f"name:{int.from_bytes(digest) % NAME_BUCKETS}"


def read_gaps(connection: Connection, scopes: Iterable[str], wanted: Data) -> list[Gap]:
    query = select(*gaps.c["since", "until", "cause"]).where(
        gaps.c.scope.in_(scopes), gaps.c.lacks.bitwise_and(int(wanted)) > 0
    )
    return [Gap(*row) for row in connection.execute(query)]


def record_gap(
    connection: Connection,
    since: int,
    until: int,
    cause: Cause,
    lacks: Data = Data.ALL,
    scope: str = EVERYWHERE,
    most: int = MOST_KEPT,
) -> None:
    """The caller holds the write lock. A repeat changes nothing. `since` is 0 if it is unknown."""
    if until <= since:
        return
    key = {"scope": scope, "cause": cause, "lacks": int(lacks)}
    stored = select(gaps.c.since, gaps.c.until).filter_by(**key).order_by(gaps.c.since)
    before = [Gap(row.since, row.until, cause) for row in connection.execute(stored)]
    after = merged([*before, Gap(since, until, cause)])
    while len(after) > most and cause == "server_down":
        # To join two would say that no node ran between them.
        after.remove(min(after, key=lambda gap: gap.until - gap.since))
    while len(after) > most:
        earlier, later = min(pairwise(after), key=lambda pair: pair[1].since - pair[0].until)
        after = merged([*after, Gap(earlier.since, later.until, cause)])
    if after != before:
        connection.execute(gaps.delete().filter_by(**key))
        connection.execute(gaps.insert(), [gap._asdict() | key for gap in after])


def merged(found: Iterable[Gap]) -> list[Gap]:
    """Oldest first. Gaps of one cause that touch or overlap become one."""
    result: list[Gap] = []
    for gap in sorted(found, key=lambda gap: (gap.cause, gap.since)):
        if result and result[-1].cause == gap.cause and gap.since <= result[-1].until:
            result[-1] = result[-1]._replace(until=max(result[-1].until, gap.until))
        else:
            result.append(gap)
    return sorted(result)
