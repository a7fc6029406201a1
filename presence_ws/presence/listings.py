"""Pages of rooms and of viewers.

Every page starts from a position in the sort order, never from an offset. So it costs the same
however long the list is, and arrivals and departures between pages make it skip nobody.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.presence.live import arrival_stamp
from presence_ws.presence.query import LiveQuery, scored
from presence_ws.presence.scripts import script

SET_PAGE = script("set_page")

LAST_STAMP = 2**53
ROOMS_PER_SCAN = 1000
_ALL_SHARDS = range(SHARDS)

Row = TypeVar("Row", bound=tuple[Any, ...])


class RoomRank(NamedTuple):
    """Sorts busiest first, and then by name."""

    minus_count: int
    room: str


class ViewerEntry(NamedTuple):
    """Also a position in the list. Stamps are microseconds."""

    present: int  # 1 with the stamp of arrival, or 0 with that of leaving
    stamp: int
    viewer: str


class Selection(NamedTuple):
    newest: bool
    since: int | None  # milliseconds
    until: int | None
    after: ViewerEntry | None

    @property
    def stamps(self) -> range:
        stop = LAST_STAMP if self.until is None else self.until * 1000
        return range((self.since or 0) * 1000, stop)

    def comes_to(self, entry: ViewerEntry) -> bool:
        """Whether that position is still to be listed."""
        return self.after is None or (entry < self.after if self.newest else entry > self.after)


async def _merge(
    fetch: Callable[[Row | None, int], Awaitable[list[list[Row]]]],
    after: Row | None,
    limit: int,
    *,
    shards: int,
    descending: bool = False,
) -> list[Row]:
    """The first `limit` rows of several sorted lists, without reading that many from each."""
    quota = min(limit, 2 * limit // shards + 8)
    rows: list[Row] = []
    while len(rows) < limit:
        runs = await fetch(after, quota)
        merged = sorted((row for run in runs for row in run), reverse=descending)
        ends = [run[-1] for run in runs if len(run) == quota]
        if not ends:
            rows += merged
            break
        # Past the end of a run that was cut short, its shard may hold rows that were not read.
        after = max(ends) if descending else min(ends)
        rows += merged[: merged.index(after) + 1]
    return rows[:limit]


async def busiest_in_shard(
    query: LiveQuery, shard: int, after: RoomRank | None, limit: int
) -> list[RoomRank]:
    request: dict[str, Any] = {"set": "rooms", "limit": limit}
    if after:
        request["after"] = [str(after.minus_count), after.room]
    page = await query.one(SET_PAGE, shard, request)
    return [RoomRank(rank, room) for room, rank in scored(page)]


async def busiest_rooms(query: LiveQuery, after: RoomRank | None, limit: int) -> list[RoomRank]:
    async def fetch(after: RoomRank | None, quota: int) -> list[list[RoomRank]]:
        return await asyncio.gather(
            *(busiest_in_shard(query, shard, after, quota) for shard in _ALL_SHARDS)
        )

    return await _merge(fetch, after, limit, shards=SHARDS)


async def matching_rooms(
    query: LiveQuery, matches: Callable[[str], bool], after: RoomRank | None, limit: int
) -> tuple[list[RoomRank], int]:
    """The busiest `limit`, and if these are the first page, how many match in all.

    This may read every occupied room. One call at a time lets sockets be served in between.
    """
    busiest: list[RoomRank] = []
    total = 0
    for shard in _ALL_SHARDS:
        names: set[str] = set()
        position = after
        while after is None or len(names) < limit:
            page = await busiest_in_shard(query, shard, position, ROOMS_PER_SCAN)
            found = [rank for rank in page if matches(rank.room)]
            names.update(rank.room for rank in found)
            busiest = sorted(busiest + found)[:limit]
            if len(page) < ROOMS_PER_SCAN:
                break
            position = page[-1]
        total += len(names)
    return busiest, total


async def _entries(
    query: LiveQuery,
    selection: Selection,
    limit: int,
    *,
    name: str,
    shards: Sequence[int],
    present: int,
) -> list[ViewerEntry]:
    after = selection.after
    if after and after.present != present:
        if not selection.comes_to(after._replace(present=present)):
            return []
        selection = selection._replace(after=None)
    stamps = selection.stamps
    request = {"set": name, "newest": selection.newest}
    request |= {"least": str(stamps.start), "beyond": str(stamps.stop)}

    async def fetch(after: ViewerEntry | None, quota: int) -> list[list[ViewerEntry]]:
        position = {"after": [str(after.stamp), after.viewer]} if after else {}
        pages = await query.many(
            SET_PAGE, dict.fromkeys(shards, request | position | {"limit": quota})
        )
        return [
            [ViewerEntry(present, stamp, viewer) for viewer, stamp in scored(page)]
            for page in pages.values()
        ]

    return await _merge(
        fetch, selection.after, limit, shards=len(shards), descending=selection.newest
    )


async def room_viewers(
    query: LiveQuery, room: str, selection: Selection, limit: int
) -> list[ViewerEntry]:
    return await _entries(
        query, selection, limit, name=f"room:{room}", shards=[shard_of(room)], present=1
    )


async def room_viewer(
    query: LiveQuery, room: str, selection: Selection, viewer: str
) -> list[ViewerEntry]:
    """The same list, narrowed to one viewer."""
    stamp = await arrival_stamp(query, room, viewer)
    if stamp is None or stamp not in selection.stamps:
        return []
    return list(filter(selection.comes_to, [ViewerEntry(1, stamp, viewer)]))


async def site_viewers(
    query: LiveQuery, selection: Selection, window: int, limit: int
) -> list[ViewerEntry]:
    """Newest first, that is those present and then those who left in the last `window` ms."""
    read = partial(_entries, query, shards=[group[0] for group in query.groups])
    parts = [partial(read, selection, name="online", present=1)]
    if window:
        since = max(selection.since or 0, query.now - window + 1)
        parts.append(partial(read, selection._replace(since=since), name="seen", present=0))
    rows: list[ViewerEntry] = []
    for part in parts if selection.newest else reversed(parts):
        rows += await part(limit - len(rows))
    return rows
