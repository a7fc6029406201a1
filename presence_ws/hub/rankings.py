"""Rankings that pages watch. Each glob is followed once, whatever lengths are asked for."""

import asyncio
from collections.abc import Callable

from presence_ws.core.globs import matcher
from presence_ws.core.ranking import RoomRank
from presence_ws.store.rankings import Ranking
from presence_ws.store.sync import Sync

# Seconds for which a ranking outlives its last watcher. Each new start costs Redis a scan, which
# a page that reloads, or asks on and off, must not cause.
UNWATCHED_KEPT = 3.0


class RankingTopic:
    def __init__(
        self, sync: Sync, glob: str, tasks: asyncio.TaskGroup, on_end: Callable[[str], object]
    ) -> None:
        self.glob = glob
        self.ranking = Ranking(sync, matcher((glob,)), self._on_change)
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

    def _on_change(self) -> None:
        for watch in tuple(self._watches):
            watch.on_change()


class RankingWatch:
    """The first `limit` rooms of a ranking."""

    def __init__(self, topic: RankingTopic, limit: int, on_change: Callable[[], None]) -> None:
        self.glob = topic.glob
        self.on_change = on_change
        self._topic = topic
        self._limit = limit
        topic.add(self)

    @property
    def ranks(self) -> list[RoomRank]:
        return self._topic.ranking.ranks[: self._limit]

    @property
    def is_ready(self) -> bool:
        return self._topic.ranking.is_ready

    @property
    def is_whole(self) -> bool:
        return self._topic.ranking.is_whole

    @property
    def stale(self) -> bool:
        return self._topic.ranking.stale

    def close(self) -> None:
        self._topic.remove(self)


class Rankings:
    _tasks: asyncio.TaskGroup

    def __init__(self, sync: Sync) -> None:
        self._sync = sync
        self._topics: dict[str, RankingTopic] = {}

    async def run(self) -> None:
        """Runs until cancelled, and must have begun before `open` is called."""
        async with asyncio.TaskGroup() as self._tasks:
            await asyncio.Future()

    def open(self, glob: str, limit: int, on_change: Callable[[], None]) -> RankingWatch:
        if glob not in self._topics:
            self._topics[glob] = RankingTopic(self._sync, glob, self._tasks, self._topics.pop)
        return RankingWatch(self._topics[glob], limit, on_change)
