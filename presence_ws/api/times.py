"""RFC 3339 at the edge, milliseconds since 1970 inside."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

from fastapi import Depends, Query
from pydantic import WithJsonSchema

from presence_ws.api.problems import bad_query
from presence_ws.api.services import NodeServices
from presence_ws.core.days import format_time as format_time

# As a field of an answer: what format_time() returns.
Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
# An offset may start with a space, which is what an unescaped '+' in a query becomes.
_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[-+ ]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)
_HELP = "RFC 3339. Without an offset it is read in the server's time zone."


def parse_time(text: str, timezone: str, field: str) -> int:
    """Rounds up, which keeps [since, until) exact for times stored in milliseconds."""
    match = _TIME.fullmatch(text.strip().upper())
    if not match:
        raise bad_query(field, "expected an RFC 3339 time, such as 2026-05-01T20:00:00+08:00")
    day, clock, offset = match.groups("")
    try:
        moment = datetime.fromisoformat(f"{day}T{clock or '00:00'}{offset.replace(' ', '+')}")
    except ValueError as error:
        raise bad_query(field, f"there is no such time: {error}") from None
    if not offset:
        moment = moment.replace(tzinfo=ZoneInfo(timezone))
    return -((_EPOCH - moment) // _MILLISECOND)


class Bounds(NamedTuple):
    since: int | None
    until: int | None


async def _bounds(
    node: NodeServices,
    since: Annotated[Time | None, Query(description=f"Included. {_HELP}")] = None,
    until: Annotated[Time | None, Query(description=f"Left out. {_HELP}")] = None,
) -> Bounds:
    timezone = node.settings.timezone
    start = None if since is None else parse_time(since, timezone, "since")
    end = None if until is None else parse_time(until, timezone, "until")
    if start is not None and end is not None and end < start:
        raise bad_query("until", "is before `since`")
    return Bounds(start, end)


Span = Annotated[Bounds, Depends(_bounds)]
