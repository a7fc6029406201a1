"""The frequent events: arrivals, departures, counts and more. Many are written at a time.

All shards of a transaction share the statements. An event is applied by its shard's state at the
time of writing, so write() must come before any other event, and before a change of that state.
"""

from collections import defaultdict
from datetime import date
from typing import Any

from presence_ws.history.archiving.curve import CurveWriter
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.turns import TurnWriter
from presence_ws.history.archiving.unique_viewers import count_in_days
from presence_ws.history.archiving.visits import ON_TIME, VisitWriter
from presence_ws.history.database import upsert
from presence_ws.history.profiles import save_profiles
from presence_ws.history.rows import RoomRow, ShardRow
from presence_ws.history.schema import SITE_ID, idempotency_keys
from presence_ws.presence.figures import KEY_KEPT

_ARRIVALS = {"viewer.joined", "figures.arrived"}
_DEPARTURES = {"viewer.left", "figures.departed"}
_LATE_STARTS = _ARRIVALS | {"figures.stayed"}
_TURNS = {"figures.away", "figures.back"}
_OTHERS = ("stayed", "present", "count", "viewed", "online", "once", "profile", "spells")
BULK_KINDS = _ARRIVALS | _DEPARTURES | _TURNS | {f"figures.{name}" for name in _OTHERS}

_Events = list[tuple[int, list[Any]]]  # times and rows


class BulkEvents:
    def __init__(self, cache: RoomCache, lease: int) -> None:
        self._cache = cache
        self._lease = lease
        self._by_shard: list[tuple[ShardRow, _Events]] = []
        self.waiting = 0

    def add(self, shard: ShardRow, at: int, row: list[Any]) -> None:
        if not self._by_shard or self._by_shard[-1][0] is not shard:
            self._by_shard.append((shard, []))
        self._by_shard[-1][1].append((at, row))
        self.waiting += 1

    def write(self) -> None:
        by_shard, self._by_shard, self.waiting = self._by_shard, [], 0
        if not by_shard:
            return
        cache = self._cache
        named = cache.rooms(row[2] for _, events in by_shard for _, row in events if row[2])
        writer, curve = VisitWriter(cache, by_shard[0][0], ()), CurveWriter(cache)
        online = defaultdict[tuple[int, date], list[str]](list)
        keys, turns, profiles = {}, TurnWriter(), []
        for shard, events in by_shard:
            viewers = {row[1] for _, row in events if row[1] and row[2]}
            viewers.update(*(row[3] for _, row in events if row[0] == "figures.present"))
            writer.turn_to(shard, viewers, _late_dates(events))
            for at, row in events:
                kind, viewer, name = row[:3]
                if kind in _TURNS:
                    turns.turn(named[name], viewer, at, is_away=kind == "figures.away")
                elif kind == "figures.spells":
                    turns.correct(named[name], viewer, row[3], shard.doubt_at)
                elif viewer and name:
                    self._move(writer, named[name], at, row, shard.doubt_at)
                    # A turn back may have been lost. If they are still away, that follows.
                    if shard.doubt_at and kind == "viewer.joined":
                        turns.turn(named[name], viewer, at, is_away=False)
                elif kind == "figures.profile":
                    issued_at, text = row[3]
                    profiles.append((viewer, issued_at, text, at))
                elif viewer:
                    writer.mark_day(viewer, at)
                    if kind == "figures.online":
                        online[SITE_ID, cache.calendar.day_of(at)].append(viewer)
                elif kind == "figures.count":
                    if not shard.redraw_from:
                        curve.step(named[name], at, row[3])
                elif kind == "figures.present":
                    for present in row[3]:
                        writer.arrive(named[name], present, at)
                        if shard.doubt_at:
                            turns.turn(named[name], present, at, is_away=False)
                elif kind == "figures.once":
                    digest, answer = row[3]
                    keys[digest] = {"digest": digest, "answer": answer, "ends_at": at + KEY_KEPT}
        writer.save()
        turns.save(cache.connection)
        save_profiles(cache.connection, profiles)
        curve.save()
        count_in_days(cache.connection, online)
        upsert(cache.connection, idempotency_keys, list(keys.values()))

    def _move(
        self, writer: VisitWriter, room: RoomRow, at: int, row: list[Any], doubt_at: int
    ) -> None:
        kind, viewer = row[0], row[1]
        is_late = len(row) > 3
        if doubt_at and kind == "viewer.joined":
            # An open visit may have lost its leave. It goes on if the node has held the viewer all
            # along, or if they have reconnected within a lease.
            since = row[3] - ON_TIME if is_late else at - self._lease
            joined_at = writer.open_since(room, viewer)
            if joined_at and since > max(joined_at, doubt_at):
                writer.leave_late(room, viewer, doubt_at)
        if not is_late:
            (writer.arrive if kind in _ARRIVALS else writer.leave)(room, viewer, at)
        elif kind in _ARRIVALS:
            writer.arrive_late(room, viewer, row[3])
        elif kind in _DEPARTURES:
            # A Redis from an old snapshot knows less of a visit than SQL does.
            writer.leave_late(room, viewer, row[3], known_until=doubt_at)
        else:
            writer.stay(room, viewer, *row[3])


def _late_dates(events: _Events) -> dict[str, int]:
    """Each viewer who arrives or stays late, with their earliest date."""
    dates: dict[str, int] = {}
    for _, row in events:
        if len(row) > 3 and row[1] and row[0] in _LATE_STARTS:
            since: int = row[3] if row[0] in _ARRIVALS else row[3][0]
            dates[row[1]] = min(since, dates.get(row[1], since))
    return dates
