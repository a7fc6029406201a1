"""Shards whose delivery failed. They are retried here, one at a time, and hold up no others.

After a rejection a shard sends one event, then two, four and so on, so an event that is always
rejected ends up first and alone. It is set aside if its trial (controls.py) shows it to blame.
"""

import asyncio
import logging
from dataclasses import dataclass, field
from time import monotonic

from presence_ws import metrics
from presence_ws.webhooks import pacing
from presence_ws.webhooks.batches import MAX_EVENTS, cut_to
from presence_ws.webhooks.claims import ClaimLost
from presence_ws.webhooks.consumer import BUSY_RETRY, EventPage
from presence_ws.webhooks.controls import EventTrial
from presence_ws.webhooks.delivery import Delivery
from presence_ws.webhooks.endpoint import DeliveryFailed
from presence_ws.webhooks.resets import ResetSender

log = logging.getLogger(__name__)

# Rejections in a row, each with its controls accepted. A receiver that fails at random, at its
# worst rate, gives such a run less than once in ten million.
STRIKES = 10


@dataclass
class _FailedShard:
    through: int  # the last event of the page that failed
    size: int = MAX_EVENTS
    backoff: pacing.Backoff = field(default_factory=pacing.Backoff)
    trial: EventTrial | None = None


class Retries:
    def __init__(self, delivery: Delivery, resets: ResetSender, overdue_after: float) -> None:
        self.shards: dict[int, _FailedShard] = {}
        self._delivery = delivery
        self._resets = resets
        self._overdue_after = overdue_after
        self._rejected = metrics.WEBHOOK_REJECTED.labels(delivery.endpoint.label)

    async def add(self, page: EventPage, failure: DeliveryFailed) -> None:
        failed = self.shards[page.shard] = _FailedShard(page.through)
        failed.backoff.fail()
        await self._delivery.release(page, failure=str(failure))

    async def run(self) -> None:
        delivery = self._delivery
        while not delivery.stopping:
            for shard, failed in list(self.shards.items()):
                if not delivery.events.waits_for(shard, failed.through):
                    del self.shards[shard]
                    delivery.events.look_again(shard)
            now = monotonic()
            due = [shard for shard, failed in self.shards.items() if failed.backoff.due <= now]
            if due and now >= max(delivery.pace.not_before, delivery.pace.retries.due):
                await self._retry(min(due, key=lambda shard: self.shards[shard].backoff.failures))
            else:
                await asyncio.sleep(pacing.FIRST_RETRY / 4)

    async def _retry(self, shard: int) -> None:
        delivery, failed = self._delivery, self.shards[shard]
        page = await delivery.take(shard)
        if page is None or self._resets.comes_before(page):
            failed.backoff.due = monotonic() + BUSY_RETRY
            if page:
                await delivery.release(page)
            return
        try:
            await self._send(page, failed)
        except ClaimLost:
            failed.backoff.due = monotonic() + BUSY_RETRY
            await delivery.release(page)

    async def _send(self, whole: EventPage, failed: _FailedShard) -> None:
        delivery = self._delivery
        page = cut_to(whole, delivery.filter, failed.size)
        events = delivery.filter.wanted(page.events)
        failure = await delivery.deliver(events, [page]) if events else None
        if failure is None:
            failed.size = min(MAX_EVENTS, 2 * failed.size)
            failed.backoff.clear()
            await delivery.ack(page)
            return

        delivery.pace.retries.fail()
        if not failure.unavailable:
            failed.size = 1
        # Until an event is overdue, the receiver may just be slow to get ready for it.
        is_overdue = delivery.store.now() - events[0].at >= 1000 * self._overdue_after
        if len(events) > 1 or failure.unavailable or not is_overdue:
            failed.trial = None
        else:
            if not failed.trial or failed.trial.suspect != events[0]:
                failed.trial = EventTrial(delivery, events[0], STRIKES)
            if to_blame := await failed.trial.after_rejection(whole):
                failed.backoff.clear()
                await self._set_aside(to_blame, failure)
                return
            if failed.trial.strikes:
                failed.backoff.clear()
        failed.backoff.fail()
        await delivery.release(page, failure=str(failure))

    async def _set_aside(self, page: EventPage, failure: DeliveryFailed) -> None:
        if not await self._delivery.ack(page):
            return
        self._rejected.inc(page.lost)
        for event in self._delivery.filter.wanted(page.events)[: page.lost]:
            log.warning(
                "Webhook %s keeps rejecting event %s (%s, %s) but accepts others; "
                "it is set aside, and presence.reset is sent",
                *(self._delivery.endpoint.label, event.id, event.type, failure),
            )
