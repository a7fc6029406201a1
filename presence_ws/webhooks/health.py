"""Whether one URL's events are getting through, judged by what waits in Redis.

So all nodes agree, whichever of them last tried, and a delivery that is stuck with no error shows.
"""

import asyncio
import logging

from presence_ws import metrics
from presence_ws.core.ids import SHARDS
from presence_ws.presence.sync import Sync
from presence_ws.webhooks.delivery import Delivery
from presence_ws.webhooks.resets import ResetSender

log = logging.getLogger(__name__)

LOOK_PERIOD = 0.5


class DeliveryWatch:
    def __init__(
        self, delivery: Delivery, resets: ResetSender, sync: Sync, overdue_after: float
    ) -> None:
        self._events = delivery.events
        self._label = delivery.endpoint.label
        self._resets = resets
        self._sync = sync
        self._overdue_after = overdue_after
        self._oldest_at: dict[int, int] = {}  # by shard, of the events that wait
        self._logged = ""

    def detail(self) -> str | None:
        """Why it is not ok, if it is not."""
        kind, detail = self._trouble()
        if kind != self._logged:
            self._logged = kind
            if kind:
                log.warning("Webhook %s is failing and will be retried: %s", self._label, detail)
            else:
                log.info("Webhook %s works again", self._label)
        return detail or None

    def _trouble(self) -> tuple[str, str]:
        """Its kind, which is what the log follows, and its description."""
        if any(shard.down for shard in self._sync.shards):
            return "redis", "its events are kept in Redis, which is out of reach"
        if failures := self._events.failures():
            return "receiver", failures[min(failures)]
        if self._events.owing and self._resets.failure:
            return "receiver", f"{self._resets.failure}, for presence.reset"
        now = self._sync.store.now()
        waiting = (at for shard, at in self._oldest_at.items() if self._events.backlog_of(shard))
        if (waited := (now - min(waiting, default=now)) / 1000) > self._overdue_after:
            return "overdue", f"events have waited {waited:.0f} s, though no request has failed"
        if self._events.owing and self._resets.overdue:
            return "overdue", "presence.reset waits for Redis to settle, or for another node"
        return "", ""

    async def run(self) -> None:
        events = self._events
        while True:
            heads = [events.head(shard) for shard in range(SHARDS)]
            metrics.WEBHOOK_BACKLOG.labels(self._label).set(events.backlog())
            metrics.WEBHOOK_UP.labels(self._label).set(self.detail() is None)
            await asyncio.sleep(LOOK_PERIOD)
            # A shard that keeps up costs no call.
            behind = {shard for shard, head in enumerate(heads) if events.waits_for(shard, head)}
            within_reach = (s for s in behind | events.owing if not self._sync.shards[s].down)
            positions = await events.look(within_reach)
            self._oldest_at = {each.shard: each.oldest_at for each in positions if each.oldest_at}
