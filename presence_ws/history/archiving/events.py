"""Applies a shard's events to the tables, each exactly once.

The cursor is saved in the transaction that applies the events, so a page that comes again, or a
Redis that has gone back to an older snapshot, changes nothing. Where events may be missing, the
shard's `doubt_at` is set until a reconciliation (reconcile.lua) has listed who is really there.

A join or a leave that reached Redis late carries its own date. It changes the visits at once, and
sets the shard's `redraw_from`. Once nothing is in doubt, its curves are drawn again from them.
"""

from collections import defaultdict
from collections.abc import Callable
from datetime import date
from typing import ClassVar

from presence_ws.core.days import SECOND
from presence_ws.history.archive_store import ArchivePage
from presence_ws.history.archiving import erasure, rules
from presence_ws.history.archiving.bulk_events import BULK_KINDS, BulkEvents
from presence_ws.history.archiving.curve import CurveWriter
from presence_ws.history.archiving.records import remove_from_show, show_at
from presence_ws.history.archiving.redraw import redraw
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.shows import label
from presence_ws.history.archiving.sign_ins import claim_visits
from presence_ws.history.archiving.unique_viewers import count_in_days
from presence_ws.history.archiving.visits import begin_show, end_visits
from presence_ws.history.database import upsert
from presence_ws.history.gaps import Cause, record_gap
from presence_ws.history.rows import ShardRow
from presence_ws.history.schema import open_visits, shows
from presence_ws.presence.events import Event, StreamEntry

EPOCHS_KEPT = 100
# Of the events that are written in bulk. Each takes most of a kilobyte until then.
MOST_COLLECTED = 4000
# A node that runs says so, to Redis or else to SQL, more often than this.
SHORTEST_DOWNTIME = 4 * SECOND


