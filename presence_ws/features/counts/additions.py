"""Additions to counters that can be sent again, through any node, and still count once.

A sender keeps a running sum for each counter. Redis remembers the highest that it has counted
(additions.lua), and adds only what is beyond that. So these need no place in a numbered batch.
"""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import shard_of
from presence_ws.presence.group_sync import ROOM_GAP, GroupSync
from presence_ws.presence.outbox import BATCH, take_oldest
from presence_ws.presence.sync import Sync

# Viewers' counters that wait for one group.
MAX_WAITING = 50_000
# Of one viewer and counter, as in additions.lua.
MAX_SENDERS = 8
# Milliseconds. Redis remembers a sum for a minute longer, so an older addition might count twice.
LONGEST_WAIT = 240_000
# Seconds for which a heartbeat's answer waits to say that its additions were counted.
ANSWER_WAIT = 3.0

_Key = tuple[str, str, str]  # a room, a counter and a viewer


class Add(NamedTuple):
    room: str
    counter: str
    by: int
    sender: str | None = None
    sum: int = 0  # of all that the sender has added to this counter, with this


class _Waiting(NamedTuple):
    by: int
    sum: int
    since: int
    on_counted: Callable[[], None]

    def followed_by(self, later: "_Waiting") -> "_Waiting":
        if later.sum < self.sum:
            return self
        if later.sum - later.by > self.sum:
            return later  # The sender has given the earlier one up.
        return _Waiting(self.by + later.sum - self.sum, later.sum, self.since, later.on_counted)


class _AdditionQueue:
    """A Rider."""

    def __init__(self, group: GroupSync, clock: Callable[[], int]) -> None:
        self._group = group
        self._clock = clock
        self._waiting: dict[_Key, dict[str, _Waiting]] = {}  # and then by sender
        self._sent: list[tuple[_Key, str, _Waiting]] = []

    def add(self, key: _Key, sender: str, addition: _Waiting) -> None:
        if key not in self._waiting and len(self._waiting) >= MAX_WAITING:
            raise Refusal("overloaded", "too many additions wait for Redis", retry_after=5)
        senders = self._waiting.setdefault(key, {})
        if earlier := senders.get(sender):
            addition = earlier.followed_by(addition)
        elif len(senders) >= MAX_SENDERS:
            raise Refusal("rate_limited", f"a viewer may have {MAX_SENDERS} senders at a time")
        senders[sender] = addition
        self._group.wake(ROOM_GAP)

    def waiting(self) -> int:
        return len(self._waiting)

    def add_to(self, request: dict[str, Any], *, may_ask: bool) -> None:
        if not (may_ask and self._waiting):
            return
        now = self._clock()
        for key, senders in take_oldest(self._waiting, BATCH):
            for sender, addition in senders.items():
                if now - addition.since < LONGEST_WAIT:
                    self._sent.append((key, sender, addition))
                else:
                    self._group.lease.outbox.note_gap(addition.since, now, "backlog")
        request["additions"] = [
            (shard_of(key[0]), *key, sender, each.by, each.sum) for key, sender, each in self._sent
        ]

    def on_failure(self, *, is_down: bool) -> None:
        sent, self._sent = self._sent, []
        for key, sender, addition in sent:
            senders = self._waiting.setdefault(key, {})
            later = senders.get(sender)
            senders[sender] = addition.followed_by(later) if later else addition

    def on_reply(self, reply: dict[str, Any], *, new_epoch: bool) -> None:
        if "added" not in reply:
            self.on_failure(is_down=False)
            return
        sent, self._sent = self._sent, []
        for (_, _, addition), is_counted in zip(sent, reply["added"], strict=True):
            if is_counted:
                addition.on_counted()


class Additions:
    def __init__(self, sync: Sync) -> None:
        self._sync = sync
        self._queues = {group: _AdditionQueue(group, sync.store.now) for group in sync.groups}
        for group, queue in self._queues.items():
            group.riders.append(queue)

    def add(self, add: Add, viewer: str, on_counted: Callable[[], None]) -> None:
        """May refuse. Only a sender's newest addition is sure to have its `on_counted` called."""
        if add.sender is None:
            self._sync.registry.add_to_counter(add.room, add.counter, add.by)
            return
        addition = _Waiting(add.by, add.sum, self._sync.store.now(), on_counted)
        queue = self._queues[self._sync.group_of(add.room)]
        queue.add((add.room, add.counter, viewer), add.sender, addition)

    async def add_all(self, adds: list[Add], viewer: str) -> bool:
        """Of one room and sender. Returns whether Redis is known to have counted them all."""
        counted = asyncio.Semaphore(0)
        try:
            for add in adds:
                self.add(add, viewer, counted.release)
            if not (adds[0].sender and self._sync.group_of(adds[0].room).trust.is_answering):
                return False
            async with asyncio.timeout(ANSWER_WAIT):
                for _ in adds:
                    await counted.acquire()
        except (Refusal, TimeoutError):
            return False
        return True
