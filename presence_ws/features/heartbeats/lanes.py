"""Reported viewers as a node keeps them, and the queues in which they wait for Redis.

A beat changes its span, and a queue only notes that the span has changed. So a backlog is bounded
by the viewers, and not by their beats. Times are milliseconds on Redis's clock.
"""

import math
from typing import Literal

from presence_ws.core.ids import shard_of
from presence_ws.presence.outbox import BATCH, BEAT_COST, Row, take_oldest

# Spans from each lane in one call.
PER_CALL = BATCH // BEAT_COST

Kind = Literal["beat", "covered", "goodbye"]


class Span:
    """A viewer's unbroken time in a room, or their goodbye. An `until` of zero cancels it."""

    __slots__ = ("beat_at", "kind", "lanes", "room", "second", "until", "viewer")

    def __init__(
        self, room: str, viewer: str, kind: Kind, at: int, until: int, lanes: tuple["Lane", ...]
    ) -> None:
        self.room = room
        self.viewer = viewer
        self.kind = kind
        self.beat_at = at
        self.until = until
        self.lanes = lanes
        self.second = 0  # in which it is next checked for having ended


def new_part(room: str, kind: Kind, *, on_site: bool) -> Row:
    """As heartbeats.lua reads it."""
    columns: Row = {"viewers": [], "since": [], "at": [], "till": []}
    return {"room": room, "shard": shard_of(room), "kind": kind, "on_site": on_site} | columns


class Lane:
    """The spans that go to one group: either to its rooms, or to its part of the site."""

    def __init__(self, *, on_site: bool) -> None:
        self.on_site = on_site
        # Each table gives a span's beginning, as far as Redis needs to hear of it.
        self.present: dict[Span, int] = {}
        self.unsent: dict[Span, int] = {}
        self._refill: dict[Span, int] = {}
        self._sent: list[tuple[Span, int]] = []  # they go again until a call is answered
        self._is_refill_sent = False

    @property
    def is_refilling(self) -> bool:
        return bool(self._refill) or self._is_refill_sent

    def waiting(self) -> int:
        return len(self._sent) + len(self._refill) + len(self.unsent)

    def calls_needed(self) -> int:
        queues = (self._sent, self._refill, self.unsent)
        return sum(math.ceil(len(queue) / PER_CALL) for queue in queues)

    def begin_refill(self) -> None:
        self._refill = self.present.copy()

    def next_parts(self, now: int) -> list[Row]:
        if not self._sent:
            self._is_refill_sent = bool(self._refill)
            self._sent = take_oldest(self._refill or self.unsent, PER_CALL)
        parts: dict[tuple[str, Kind], Row] = {}
        ended_by = now if self._is_refill_sent else 0
        for span, since in self._sent:
            if span.until <= ended_by:
                continue
            part = parts.get(key := (span.room, span.kind))
            if part is None:
                part = parts[key] = new_part(*key, on_site=self.on_site)
                part["is_refill"] = self._is_refill_sent
            part["viewers"].append(span.viewer)
            part["since"].append(since)
            part["at"].append(span.beat_at)
            part["till"].append(span.until)
        return list(parts.values())

    def on_applied(self) -> None:
        self._sent, self._is_refill_sent = [], False
