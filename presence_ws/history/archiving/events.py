"""Applies a shard's events to the tables, each exactly once.

The cursor is saved in the transaction that applies the events, so a page that comes again, or a
Redis that has gone back to an older snapshot, changes nothing. Where events may be missing, the
shard's `doubt_at` is set until a reconciliation (reconcile.lua) has listed who is really there.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from presence_ws.history.archive_store import ArchivePage
from presence_ws.history.archiving import erasure
from presence_ws.history.archiving.curve import CurveWriter
from presence_ws.history.archiving.outages import OutageCorrector
from presence_ws.history.archiving.policies import save_policy
from presence_ws.history.archiving.records import remove_from_show, show_at
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.shows import label, unsettle
from presence_ws.history.archiving.visits import VisitWriter, begin_show, claim_visit, end_visits
from presence_ws.history.database import upsert
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.rows import RoomRow, ShardRow
from presence_ws.history.schema import bans, open_visits, rooms, shows
from presence_ws.history.settling import settle_before_erasure
from presence_ws.presence.events import Event, StreamEntry

EPOCHS_KEPT = 100
# These are collected and written in bulk. Before any other event, those collected are written.
_BULK = {"viewer.joined", "viewer.left", "figures.present", "figures.count", "figures.viewed"}
# Each takes most of a kilobyte until it is written.
MOST_COLLECTED = 2000


class EventApplier:
    _page: ArchivePage

    def __init__(self, cache: RoomCache, shard: ShardRow, gap: int, retention: int) -> None:
        self._cache = cache
        self._shard = shard
        self._gap = gap
        self._retention = retention
        self._cursors = dict(shard.cursors)
        self._outages = OutageCorrector(cache, shard, self._cursors)
        self._collected: list[tuple[int, list[Any]]] = []  # times and rows
        self._heard_before = shard.heard_at  # before the call that made the current event
        self.lost = 0

    def apply(self, page: ArchivePage) -> None:
        shard, self._page = self._shard, page
        for entry in page.entries:
            self._apply_entry(entry)
            if len(self._collected) >= MOST_COLLECTED:
                self._write_collected()
        if page.complete:
            if (page.epoch, page.head) != (shard.epoch, shard.number):
                self._jump_to(page.epoch, page.head, page.now)
            shard.heard_at = page.now
        self._write_collected()
        shard.cursors = list(self._cursors.items())[-EPOCHS_KEPT:] + self._outages.notes()

    def _apply_entry(self, entry: StreamEntry) -> None:
        shard, (epoch, last, at, _) = self._shard, entry
        rows = entry.rows_after(max(self._page.cursor, self._cursors.get(epoch, 0)))
        if not rows:
            return
        first = last - len(rows) + 1
        if epoch != shard.epoch or first != shard.number + 1:
            event = entry.event(shard.id, first, rows[0])
            self._jump_to(epoch, first - 1, event.detail if event.type == "figures.gap" else at)
        shard.number = self._cursors[epoch] = last
        if at != shard.heard_at:
            self._heard_before, shard.heard_at = shard.heard_at, at
        for number, row in enumerate(rows, first):
            if row[0] in _BULK:
                self._collected.append((at, row))
            elif handle := self._HANDLERS.get(row[0]):
                self._write_collected()
                handle(self, entry.event(shard.id, number, row))

    def _jump_to(self, epoch: str, number: int, at: int) -> None:
        """The stream goes on in another epoch, or after a hole. Events may be missing."""
        self._write_collected()
        shard = self._shard
        if shard.epoch or number:
            shard.doubt_at, shard.calling = shard.doubt_at or shard.heard_at or at, False
        if epoch == shard.epoch:
            self.lost += max(0, number - shard.number)
        shard.epoch, shard.number = epoch, number
        self._cursors[epoch] = max(number, self._cursors.pop(epoch, 0))

    def _write_collected(self) -> None:
        events, self._collected = self._collected, []
        if not events:
            return
        named = self._cache.rooms(row[2] for _, row in events if row[2])
        viewers = {row[1] for _, row in events if row[1] and row[2]}
        viewers.update(*(row[3] for _, row in events if row[0] == "figures.present"))
        writer, curve = VisitWriter(self._cache, self._shard, viewers), CurveWriter(self._cache)
        for at, row in events:
            kind, viewer, name = row[:3]
            if not name:
                writer.mark_day(viewer or "", at)
            elif viewer:
                move = writer.arrive if kind == "viewer.joined" else writer.leave
                move(named[name], viewer, at)
            elif kind == "figures.count":
                if not self._outages.redraw_from:
                    curve.step(named[name], at, row[3])
                named[name].roll = self._shard.roll
            else:
                for present in row[3]:
                    writer.arrive(named[name], present, at)
        writer.save()
        curve.save()

    def _begin_reconciliation(self, event: Event) -> None:
        self._shard.roll += 1
        self._shard.calling = True

    def _end_reconciliation(self, event: Event) -> None:
        if self._shard.calling:
            self._close_unconfirmed(self._shard.doubt_at or event.at, self._shard.roll)
            if doubt_at := self._shard.doubt_at:
                since = min(doubt_at, self._outages.redraw_from or doubt_at)
                unsettle(self._cache.connection, self._shard.id, since)
            self._outages.finish(event.at)
            self._shard.calling, self._shard.doubt_at = False, 0

    def _after_outage(self, event: Event) -> None:
        self._outages.take_report(event)
        self.lost += event.detail["dropped"]

    def _close_unconfirmed(self, at: int, reconciliation: int) -> None:
        """End visits, and zero rooms, that nothing has confirmed since that reconciliation."""
        cache, in_shard = self._cache, rooms.c.shard == self._shard.id
        curve = CurveWriter(cache)
        for room in cache.where(in_shard, rooms.c.viewers > 0, rooms.c.roll < reconciliation):
            curve.step(room, at, 0)
        curve.save()
        end_visits(cache, self._shard, at, open_visits.c.roll < reconciliation)

    def _begin_show(self, event: Event) -> None:
        cache, room = self._cache, self._cache.room(event.room or "")
        show_id, last_id, total, peak = event.detail
        if last_id and not room.show_id:
            begin_show(cache, room, last_id)
        if last_id:
            last = show_at(cache.connection, room, last_id)
            last.total, last.peak = max(last.total, total), max(last.peak, peak)
            upsert(cache.connection, shows, [vars(last)])
        if show_id > room.show_id:
            begin_show(cache, room, show_id)
        room.kept, room.serial = True, self._shard.serial

    def _label_show(self, event: Event) -> None:
        connection, room = self._cache.connection, self._cache.room(event.room or "")
        show_id, title, off_air = event.detail
        if room.show_id and (show := show_at(connection, room, show_id)).id == show_id:
            label(show, title, off_air)
            upsert(connection, shows, [vars(show)])

    def _replace_viewer(self, event: Event) -> None:
        room = self._cache.room(event.room or "")
        if room.show_id:
            remove_from_show(self._cache.connection, room, event.viewer or "")

    def _sign_in(self, event: Event) -> None:
        room = self._cache.room(event.room or "")
        claim_visit(self._cache.connection, room, event.detail, event.viewer or "")

    def _erase_room(self, event: Event) -> None:
        room = self._cache.room(event.room or "")
        # First write the watch time since the room's last change, so that the site keeps it.
        curve = CurveWriter(self._cache)
        curve.step(room, event.at, 0)
        curve.save()
        erasure.erase_rooms(self._cache.connection, [room.id])
        vars(room).update(vars(RoomRow(room.id, room.name, room.shard)))
        room.erased, room.active_at = int(event.detail), event.at
        room.serial = self._shard.serial

    def _erase_viewer(self, event: Event) -> None:
        cache, viewer = self._cache, event.viewer or ""
        cache.save()
        context = ReportContext(cache.connection, cache.calendar, event.at, self._retention)
        settle_before_erasure(context, viewer, self._shard.id)
        erasure.erase_viewer(cache.connection, viewer, self._shard.id)

    def _set_ban(self, event: Event) -> None:
        ban = {"viewer": event.viewer, "room": event.room or "", "ends_at": event.detail}
        mark = {"shard": self._shard.id, "serial": self._shard.serial, "lifted": False}
        upsert(self._cache.connection, bans, [ban | mark])

    def _lift_ban(self, event: Event) -> None:
        """The row stays until the ban would have ended: an old snapshot may bring it back."""
        lift = bans.update().where(bans.c.viewer == event.viewer)
        if event.room:
            lift = lift.where(bans.c.room == event.room)
        self._cache.connection.execute(lift.values(lifted=True, serial=self._shard.serial))

    def _save_policy(self, event: Event) -> None:
        save_policy(self._cache.connection, self._shard, event.room or "", event.detail)

    # Not bound methods: with that cycle, each page would stay until the next garbage collection.
    _HANDLERS: ClassVar[dict[str, Callable[["EventApplier", Event], None]]] = {
        "figures.show": _begin_show,
        "figures.label": _label_show,
        "figures.replaced": _replace_viewer,
        "figures.signed_in": _sign_in,
        "figures.stays": _after_outage,
        "figures.roll_began": _begin_reconciliation,
        "figures.roll_ended": _end_reconciliation,
        "figures.room_erased": _erase_room,
        "figures.viewer_erased": _erase_viewer,
        "figures.policy": _save_policy,
        "ban.set": _set_ban,
        "ban.lifted": _lift_ban,
    }
