"""A node's lease in one group: builds each request for sync.lua, and tracks what was applied.

Invariants:
- A batch is frozen once sent, and goes again under the same sequence number until it is answered.
  Redis applies each number once, so a lost reply neither loses a change nor doubles one.
- Only Redis names leases. When it answers with another name, the old lease is gone, the batch was
  not applied this time, and every hold is sent again under the new name.
- Leaves are held back from a failure or a loss of data until other nodes have had time to call.
  One of them may have the viewer by now.
"""

import math
from collections import deque
from typing import Any, NamedTuple

from presence_ws.presence.outbox import Outbox
from presence_ws.presence.registry import Registry

FORMER_LEASES_KEPT = 8


class LeaseChange(NamedTuple):
    lease_lost: bool
    new_epoch: bool


class Lease:
    def __init__(self, registry: Registry, outbox: Outbox, catch_up_time: int) -> None:
        """Every node that runs calls within `catch_up_time` milliseconds of an outage's end."""
        self.outbox = outbox
        self.name = ""
        self.epoch = ""
        self.version = 0  # of the log of changes, as far as it is read
        self.expects_refill = False  # Redis may not know that it has lost data
        self.has_peers = False  # other nodes were running when this one started
        self._registry = registry
        self._catch_up_time = catch_up_time
        self._sequence = 0
        self._batch: dict[str, Any] | None = None
        self._from_outbox = False
        self._attempts = 0
        self._refill_batches = 0
        self._data_lost = False
        self._was_down = False
        self._former: deque[str] = deque(maxlen=FORMER_LEASES_KEPT)
        outbox.heard_at = registry.clock()

    @property
    def refilling(self) -> bool:
        """Whether Redis still lacks viewers that it had, or should have had, from this node."""
        return self._refill_batches > 0

    def waiting(self) -> int:
        return self.outbox.waiting(self._registry.clock())

    def has_work(self) -> bool:
        return bool(self._batch or self._former or self.expects_refill or self.waiting())

    def is_catching_up(self) -> bool:
        return self.refilling or bool(self._former)

    def is_repeating(self) -> bool:
        """Whether the next request takes nothing from the outbox."""
        return self._batch is not None or not self.name

    def request(self, *, renew_only: bool = False) -> dict[str, Any]:
        self._registry.tick()
        now = self._registry.clock()
        if self._batch is None:
            self._from_outbox = bool(self.name) and not renew_only
            number = self.name.partition(":")[0]
            self._batch = self.outbox.take(now, int(number)) if self._from_outbox else {}
            self._attempts = 0
            if self._former and not self.refilling:
                self._batch["retire"] = list(self._former)
        self._attempts += 1

        request = {
            "lease": self.name,
            "sequence": self._sequence + 1,
            "epoch": self.epoch,
            "version": self.version,
            "obeyed": self.version,
        }
        if self._batch:
            request["batch"] = self._batch
        if self.has_peers and not self.epoch:
            request["has_peers"] = True
        if self._data_lost or self.expects_refill:
            request["refilling"] = True
        if self._was_down:
            request |= {"was_down": True, "late": self.outbox.is_holding_back(now)}
        return request

    def on_down(self) -> None:
        self._was_down, self.outbox.holds_back_until = True, math.inf

    def on_reply(self, reply: dict[str, Any]) -> LeaseChange:
        batch, self._batch = self._batch or {}, None
        change = LeaseChange(
            lease_lost=self.name not in ("", reply["lease"]),
            new_epoch=self.epoch not in ("", reply["epoch"]),
        )
        if reply["lease"] != self.name:
            self._start_over(reply["lease"], batch)
        else:
            self._sequence += 1
            if self._from_outbox and self.refilling:
                self._refill_batches -= 1
            if "retire" in batch:
                self._former.clear()
            if reply["behind"]:
                self._replace_notices(batch)
        if change.new_epoch:
            self._registry.beats.resend(self.outbox)
        if change.lease_lost or change.new_epoch:
            self._refill_batches = max(self._refill_batches, self.outbox.backlog())

        self._data_lost = self.refilling and (self._data_lost or change.new_epoch)
        self.expects_refill &= not reply["recovering"]
        self.epoch, self.version = reply["epoch"], reply["version"]
        self._plan_releases(reply)
        return change

    def _replace_notices(self, batch: dict[str, Any]) -> None:
        """Redis may have edited the node's blocks, or added one for a sign-in of that batch."""
        self._registry.resend(self.outbox, was_held=True)
        for part in batch.get("places", ()):
            for guest, user in zip(part.get("guests", ()), part.get("users", ()), strict=True):
                self._registry.browsers.on_signed_in(part["room"], guest, user)

    def _start_over(self, name: str, batch: dict[str, Any]) -> None:
        if self.name:
            self._former.append(self.name)
        self.name, self._sequence = name, 0
        # An attempt that got no answer may have been applied.
        self.outbox.start_over(batch, self._registry.clock(), may_have_counted=self._attempts > 1)
        self._registry.resend(self.outbox, was_held=False)
        self._refill_batches = self.outbox.backlog()

    def _plan_releases(self, reply: dict[str, Any]) -> None:
        outbox, now = self.outbox, self._registry.clock()
        if reply["recovering"]:
            # Every node has called by the time that a recovery ends.
            self._was_down, outbox.holds_back_until = False, math.inf
        elif outbox.holds_back_until == math.inf:
            outbox.holds_back_until = now + self._catch_up_time * self._was_down
        elif now >= outbox.holds_back_until:
            self._was_down, outbox.heard_at = False, reply["now"]
