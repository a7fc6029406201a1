"""Carries events to one URL, in rounds: claim the shards with news, post, move their cursors.

A shard gives one page to a round, which keeps its events in order. Between rounds nothing is held,
in memory or by claim, so any node may do the next one. A shard that fails leaves the rounds until
its retries have got through.
"""

import asyncio
from collections import deque
from time import monotonic

from presence_ws.presence.sync import Sync
from presence_ws.webhooks.batches import MAX_EVENTS, Batch, pack
from presence_ws.webhooks.claims import ClaimLost
from presence_ws.webhooks.consumer import BUSY_RETRY, EventPage
from presence_ws.webhooks.delivery import POSTS_AT_ONCE, Delivery
from presence_ws.webhooks.health import DeliveryWatch
from presence_ws.webhooks.losses import LossLock
from presence_ws.webhooks.resets import ResetSender
from presence_ws.webhooks.retries import Retries

ROUND_GAP = 0.25


class WebhookSender:
    def __init__(
        self, delivery: Delivery, lock: LossLock, sync: Sync, overdue_after: float
    ) -> None:
        """`overdue_after` is the seconds after which an event that still waits is overdue."""
        self.endpoint = delivery.endpoint
        self.events = delivery.events
        self._delivery = delivery
        self._resets = ResetSender(delivery, lock, overdue_after)
        self._retries = Retries(delivery, self._resets, overdue_after)
        self.watch = DeliveryWatch(delivery, self._resets, sync, overdue_after)
        self._next_round = 0.0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._delivery.claims.keep())
            for part in (self._resets, self._retries, self.watch):
                tasks.create_task(part.run())
            while not self._delivery.stopping:
                shards = await self.events.pending(but=self._retries.shards)
                early = max(self._next_round, self._delivery.pace.not_before) - monotonic()
                if early > 0:
                    await asyncio.sleep(early)
                else:
                    await self._round(shards)

    async def finish(self) -> None:
        """Start nothing new, and wait for the claims that are held to be given up."""
        self._delivery.stopping = True
        while self._delivery.claims or self._resets.busy:
            await asyncio.sleep(0.01)

    async def _round(self, shards: list[int]) -> None:
        delivery = self._delivery
        started, size = monotonic(), delivery.pace.size
        pages = [page for page in await asyncio.gather(*map(self._take, shards)) if page]
        # Unless it is behind, a sender lets events gather: a POST costs far more than an event.
        if pages and not any(self._is_full(page, size) for page in pages):
            self._next_round = started + ROUND_GAP
        batches = pack(pages, delivery.filter, size)
        queue = deque(batch for batch in batches if batch.events)
        outcomes: list[bool] = []

        async def lane() -> None:
            while queue and all(outcomes) and not delivery.stopping:
                outcomes.append(await self._deliver(queue.popleft()))

        await asyncio.gather(
            *(lane() for _ in range(POSTS_AT_ONCE)),
            *(delivery.ack(page) for batch in batches if not batch.events for page in batch.pages),
        )
        await asyncio.gather(*(delivery.release(page) for batch in queue for page in batch.pages))

    def _is_full(self, page: EventPage, size: int) -> bool:
        wanted = self._delivery.filter.wanted(page.events)
        return len(wanted) >= size or len(page.events) >= MAX_EVENTS

    async def _take(self, shard: int) -> EventPage | None:
        page = await self._delivery.take(shard)
        if page and self._resets.comes_before(page):
            await self._delivery.release(page, BUSY_RETRY)
            return None
        return page

    async def _deliver(self, batch: Batch) -> bool:
        try:
            failure = await self._delivery.deliver(batch.events, batch.pages)
        except ClaimLost:
            await asyncio.gather(*map(self._delivery.release, batch.pages))
            return False
        if failure:
            await asyncio.gather(*(self._retries.add(page, failure) for page in batch.pages))
        else:
            await asyncio.gather(*map(self._delivery.ack, batch.pages))
        return failure is None
