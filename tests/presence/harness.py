"""A few shards in a real Redis, with nodes and a clock that a test moves by hand."""

import itertools
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import orjson

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import NO_ROOM, shard_of
from presence_ws.features import SYNC
from presence_ws.features.members.holding import Memberships
from presence_ws.features.members.store import parse_page
from presence_ws.gateway.request import Info
from presence_ws.presence.beats import Beat
from presence_ws.presence.entries import status_in
from presence_ws.presence.events import StreamEntry
from presence_ws.presence.query import scored
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import Script
from presence_ws.settings import Settings

# Neither is the first of a single server's group, which has the keys that the group shares.
SHARD, FAR_SHARD = 7, 20
# Milliseconds. A grace period longer than a renewal, as by default.
LEASE, RENEWAL, GRACE, TIMEOUT = 10_000, 2_000, 3_000, 14_000
MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
# In the future, so that no key with a date expires on Redis's own clock during a test.
START = 4_102_488_000_000

_GROUP_KEYS = {"group", "online", "holds:", "seen", "leases", "sequences", "changes", "deadlines"}
_READ = Script("""
local home = string.sub(KEYS[1], 1, -6)
local function scored(key) return redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') end
local shards, sockets = {}, {}
for i, shard in ipairs(cjson.decode(ARGV[1])) do
  local base, rooms = shard.base, {}
  for _, room in ipairs(shard.rooms) do
    rooms[room] = {scored(base .. 'room:' .. room), scored(base .. 'departed:' .. room)}
  end
  shards[i] = {
    rooms, scored(base .. 'rooms'), redis.call('XRANGE', base .. 'events', shard.first_event, '+'),
  }
end
for i, lease in ipairs(redis.call('ZRANGE', home .. 'leases', 0, -1)) do
  sockets[i] = redis.call('HGETALL', home .. 'lease:' .. lease)
end
return cjson.encode({
  shards, sockets, scored(home .. 'online'), scored(home .. 'seen'),
  redis.call('HGETALL', home .. 'holds:'),
})
""")
_KEYS = Script("return redis.call('KEYS', ARGV[1])")
_DUMP = Script("""
local copy = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
  for _, part in ipairs({key, math.max(0, redis.call('PTTL', key)), redis.call('DUMP', key)}) do
    copy[#copy + 1] = part
  end
end
return copy
""")
_REPLACE = Script("""
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end
for i = 2, #ARGV, 3 do redis.call('RESTORE', ARGV[i], ARGV[i + 1], ARGV[i + 2]) end
""")


def names(stem, number, shard=SHARD):
    """Names that all fall in one shard."""
    candidates = (f"{stem}{suffix}" for suffix in itertools.count())
    return list(itertools.islice((n for n in candidates if shard_of(n) == shard), number))


ROOMS = [*names("lobby", 1), *names("直播间/{a}", 1)]
MEMBER_ROOM, MEMBER_GLOBS = ROOMS[1], ("直播?/*",)
VIEWERS = [*names("user", 2), *names("guest:g", 1)]
# Each viewer shares a shard with one of these rooms, and the guest with one of the users.
SPREAD_ROOMS = [ROOMS[0], *names("直播间/{a}", 1, FAR_SHARD)]
SPREAD_VIEWERS = [*names("user", 1, FAR_SHARD), *VIEWERS[1:]]


class StreamEvent(NamedTuple):
    shard: int
    id: tuple[str, int]
    type: str
    viewer: str | None
    room: str | None
    date: object  # the row's detail if it has one, and else the entry's time


