"""One shard in a real Redis, with nodes and a clock that a test moves by hand."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import orjson
from presence_ws.features.members.windows import parse_page
from presence_ws.presence.outage_report import OutageReporter, Periods

from presence_ws.core.ids import shard_of
from presence_ws.presence.group_sync import SYNC
from presence_ws.presence.lease import Lease
from presence_ws.presence.registry import Registry
from presence_ws.presence.store import Store
from presence_ws.redis.link import Script
from presence_ws.settings import Settings

SHARD = 7
# Milliseconds. A grace period longer than a renewal, as by default.
LEASE, RENEWAL, GRACE, TIMEOUT = 10_000, 2_000, 3_000, 14_000
MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
# In the future, so that no key with a date expires on Redis's own clock during a test.
START = 4_102_488_000_000

_READ = Script("""
local base = string.sub(KEYS[1], 1, -5)
local function members(name) return redis.call('ZRANGE', base .. name, 0, -1) end
local function scored(name) return redis.call('ZRANGE', base .. name, 0, -1, 'WITHSCORES') end
local rooms, viewers = {}, {}
for _, room in ipairs(cjson.decode(ARGV[1])) do rooms[room] = members('room:' .. room) end
for _, viewer in ipairs(members('online')) do
  viewers[viewer] = redis.call('ZRANGE', base .. 'viewer:' .. viewer, -1, -1, 'WITHSCORES')[2] or ''
