"""Redis's state as one node sees it, from the latest call to each shard."""

import logging
from typing import NamedTuple

from presence_ws import metrics
from presence_ws.core.ids import SHARDS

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


OK = ShardHealth("ok")


class RedisMonitor:
    def __init__(self) -> None:
        self.current = OK
        self._shards = [OK] * SHARDS
        self._logged_causes: set[str | None] = set()  # of lateness, since it began
        self._publish()

    def report(self, shard: int, health: ShardHealth) -> None:
        self._shards[shard] = health
        before = self.current
        self.current = min(self._shards, key=lambda each: STATES.index(each.state))
        self._publish()
        is_late = self.current.state == "late"
        is_new_cause = is_late and self.current.detail not in self._logged_causes
        self._logged_causes = self._logged_causes | {self.current.detail} if is_late else set()
        if self.current.state == before.state and not is_new_cause:
            return
        if self.current == OK:
            back = (
                "Counts are current again"
                if before.state == "late"
                else "Redis is back and counts are exact"
            )
            log.info(back)
        else:
            log.warning("%s", self.current.detail)

    def _publish(self) -> None:
        metrics.SHARDS_DOWN.set(sum(each.state == "down" for each in self._shards))
        for state in STATES:
            metrics.REDIS_STATE.labels(state).set(state == self.current.state)
