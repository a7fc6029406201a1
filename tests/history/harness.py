"""A deployment with a clock that the test turns: real scripts, archiver and SQL, and no sockets."""

import asyncio
from collections import defaultdict
from datetime import date
from itertools import count, islice

import pytest

from presence_ws.api.times import parse_time
from presence_ws.core.days import HOUR
from presence_ws.core.ids import shard_of
from presence_ws.features import SYNC
from presence_ws.features.moderation.store import kick
from presence_ws.features.restoring import put_back
from presence_ws.history.archive_store import CONSUMER, ArchiveStore
from presence_ws.history.archiving.archiver import Archiver
from presence_ws.history.archiving.erasure import finish_erasure, unfinished_erasures
from presence_ws.history.archiving.expiry import expire
from presence_ws.history.archiving.guest_bounds import GuestBounds
from presence_ws.history.database import Database
from presence_ws.history.gaps import EVERYWHERE, Data, merged, read_gaps
from presence_ws.history.process import read_report
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.settling import ShowSettler
from presence_ws.history.tallying import Tallier
from presence_ws.keys.room_filter import RoomFilter
from presence_ws.presence.figures import current_show
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync

sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

SHARD = shard_of("show")


def names(stem, number):
    """Names that all fall in SHARD."""
    candidates = (f"{stem}{suffix}" for suffix in count())
    return list(islice((name for name in candidates if shard_of(name) == SHARD), number))


class ScriptedNode:
    """A node's registry and its calls to Redis. Viewers come and go when the test says so."""

    def __init__(self, store):
        self.sync = Sync(store, SYNC)
        self.registry = self.sync.registry
        self.view, self.add_to_counter = self.registry.view, self.registry.add_to_counter
        self._sockets = defaultdict(list)

    def join(self, room, viewer, browser=None):
        self._sockets[room, viewer].append(self.registry.connect(room, viewer, "online", browser))

    def leave(self, room, viewer):
        self.registry.disconnect(self._sockets[room, viewer].pop())

    async def call(self):
        """Call every group until nothing is left to send."""
        groups = self.sync.groups
        while groups:
            await asyncio.gather(*(group.call() for group in groups))
            groups = [group for group in groups if group.waiting() or group.lease.has_work()]

    async def stop(self):
        """As at a clean shutdown."""
        self.registry.stop_releasing()
        for sockets in self._sockets.values():
            for socket in sockets:
                self.registry.disconnect(socket)
        await asyncio.gather(*(group.close() for group in self.sync.groups))