class EventApplier:
    _page: ArchivePage
    _loss: Cause | None

    def __init__(self, cache: RoomCache, bulk: BulkEvents, shard: ShardRow) -> None:
        self._cache = cache
        self._bulk = bulk
        self._shard = shard
        self._cursors = dict(shard.cursors)
        self._heard_before = shard.heard_at  # before the call that made the current event
        self._aliases = defaultdict[tuple[int, date], list[str]](list)  # by a room's id and a day
        self.lost = 0

    def apply(self, page: ArchivePage, loss: Cause | None) -> None:
        """`loss` says which store lacks what the other has, if either does. finish() follows."""
        shard, self._page, self._loss = self._shard, page, loss
        if loss == "database_lost":
            record_gap(self._cache.connection, shard.complete_at, page.now, loss)
        for entry in page.entries:
            self._apply_entry(entry)
            if self._bulk.waiting >= MOST_COLLECTED:
                self._bulk.write()

    def finish(self) -> None:
        """Apart from apply(), so that the pages of other shards can join in the bulk first."""
        shard, page = self._shard, self._page
        self._bulk.write()
        self._write_aliases()
        if page.complete:
            if (page.epoch, page.head) != (shard.epoch, shard.number):
                self._jump_to(page.epoch, page.head, page.now)
            shard.heard_at = page.now
            if shard.redraw_from and not (page.reconciling or shard.doubt_at):
                redraw(self._cache, shard, page.now)
        shard.cursors = list(self._cursors.items())[-EPOCHS_KEPT:]

    def _apply_entry(self, entry: StreamEntry) -> None:
        shard, (epoch, last, at, _) = self._shard, entry
        rows = entry.rows_after(max(self._page.cursor, self._cursors.get(epoch, 0)))
        if not rows:
            return
        first = last - len(rows) + 1
        if epoch != shard.epoch or first != shard.number + 1:
            self._jump_to(epoch, first - 1, at)
        shard.number = self._cursors[epoch] = last
        if at != shard.heard_at:
            self._heard_before, shard.heard_at = shard.heard_at, at
        for number, row in enumerate(rows, first):
            if row[0] in BULK_KINDS:
                self._bulk.add(shard, at, row)
            elif handle := self._HANDLERS.get(row[0]):
                self._bulk.write()
                handle(self, entry.event(shard.id, number, row))

    def _jump_to(self, epoch: str, number: int, at: int) -> None:
        """The stream goes on in another epoch, or after a hole. Events may be missing."""
        self._bulk.write()
        shard, connection = self._shard, self._cache.connection
        if shard.epoch or number:
            shard.doubt_at = shard.doubt_at or shard.heard_at or at
            shard.calling = False
        if self._loss == "store_lost" and epoch != shard.epoch:
            # Rooms' records may have been behind the events.
            since = shard.complete_at or shard.heard_at
            record_gap(connection, since, max(at, since + 1), "store_lost")
        elif self._loss != "database_lost" and shard.epoch and number > shard.number:
            record_gap(connection, shard.heard_at, max(at, shard.heard_at + 1), "backlog")
            self.lost += number - shard.number
        shard.epoch, shard.number = epoch, number
        self._cursors[epoch] = max(number, self._cursors.pop(epoch, 0))

    def _begin_reconciliation(self, event: Event) -> None:
        shard = self._shard
        shard.roll += 1
        shard.calling = True
        if shard.doubt_at:
            shard.note_change(shard.doubt_at)
        if event.detail:
            # Counts have been withheld, and `complete_at` has stood still since that began.
            shard.note_change(shard.complete_at or self._heard_before or event.at)

    def _end_reconciliation(self, event: Event) -> None:
        shard = self._shard
        if not shard.calling:
            return
        ended_at = shard.doubt_at or event.at
        if end_visits(self._cache, shard, ended_at, open_visits.c.roll < shard.roll):
            shard.note_change(ended_at)
        shard.calling, shard.doubt_at = False, 0

    def _after_silence(self, event: Event) -> None:
        """Nobody called Redis. SQL knows of calls that a snapshot lacks, and of failed ones."""
        since = max(event.detail, self._heard_before, self._shard.tried_at)
        if event.at - since >= SHORTEST_DOWNTIME:
            record_gap(self._cache.connection, since, event.at, "server_down")

    def _note_missing(self, event: Event) -> None:
        gap = event.detail
        record_gap(self._cache.connection, gap["since"], gap["until"], gap["cause"])

    def _take_outage_report(self, event: Event) -> None:
        """Of a node of 0.2, whose Redis dated the outage's leaves at its end: hence the gap."""
        report = event.detail
        record_gap(self._cache.connection, report["since"], event.at, "store_lost")
        for room, viewer, start, end, _ in report["stays"]:
            stay = ["figures.stayed", viewer, room, (start, end or event.at)]
            self._bulk.add(self._shard, event.at, stay)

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
            label(show, title, off_air, started=True)
            upsert(connection, shows, [vars(show)])

    def _replace_viewer(self, event: Event) -> None:
        room = self._cache.room(event.room or "")
        if room.show_id:
            remove_from_show(self._cache.connection, room, event.viewer or "")

    def _sign_in(self, event: Event) -> None:
        room = self._cache.room(event.room or "")
        claim_visits(self._cache.connection, room, event.detail, event.viewer or "", event.at)
        self._note_alias(event, event.detail)

    def _note_alias(self, event: Event, guest: str | None = None) -> None:
        room, day = self._cache.room(event.room or ""), self._cache.calendar.day_of(event.at)
        self._aliases[room.id, day].append(guest or event.viewer or "")

    def _write_aliases(self) -> None:
        count_in_days(self._cache.connection, self._aliases, are_aliases=True)
        self._aliases.clear()

    def _erase_room(self, event: Event) -> None:
        self._write_aliases()
        room = self._cache.room(event.room or "")
        # First write the watch time since the room's last change, so that the site keeps it.
        curve = CurveWriter(self._cache)
        curve.step(room, event.at, 0)
        curve.save()
        self._cache.save()
        erasure.erase_rooms(self._cache, {room.id: room.name}, event.at)
        room = self._cache.room(room.name)
        room.erased, room.active_at = int(event.detail), event.at
        room.serial = self._shard.serial

    def _erase_viewer(self, event: Event) -> None:
        self._cache.save()
        erasure.erase_viewer(self._cache, event.viewer or "", self._shard, event.at)

    def _set_ban(self, event: Event) -> None:
        viewer, room = event.viewer or "", event.room or ""
        rules.save_ban(self._cache.connection, self._shard, viewer, room, event.detail)

    def _lift_ban(self, event: Event) -> None:
        rules.save_lift(self._cache.connection, self._shard, event.viewer or "", event.room)

    def _save_policy(self, event: Event) -> None:
        rules.save_policy(self._cache.connection, self._shard, event.room or "", event.detail)

    # Not bound methods: with that cycle, each page would stay until the next garbage collection.
    _HANDLERS: ClassVar[dict[str, Callable[["EventApplier", Event], None]]] = {
        "figures.show": _begin_show,
        "figures.label": _label_show,
        "figures.replaced": _replace_viewer,
        "figures.signed_in": _sign_in,
        "figures.alias": _note_alias,
        "figures.gap": _after_silence,
        "figures.missing": _note_missing,
        "figures.stays": _take_outage_report,
        "figures.roll_began": _begin_reconciliation,
        "figures.roll_ended": _end_reconciliation,
        "figures.room_erased": _erase_room,
        "figures.viewer_erased": _erase_viewer,
        "figures.policy": _save_policy,
        "ban.set": _set_ban,
        "ban.lifted": _lift_ban,
    }
