"""Rooms' policies, and a node's copy of them, by which other rooms need no call to Redis."""

from collections import OrderedDict
from typing import Any, NamedTuple

from presence_ws.presence.outbox import BATCH, take_oldest

DELETED_KEPT = 1000  # per shard; also in policies.lua


class Policy(NamedTuple):
    capacity: int | None = None
    devices: int | None = None
    hide_count: bool = False

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Policy":
        return cls(record.get("capacity"), record.get("devices"), bool(record.get("hide_count")))

    def record(self, changed_at: int | None = None) -> dict[str, Any]:
        """As Redis stores it (policies.lua)."""
        fields = self._asdict() | {"changed_at": changed_at and str(changed_at)}
        return {name: v for name, v in fields.items() if v is not None and v is not False}


NO_POLICY = Policy()


class PolicyCopy:
    """Follows one shard's policies. It outlives a loss in Redis, and then offers them back."""

    def __init__(self, policies: dict[str, Policy]) -> None:
        """`policies` is kept up to date. All shards of a node share it."""
        self.policies = policies
        self._changed_at: dict[str, int] = {}  # of deleted ones too
        self._deleted: OrderedDict[str, None] = OrderedDict()
        self._read_through = ""
        self._has_news = False  # Redis has yet to hear how far this node has read
        self._unrestored: dict[str, None] = {}
        self._restoring: list[str] = []

    @property
    def is_used(self) -> bool:
        return len(self._changed_at) > len(self._deleted)

    def waiting(self) -> int:
        return max(len(self._unrestored), self._has_news)

    def add_to(self, request: dict[str, Any]) -> None:
        if self._read_through:
            request["policies_read"] = self._read_through
            if self._has_news:
                request["policies_taken"] = True
        if self._unrestored:
            self._restoring = [room for room, _ in take_oldest(self._unrestored, BATCH)]
            request["restore_policies"] = [
                (room, self.policies.get(room, NO_POLICY).record(self._changed_at[room]))
                for room in self._restoring
                if room in self._changed_at
            ]

    def on_failure(self) -> None:
        self._unrestored.update(dict.fromkeys(self._restoring))
        self._restoring = []

    def on_reply(self, reply: dict[str, Any], *, new_epoch: bool) -> dict[str, Policy]:
        """Returns the rooms whose policy has changed, each with the one that it had."""
        page, changed = reply.get("policies"), {}
        self._restoring, self._has_news = [], page is not None
        if page:
            self._read_through = page["through"]
            for room, record in page["rows"]:
                before = self.policies.get(room, NO_POLICY)
                self._take(room, Policy.of(record), int(record.get("changed_at", 0)))
                if self.policies.get(room, NO_POLICY) != before:
                    changed[room] = before
        if new_epoch:
            self._read_through, self._unrestored = "", dict.fromkeys(self._changed_at)
        return changed

    def _take(self, room: str, policy: Policy, changed_at: int) -> None:
        if changed_at <= self._changed_at.get(room, 0):
            return
        self._changed_at[room] = changed_at
        self._deleted.pop(room, None)
        if policy != NO_POLICY:
            self.policies[room] = policy
            return
        self.policies.pop(room, None)
        self._deleted[room] = None
        if len(self._deleted) > DELETED_KEPT:
            del self._changed_at[self._deleted.popitem(last=False)[0]]
