"""Reads of a room's members that no page follows: later pages, and single users."""

from collections.abc import Sequence

from presence_ws.core.ids import shard_of
from presence_ws.features.members.pages import MemberPage
from presence_ws.features.members.windows import parse_member, parse_page
from presence_ws.presence.query import LiveQuery
from presence_ws.presence.scripts import script

MEMBERS_PAGE = script("members_page")
MEMBERS_FIND = script("members_find")


async def member_page(query: LiveQuery, room: str, before: int | None, limit: int) -> MemberPage:
    """Those whose `since` is under `before`."""
    request = {"room": room, "before": "+inf" if before is None else str(before), "limit": limit}
    page = parse_page(await query.one(MEMBERS_PAGE, shard_of(room), request))
    return page._replace(stale=page.stale or query.stale)


async def infos(query: LiveQuery, room: str, viewers: Sequence[str]) -> dict[str, str]:
    """The `info` of those who have one, as JSON."""
    if not (viewers and query.member_rooms.shows(room)):
        return {}
    rows = await query.one(MEMBERS_FIND, shard_of(room), {"room": room, "viewers": viewers})
    return {member.viewer: member.info for member in map(parse_member, rows) if member.info}
