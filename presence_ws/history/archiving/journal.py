"""Applies a shard's events to the tables, each exactly once.

The cursor is saved in the transaction that applies the events, so a page that comes again, or a
Redis that has gone back to an older snapshot, changes nothing. Where events may be missing, the
shard is in doubt until a roll call says who is really there.
"""

from collections.abc import Callable

from sqlalchemy import select

from presence_ws.history.archiving import erasure
from presence_ws.history.archiving.attendance import Attendance, begin_show
from presence_ws.history.archiving.book import Book
from presence_ws.history.archiving.curve import Curve
from presence_ws.history.archiving.tallies import show_at
from presence_ws.history.database import upsert
from presence_ws.history.rows import Room, Shard
from presence_ws.history.schema import bans, open_visits, rooms, shows
from presence_ws.store.archive import Handover
from presence_ws.store.events import Event

EPOCHS_KEPT = 100
VISITS_PER_STEP = 5000
# These are gathered and written together. Any other event waits for those before it.
_ORDINARY = {"viewer.joined", "viewer.left", "figures.present", "figures.count", "figures.viewed"}


class Journal:
    def __init__(self, book: Book, shard: Shard, gap: int) -> None:
        self._book = book
        self._shard = shard
        self._gap = gap
        self._cursors = dict(shard.cursors)
        self._gathered: list[Event] = []
        self._heard_before = shard.heard_at  # before the call that made the current event
        self.lost = 0
        self._handlers: dict[str, Callable[[Event], None]] = {
            "figures.show": self._begin_show,
            "figures.gap": self._after_gap,
            "figures.roll_began": self._begin_roll,
            "figures.roll_ended": self._end_roll,
            "figures.room_erased": self._erase_room,
            "figures.viewer_erased": self._erase_viewer,
            "ban.set": self._set_ban,
            "ban.lifted": self._lift_ban,
        }

    def apply(self, taken: Handover) -> None:
        shard = self._shard
        for event in taken.events:
            if event.number <= self._cursors.get(event.epoch, 0):
                continue
            if event.epoch != shard.epoch or event.number != shard.number + 1:
                alive_at = event.detail if event.type == "figures.gap" else event.at
                self._reach(event.epoch, event.number - 1, alive_at)
            shard.number = self._cursors[event.epoch] = event.number
            if event.at != shard.heard_at:
                self._heard_before, shard.heard_at = shard.heard_at, event.at
            if event.type in _ORDINARY:
                self._gathered.append(event)
            elif handle := self._handlers.get(event.type):
                self._write_gathered()
                handle(event)
        if taken.complete:
            if (taken.epoch, taken.head) != (shard.epoch, shard.number):
                self._reach(taken.epoch, taken.head, taken.now)
            shard.heard_at = taken.now
        self._write_gathered()
        shard.cursors = list(self._cursors.items())[-EPOCHS_KEPT:]

    def _reach(self, epoch: str, number: int, at: int) -> None:
        """Go on from a place in the stream other than where the last event left off."""
        self._write_gathered()
        shard = self._shard
        if shard.epoch or number:
            shard.doubt_at, shard.calling = shard.doubt_at or shard.heard_at or at, False
        if epoch == shard.epoch:
            self.lost += max(0, number - shard.number)
        elif shard.epoch and at - shard.heard_at > self._gap:
            self._empty(shard.heard_at)
        shard.epoch, shard.number = epoch, number
        self._cursors[epoch] = max(number, self._cursors.pop(epoch, 0))

    def _write_gathered(self) -> None:
        events, self._gathered = self._gathered, []
        if not events:
            return
        named = self._book.rooms(event.room for event in events if event.room)
        viewers = {event.viewer for event in events if event.viewer and event.room}
        viewers.update(*(event.detail for event in events if event.type == "figures.present"))
        attendance, curve = Attendance(self._book, self._shard, viewers), Curve(self._book)
        for _, _, _, kind, at, viewer, name, detail in events:
            if name is None:
                attendance.see(viewer or "", at)
            elif viewer:
                move = attendance.arrive if kind == "viewer.joined" else attendance.leave
                move(named[name], viewer, at)
            elif kind == "figures.count":
                curve.step(named[name], at, detail)
                named[name].roll = self._shard.roll
            else:
                for present in detail:
                    attendance.arrive(named[name], present, at)
        attendance.save()
        curve.save()

    def _begin_roll(self, event: Event) -> None:
        self._shard.roll += 1
        self._shard.calling = True

    def _end_roll(self, event: Event) -> None:
        if self._shard.calling:
            self._close_unanswered(self._shard.doubt_at or event.at, self._shard.roll)
            self._shard.calling, self._shard.doubt_at = False, 0

    def _after_gap(self, event: Event) -> None:
        """To a Redis that has gone back to a snapshot, all the time since looks like a gap."""
        alive_at = max(event.detail, self._heard_before)
        if event.at - alive_at > self._gap:
            self._empty(alive_at)

    def _empty(self, at: int) -> None:
        self._close_unanswered(at, self._shard.roll + 1)
        self._shard.calling, self._shard.doubt_at = False, at

    def _close_unanswered(self, at: int, roll: int) -> None:
        """End the visits, and zero the rooms, that nothing has confirmed since that roll call."""
        book, in_shard = self._book, rooms.c.shard == self._shard.id
        curve = Curve(book)
        for room in book.where(in_shard, rooms.c.viewers > 0, rooms.c.roll < roll):
            curve.step(room, at, 0)
        curve.save()
        unanswered = (
            select(rooms.c.name, open_visits.c.viewer)
            .join(rooms, rooms.c.id == open_visits.c.room_id)
            .where(open_visits.c.shard == self._shard.id, open_visits.c.roll < roll)
            .limit(VISITS_PER_STEP)
        )
        while rows := book.connection.execute(unanswered).all():
            named = book.rooms(name for name, _ in rows)
            attendance = Attendance(book, self._shard, {viewer for _, viewer in rows})
            for name, viewer in rows:
                attendance.leave(named[name], viewer, at)
            attendance.save()

    def _begin_show(self, event: Event) -> None:
        book, room = self._book, self._book.room(event.room or "")
        show_id, last_id, total, peak = event.detail
        if last_id and not room.show_id:
            begin_show(book, room, last_id)
        if last_id:
            last = show_at(book.connection, room, last_id)
            last.total, last.peak = max(last.total, total), max(last.peak, peak)
            upsert(book.connection, shows, [vars(last)])
        if show_id > room.show_id:
            begin_show(book, room, show_id)
        room.kept, room.serial = True, self._shard.serial

    def _erase_room(self, event: Event) -> None:
        room = self._book.room(event.room or "")
        # The site keeps the watch time since the room's last step, which is in no row yet.
        curve = Curve(self._book)
        curve.step(room, event.at, 0)
        curve.save()
        erasure.erase_rooms(self._book.connection, [room.id])
        vars(room).update(vars(Room(room.id, room.name, room.shard)))
        room.erased, room.active_at = int(event.detail), event.at
        room.serial = self._shard.serial

    def _erase_viewer(self, event: Event) -> None:
        self._book.save()
        erasure.erase_viewer(self._book.connection, event.viewer or "", self._shard.id)

    def _set_ban(self, event: Event) -> None:
        ban = {"viewer": event.viewer, "room": event.room or "", "ends_at": event.detail}
        mark = {"shard": self._shard.id, "serial": self._shard.serial, "lifted": False}
        upsert(self._book.connection, bans, [ban | mark])

    def _lift_ban(self, event: Event) -> None:
        """The row stays until the ban would have ended: an old snapshot may bring it back."""
        lift = bans.update().where(bans.c.viewer == event.viewer)
        if event.room:
            lift = lift.where(bans.c.room == event.room)
        self._book.connection.execute(lift.values(lifted=True, serial=self._shard.serial))
