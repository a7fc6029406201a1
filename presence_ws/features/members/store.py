"""Reads of a room's members that no page follows: later pages, and single users."""

from collections.abc import Sequence
from typing import Any

from presence_ws.core.ids import shard_of
from presence_ws.features.members.holding import INFO, STATE, newest
from presence_ws.features.members.windows import Member, MemberPage
from presence_ws.presence.entries import status_in
from presence_ws.presence.query import LiveQuery, score
from presence_ws.presence.scripts import script

PAGE = script("features/members/page")
FIND = script("features/members/find")


def parse_page(result: list[Any], size: int, *, stale: bool) -> MemberPage:
    """From read_members in list.lua, which was asked for one more than `size`."""
    users, rows = result[0], list(result[1])
    items = tuple(
        Member(user, score(stamp), newest(record, INFO), newest(record, STATE), status_in(record))
        for user, stamp, record in rows[:size]
    )
    return MemberPage(users, items, len(rows) > size, stale)


async def member_page(
    query: LiveQuery, room: str, after: tuple[int, str] | None, limit: int
) -> MemberPage:
    """`after` is the `since` and the id of the last member of the page before."""
    request: dict[str, Any] = {"room": room, "newest": True, "limit": limit + 1}
    if after:
        request["after"] = [str(after[0]), after[1]]
    result = await query.one(PAGE, shard_of(room), request)
    return parse_page(result, limit, stale=query.stale)


async def infos(query: LiveQuery, room: str, viewers: Sequence[str]) -> dict[str, str]:
    """The `info` of those who have one, as JSON."""
    if not viewers:
        return {}
    records = await query.one(FIND, shard_of(room), {"room": room, "viewers": viewers})
    found = zip(viewers, (newest(record or "", INFO) for record in records), strict=True)
    return {viewer: info for viewer, info in found if info}
