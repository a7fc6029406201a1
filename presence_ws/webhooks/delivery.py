"""The steps that every delivery to one URL is made of: take a page, post, settle the page."""

import asyncio
import logging
from collections.abc import Sequence

from presence_ws import metrics
from presence_ws.core.errors import StoreUnavailable
from presence_ws.presence.events import Event
from presence_ws.presence.store import Store
from presence_ws.webhooks.batches import MAX_EVENTS, body, cut_to, without_expired
from presence_ws.webhooks.claims import PageClaims
from presence_ws.webhooks.consumer import EventConsumer, EventPage
from presence_ws.webhooks.endpoint import DeliveryFailed, WebhookEndpoint
from presence_ws.webhooks.event_filter import EventFilter
from presence_ws.webhooks.pacing import ReceiverPace

log = logging.getLogger(__name__)

POSTS_AT_ONCE = 4
# Pages are decoded as they arrive, so this bounds the work in one turn of the event loop.
TAKES_AT_ONCE = 8


class Delivery:
    def __init__(
        self,
        endpoint: WebhookEndpoint,
        events: EventConsumer,
        store: Store,
        event_filter: EventFilter,
    ) -> None:
        self.endpoint = endpoint
        self.events = events
        self.store = store
        self.filter = event_filter
        self.pace = ReceiverPace()
        self.stopping = False
        self.claims = PageClaims(events, store.renewal)
        # The last event of each type that the receiver took from this node.
        self.accepted: dict[str, Event] = {}
        self.delivered = metrics.WEBHOOK_EVENTS.labels(endpoint.label)
        self._lost = metrics.WEBHOOK_LOST.labels(endpoint.label)
        self._failed = metrics.WEBHOOK_FAILURES.labels(endpoint.label)
        self._taking = asyncio.Semaphore(TAKES_AT_ONCE)
        self._posting = asyncio.Semaphore(POSTS_AT_ONCE)

    async def take(self, shard: int) -> EventPage | None:
        """A claimed page, which must be given to ack() or release(). It has no new loss."""
        try:
            async with self._taking:
                # A whole page even for a small request, since the filter may keep little of it.
                taken = None if self.stopping else await self.events.take(shard, MAX_EVENTS)
        except StoreUnavailable:
            return None
        if taken is None:
            return None
        fresh = without_expired(taken, self.filter, self.store.now())
        page = cut_to(fresh, self.filter, self.pace.size)
        self.claims.add(page)
        if not page.lost:
            return page
        # More may have expired. Record the loss and look again, so that one reset covers it all.
        is_news = not self.events.owing
        if await self.release(page):
            self._lost.inc(page.lost)
            if is_news and self.events.owing == {shard}:
                log.warning(
                    "Webhook %s fell too far behind and lost events; it gets presence.reset",
                    self.endpoint.label,
                )
        return None

    async def post(
        self, content: bytes, events: int, pages: Sequence[EventPage] = ()
    ) -> DeliveryFailed | None:
        """Raises ClaimLost, and sends nothing, unless this node still holds all of `pages`."""
        try:
            async with self._posting:
                await self.claims.check(pages)
                await self.endpoint.post(content)
        except DeliveryFailed as failure:
            self._failed.inc()
            self.pace.failed(events, failure)
            return failure
        self.pace.accepted(events)
        return None

    async def deliver(
        self, events: Sequence[Event], pages: Sequence[EventPage]
    ) -> DeliveryFailed | None:
        if failure := await self.post(body(events), len(events), pages):
            return failure
        self.delivered.inc(len(events))
        self.accepted.update((event.type, event) for event in events)
        return None

    async def ack(self, page: EventPage) -> bool:
        try:
            return await self.events.ack(page)
        except StoreUnavailable:
            return False
        finally:
            self.claims.forget(page)

    async def release(self, page: EventPage, delay: float = 0, failure: str = "") -> bool:
        try:
            return await self.events.release(page, delay, failure)
        except StoreUnavailable:
            return False
        finally:
            self.claims.forget(page)
