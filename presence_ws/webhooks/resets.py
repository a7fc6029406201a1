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
from presence_ws.webhooks import pacing
from presence_ws.webhooks.batches import reset_body
from presence_ws.webhooks.consumer import EventPage
from presence_ws.webhooks.delivery import Delivery
from presence_ws.webhooks.losses import LossLock


class ResetSender:
    def __init__(self, delivery: Delivery, lock: LossLock, overdue_after: float) -> None:
        self._delivery = delivery
        self._lock = lock
        self._overdue_after = overdue_after
        self._backoff = pacing.Backoff()
        self._owed_since: float | None = None
        self.failure = ""
        self.busy = False

    @property
    def overdue(self) -> bool:
        return self._owed_since is not None and monotonic() - self._owed_since > self._overdue_after

    def comes_before(self, page: EventPage) -> bool:
        """Events wait for their shard's reset, but not for a receiver that never takes one."""
        return bool(page.owed or page.reset) and not self.overdue

    async def run(self) -> None:
        delivery = self._delivery
        while not delivery.stopping:
            if not delivery.events.owing:
                self._owed_since, self.failure = None, ""
                self._backoff.clear()
            else:
                self._owed_since = self._owed_since or monotonic()
                if monotonic() >= max(self._backoff.due, delivery.pace.not_before):
                    self.busy = True
                    with contextlib.suppress(StoreUnavailable):
                        await self._attempt()
                    self.busy = False
            await asyncio.sleep(pacing.FIRST_RETRY / 2)

    async def _attempt(self) -> None:
        delivery = self._delivery
        if not await self._lock.settled():
            return
        async with self._lock.held() as ours:
            if not ours:
                return
            positions = await delivery.events.look(range(SHARDS))
            if not any(position.owed for position in positions):
                return
            if any(position.has_straggler for position in positions):
                return
            if failure := await delivery.post(reset_body(positions, delivery.store.now()), 1):
                self.failure = str(failure)
                self._backoff.fail()
                return
            delivery.delivered.inc()
            self._owed_since, self.failure = None, ""
            await asyncio.gather(*map(delivery.events.reported, positions))
