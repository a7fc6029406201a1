"""A node's copy of all policies, by which a room without one needs no call to Redis.

It outlives a loss in Redis, and is then offered back.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

from presence_ws.core.ids import shard_of
from presence_ws.core.policies import NO_POLICY, Policy
from presence_ws.presence.follower import PagedFollower
from presence_ws.presence.group_sync import GroupSync
from presence_ws.presence.outbox import BATCH, take_oldest
from presence_ws.presence.sync import Sync

DELETED_KEPT = 1000  # per shard; also in policies.lua


class Policies(PagedFollower):
    kind = "p"  # as in policies.lua

    def __init__(self, sync: Sync) -> None:
        super().__init__()
        self.by_room: dict[str, Policy] = {}
        # Told each room whose policy has changed, with the one that it had.
        self.listeners: list[Callable[[str, Policy], None]] = []
        self.changed_at: dict[str, int] = {}  # of deleted ones too
        self._deleted: defaultdict[int, OrderedDict[str, None]] = defaultdict(OrderedDict)
        sync.follow(self)
        for group in sync.groups:
            group.riders.append(_Restorer(self, group))

    def of(self, room: str) -> Policy:
        return self.by_room.get(room, NO_POLICY)

    def on_rows(self, shard: int, rows: list[Any]) -> None:
        for room, record in rows:
            changed_at, policy, before = (
                int(record.get("changed_at", 0)),
                Policy.of(record),
                self.of(room),
            )
            if changed_at > self.changed_at.get(room, 0):
                self._keep(room, self._deleted[shard], policy, changed_at)
                for listener in self.listeners if policy != before else ():
                    listener(room, before)

    def _keep(
        self, room: str, deleted: OrderedDict[str, None], policy: Policy, changed_at: int
    ) -> None:
        self.changed_at[room] = changed_at
        deleted.pop(room, None)
        if policy != NO_POLICY:
            self.by_room[room] = policy
            return
        self.by_room.pop(room, None)
        deleted[room] = None
        if len(deleted) > DELETED_KEPT:
            del self.changed_at[deleted.popitem(last=False)[0]]


class _Restorer:
    """A Rider. Redis keeps whichever of two policies was changed later."""

    def __init__(self, policies: Policies, group: GroupSync) -> None:
        self._policies = policies
        self._group = group
        self._unsent: dict[str, None] = {}
        self._sent: list[str] = []

    def waiting(self) -> int:
        return len(self._unsent)

    def add_to(self, request: dict[str, Any], *, may_ask: bool) -> None:
        changed_at = self._policies.changed_at
        self._sent = [room for room, _ in take_oldest(self._unsent, BATCH) if room in changed_at]
        if self._sent:
            records = (self._policies.of(room).record(changed_at[room]) for room in self._sent)
            request["restore_policies"] = list(zip(self._sent, records, strict=True))

    def on_failure(self, *, is_down: bool) -> None:
        self._unsent.update(dict.fromkeys(self._sent))

    def on_reply(self, reply: dict[str, Any], *, new_epoch: bool) -> None:
        if new_epoch:
            policies, shards = self._policies, self._group.shards
            self._unsent = {room: None for room in policies.changed_at if shard_of(room) in shards}
            for shard in shards:
                policies.read_through.pop(str(shard), None)
