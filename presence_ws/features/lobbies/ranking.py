"""Keeps the busiest rooms that match a glob up to date.

Redis orders each shard's rooms by count, but knows no globs. So a shard is scanned once, a page at
a time, until enough rooms match. From then on only matching rooms that change are read.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain, islice
from time import monotonic

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.globs import matcher
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.policies import Policy
from presence_ws.features.counts.topics import ROOM_CHANGED
from presence_ws.features.lobbies.leaders import LEADERS_KEPT, LONGEST_RANKING, Leaders
from presence_ws.features.policies.follower import Policies
from presence_ws.gateway.room_set import RoomSet
from presence_ws.presence.follower import Follower, Group
from presence_ws.presence.listings import RoomRank, busiest_in_shard
from presence_ws.presence.live import room_counts
from presence_ws.presence.query import LiveQuery, by_shard
from presence_ws.presence.sync import Sync
from presence_ws.presence.topic import Topic

# Rooms in one call, which then holds Redis for about a millisecond.
PAGE = 500
# Scans share a connection with lease renewals, which must not queue behind many of them.
SCANS_AT_ONCE = 4
# Seconds between rounds of reads: half of the gap between pushes.
ROUND_GAP = 0.5
# A round that takes this many seconds could leave the ranking 5 s behind.
SLOW_ROUND = 2.0
# Of the names that are kept. A reader's globs may be tried on them all in one turn of the loop.
CHARACTERS_KEPT = 150_000
READERS_CACHED = 64

Matcher = Callable[[str], bool]


class ShardRanking(Topic):
    """One shard's part of a ranking. It is read by a scan, and is behind while it needs one."""

    def __init__(self, sync: Sync, shard: int, matches: Matcher, wake: Callable[[], None]) -> None:
        super().__init__(str(shard), sync.group_by_shard[shard])
        self.leaders: Leaders | None = None  # until the first scan
        self._sync = sync
        self._shard = shard
        self._matches = matches
        self._wake = wake
        self._changed: set[str] = set()

    @property
    def has_work(self) -> bool:
        return self.group.trust.is_whole and (self.is_behind or bool(self._changed))

    def on_rooms(self, rooms: Sequence[str] | None) -> None:
        self._changed.update(filter(self._matches, rooms or ()))
        if rooms is None or len(self._changed) > PAGE:
            self.is_behind = True
            self._changed.clear()
        if self.has_work:
            self._wake()

    async def refresh(self, scans: asyncio.Semaphore) -> None:
        """After a failure the last known rooms stay."""
        try:
            if not self.is_behind:
                await self._read_changed()
            if self.is_behind:
                async with scans:
                    await self._scan()
        except StoreUnavailable:
            self.is_behind, self.read_at = True, 0

    async def _read_changed(self) -> None:
        assert self.leaders, "the first round scans"
        rooms, self._changed = self._changed, set()
        query = LiveQuery(self._sync)
        counts = await room_counts(query, rooms)
        self._require_whole(query)
        self.leaders.update(counts)
        self.is_behind |= self.leaders.is_short

    async def _scan(self) -> None:
        # A room that moves between two pages is reported as changed, and read in the next round.
        self.is_behind, self._changed = False, set()
        query, after, began = LiveQuery(self._sync), None, monotonic()
        found: dict[str, RoomRank] = {}
        self._require_whole(query)
        while len(found) <= LEADERS_KEPT:
            page = await busiest_in_shard(query, self._shard, after, PAGE)
            self._require_whole(query)
            found |= {rank.room: rank for rank in page if self._matches(rank.room)}
            if len(page) < PAGE:
                break
            after = page[-1]
        self.leaders, self.read_at = Leaders(found.values()), began

    def _require_whole(self, query: LiveQuery) -> None:
        if query.incomplete or not self.group.trust.is_whole:
            raise StoreUnavailable("Redis is away, or is being refilled")


