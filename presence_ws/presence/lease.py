"""A node's lease in one shard: builds each request for sync.lua, and tracks what was applied.

Invariants:
- A batch is frozen once sent, and goes again under the same sequence number until it is answered.
  Redis applies each number once, so a lost reply neither loses a change nor doubles one.
- Only Redis names leases. When it answers with another name, the old lease is gone, the batch was
  not applied this time, and every hold is sent again under the new name.
"""

from collections import deque
from typing import Any, NamedTuple

from presence_ws.presence.outage_report import OutageReporter
from presence_ws.presence.outbox import Outbox

FORMER_LEASES_KEPT = 8


class LeaseChange(NamedTuple):
    lease_lost: bool
    new_epoch: bool


class Lease:
    def __init__(self, outbox: Outbox, outages: OutageReporter) -> None:
        self.outbox = outbox
        self.outages = outages
        self.name = ""
        self.epoch = ""
        self._sequence = 0
        self._version = 0
        self._moderation_read = "0"
        self._batch: dict[str, Any] | None = None
        self._from_outbox = False
        self._sent_at = 0.0
        self._attempts = 0
        self._refill_batches = 0
        self._data_lost = False
        self._former: deque[str] = deque(maxlen=FORMER_LEASES_KEPT)

    @property
    def refilling(self) -> bool:
        """Whether Redis still lacks viewers that it had, or should have had, from this node."""
        return self._refill_batches > 0

    def has_work(self) -> bool:
        return bool(self._batch or self._former or len(self.outbox) or self.outages.has_work())

    def is_catching_up(self) -> bool:
        return self.refilling or bool(self._former) or self.outages.has_work()

    def is_repeating(self) -> bool:
        """Whether the next request takes nothing from the outbox."""
        return self._batch is not None or not self.name

    def request(self, now: float, *, renew_only: bool = False) -> dict[str, Any]:
        if self._batch is None:
            self._from_outbox = bool(self.name) and not renew_only
            self._batch = self.outbox.take(now) if self._from_outbox else {}
            self._sent_at, self._attempts = now, 0
            self.outages.on_batch(self._batch)
            if self._former and not self.refilling:
                self._batch["retire"] = list(self._former)
        self._attempts += 1
        request = {
            "lease": self.name,
            "sequence": self._sequence + 1,
            "epoch": self.epoch,
            "version": self._version,
            "moderation": self._moderation_read,
        }
        if self._batch:
            request["batch"] = self._batch
        if self._data_lost:
            request["refilling"] = True
        if report := self.outages.report(renew_only=renew_only):
            request["outage"] = report
        return request

    def on_reply(self, reply: dict[str, Any]) -> LeaseChange:
        batch, self._batch = self._batch or {}, None
        change = LeaseChange(
            lease_lost=self.name not in ("", reply["lease"]),
            new_epoch=self.epoch not in ("", reply["epoch"]),
        )
        if reply["lease"] == self.name:
            self._sequence += 1
            self.outbox.confirm_members(batch)
            if self._from_outbox and self.refilling:
                self._refill_batches -= 1
            if "retire" in batch:
                self._former.clear()
        else:
            self._start_over(reply["lease"], batch, change)
        self.outbox.adopt_members(reply.get("held_members", ()))
        self._data_lost = self.refilling and (self._data_lost or change.new_epoch)
        self.epoch, self._version = reply["epoch"], reply["version"]
        self._moderation_read = reply["moderation_read"]
        self.outages.on_reply(reply["now"], batch, new_epoch=change.new_epoch)
        return change

    def _start_over(self, name: str, batch: dict[str, Any], change: LeaseChange) -> None:
        if self.name:
            self._former.append(self.name)
        self.name, self._sequence = name, 0
        # An unanswered attempt may have been applied, and an increment must never count twice.
        if self._attempts == 1:
            self.outbox.put_back_increments(batch)
        self.outbox.put_back_repeatable(batch, self._sent_at)
        self.outbox.resend_holds()
        if change.new_epoch:
            self.outbox.beats.resend()
        self._refill_batches = self.outbox.backlog()