class State:
    """What Redis holds. Times are milliseconds."""

    def __init__(self):
        self.present = set()  # of a room and a viewer
        self.statuses = {}
        self.counts = {}
        self.connections = Counter()
        self.site_connections = 0
        self.departed = {}  # by a room and a viewer
        self.seen = {}
        self.site_records = {}
        self.events = []

    @property
    def last_event(self):
        return self.events[-1].id[1] if self.events else 0

    @property
    def presence(self):
        return self.present, self.statuses, self.counts, self.connections, self.site_connections

    def add_group(self, shards, reply):
        of_shards, sockets, online, seen, records = (list(part) for part in orjson.loads(reply))
        for shard, (rooms, index, entries) in zip(shards, of_shards, strict=True):
            for room, (present, departed) in dict(rooms).items():
                self.present |= {(room, viewer) for viewer in _numbers(present)}
                self.departed |= {(room, v): at for v, at in _numbers(departed).items()}
            self.counts |= {room: -score for room, score in _numbers(index).items()}
            for entry in entries:
                self._add_entry(shard, *entry)
        for by_place in map(_numbers, sockets):
            self.site_connections += by_place.pop(NO_ROOM, 0)
            self.connections += by_place
        self.seen |= {viewer: stamp // 1000 for viewer, stamp in _numbers(seen).items()}
        records = dict(zip(records[::2], records[1::2], strict=True))
        statuses = {v: status_in(text) for v, text in records.items()}
        statuses = {viewer: status for viewer, status in statuses.items() if status != "offline"}
        assert statuses.keys() == _numbers(online).keys(), "the site's set and records differ"
        self.statuses |= statuses
        self.site_records |= records

    def _add_entry(self, shard, entry_id, fields):
        _, epoch, _, at, _, encoded = fields
        last = int(entry_id.partition("-")[0])
        rows = StreamEntry(epoch, last, int(at), encoded).rows_after(0)
        first = last - len(rows) + 1
        for number, (kind, viewer, room, *detail) in enumerate(rows, first):
            date = detail[0] if detail else int(at)
            event = StreamEvent(shard, (epoch, number), kind, viewer or None, room or None, date)
            self.events.append(event)


def _numbers(flat):
    return dict(scored(list(flat)))


class ManualNode:
    """The real registry, leases and followers, with the test in place of the loop that calls."""

    def __init__(self, harness):
        self.harness = harness
        self.store = harness.new_store()
        self.engine = Sync(self.store, SYNC)
        # Nothing waits for a call of its own accord, and nothing is late by the machine's clock.
        self.engine.stopping = True
        self.engine.scheduler.delay = lambda group, now: 0.0
        self.registry = self.engine.registry
        self.memberships = Memberships(self.engine)
        self.groups = [self.engine.group_by_shard[shard] for shard in harness.groups]
        self.group, self.lease = self.groups[0], self.groups[0].lease

    async def send(self, request, shard=SHARD):
        return await self.harness.send(self.store, shard, request)

    async def call_group(self, group, *, reads=(), carry=None, renew_only=False):
        """`carry` takes the request to Redis, in place of `send`. The reply gains `read`."""
        reply = {}

        async def call(script, shard, request):
            own = request.get("reads", [])
            request["reads"] = own + [(kind, name, shard_of(name), n) for kind, name, n in reads]
            reply.update(await (carry or self.send)(request, shard))
            values = list(reply["values"])
            reply.update(values=values[: len(own)], read=values[len(own) :])
            return reply

        self.store.call = call
        try:
            await group.call(renew_only=renew_only)
        finally:
            del self.store.call
        return reply

    async def call(self):
        """Each group once. Returns the reply of SHARD's."""
        replies = [await self.call_group(group) for group in self.groups]
        return replies[0]

    async def lose_reply(self):
        """Redis applies a call to SHARD's group, and the node does not hear of it."""

        async def carry(request, shard):
            await self.send(request, shard)
            raise StoreUnavailable("the reply is lost")

        with suppress(StoreUnavailable):
            await self.call_group(self.group, carry=carry)

    def has_work(self):
        return any(group.lease.has_work() or group.waiting() for group in self.groups)

    async def sync(self):
        """Call until nothing is left to send or due. Returns the last reply."""
        for _ in range(500):
            reply = await self.call()
            if not self.has_work():
                return reply
        raise AssertionError("a node never catches up")

    async def read(self, kind, name, argument=None):
        """After whatever this node has to send."""
        await self.sync()
        reply = await self.call_group(self.engine.group_of(name), reads=[(kind, name, argument)])
        return reply["read"][0]

    async def figures(self, room):
        """The room's count, recent, total and counters."""
        return await self.read("r", room)

    async def window(self, room, size=100):
        return parse_page(await self.read("M", room, size + 1), size, stale=False)

    def join(self, room, viewer, status="online", info=None, browser=None):
        entries = self.memberships.entries_for(room, viewer, info and Info(info))
        return self.registry.connect(room, viewer, status, browser, entries or None)

    def connection(self, room, viewer, status="online"):
        """The newest such one that is open."""
        own = self.registry.connections(room, viewer)
        return next(each for each in reversed(own) if each.status == status and not each.until)

    def leave(self, room, viewer, status="online"):
        self.registry.disconnect(self.connection(room, viewer, status))

    def set_state(self, room, viewer, state):
        return self.memberships.set_state(self.connection(room, viewer), state)

    def beat(self, room, viewer, status="online", tab="", info=None, browser=None):
        entries = self.memberships.entries_for_beat(room, viewer, tab, info and Info(info))
        self.registry.beats.add(Beat(room, viewer, tab, status, None, browser, entries or None))


class ShardHarness:
    def __init__(self, link, prefix, rooms=ROOMS, **flags):
        """Viewers must be in the shards of `rooms`, since no others are called or read."""
        self.link = link
        self.rooms = rooms
        self.now = START
        timers = {"lease": LEASE / 1000, "grace": GRACE / 1000, "timeout": TIMEOUT / 1000}
        timers["ping_interval"] = TIMEOUT / 2000
        self.settings = Settings(
            prefix=prefix, counter=("likes",), retention_days=90, **timers | flags
        )
        self.grace = round(self.settings.grace * 1000)
        self.store = self.new_store()
        # By a group's first shard: those of its shards that are used.
        self.groups = {}
        for shard in dict.fromkeys(map(shard_of, rooms)):
            self.groups.setdefault(self.home_of(shard), []).append(shard)

    def new_store(self):
        store = Store(self.link, self.settings, clock=lambda: self.now)
        store.configure(webhooks=True)  # so that every kind of event is written
        return store

    def home_of(self, shard):
        return shard - shard % len(self.store.groups[0])

    def key(self, name, shard=SHARD):
        return self.store.key(self.home_of(shard) if name in _GROUP_KEYS else shard, name)

    async def redis(self, command, name, *args, shard=SHARD):
        return await self.link.command(command, self.key(name, shard), *args)

    async def send(self, store, shard, request):
        return await Store.call(store, SYNC, self.home_of(shard), request)

    async def node(self):
        node = ManualNode(self)
        await node.sync()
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
        for home in self.groups:
            await self.redis("HINCRBY", "group", "clock", duration, shard=home)
            await self.redis("HSET", "group", "last_call_at", self.now, shard=home)
        for node in nodes:
            node.registry._ticked_at = self.now
            for group in node.groups:
                number = group.lease.name.partition(":")[0]
                await self.redis("ZINCRBY", "leases", duration, number, shard=group.shards[0])
        for node in nodes:
            await node.sync()

    async def state(self, events_after=None, homes=None):
        """`events_after` has, by shard, the number of the last event that is not wanted."""
        state = State()
        for home in homes or self.groups:
            wanted = [
                {
                    "base": self.store.key(shard, ""),
                    "rooms": [room for room in self.rooms if shard_of(room) == shard],
                    "first_event": str((events_after or {}).get(shard, 0) + 1),
                }
                for shard in self.groups[home]
            ]
            state.add_group(self.groups[home], await self._run(_READ, home, orjson.dumps(wanted)))
        return state

    async def keys(self):
        """Without prefix and tag."""
        return {key.partition("}:")[2] for key in await self.whole_keys()}

    async def whole_keys(self):
        found = [await self._run(_KEYS, home, self._pattern(home)) for home in self.groups]
        return [key.decode() for keys in found for key in keys]

    async def dump(self, home):
        return await self._run(_DUMP, home, self._pattern(home))

    async def replace(self, dump=(), homes=None):
        """Lose groups' data, or put an earlier copy in its place, on a shared Redis."""
        for home in homes or self.groups:
            await self._run(_REPLACE, home, self._pattern(home), *dump)

    async def change_server(self, homes=None):
        """What a group notices of a restart or a failover: its server has another id."""
        self.now += 100
        for home in homes or self.groups:
            if await self.redis("EXISTS", "group", shard=home):
                await self.redis("HSET", "group", "replid", "other", "run_id", "other", shard=home)

    def _pattern(self, home):
        return self.store.key(home, "*") if self.link.is_cluster else f"{self.store.prefix}:*"

    async def _run(self, script, home, *args):
        return await self.link.run(script, [self.key("group", home)], args)
