"""Takes a node's notes of refusals to Redis. While nobody is refused, it makes no call."""

import asyncio
from collections import deque
from contextlib import suppress

from presence_ws.core.errors import StoreUnavailable
from presence_ws.features.refusals.store import write_refusals
from presence_ws.gateway.refusal_notes import RefusalNote, RefusalNotes
from presence_ws.presence.store import Store

GAP = 0.5  # seconds between two rounds
NOTES_PER_CALL = 100


class RefusalWriter:
    def __init__(self, store: Store, notes: RefusalNotes) -> None:
        self._store, self._notes = store, notes
        # Each has notes and a number of dropped refusals. The first may have reached Redis.
        self._batches: deque[tuple[list[RefusalNote], int]] = deque()
        self._sent = 0
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        """Until cancelled. An outage is ignored here, since Sync logs it."""
        while True:
            await self._notes.has_news.wait()
            with suppress(StoreUnavailable):
                await self.flush()
            await asyncio.sleep(GAP)

    async def flush(self) -> None:
        """While older batches wait, new notes stay where they merge and are bounded."""
        async with self._turn:
            await self._send_batches()
            notes, dropped = self._notes.take()
            for first in range(0, len(notes), NOTES_PER_CALL):
                self._batches.append((notes[first : first + NOTES_PER_CALL], 0))
            if dropped:
                self._batches.append(([], dropped))
            await self._send_batches()

    async def _send_batches(self) -> None:
        while self._batches:
            try:
                await write_refusals(self._store, self._sent + 1, *self._batches[0])
            except StoreUnavailable:
                self._notes.has_news.set()  # so that `run` tries again
                raise
            self._batches.popleft()
            self._sent += 1
