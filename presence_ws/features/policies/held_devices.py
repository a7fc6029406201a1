"""The devices that one node holds in one shard's rooms, and what Redis has yet to hear of them.

As with holds, this is state and not a log. devices.lua has the rules. Times are milliseconds on
Redis's clock.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from presence_ws.core.days import DAY
from presence_ws.presence.outbox import BATCH, MAX_INCREMENTS, take_oldest

# Redis forgets a user's devices after a day with no news.
RESEND_GAP = DAY // 4
# Begins the name of a socket that gave no guest id; also in devices.lua.
ANONYMOUS = "~"


class Device(NamedTuple):
    room: str
    viewer: str
    device: str


@dataclass(slots=True)
class _Visit:
    at: int
    sockets: int = 0
    is_new: bool = False  # no reconnect, and Redis has yet to hear of it


class HeldDevices:
    def __init__(self) -> None:
        self._visits: dict[Device, _Visit] = {}
        self._unsent: dict[Device, None] = {}
        self._beats: dict[Device, dict[str, Any]] = {}
        self._sent: list[tuple[Device, dict[str, Any]]] = []
        self._resend_at = 0

    def waiting(self) -> int:
        return max(len(self._unsent), len(self._beats))

    def connect(self, device: Device, now: int, *, is_new: bool) -> None:
        visit = self._visits.setdefault(device, _Visit(now))
        visit.sockets += 1
        if is_new:
            visit.at, visit.is_new = now, True
        self._unsent[device] = None

    def disconnect(self, device: Device) -> None:
        self._visits[device].sockets -= 1
        if not self._visits[device].sockets:
            del self._visits[device]
            self._note_departure(device)

    def _note_departure(self, device: Device) -> None:
        # Beyond this, Redis has been away for so long that the lease will hardly have lasted.
        if len(self._unsent) < len(self._visits) + MAX_INCREMENTS:
            self._unsent[device] = None

    def beat(self, device: Device, now: int, lasts: int, *, is_new: bool) -> None:
        """One that lasts no time is a goodbye."""
        earlier = self._beats.get(device)
        if earlier or len(self._beats) < MAX_INCREMENTS:
            is_new = is_new or bool(earlier and earlier["is_new"])
            row = {"is_here": lasts > 0, "at": now, "is_new": is_new, "lasts": lasts}
            self._beats[device] = row

    def resend(self, room: str | None = None) -> None:
        self._unsent.update(
            (device, None) for device in self._visits if room in (None, device.room)
        )

    def add_to(self, request: dict[str, Any], now: int) -> None:
        if self._visits and now >= self._resend_at:
            self._resend_at = now + RESEND_GAP
            self.resend()
        if self.waiting():
            sockets = take_oldest(self._unsent, BATCH)
            self._sent = [(device, self._take_row(device)) for device, _ in sockets]
            self._sent += take_oldest(self._beats, BATCH)
            # Departures first, or a device that has gone could cost an older one its place.
            self._sent.sort(key=lambda each: each[1]["is_here"])
            request["devices"] = [device._asdict() | row for device, row in self._sent]

    def _take_row(self, device: Device) -> dict[str, Any]:
        visit = self._visits.get(device)
        if visit is None:
            return {"is_here": False}
        is_new, visit.is_new = visit.is_new, False
        return {"is_here": True, "at": visit.at, "is_new": is_new}

    def on_failure(self) -> None:
        for device, row in self._sent:
            if "lasts" in row:
                self._beats.setdefault(device, row)
                continue
            self._unsent[device] = None
            if row.get("is_new") and device in self._visits:
                self._visits[device].is_new = True
        self._sent = []

    def on_reply(self, *, was_applied: bool) -> None:
        if not was_applied:
            self.on_failure()
            self.resend()
        self._sent = []