end
return cjson.encode({
  rooms, viewers, scored('rooms'), redis.call('HGETALL', base .. 'connections'),
  redis.call('HMGET', KEYS[1], 'connections', 'epoch', 'events'),
  redis.call('XRANGE', base .. 'events', ARGV[2], '+'),
})
""")
_KEYS = Script("return redis.call('KEYS', string.sub(KEYS[1], 1, -5) .. '*')")
_DUMP = Script("""
local copy = {}
for _, key in ipairs(redis.call('KEYS', string.sub(KEYS[1], 1, -5) .. '*')) do
  for _, part in ipairs({key, math.max(0, redis.call('PTTL', key)), redis.call('DUMP', key)}) do
    copy[#copy + 1] = part
  end
end
return copy
""")
_REPLACE = Script("""
for _, key in ipairs(redis.call('KEYS', string.sub(KEYS[1], 1, -5) .. '*')) do
  redis.call('DEL', key)
end
for i = 1, #ARGV, 3 do redis.call('RESTORE', ARGV[i], ARGV[i + 1], ARGV[i + 2]) end
""")


def names(stem, number):
    """Names that all fall in the harness's shard."""
    candidates = (f"{stem}{suffix}" for suffix in itertools.count())
    return list(itertools.islice((n for n in candidates if shard_of(n) == SHARD), number))


ROOMS = [*names("lobby", 1), *names("直播间/{a}", 1)]
MEMBER_ROOM, MEMBER_GLOBS = ROOMS[1], ("直播?/*",)
VIEWERS = [*names("user", 2), *names("guest:g", 1)]


class StreamEvent(NamedTuple):
    id: tuple[str, int]
    type: str
    viewer: str | None
    room: str | None


class State(NamedTuple):
    present: set[tuple[str, str]]
    statuses: dict[str, str]
    counts: dict[str, int]
    connections: dict[str, int]
    site_connections: int
    epoch: str
    last_event: int
    events: list[StreamEvent]


def _numbers(flat):
    flat = list(flat)
    return dict(zip(flat[::2], map(int, flat[1::2]), strict=True))


class ManualNode:
    """The real registry and lease, with the test in place of the loop that calls Redis."""

    def __init__(self, harness, *, keeps_lists=True):
        """One that keeps no lists of members treats them as the first release does."""
        self.harness = harness
        settings = harness.settings if keeps_lists else replace(harness.settings, members_room=())
        self.store = Store(harness.link, settings, clock=lambda: harness.now)
        self.store.configure(webhooks=True)  # so that every kind of event is written
        self.registry = Registry(settings.members_room, self.store.now)
        periods, clocks = (
            Periods(LEASE, RENEWAL, GRACE),
            (self.store.now, lambda: harness.now / 1000),
        )
        outages = OutageReporter(self.registry.outboxes, SHARD, periods, *clocks)
        self.lease = Lease(self.registry.outboxes[SHARD], outages)

    def request(self, *, renew_only=False, **extra):
        return self.lease.request(self.harness.now / 1000, renew_only=renew_only) | extra

    async def send(self, request):
        return await self.store.call(SYNC, SHARD, request)

    async def call(self, **extra):
        reply = await self.send(self.request(**extra))
        self.lease.on_reply(reply)
        for row in reply["replaced"]:
            self.registry.finish_replacing(*row)
        return reply

    async def sync(self):
        """Call until nothing is left to send or due. Returns the last reply."""
        while True:
            reply = await self.call()
            if not self.lease.has_work() and reply["due"]:
                return reply

    async def figures(self, room):
        """The room's count, recent, total and counters."""
        reply = await self.call(read=[room])
        return next(row[1:] for row in reply["rooms"] if row[0] == room)

    async def window(self, room, size=100):
        reply = await self.call(windows=[(room, size)])
        return parse_page(reply["windows"][0])

    def join(self, room, viewer, status="online", info=None):
        self.registry.join(room, viewer, status, info)

    def leave(self, room, viewer, status="online"):
        self.registry.leave(room, viewer, status)

    def beat(self, room, viewer, status="online", tab="", info=None):
        self.registry.beat(
            room, viewer, status, (self.harness.now + TIMEOUT) / 1000, None, tab, info
        )


class ShardHarness:
    def __init__(self, link, prefix, **flags):
        self.link = link
        self.now = START
        timers = {"lease": LEASE / 1000, "grace": GRACE / 1000}
        self.settings = Settings(
            prefix=prefix, counter=("likes",), retention_days=90, **timers | flags
        )
        self.store = Store(link, self.settings, clock=lambda: self.now)
        self.store.configure(webhooks=True)

    def key(self, name):
        return self.store.key(SHARD, name)

    async def redis(self, command, name, *args):
        return await self.link.command(command, self.key(name), *args)

    async def node(self, *, keeps_lists=True):
        node = ManualNode(self, keeps_lists=keeps_lists)
        await node.call()
        return node

    async def wait(self, duration, *nodes):
        """Let time pass while these nodes renew their leases."""
        for passed in range(0, duration, RENEWAL):
            self.now += min(RENEWAL, duration - passed)
            for node in nodes:
                await node.sync()

    async def skip(self, duration, *nodes):
        """Like `wait` for a long quiet time, without the thousands of renewals."""
        self.now += duration
        await self.redis("HINCRBY", "meta", "clock", duration)
        await self.redis("HSET", "meta", "wall", self.now)
        for node in nodes:
            await self.redis("ZINCRBY", "leases", duration, node.lease.name)
        for node in nodes:
            await node.sync()

    async def state(self, events_after=0):
        raw = await self._run(_READ, orjson.dumps(ROOMS), str(events_after + 1))
        rooms, viewers, index, connections, (sockets, epoch, last), entries = orjson.loads(raw)
        events = []
        for entry_id, (_, entry_epoch, _, _, _, encoded) in entries:
            rows = orjson.loads(encoded)
            for number, row in enumerate(rows, int(entry_id.partition("-")[0]) - len(rows) + 1):
                events.append(
                    StreamEvent((entry_epoch, number), row[0], row[1] or None, row[2] or None)
                )
        return State(
            present={(room, viewer) for room in rooms for viewer in rooms[room]},
            statuses={v: {"1": "away", "2": "online"}[best] for v, best in viewers.items()},
            counts={room: -score for room, score in _numbers(index).items()},
            connections=_numbers(connections),
            site_connections=int(sockets or 0),
            epoch=epoch or "",
            last_event=int(last or 0),
            events=events,
        )

    async def keys(self):
        """The shard's keys, without prefix and tag."""
        return {key.decode().removeprefix(self.key("")) for key in await self._run(_KEYS)}

    async def dump(self):
        return await self._run(_DUMP)

    async def replace(self, dump=()):
        """Lose the shard's data, or put an earlier copy in its place, on a shared Redis."""
        await self._run(_REPLACE, *dump)

    async def change_server(self):
        """What a shard notices of a restart or a failover: its server has another id."""
        self.now += 100
        if await self.redis("EXISTS", "meta"):
            await self.redis("HSET", "meta", "replid", "another", "run_id", "another")

    async def _run(self, script, *args):
        return await self.link.run(script, [self.key("meta")], args)
