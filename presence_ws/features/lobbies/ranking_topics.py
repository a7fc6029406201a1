"""Rankings that pages watch. Each glob is followed once, whoever asks and for how many."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from presence_ws.core.globs import matcher
from presence_ws.features.lobbies.leaders import LONGEST_RANKING
from presence_ws.features.lobbies.ranking import Ranking
from presence_ws.features.policies.follower import Policies
from presence_ws.gateway.holdings import LISTED_ROOM, NAME_SIZE, ListRule
from presence_ws.gateway.room_set import RoomSet
from presence_ws.presence.listings import RoomRank
from presence_ws.presence.sync import Sync

# Seconds for which a ranking outlives its last watcher. Each new start costs Redis a scan, which
# a page that reloads, or asks on and off, must not cause.
UNWATCHED_KEPT = 3.0
READERS_CACHED = 64
# Bytes for each of a reader's own rooms and globs, beside its text.
READERS_ROOM = 128


@dataclass(frozen=True)
class RankingKey(ListRule):
    """What a reader is shown: the first `limit` rooms that match, of those that they may enter."""

    glob: str
    limit: int
    rooms: RoomSet

    def size(self) -> int:
        rooms = self.rooms
        places = self.limit if rooms.globs else min(self.limit, len(rooms.names))
        own = [*rooms.names, *rooms.globs, *rooms.barred]
        return NAME_SIZE + places * LISTED_ROOM + len(own) * READERS_ROOM + sum(map(len, own))


class RankingTopic:
    def __init__(
        self,
        sync: Sync,
        policies: Policies,
        glob: str,
        tasks: asyncio.TaskGroup,
        on_end: Callable[[str], object],
    ) -> None:
        self.glob = glob
        self.ranking = Ranking(sync, policies, matcher((glob,)), self._on_change)
        # Until the next change. One reader may ask for every length, and each would be a scan.
        self.ranks_among = lru_cache(READERS_CACHED)(self._ranks_among)
        self._watches: set[RankingWatch] = set()
        self._task = tasks.create_task(self.ranking.run())
        self._on_end = on_end
        self._ending: asyncio.TimerHandle | None = None

    def add(self, watch: "RankingWatch") -> None:
        self._watches.add(watch)
        if self._ending:
            self._ending.cancel()

    def remove(self, watch: "RankingWatch") -> None:
        self._watches.remove(watch)
        if not self._watches:
            self._ending = asyncio.get_running_loop().call_later(UNWATCHED_KEPT, self._end)

    def _end(self) -> None:
        self._task.cancel()
        self._on_end(self.glob)

    def _ranks_among(self, rooms: RoomSet) -> list[RoomRank]:
        is_theirs = rooms.tester()
        theirs = (rank for rank in self.ranking.ranks if is_theirs(rank.room))
        return list(islice(theirs, LONGEST_RANKING))

    def _on_change(self) -> None:
        self.ranks_among.cache_clear()
        for watch in tuple(self._watches):
            watch.on_change()


class RankingWatch:
    def __init__(self, topic: RankingTopic, key: RankingKey, on_change: Callable[[], None]) -> None:
        self.glob = topic.glob
        self.on_change = on_change
        self._topic = topic
        self._key = key
        topic.add(self)

    def read(self) -> tuple[list[RoomRank], bool]:
        """The reader's rooms, and whether that list is stale."""
        ranking, limit = self._topic.ranking, self._key.limit
        ranks = self._topic.ranks_among(self._key.rooms)[:limit]
        # Thousands of other people's rooms may have pushed the reader's out of sight.
        may_lack_some = ranking.is_cut and len(ranks) < limit
        return ranks, ranking.stale or may_lack_some

    @property
    def is_ready(self) -> bool:
        return self._topic.ranking.is_ready

    @property
    def is_whole(self) -> bool:
        return self._topic.ranking.is_whole

    def close(self) -> None:
        self._topic.remove(self)


class Rankings:
    _tasks: asyncio.TaskGroup

    def __init__(self, sync: Sync, policies: Policies) -> None:
        self._sync = sync
        self._policies = policies
        self._topics: dict[str, RankingTopic] = {}

    async def run(self) -> None:
        """Runs until cancelled, and must have begun before `open` is called."""
        async with asyncio.TaskGroup() as self._tasks:
            await asyncio.Future()

    def open(self, key: RankingKey, on_change: Callable[[], None]) -> RankingWatch:
        glob = key.glob
        if glob not in self._topics:
            self._topics[glob] = RankingTopic(
                self._sync, self._policies, glob, self._tasks, self._topics.pop
            )
        return RankingWatch(self._topics[glob], key, on_change)
