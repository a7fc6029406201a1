"""Whether one URL's events are getting through, judged by what waits in Redis.

So all nodes agree, whichever of them last tried, and a delivery that is stuck with no error shows.
"""

import asyncio

from presence_ws import metrics
from presence_ws.core.ids import SHARDS
from presence_ws.health import OK, Condition, HealthTracker
from presence_ws.presence.sync import Sync
from presence_ws.webhooks.delivery import Delivery
from presence_ws.webhooks.resets import ResetSender

LOOK_PERIOD = 0.5


def _failing(detail: str, cause: str) -> Condition:
    return Condition("failing", detail, cause)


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
        self._tracker = HealthTracker(
            metrics.WEBHOOK_UP.labels(self._label),
            fault=f"Webhook {self._label} is failing and will be retried: ",
            recovery=f"Webhook {self._label} works again",
        )

    def check(self) -> Condition:
        """The gauge and the log then agree with the answer."""
        condition = self._judge()
        self._tracker.report(condition)
        return condition

    def _judge(self) -> Condition:
        if any(group.down for group in self._sync.groups):
            return _failing("its events are kept in Redis, which is out of reach", "redis")
        if failures := self._events.failures():
            return _failing(failures[min(failures)], "receiver")
        if self._events.owing and self._resets.failure:
            return _failing(f"{self._resets.failure}, for presence.reset", "receiver")
        now = self._sync.store.now()
        waiting = (at for shard, at in self._oldest_at.items() if self._events.backlog_of(shard))
        if (waited := (now - min(waiting, default=now)) / 1000) > self._overdue_after:
            detail = f"events have waited {waited:.0f} s, though no request has failed"
            return _failing(detail, "overdue")
        if self._events.owing and self._resets.overdue:
            detail = "presence.reset waits for Redis to settle, or for another node"
            return _failing(detail, "overdue")
        return OK

    async def run(self) -> None:
        events = self._events
        while True:
            heads = [events.head(shard) for shard in range(SHARDS)]
            metrics.WEBHOOK_BACKLOG.labels(self._label).set(events.backlog())
            self.check()
            await asyncio.sleep(LOOK_PERIOD)
            # A shard that keeps up costs no call.
            behind = {shard for shard, head in enumerate(heads) if events.waits_for(shard, head)}
            within_reach = (
                s for s in behind | events.owing if not self._sync.group_by_shard[s].down
            )
            positions = await events.look(within_reach)
            self._oldest_at = {each.shard: each.oldest_at for each in positions if each.oldest_at}
