"""Carries events to one URL, in rounds: claim the shards with news, post, move their cursors.

A shard gives one page to a round, which keeps its events in order. Between rounds nothing is held,
in memory or by claim, so any node may do the next one.
"""

import asyncio
import contextlib
import logging
import random
from collections import Counter, deque
from time import monotonic

from presence_ws import metrics
from presence_ws.core.errors import StoreUnavailable
from presence_ws.store.client import Store
from presence_ws.store.consumer import EventConsumer, EventPage
from presence_ws.webhooks.batches import MAX_EVENTS, Batch, pack, without_expired
from presence_ws.webhooks.endpoint import DeliveryFailed, WebhookEndpoint

log = logging.getLogger(__name__)

ROUND_GAP = 0.25
POSTS_AT_ONCE = 4
# Pages are decoded as they arrive, so this bounds the work in one turn of the event loop.
TAKES_AT_ONCE = 8
FIRST_RETRY = 0.5
LONGEST_RETRY = 30.0
LONGEST_RETRY_AFTER = 300.0
LARGEST_BATCH = MAX_EVENTS - 1  # There is always room for a reset.
SMALLEST_BATCH = 10


def backoff(failures: int) -> float:
    return min(LONGEST_RETRY, FIRST_RETRY * 2.0 ** min(failures - 1, 16)) * random.uniform(0.5, 1)


class WebhookSender:
    def __init__(
        self, endpoint: WebhookEndpoint, events: EventConsumer, store: Store, types: frozenset[str]
    ) -> None:
        self.endpoint = endpoint
        self.events = events
        self.failing = False
        self._store = store
        self._types = types
        self._size = LARGEST_BATCH
        self._failures: Counter[int] = Counter()  # by shard, since its last success
        self._failed_rounds = 0
        self._claimed: dict[int, EventPage] = {}
        self._not_before = 0.0
        self._taking = asyncio.Semaphore(TAKES_AT_ONCE)
        self._stopping = False
        self._delivered = metrics.WEBHOOK_EVENTS.labels(endpoint.label)
        self._lost = metrics.WEBHOOK_LOST.labels(endpoint.label)
        self._failed = metrics.WEBHOOK_FAILURES.labels(endpoint.label)
        self._reporting_loss = False

    async def run(self) -> None:
        while not self._stopping:
            await asyncio.sleep(self._not_before - monotonic())
            shards = await self.events.pending()
            keeper = asyncio.create_task(self._keep_claims())
            try:
                await self._round(shards)
            finally:
                keeper.cancel()
                self._claimed.clear()

    async def finish(self) -> None:
        """Start no new round, and wait for the claims of this one to be given up."""
        self._stopping = True
        while self._claimed:
            await asyncio.sleep(0.01)

    async def _round(self, shards: list[int]) -> None:
        started, size = monotonic(), self._size
        pages = [page for page in await asyncio.gather(*map(self._take, shards)) if page]
        # Unless it is behind, a sender lets events gather: a POST costs far more than an event.
        if pages and all(len(page.events) < size for page in pages):
            self._not_before = started + ROUND_GAP
        batches = pack(pages, self._types, size, self._failures, self._store.now())
        queue = deque(batch for batch in batches if batch)
        outcomes: list[bool] = []

        async def lane() -> None:
            while queue and all(outcomes) and not self._stopping:
                outcomes.append(await self._deliver(queue.popleft()))

        await asyncio.gather(
            *(lane() for _ in range(1 if self._failed_rounds else POSTS_AT_ONCE)),
            *(self._ack(page) for batch in batches if not batch for page in batch.pages),
        )
        await asyncio.gather(*(self._release(page) for batch in queue for page in batch.pages))

        if any(outcomes) or not self._failures:
            self._failed_rounds = 0
        elif outcomes:
            self._failed_rounds += 1
            self._not_before = max(self._not_before, monotonic() + backoff(self._failed_rounds))
        if self.failing and not self._failures:
            self.failing = self._reporting_loss = False
            log.info("Webhook %s works again", self.endpoint.label)

    async def _take(self, shard: int) -> EventPage | None:
        try:
            async with self._taking:
                taken = None if self._stopping else await self.events.take(shard, self._size)
        except StoreUnavailable:
            return None
        if taken is None:
            if not self.events.backlog_of(shard):
                del self._failures[shard]  # Another node got through.
            return None
        page = self._claimed[shard] = without_expired(taken, self._types, self._store.now())
        if taken.events and not page.events:
            # More may have expired. Record the loss and go on, so that one reset covers it all.
            await self._release(page)
            return None
        return page

    async def _deliver(self, batch: Batch) -> bool:
        try:
            await self.endpoint.post(batch.body())
        except DeliveryFailed as failure:
            await self._on_failure(batch, failure)
            return False
        self._delivered.inc(len(batch))
        if 2 * len(batch) >= self._size:
            self._next_size(self._size + 1 + self._size // 32)
        await asyncio.gather(*map(self._ack, batch.pages))
        return True

    async def _on_failure(self, batch: Batch, failure: DeliveryFailed) -> None:
        self._failed.inc()
        if not self.failing:
            self.failing = True
            log.warning("Webhook %s failed and will be retried: %s", self.endpoint.label, failure)
        if failure.maybe_too_big and len(batch) > SMALLEST_BATCH:
            self._next_size(min(self._size, len(batch) // 2))
        wait = min(failure.retry_after, LONGEST_RETRY_AFTER)
        self._not_before = max(self._not_before, monotonic() + wait)
        self._failures.update(page.shard for page in batch.pages)
        await asyncio.gather(
            *(self._release(page, backoff(self._failures[page.shard])) for page in batch.pages)
        )

    def _next_size(self, size: int) -> None:
        self._size = max(SMALLEST_BATCH, min(LARGEST_BATCH, size))

    async def _ack(self, page: EventPage) -> None:
        del self._failures[page.shard]
        with contextlib.suppress(StoreUnavailable):
            if await self.events.ack(page):
                self._count_loss(page)
        del self._claimed[page.shard]

    async def _release(self, page: EventPage, delay: float = 0) -> None:
        with contextlib.suppress(StoreUnavailable):
            if await self.events.release(page, delay):
                self._count_loss(page)
        del self._claimed[page.shard]

    def _count_loss(self, page: EventPage) -> None:
        if page.lost == page.lost_earlier:
            return
        self._lost.inc(page.lost - page.lost_earlier)
        if not self._reporting_loss:
            self._reporting_loss = True
            log.warning(
                "Webhook %s fell too far behind and lost events; it gets presence.reset",
                self.endpoint.label,
            )

    async def _keep_claims(self) -> None:
        """A claim is as short as a lease, so that a dead node's work soon passes to another."""
        while True:
            await asyncio.sleep(self._store.renewal)
            with contextlib.suppress(StoreUnavailable):
                await asyncio.gather(*map(self.events.prolong, self._claimed.values()))
