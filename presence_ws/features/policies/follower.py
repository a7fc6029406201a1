"""All that policies add to one shard's sync calls. Where no room has one, that is nothing."""

from typing import Any, NamedTuple

from presence_ws.core.policies import NO_POLICY, Policy, PolicyCopy
from presence_ws.features.policies.held_devices import Device, HeldDevices
from presence_ws.features.policies.seat_queue import SeatQueue
from presence_ws.presence.registry import ROOM_SIDE


class PolicyNews(NamedTuple):
    changed: dict[str, Policy]  # each room with the policy that it had
    removed: list[Device]  # With no device, the viewer has no seat.


class ShardPolicies:
    def __init__(self, policies: dict[str, Policy], grace: float) -> None:
        self.copy = PolicyCopy(policies)
        self.seats = SeatQueue(grace)
        self.devices = HeldDevices()
        self._removals_read = ""
        self._was_down = False

    def waiting(self) -> int:
        return max(self.copy.waiting(), self.seats.waiting(), self.devices.waiting())

    def add_to(self, request: dict[str, Any], redis_now: int, *, hold_back: bool) -> None:
        """`hold_back` keeps seats and devices for a later call."""
        self.copy.add_to(request)
        if self._removals_read:
            request["removals_read"] = self._removals_read
        if self.copy.is_used and (joins := self._joins_for_seats(request.get("batch", {}))):
            request["joins_for_seats"] = joins
        if not hold_back:
            self.seats.add_to(request)
            self.devices.add_to(request, redis_now)

    def _joins_for_seats(self, batch: dict[str, Any]) -> list[str]:
        weights = zip(batch.get("holds", ()), batch.get("weights", ()), strict=True)
        holds = [hold for hold, weight in weights if weight != "0"]
        holds += [hold for hold, weight, *_ in batch.get("beats", ()) if weight]
        return [hold for hold in dict.fromkeys(holds) if self._needs_seat(hold)]

    def _needs_seat(self, hold: str) -> bool:
        policy = self.copy.policies.get(hold[1 : hold.index("\n")], NO_POLICY)
        return hold[0] == ROOM_SIDE and policy.capacity is not None

    def on_failure(self) -> None:
        self.copy.on_failure()
        self.seats.on_failure()
        self.devices.on_failure()

    def on_outage(self) -> None:
        self._was_down = True
        self.seats.on_outage()

    def on_reply(
        self, reply: dict[str, Any], now: float, *, was_applied: bool, new_epoch: bool
    ) -> PolicyNews:
        removed = []
        if page := reply.get("removals"):
            self._removals_read = page["through"]
            removed = [Device(*entry.split("\n")) for entry in page["rows"]]
        self.devices.on_reply(was_applied=was_applied)
        self.seats.on_reply(reply, now, was_interrupted=self._was_down or new_epoch)
        self._was_down = False
        return PolicyNews(self.copy.on_reply(reply, new_epoch=new_epoch), removed)
