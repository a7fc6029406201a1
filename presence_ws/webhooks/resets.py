"""Sends one presence.reset for a loss, however many shards and nodes have noticed it.

Each shard keeps in Redis whether a reset is owed for it. Once all shards have settled, one node
notes where each stream ends, posts the reset, and marks everything up to there as reported. The
receiver reads the state after that, so it has what those losses hid. A later loss is owed anew.
"""

import asyncio
import contextlib
from time import monotonic

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.store.consumer import EventPage
from presence_ws.store.losses import LossLock
from presence_ws.webhooks import pacing
from presence_ws.webhooks.batches import reset_body
from presence_ws.webhooks.courier import Courier


class ResetSender:
    def __init__(self, courier: Courier, lock: LossLock, patience: float) -> None:
        self._courier = courier
        self._lock = lock
        self._patience = patience
        self._backoff = pacing.Backoff()
        self._owed_since: float | None = None
        self.failure = ""
        self.busy = False

    @property
    def overdue(self) -> bool:
        return self._owed_since is not None and monotonic() - self._owed_since > self._patience

    def comes_before(self, page: EventPage) -> bool:
        """Events wait for their shard's reset, but not for a receiver that never takes one."""
        return bool(page.owed or page.reset) and not self.overdue

    async def run(self) -> None:
        courier = self._courier
        while not courier.stopping:
            if not courier.events.owing:
                self._owed_since, self.failure = None, ""
                self._backoff.clear()
            else:
                self._owed_since = self._owed_since or monotonic()
                if monotonic() >= max(self._backoff.due, courier.pace.not_before):
                    self.busy = True
                    with contextlib.suppress(StoreUnavailable):
                        await self._attempt()
                    self.busy = False
            await asyncio.sleep(pacing.FIRST_RETRY / 2)

    async def _attempt(self) -> None:
        courier = self._courier
        if not await self._lock.settled():
            return
        async with self._lock.held() as ours:
            if not ours:
                return
            positions = await courier.events.look(range(SHARDS))
            if not any(position.owed for position in positions):
                return
            if failure := await courier.post(reset_body(positions, courier.store.now()), 1):
                self.failure = str(failure)
                self._backoff.fail()
                return
            courier.delivered.inc()
            self._owed_since, self.failure = None, ""
            await asyncio.gather(*map(courier.events.reported, positions))
