"""Counters and page views that the operator's backend reports."""

from presence_ws.presence.figures import change
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

REPORT = script("features/counts/report")

LARGEST_COUNTER = 2**53 - 1
MAX_COUNTERS = 100


async def add_to_counter(store: Store, room: str, counter: str, by: int, key: str | None) -> int:
    result = await change(store, REPORT, "add", room, key, counter, counter=counter, by=by)
    return int(result["value"])


async def record_view(store: Store, room: str, viewer: str, address: str, key: str | None) -> None:
    await change(store, REPORT, "view", room, key, viewer=viewer, address=address)
