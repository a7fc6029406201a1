"""The usual design's load on Redis: each viewer's heartbeat is a ZADD, every ten seconds."""

import asyncio
import time

from redis.asyncio import Redis

BEAT_SECONDS = 10
TICK_SECONDS = 0.1


async def beat(url: str, viewers: int, seconds: float) -> None:
    """Beats are pipelined, and the room is trimmed and counted once a second: its best case."""
    began = time.monotonic()
    sent = 0
    async with Redis.from_url(url) as redis:
        for tick in range(1, round(seconds / TICK_SECONDS) + 1):
            await asyncio.sleep(began + tick * TICK_SECONDS - time.monotonic())
            now, due = time.time(), round(viewers * tick * TICK_SECONDS / BEAT_SECONDS)
            batch = redis.pipeline(transaction=False)
            for turn in range(sent, due):
                batch.zadd("online", {f"viewer-{turn % viewers}": now})
            if tick % round(1 / TICK_SECONDS) == 0:
                batch.zremrangebyscore("online", 0, now - 3 * BEAT_SECONDS)
                batch.zcard("online")
            await batch.execute()
            sent = due
