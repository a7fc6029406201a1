"""Rankings that pages watch. Each glob is followed once, whoever asks and for how many."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from presence_ws.features.lobbies.ranking import Ranking
from presence_ws.features.policies.follower import Policies
from presence_ws.gateway.holdings import LISTED_ROOM, NAME_SIZE, ListRule
from presence_ws.gateway.room_set import RoomSet
from presence_ws.presence.listings import RoomRank
from presence_ws.presence.polls import Polls
from presence_ws.presence.sync import Sync

# Seconds for which a ranking outlives its last watcher. Each new start costs Redis a scan, which
# a page that reloads, or asks on and off, must not cause.
UNWATCHED_KEPT = 3.0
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


class RankingWatch:
    def __init__(
        self, owner: "Rankings", ranking: Ranking, key: RankingKey, on_change: Callable[[], None]
    ) -> None:
        self.glob = key.glob
        self._owner, self._ranking, self._key, self._on_change = owner, ranking, key, on_change
        ranking.listeners.add(on_change)

    def read(self) -> tuple[list[RoomRank], bool]:
        """The reader's rooms, and whether that list is stale."""
        ranking, limit = self._ranking, self._key.limit
        ranks = ranking.ranks_among(self._key.rooms)[:limit]
        # Thousands of other people's rooms may have pushed the reader's out of sight.
        may_lack_some = ranking.is_cut and len(ranks) < limit
        return ranks, ranking.stale or may_lack_some

    @property
    def stale(self) -> bool:
        return self._ranking.stale

    @property
    def is_ready(self) -> bool:
        return self._ranking.is_ready

    @property
    def is_whole(self) -> bool:
        return self._ranking.is_whole

    def close(self) -> None:
        self._ranking.listeners.remove(self._on_change)
        self._owner.unwatched.keep(self.glob, lambda: self.glob)


class Rankings:
    _tasks: asyncio.TaskGroup

    def __init__(self, sync: Sync, policies: Policies) -> None:
        self._sync = sync
        self._policies = policies
        self._running: dict[str, tuple[Ranking, asyncio.Task[None]]] = {}
        globs = len(sync.store.settings.top_rooms)
        self.unwatched: Polls[str, str] = Polls(self._end, globs, UNWATCHED_KEPT)

    async def run(self) -> None:
        """Runs until cancelled, and must have begun before `open` is called."""
        async with asyncio.TaskGroup() as self._tasks:
            await asyncio.Future()

    def open(self, key: RankingKey, on_change: Callable[[], None]) -> RankingWatch:
        if key.glob not in self._running:
            ranking = Ranking(self._sync, self._policies, key.glob)
            self._running[key.glob] = ranking, self._tasks.create_task(ranking.run())
        return RankingWatch(self, self._running[key.glob][0], key, on_change)

    def _end(self, glob: str) -> None:
        if not self._running[glob][0].listeners:
            self._running.pop(glob)[1].cancel()
