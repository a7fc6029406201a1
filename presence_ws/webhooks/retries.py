"""Shards whose delivery failed. They are retried here, one at a time, and hold up no others.

After a rejection a shard sends one event, then two, four and so on, so an event that is always
rejected ends up first and alone. That alone does not show that the event is to blame: a receiver
with the wrong secret rejects it too. So each rejection is checked with a control, an event that
the receiver should accept. Only if it keeps taking those is the event set aside.
"""

import asyncio
import logging
import random
from dataclasses import dataclass, field
from time import monotonic

from presence_ws import metrics
from presence_ws.store.consumer import BUSY_RETRY, EventPage
from presence_ws.store.events import Event
from presence_ws.webhooks import pacing
from presence_ws.webhooks.batches import MAX_AGE_MS, MAX_EVENTS, body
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
    suspect: str = ""  # the id of the event that has the strikes
    strikes: int = 0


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
        waiting = delivery.filter.wanted(page.events)
        events, later = waiting[: failed.size], waiting[failed.size :]
        if later:
            page = page.up_to(later[0].number - 1)
        failure = await delivery.deliver(events) if events else None
        if failure is None:
            failed.size = min(MAX_EVENTS, 2 * failed.size)
            failed.backoff.clear()
            await delivery.ack(page)
            return

        delivery.pace.retries.fail()
        if not failure.unavailable:
            failed.size = 1
        alone = len(events) == 1 and not failure.unavailable
        if alone and await self._is_to_blame(events[0], later):
            failed.strikes = failed.strikes + 1 if failed.suspect == events[0].id else 1
            failed.suspect = events[0].id
            failed.backoff.clear()
        else:
            failed.strikes = 0
        if failed.strikes >= STRIKES:
            await self._set_aside(page, events[0], failure)
        else:
            failed.backoff.fail()
            await delivery.release(page, failure=str(failure))

    async def _is_to_blame(self, event: Event, later: list[Event]) -> bool:
        delivery = self._delivery
        # Until it is overdue, the receiver may just be slow to get ready for it.
        if delivery.store.now() - event.at < 1000 * self._overdue_after:
            return False
        if (control := self._control_for(event, later)) is None:
            return False
        # Not always one, or a balancer that alternates between a sound backend and a broken one
        # would give the broken one the event every time.
        for _ in range(random.randint(1, 2)):
            if monotonic() < delivery.pace.not_before or await delivery.post(body([control]), 1):
                return False
        delivery.accepted[control.type] = control
        return True

    def _control_for(self, event: Event, later: list[Event]) -> Event | None:
        """A repeat, which receivers drop. Failing that, an event about somebody else."""
        oldest = self._delivery.store.now() - MAX_AGE_MS
        repeats = {kind: e for kind, e in self._delivery.accepted.items() if e.at > oldest}
        if repeats:
            # Of the same type if possible: a receiver whose database is down still accepts the
            # types that it ignores.
            return repeats.get(event.type) or max(repeats.values(), key=lambda each: each.at)
        firsts = {(each.room, each.viewer): each for each in reversed([event, *later])}
        others = [each for each in firsts.values() if each is not event]
        return random.choice(others) if others else None

    async def _set_aside(self, page: EventPage, event: Event, failure: DeliveryFailed) -> None:
        if await self._delivery.ack(page._replace(lost=1)):
            self._rejected.inc()
            log.warning(
                "Webhook %s keeps rejecting event %s (%s, %s) but accepts others; "
                "it is set aside, and presence.reset is sent",
                *(self._delivery.endpoint.label, event.id, event.type, failure),
            )