class HistoryHarness:
    def __init__(self, link, settings, start):
        self.settings = settings
        self.now = self.moment(start)
        self.store = Store(link, settings, clock=lambda: self.now)
        self.store.set_retention(settings.retention_days or 90)
        self.database = Database(settings)
        self.archive_store = ArchiveStore(self.store, [CONSUMER], put_back)
        self.archiver = self.new_archiver()

    @property
    def retention(self):
        return self.store.retention

    def new_archiver(self):
        return Archiver(self.database, self.archive_store)

    def moment(self, text):
        return parse_time(text, self.settings.timezone, "time")

    async def start_node(self):
        """Any earlier node is never heard of again."""
        self.node = ScriptedNode(self.store)
        await self.node.sync.open()

    async def sync(self):
        await self.node.call()

    async def join(self, room, *viewers, address="here", resume=False, browser=None):
        for viewer in viewers:
            self.node.join(room, viewer, browser)
            if not resume:
                self.node.view(room, address)
        await self.sync()

    async def leave(self, room, *viewers):
        for viewer in viewers:
            self.node.leave(room, viewer)
        await self.sync()

    async def kick(self, viewer, room=None, ban_ms=None):
        """A kick waits for the node's next call, and here nothing but the test makes one."""
        kicking = asyncio.create_task(kick(self.node.sync, viewer, room, ban_ms))
        while not kicking.done():
            await self.sync()
        await kicking

    async def wait(self, seconds):
        await self.until(self.now + round(seconds * 1000))

    async def until(self, time):
        """The node keeps calling, at least each hour on the hour and at each renewal."""
        end = self.moment(time) if isinstance(time, str) else time
        while self.now < end:
            stride = min(HOUR - self.now % HOUR, round(self.store.renewal * 1000))
            self.now = min(end, self.now + stride)
            await self.sync()

    async def settle(self):
        """Long enough for a refill and the reconciliation after it."""
        for _ in range(8):
            await self.wait(self.store.renewal)
        await self.archive()

    async def archive(self):
        """Returns the shards that were left for later, each with the reason."""
        missed = await asyncio.to_thread(self.archiver.round)
        list(self.erasing())
        return missed

    def erasing(self):
        """The steps that delete what has been erased."""
        with self.database.reading() as connection:
            unfinished = unfinished_erasures(connection, 1000, None)
        settler = ShowSettler(self.database, self.store.calendar, self.now, self.retention)
        for erasure in unfinished:
            yield from finish_erasure(self.database, settler, erasure)

    async def copy(self, room):
        """As a route does that needs this room in SQL at once."""
        await asyncio.to_thread(self.archiver.copy, shard_of(room), [room])

    def expire(self):
        return len(list(expire(self.database, self.store.calendar, self.now, self.retention)))

    def enforce(self, max_rooms=10**6, max_visits=10**6):
        bounds = GuestBounds(self.database, self.store.calendar, self.now, self.retention)
        list(bounds.enforce(max_rooms, max_visits))

    def settle_shows(self):
        list(ShowSettler(self.database, self.store.calendar, self.now, self.retention).settle())

    def tally_shows(self):
        tallier = Tallier(self.database, self.store.calendar, self.now, self.retention)
        list(tallier.look_everywhere())

    async def live(self, room):
        return (await current_show(self.store, room)).figures

    def report(self, kind, **options):
        with self.database.reading() as connection:
            context = ReportContext(connection, self.store.calendar, self.now, self.retention)
            return read_report(context, kind, options)

    def gaps(self):
        with self.database.reading() as connection:
            return merged(read_gaps(connection, [EVERYWHERE], Data.ALL))

    def items(self, kind, limit=1000, **options):
        found, after = [], None
        while True:
            fields, _, after = self.report(kind, after=after, limit=limit, **options)
            found += fields["items"]
            if after is None:
                return found

    def stats(self, *rooms, first=None, last=None):
        first = date.fromisoformat(first) if first else self.store.calendar.day_of(self.now)
        last = date.fromisoformat(last) if last else first
        return self.report("stats", names=rooms, first=first, last=last).fields

    def _search(self, room=None, since=None, until=None, viewer=None, newest=False):
        since, until = (time and self.moment(time) for time in (since, until))
        span = {"since": since, "until": until, "newest": newest}
        return {"name": room, "viewer": viewer, "users": False, "distinct": True, **span}

    def visits(self, room=None, limit=1000, **search):
        return self.items("visits", limit, **self._search(room, **search))

    def distinct(self, room=None, **search):
        options = self._search(room, **search)
        return self.report("visits", after=None, limit=1, **options).fields["distinct"]

    def present(self, room):
        return sorted(visit["viewer"] for visit in self.visits(room) if not visit["left_at"])

    def first(self, room, show="current"):
        found = self.items("first", 400, name=room, show=show, viewer=None)
        return [(item["rank"], item["viewer"]) for item in found]

    def shows(self, room, off_air=False):
        return self.items("shows", 1, name=room, off_air=off_air)

    def show(self, room, show="current"):
        return self.report("show_report", name=room, show=show).fields

    def attendance(self, room, show="current", limit=2, **filters):
        options = {"min_ms": 0, "viewer": None, "users": False} | filters
        return self.items("attendance", limit, name=room, show=show, **options)

    def stats_by_room(self, limit=1000, **days):
        return self.items("stats_by_room", limit, wanted=RoomFilter(), **days)

    def series(self, room, since, until, step=60):
        span = {"since": self.moment(since), "until": self.moment(until), "step": step * 1000}
        return [(i["mean"], i["peak"]) for i in self.items("series", 2, name=room, **span)]

    def days(self, viewer, month):
        found = self.report("days", viewer=viewer, month=date.fromisoformat(f"{month}-01"))
        return found.fields["days"]

    def returning(self, *days):
        days = [date.fromisoformat(day) for day in days]
        users = [item["viewer"] for item in self.items("returning", 1, days=days)]
        assert self.report("returning", days=days, after=None, limit=1).fields["count"] == len(
            users
        )
        return users


def pick(fields, *names):
    return tuple(fields[name] for name in names)
