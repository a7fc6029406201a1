"""Runs read-only scripts for one query, and remembers whether the answer can be trusted."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from presence_ws.core.ids import shard_of
from presence_ws.presence.sync import Sync
from presence_ws.presence.trust import Trust
from presence_ws.redis.link import Script


class LiveQuery:
    def __init__(self, sync: Sync) -> None:
        self._sync = sync
        self.groups = sync.store.groups
        self.stale = False
        self.incomplete = False  # worse than late: Redis may lack viewers
        self.now = sync.store.now()

    async def one(self, script: Script, shard: int, request: dict[str, Any]) -> list[Any]:
        reply = await self._sync.store.call(script, shard, request)
        ours = self._sync.group_by_shard[shard]
        self.incomplete |= reply["stale"] or reply["epoch"] != ours.lease.epoch
        self.incomplete |= ours.down or ours.lease.refilling
        self.stale |= self.incomplete or bool(ours.trust & (Trust.LATE | Trust.SLOW))
        self.now = reply["now"]
        return list(reply["result"])

    def site_shard(self, viewer: str) -> int:
        """The shard whose keys hold the site's index, for that viewer's group."""
        return self._sync.group_of(viewer).shards[0]

    async def many(
        self, script: Script, requests: Mapping[int, dict[str, Any]]
    ) -> dict[int, list[Any]]:
        results = await asyncio.gather(*(self.one(script, *each) for each in requests.items()))
        return dict(zip(requests, results, strict=True))

    async def by_name(
        self, script: Script, names: Iterable[str], request: Callable[[list[str]], dict[str, Any]]
    ) -> dict[str, Any]:
        """Ask each shard about its own rooms or viewers. The script gives one row for each."""
        groups = by_shard(names)
        rows = await self.many(script, {shard: request(own) for shard, own in groups.items()})
        return {
            name: row
            for shard, own in groups.items()
            for name, row in zip(own, rows[shard], strict=True)
        }


def by_shard(names: Iterable[str]) -> dict[int, list[str]]:
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[shard_of(name)].append(name)
    return groups


def score(text: str) -> int:
    """Newer versions of Redis may write a large score with an exponent."""
    return int(float(text))


def scored(flat: Sequence[str]) -> Iterator[tuple[str, int]]:
    return zip(flat[::2], map(score, flat[1::2]), strict=True)
