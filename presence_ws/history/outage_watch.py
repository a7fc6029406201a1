"""A node's side of outages.py: it tells of its own outages, and hears of other nodes'."""

from presence_ws.core.days import SECOND
from presence_ws.history.channel import Outage
from presence_ws.presence.group_sync import GroupSync
from presence_ws.presence.outbox import BATCH
from presence_ws.presence.sync import Sync

# After an outage of Redis itself, all nodes get through again within this time.
RETURN_SPREAD = 2 * SECOND


class OutageWatch:
    def __init__(self, sync: Sync) -> None:
        self._sync = sync
        self._owed: dict[GroupSync, int] = {}  # each with the time of its last answer before
        self._failed_at: dict[GroupSync, int] = {}
        self._doubted_at: dict[int, int] = {}  # by shard

    def check(self) -> Outage | None:
        """Call it each second. None while SQL needs to hear nothing."""
        now, had_debts = self._sync.store.now(), bool(self._owed)
        unreached: set[int] = set()
        for group in self._sync.groups:
            lease, outbox = group.lease, group.lease.outbox
            # A node that has stopped has sent all that it could.
            if group.down or (self._sync.stopping and lease.has_work()):
                unreached.update(group.shards)
                self._failed_at[group] = now
                has_news = outbox.unsent_since() is not None or group.riders_waiting()
                if has_news or self._sync.registry.has_connections():
                    self._owed.setdefault(group, outbox.heard_at)
            elif group in self._owed:
                waiting = max(lease.waiting(), group.riders_waiting())
                is_caught_up = outbox.heard_at > self._failed_at[group] and waiting < BATCH
                if is_caught_up or self._sync.stopping:
                    del self._owed[group]
        if not (unreached or had_debts):
            return None
        owed = frozenset(shard for group in self._owed for shard in group.shards)
        since = min(self._owed.values(), default=now)
        return Outage(self._sync.store.node, since, now, frozenset(unreached), owed)

    def newly_cut_off(self, tried_at: dict[int, int]) -> list[int]:
        """The shards that this node reaches and that another has failed to since the last call."""
        shards = [
            shard
            for shard, at in tried_at.items()
            if at > self._doubted_at.get(shard, 0)
            # A short outage of Redis may have cost this node one call, and another several.
            and at > self._sync.group_by_shard[shard].broken_at + RETURN_SPREAD
        ]
        self._doubted_at |= tried_at
        return shards
