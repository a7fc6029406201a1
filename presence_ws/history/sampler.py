"""Samples of the site's count, which wait here until SQL has them."""

import asyncio
from collections import deque

from presence_ws.history.archive_store import ArchiveStore
from presence_ws.history.archiving.archiver import Archiver

SAMPLES_KEPT = 86_400


class SiteSampler:
    def __init__(self, redis: ArchiveStore, archiver: Archiver) -> None:
        self._redis = redis
        self._archiver = archiver
        self._samples: deque[tuple[int, int]] = deque(maxlen=SAMPLES_KEPT)

    async def take(self) -> None:
        if (viewers := await self._redis.site_count()) is not None:
            self._samples.append((self._redis.store.now(), viewers))

    async def save(self) -> None:
        if samples := list(self._samples):
            saved_until = await asyncio.to_thread(self._archiver.record_site, samples)
            while self._samples and self._samples[0][0] <= saved_until:
                self._samples.popleft()