class Ranking(Follower):
    """It follows Redis while `run` runs, and calls its listeners when its fields have changed."""

    kind = ROOM_CHANGED

    def __init__(self, sync: Sync, policies: Policies, glob: str) -> None:
        self.listeners: set[Callable[[], None]] = set()
        # Until the next change. One reader may ask for every length, and each would be a scan.
        self.ranks_among = lru_cache(READERS_CACHED)(self._ranks_among)
        # More than a ranking shows, since each reader is shown only the rooms that are theirs.
        self.ranks: list[RoomRank] = []
        self.is_cut = False  # some rooms rank below all of those, and are not known
        self.stale = True
        self.is_ready = False  # the first round has ended, well or not
        self.is_whole = False  # every shard has been read, at some time
        self._sync = sync
        self._matches = matcher((glob,))
        self._policies = policies
        self._wanted = asyncio.Event()
        self._scans = asyncio.Semaphore(SCANS_AT_ONCE)
        self._is_slow = False
        self._shards = [
            ShardRanking(sync, shard, self._is_ranked, self._wanted.set) for shard in range(SHARDS)
        ]

    def _ranks_among(self, rooms: RoomSet) -> list[RoomRank]:
        is_theirs = rooms.tester()
        theirs = (rank for rank in self.ranks if is_theirs(rank.room))
        return list(islice(theirs, LONGEST_RANKING))

    def _on_change(self) -> None:
        self.ranks_among.cache_clear()
        for listener in tuple(self.listeners):
            listener()

    def _is_ranked(self, room: str) -> bool:
        return self._matches(room) and not self._policies.of(room).hide_count

    def on_changed(self, group: Group, names: Sequence[str]) -> None:
        for shard, rooms in by_shard(names).items():
            self._shards[shard].on_rooms(rooms)

    on_hint = on_changed

    def read_all(self, group: Group) -> None:
        for shard in group.shards:
            self._shards[shard].on_rooms(None)

    def on_trust(self, group: Group) -> None:
        self._on_state()

    def _on_policy(self, room: str, before: Policy) -> None:
        if self._matches(room) and self._is_ranked(room) == before.hide_count:
            self._shards[shard_of(room)].on_rooms(None)
            # The next round may be seconds away.
            if (shown := self._shown(self.ranks)) != self.ranks:
                self.ranks = shown
                self._on_change()

    def _shown(self, ranks: Iterable[RoomRank]) -> list[RoomRank]:
        """A room may have been hidden since it was read."""
        return [rank for rank in ranks if not self._policies.of(rank.room).hide_count]

    async def run(self) -> None:
        self._policies.listeners.append(self._on_policy)
        self._sync.follow(self)
        try:
            while True:
                began = monotonic()
                await self._round()
                await asyncio.sleep(max(ROUND_GAP, min(monotonic() - began, SLOW_ROUND)))
                if not any(shard.has_work for shard in self._shards):
                    await self._wanted.wait()
        finally:
            self._policies.listeners.remove(self._on_policy)
            self._sync.unfollow(self)

    async def _round(self) -> None:
        self._wanted.clear()
        slow = asyncio.get_running_loop().call_later(SLOW_ROUND, self._on_slow)
        try:
            busy = [shard for shard in self._shards if shard.has_work]
            await asyncio.gather(*(shard.refresh(self._scans) for shard in busy))
        finally:
            slow.cancel()
        self._is_slow = False
        known = [shard.leaders for shard in self._shards if shard.leaders]
        ranks = sorted(chain.from_iterable(leaders.ranks for leaders in known))
        cuts = [leaders.cut for leaders in known if leaders.cut]
        fitting = bisect_right(list(accumulate(len(rank.room) for rank in ranks)), CHARACTERS_KEPT)
        if fitting < len(ranks):
            cuts.append(ranks[fitting - 1])
        if cuts:
            del ranks[bisect_right(ranks, min(cuts)) :]
        before = (self.ranks, self.is_cut, self.stale, self.is_ready, self.is_whole)
        self.ranks, self.is_cut = self._shown(ranks), bool(cuts)
        self.stale, self.is_ready = self._is_stale(), True
        self.is_whole = len(known) == len(self._shards)
        if before != (self.ranks, self.is_cut, self.stale, self.is_ready, self.is_whole):
            self._on_change()

    def _is_stale(self) -> bool:
        return self._is_slow or any(shard.stale for shard in self._shards)

    def _on_slow(self) -> None:
        self._is_slow = True
        self._on_state()

    def _on_state(self) -> None:
        """The mark is set at once, but only a round lifts it, together with the new ranks."""
        self._wanted.set()
        if not self.stale and self._is_stale():
            self.stale = True
            self._on_change()
