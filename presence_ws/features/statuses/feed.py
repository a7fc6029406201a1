"""What a shard's sync calls tell those who watch statuses and rankings.

Both ride on the calls that the node makes anyway. So they cost nothing while nothing changes, and
the next renewal makes up for a lost notification.
"""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from time import monotonic
from typing import Any

from presence_ws.core.statuses import STATUSES, UserStatus
from presence_ws.presence.outbox import BATCH, take_oldest

USER_MARK = "\t"  # before a user in a notification, as in status_log.lua
# Redis may say again and again that anybody may have changed. Seconds between readings of them all.
REREAD_GAP = 1.0


class Trust(Enum):
    """How far a shard's answers can be relied on."""

    CURRENT = auto()
    LATE = auto()  # they come promptly, but some node's changes may be missing
    SLOW = auto()  # they are not worth waiting for
    NONE = auto()  # Redis is away, or may lack viewers


class ShardFeed:
    def __init__(self, want_call: Callable[[bool], None]) -> None:
        """`want_call` is told whether somebody waits for a first answer."""
        self.trust = Trust.CURRENT
        self.state_listeners: list[Callable[[], None]] = []
        # Told which rooms have changed, or None if any may have.
        self.room_listeners: list[Callable[[Sequence[str] | None], None]] = []
        self.on_status: Callable[[UserStatus], None] = lambda status: None
        self._want_call = want_call
        self._users: set[str] = set()
        self._reads: dict[str, None] = {}
        self._in_flight: list[str] = []
        self._version = 0
        self._outdated = 0  # reads to go until all statuses are newer than the last outage
        self._reread_due = False
        self._reread_at = -math.inf

    @property
    def is_answering(self) -> bool:
        return self.trust in (Trust.CURRENT, Trust.LATE)

    @property
    def has_stale_statuses(self) -> bool:
        return self.trust is not Trust.CURRENT or self._outdated > 0

    def watch(self, user: str) -> None:
        self._users.add(user)
        self._read(user, is_first=True)

    def unwatch(self, user: str) -> None:
        self._users.remove(user)
        self._reads.pop(user, None)

    def _read(self, user: str, *, is_first: bool) -> None:
        # After an outage everybody is read anyway.
        if self.trust is not Trust.NONE:
            self._reads[user] = None
            self._want_call(is_first)

    def on_notification(self, names: Sequence[str]) -> None:
        if self._users:
            for name in names:
                if name.startswith(USER_MARK) and name[1:] in self._users:
                    self._read(name[1:], is_first=False)
        if self.room_listeners:
            self._tell_rooms([name for name in names if not name.startswith(USER_MARK)])

    # From the shard's sync.

    def waiting(self) -> int:
        return len(self._reads)

    def add_to(self, request: dict[str, Any], *, renew_only: bool) -> None:
        if self._users:
            if not renew_only:
                self._in_flight = [user for user, _ in take_oldest(self._reads, BATCH)]
            request["statuses"] = {"version": self._version, "read": self._in_flight}

    def on_failure(self) -> None:
        if self.trust is not Trust.NONE:
            self._reads.update(dict.fromkeys(self._users.intersection(self._in_flight)))
        self._in_flight = []

    def set_trust(self, trust: Trust) -> None:
        if trust is self.trust:
            return
        was_untrusted, self.trust = self.trust is Trust.NONE, trust
        if trust is Trust.NONE:
            self._reads.clear()
        elif was_untrusted:
            self._read_all()
            self._outdated = len(self._reads)
        self._tell_state()

    def on_reply(self, reply: dict[str, Any], trust: Trust, *, missed_changes: bool) -> None:
        """`missed_changes` means that the reply's lists of changes may have gaps."""
        self._in_flight = []
        statuses = reply.get("statuses")
        if statuses:
            self._version = statuses["version"]
        if statuses and trust is not Trust.NONE:
            self._take_statuses(statuses)
        self.set_trust(trust)
        if trust is Trust.NONE:
            return
        self._reread_due |= missed_changes
        if self._reread_due and monotonic() - self._reread_at >= REREAD_GAP:
            self._read_all()
        if self._outdated and not self._reads:
            self._outdated = 0
            self._tell_state()
        if missed_changes or reply["changed"] is True:
            self._tell_rooms(None)
        elif self.room_listeners:
            self._tell_rooms([*reply["changed"], *(row[0] for row in reply["rooms"])])

    def _take_statuses(self, statuses: dict[str, Any]) -> None:
        rows = statuses["rows"]
        for user, status, left_at in rows:
            if user in self._users:
                self.on_status(UserStatus(user, STATUSES[status], left_at or None))
        if self._outdated:
            self._outdated = max(0, self._outdated - len(rows))
            self._tell_state()
        if statuses["changed"] is True:
            self._reread_due = True
        else:
            unread = self._users.intersection(statuses["changed"]) - {row[0] for row in rows}
            self._reads.update(dict.fromkeys(unread))

    def _read_all(self) -> None:
        self._reread_due, self._reread_at = False, monotonic()
        self._reads.update(dict.fromkeys(self._users))

    def _tell_state(self) -> None:
        for listener in self.state_listeners:
            listener()

    def _tell_rooms(self, rooms: Sequence[str] | None) -> None:
        for listener in self.room_listeners:
            listener(rooms)
