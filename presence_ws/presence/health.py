"""Redis's state as one node sees it, from the latest call to each group of shards."""

from presence_ws import metrics
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.health import Condition, HealthTracker
from presence_ws.redis.diagnosis import lasting_refusal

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

OK = Condition("ok")


def down(error: StoreUnavailable) -> Condition:
    detail = f"Redis cannot be used, so counts are stale: {error}"
    return Condition("down", detail, lasting_refusal(error))


class RedisMonitor:
    def __init__(self) -> None:
        self.current = OK
        self._shards = [OK] * SHARDS
        self._tracker = HealthTracker(
            metrics.REDIS_STATE.labels("ok"),
            fault="",
            recovery="Redis is back and counts are exact",
            recovery_from={"late": "Counts are current again"},
        )
        self.report(0, OK)

    def report(self, shard: int, health: Condition) -> None:
        self._shards[shard] = health
        # Among equals the newest wins, since the cause may have changed: a Redis that went away
        # can come back refusing us.
        self.current = min(health, *self._shards, key=lambda each: STATES.index(each.state))
        self._tracker.report(self.current)
        metrics.SHARDS_DOWN.set(sum(each.state == "down" for each in self._shards))
        for state in STATES:
            metrics.REDIS_STATE.labels(state).set(state == self.current.state)
