"""Corrects history by what nodes report after an outage (core/outage_report.py, outages.lua).

Redis learns late of those who came or went in an outage, and never of those who did both. So:

1. What Redis believed while nobody called it is void: those visits end where the silence began.
2. The nodes' stays are merged into the visits, which joins up those that went on.
3. When the next reconciliation has confirmed the visits, the curve is redrawn from them.

Each step gives the same result if it is repeated, and stays may come in any order.
"""

from sqlalchemy import case

from presence_ws.history.archiving.redraw import redraw
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.stays import ReportedStay, merge_stays
from presence_ws.history.archiving.visits import end_visits
from presence_ws.history.database import chunks
from presence_ws.history.rows import ShardRow
from presence_ws.history.schema import open_visits, rooms, visits
from presence_ws.presence.events import Event

NOTES = ("silent_until", "redraw_from")
CUT_NOTE = "cut:"
CUTS_KEPT = 16


class OutageCorrector:
    def __init__(self, cache: RoomCache, shard: ShardRow, cursors: dict[str, int]) -> None:
        """Takes its notes out of `cursors`: they are stored there, under names no epoch has."""
        self._cache = cache
        self._shard = shard
        # The end of the latest silence that was dealt with.
        self._silent_until, redraw_from = (cursors.pop(name, 0) for name in NOTES)
        # The end of each recent silence, and the time at which it cuts unconfirmed visits.
        names = [name for name in cursors if name.startswith(CUT_NOTE)]
        self._cuts = {int(name.removeprefix(CUT_NOTE)): cursors.pop(name) for name in names}
        # An older release's archiver ends the doubt with no redrawing, and then it is too late.
        self.redraw_from = redraw_from if shard.doubt_at else 0

    def notes(self) -> list[tuple[str, int]]:
        values = (self._silent_until, self.redraw_from)
        notes = [note for note in zip(NOTES, values, strict=True) if note[1]]
        cuts = sorted(self._cuts.items())[-CUTS_KEPT:]
        return notes + [(f"{CUT_NOTE}{until}", at) for until, at in cuts]

    def take_report(self, event: Event) -> None:
        report, shard = event.detail, self._shard
        since = report["since"]
        if since < report["silent_until"] and report["silent_until"] != self._silent_until:
            self._note_silence(event)
        # One log can span several silences, and its stays go on from the earliest of their cuts.
        spanned = [at for until, at in self._cuts.items() if since < until <= event.at]
        since = min([since, *spanned])
        for room, viewer in report["late_joins"]:
            self._drop_visit(room, viewer, report["late_joins_since"])
        shard.doubt_at = shard.doubt_at or event.at
        # Counts may have been doubtful before the node noticed anything, as when Redis evicts.
        self.redraw_from = min(self.redraw_from or since, shard.complete_at or since, since)
        stays = [ReportedStay(*row) for row in report["stays"]]
        merge_stays(self._cache, shard, stays, max(since, report["running_since"]))

    def finish(self, at: int) -> None:
        """A reconciliation has ended."""
        if self.redraw_from:
            redraw(self._cache, self._shard.id, self.redraw_from, at)
            self.redraw_from = 0

    def _note_silence(self, event: Event) -> None:
        report, shard = event.detail, self._shard
        self._silent_until = until = report["silent_until"]
        # If Redis has lost data, it is SQL that knows when the shard was last heard of.
        heard_at = shard.doubt_at if 0 < shard.doubt_at < until else report["since"]
        self._cuts[until] = cut_at = max(report["silent_from"], heard_at)
        if report["was_silent"]:
            self._cut(cut_at, until)
            shard.doubt_at = event.at

    def _drop_visit(self, name: str, viewer: str, since: int) -> None:
        room = self._cache.room(name)
        for table in (open_visits, visits):
            theirs = table.delete().filter_by(room_id=room.id, viewer=viewer)
            self._cache.connection.execute(theirs.where(table.c.joined_at >= since))

    def _cut(self, since: int, until: int) -> None:
        """Visits that lasted through the silence end at its start."""
        cache, shard, execute = self._cache, self._shard.id, self._cache.connection.execute
        in_use = (rooms.c.viewers > 0) | (rooms.c.active_at >= since)
        found = cache.where(rooms.c.shard == shard, in_use)
        for some in chunks(found, 500):
            execute(
                visits.update()
                .where(visits.c.room_id.in_([room.id for room in some]))
                .where(visits.c.joined_at >= until - max(room.longest_visit for room in some))
                .where(visits.c.joined_at < until, visits.c.left_at >= until)
                .values(left_at=case((visits.c.joined_at > since, visits.c.joined_at), else_=since))
            )
        end_visits(cache, self._shard, since, open_visits.c.joined_at < until)
