"""Redis's state as one node sees it, from the latest call to each shard."""

import logging
from typing import NamedTuple

from presence_ws import metrics
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.redis.diagnosis import lasting_refusal

log = logging.getLogger(__name__)

FULL = (
    "Redis is at its maxmemory, so newcomers are refused while those present stay counted; "
    "raise maxmemory or free some"
)
EVICTING = (
    "Redis is evicting keys, so counts are stale until that stops and they are rebuilt; "
    "raise maxmemory, and set maxmemory-policy to noeviction"
)
RECOVERING = "Redis restarted or lost this node's viewers; counts are being rebuilt"

# The worst first. The node's state is that of its worst shard.
STATES = ("down", "evicting", "full", "recovering", "late", "ok")


class ShardHealth(NamedTuple):
    state: str
    detail: str | None = None
    cause: str = ""  # set if it tells this apart from others of the same state


OK = ShardHealth("ok")


def down(error: StoreUnavailable) -> ShardHealth:
    detail = f"Redis cannot be used, so counts are stale: {error}"
    return ShardHealth("down", detail, lasting_refusal(error))


class RedisMonitor:
    def __init__(self) -> None:
        self.current = OK
        self._shards = [OK] * SHARDS
        self._causes_logged: set[str] = set()
        self._publish()

    def report(self, shard: int, health: ShardHealth) -> None:
        self._shards[shard] = health
        before = self.current
        self.current = min(self._shards, key=lambda each: STATES.index(each.state))
        self._publish()
        if self.current.state != before.state:
            self._causes_logged = {self.current.cause}
            if self.current != OK:
                log.warning("%s", self.current.detail)
            elif before.state == "late":
                log.info("Counts are current again")
            else:
                log.info("Redis is back and counts are exact")
        # The cause may change, as when a Redis that went away comes back refusing us.
        elif health.state == before.state and health.cause not in {"", *self._causes_logged}:
            self._causes_logged.add(health.cause)
            log.warning("%s", health.detail)

    def _publish(self) -> None:
        metrics.SHARDS_DOWN.set(sum(each.state == "down" for each in self._shards))
        for state in STATES:
            metrics.REDIS_STATE.labels(state).set(state == self.current.state)
