"""`GET /v1/rooms/{room}/members`: the whole list, a page at a time."""

import re

from presence_ws.core.errors import Refusal
from presence_ws.features.members.messages import encode_member, members_message
from presence_ws.features.members.topics import MemberTopics
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.request import MAX_WINDOW, Answer, ViewerRequest, parse_query, parse_size

DEFAULT_LIMIT, MAX_LIMIT = 100, 1000
_PARAMETERS = frozenset(("limit", "cursor"))
# A cursor is the `since` and the id of the page's last member, so arrivals and departures skip
# nobody. The id is in hex.
_CURSOR = re.compile(r"[0-9]{16}(?:[0-9a-f]{2}){1,200}")


async def list_members(topics: MemberTopics, admission: Admission, raw: ViewerRequest) -> Answer:
    room, is_operator, is_public = await admission.admit_reader(raw)
    admission.authorizer.authorize_members(room)
    fields = parse_query(raw.query, _PARAMETERS)
    limit = parse_size("limit", fields.get("limit", str(DEFAULT_LIMIT)), MAX_LIMIT)
    cursor = fields.get("cursor")
    if cursor and not _CURSOR.fullmatch(cursor):
        raise Refusal("bad_query", "cursor must be the `next` of the page before")
    # Paging would tell the count, so a hidden room shows no more than a socket's window.
    hidden = topics.is_hidden(room) and not is_operator
    if hidden and cursor:
        reason = "this room hides its count, so only its newest members are listed"
        raise Refusal("members_forbidden", reason)
    size = min(limit, MAX_WINDOW) if hidden else limit
    after = (
        (int(cursor[:16]), bytes.fromhex(cursor[16:]).decode(errors="replace")) if cursor else None
    )
    page = await topics.page(room, after, size)
    timezone = topics.sync.store.settings.timezone
    items = [encode_member(member, timezone) for member in page.items]
    last = page.items[-1] if page.has_more and page.items and not hidden else None
    following = last and f"{last.since}{last.viewer.encode().hex()}"
    return members_message(room, page, items, hidden, next=following), is_public
