"""Rows that the archiver reads, changes and writes back whole. Field names are column names."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

from presence_ws.history.sketch import Sketch

_LARGEST = 2**63 - 1


@dataclass
class ShardRow:
    id: int
    epoch: str = ""
    number: int = 0  # of the last event applied
    # The same for each recent epoch, oldest first. Pairs, because MySQL sorts an object's keys.
    cursors: list[tuple[str, int]] = field(default_factory=list)
    serial: int = 0  # counts transactions. Redis keeps a copy, which falls behind if it loses data.
    heard_at: int = 0  # when the shard was last known to be alive
    complete_at: int = 0  # every event before this is archived
    doubt_at: int = 0  # if set, events after this may be missing, until a reconciliation ends
    roll: int = 0  # counts reconciliations
    calling: bool = False  # a reconciliation is under way, and none of its events is missing
    redraw_from: int = 0  # if set, curves after this must be drawn again from the visits
    tried_at: int = 0  # when a node last ran while it could not reach the shard

    def note_change(self, at: int) -> None:
        """From that moment on, the visits differ from what the curves show."""
        self.redraw_from = min(self.redraw_from or at, at)


@dataclass
class RoomRow:
    id: int
    name: str
    shard: int
    viewers: int = 0
    since: int = 0  # watch time is in `days` up to here
    minute_ms: int = 0  # the row in `minutes` that `since` falls in
    minute_peak: int = 0
    show_id: int = 0
    ranked: int = 0  # places given in that show
    longest_visit: int = 0  # bounds how far back a search for overlapping visits must look
    active_at: int = 0
    kept: bool = False  # a user or the operator has been here
    erased: int = 0  # a stamp. Figures in Redis that were born before it do not count.
    serial: int = 0  # the shard's transaction that last changed its show
    roll: int = 0  # counts the sign-ins that have changed its ended shows
    untallied: int = 0  # visits that have ended since tallying.py last looked


@dataclass
class DayRow:
    room_id: int
    day: date
    pv: int = 0
    uv: int = 0
    ips: int = 0
    peak: int = 0
    watch_ms: int = 0
    counters: dict[str, int] = field(default_factory=dict)
    # Name -> version, pv and counters of each part, as last added.
    parts: dict[str, tuple[int, int, dict[str, int]]] = field(default_factory=dict)
    uv_sketch: bytes = b""
    ips_sketch: bytes = b""
    alias_sketch: bytes | None = None

    def set_viewers(self, viewers: Sketch) -> None:
        aliases = Sketch().add_stored(self.alias_sketch) if self.alias_sketch else None
        self.uv = viewers.count() - (aliases.count() if aliases else 0)
        self.uv_sketch = viewers.to_stored()


@dataclass
class ShowRow:
    room_id: int
    id: int  # when it began
    total: int = 0
    peak: int = 0
    counters: dict[str, int] = field(default_factory=dict)
    rough: bool = False  # total is an estimate
    members: bytes = b""  # a digest of each viewer, while total is exact
    sketch: bytes = b""
    title: str | None = None  # empty once it has been taken away
    off_air: bool = False
    started: bool = False  # by somebody, unlike the one that a room's first join begins
    # The rest belongs to settling.py.
    day_ms_before: int | None = None
    summary: dict[str, Any] | None = None
    summary_until: int = 0  # how far into the show the summary reaches
    settled: bool = False


def add_counters(counters: dict[str, int], amounts: dict[str, int]) -> None:
    for name, amount in amounts.items():
        counters[name] = max(-_LARGEST, min(_LARGEST, counters.get(name, 0) + amount))


def difference(after: dict[str, int], before: dict[str, int]) -> dict[str, int]:
    """What to add to one set of counters to get another."""
    return {
        name: after.get(name, 0) - before.get(name, 0)
        for name in after | before
        if after.get(name) != before.get(name)
    }
