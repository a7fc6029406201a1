"""What Redis is asked, now and then, before a viewer may enter."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from time import monotonic

from presence_ws.core.errors import Refusal, StoreUnavailable
from presence_ws.presence.figures import has_record
from presence_ws.presence.live import arrival_stamp, is_waiting
from presence_ws.presence.query import LiveQuery
from presence_ws.presence.sync import Sync

# Lookups share a connection with lease renewals, which must not queue behind a storm of them.
LOOKUPS_AT_ONCE = 100
# Seconds for which a viewer who was found present is not looked up again.
PRESENT_KEPT = 2.0

Lookup = Callable[[], Awaitable[None]]


class Lookups:
    def __init__(self, sync: Sync) -> None:
        self.turn = asyncio.Semaphore(LOOKUPS_AT_ONCE)
        self._sync = sync
        self._found_present: set[tuple[str, str | None]] = set()
        self._found_at = 0.0

    async def is_new_room(self, room: str) -> bool:
        """Whether Redis has no figures of the room. False while Redis cannot tell."""
        async with self.turn:
            if self._sync.group_of(room).trust.is_whole:
                with contextlib.suppress(StoreUnavailable):
                    return not await has_record(self._sync.store, room)
        return False

    def may_be_too_many(self, room: str, viewer: str | None) -> bool:
        """If so, Redis is full, and the viewer may enter only after `require_present`."""
        if not self._sync.is_full:
            return False
        if monotonic() - self._found_at > PRESENT_KEPT:
            self._found_present, self._found_at = set(), monotonic()
        return (room, viewer) not in self._found_present

    async def require_present(self, room: str, viewer: str | None) -> None:
        """Refuse a newcomer. A reload, a reconnect or another tab adds little to Redis."""
        async with self.turn:
            with contextlib.suppress(StoreUnavailable):
                query = LiveQuery(self._sync)
                if viewer and (
                    await arrival_stamp(query, room, viewer)
                    or await is_waiting(query, room, viewer)
                ):
                    self._found_present.add((room, viewer))
                    return
        reason = "the server's store is full, and takes no newcomers"
        raise Refusal("store_unavailable", reason, retry_after=5)
