"""The history process's link to Redis."""

import asyncio
from collections.abc import Sequence
from typing import Any

from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.redis.connection import Argument
from presence_ws.redis.link import RedisLink, Script, connect
from presence_ws.redis.url import parse_redis_url

TIMEOUT = 5.0


class LazyLink(RedisLink):
    """Connects at the first call that can, so history is readable while Redis is away."""

    def __init__(self, url: str) -> None:
        self.database = parse_redis_url(url).database
        self.is_cluster = parse_redis_url(url).mode == "cluster"
        self._url = url
        self._attempt: asyncio.Task[RedisLink] | None = None

    async def run(self, script: Script, keys: Sequence[str], args: Sequence[Argument]) -> Any:
        return await (await self._link()).run(script, keys, args)

    async def command(self, *args: Argument) -> Any:
        return await (await self._link()).command(*args)

    async def read_together(self, commands: Sequence[Sequence[Argument]]) -> list[Any]:
        return await (await self._link()).read_together(commands)

    async def close(self) -> None:
        if self._attempt:
            await (await self._attempt).close()

    async def _link(self) -> RedisLink:
        """Calls that come together share one attempt."""
        attempt = self._attempt or asyncio.create_task(connect(self._url, timeout=TIMEOUT))
        self._attempt = attempt
        try:
            return attempt.result() if attempt.done() else await asyncio.shield(attempt)
        except StartupError as error:
            if self._attempt is attempt:
                self._attempt = None
            raise StoreUnavailable(str(error)) from None
