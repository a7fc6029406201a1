"""A pub/sub subscription that reconnects. Messages may be lost, so they must only be hints."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import suppress

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisError

from presence_ws import metrics
from presence_ws.core.errors import StoreUnavailable
from presence_ws.redis.link import RedisLink
from presence_ws.redis.url import ServerAddress

log = logging.getLogger(__name__)

_RETRY_AFTER = 0.25


class PubSubListener:
    """Subscribes to one channel, pings every `period`, and replaces a connection gone silent.

    In a Cluster any server will do, since PUBLISH reaches them all.
    """

    def __init__(
        self,
        link: RedisLink,
        channel: str,
        on_message: Callable[[bytes], None],
        period: float,
        on_back: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_back = on_back
        self.connected = False
        self._topology = link.topology
        self._channel = channel
        self._on_message = on_message
        self._period = period
        self._stopped = asyncio.Event()
        self._answered = asyncio.Event()
        self._lost = False

    async def has_listeners(self) -> bool:
        """Whether anybody is known to subscribe. Each server of a Cluster counts only its own."""
        return any(await asyncio.gather(*map(self._listeners_at, self._topology.primaries)))

    async def _listeners_at(self, server: ServerAddress) -> int:
        try:
            connection = self._topology.connection_to(server)
            return int((await self._topology.ask(connection, "PUBSUB", "NUMSUB", self._channel))[1])
        except StoreUnavailable:
            return 0

    def stop(self) -> None:
        self._stopped.set()

    async def run(self) -> None:
        stopped = asyncio.ensure_future(self._stopped.wait())
        listening = asyncio.ensure_future(self._keep_listening())
        try:
            await asyncio.wait([stopped, listening], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.stop()
            listening.cancel()
            with suppress(asyncio.CancelledError):
                await listening

    async def _keep_listening(self) -> None:
        while not self._stopped.is_set():
            try:
                await self._listen(random.choice(self._topology.primaries))
            except (RedisError, OSError, StoreUnavailable) as error:
                self._topology.request_refresh()
                if not self._lost:
                    self._lost = True
                    log.warning(
                        "Redis notifications are lost, so counts may lag by %.3g s: %s",
                        self._period,
                        str(error) or "no answer in time",
                    )
                await asyncio.sleep(min(self._period, _RETRY_AFTER))

    async def _listen(self, server: ServerAddress) -> None:
        async with asyncio.timeout(self._topology.timeout):
            connection = await self._topology.dial(server)
        tasks = [
            asyncio.ensure_future(self._read(connection)),
            asyncio.ensure_future(self._ping(connection, server)),
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._set_connected(False)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await connection.disconnect(nowait=True)

    async def _read(self, connection: AbstractConnection) -> None:
        while True:
            message = await connection.read_response()
            if message[0] == b"message":
                self._on_message(message[2])
            else:
                self._answered.set()

    async def _ping(self, connection: AbstractConnection, server: ServerAddress) -> None:
        while server in self._topology.primaries and connection.is_connected:
            self._answered.clear()
            async with asyncio.timeout(self._topology.timeout):
                # Not PING, which a Redis that cannot save refuses while it still delivers.
                await connection.send_command("SUBSCRIBE", self._channel)
                await self._answered.wait()
            self._set_connected(True)
            await asyncio.sleep(self._period)

    def _set_connected(self, connected: bool) -> None:
        if connected == self.connected:
            return
        self.connected = connected
        metrics.PUBSUB_CONNECTED.set(connected)
        if connected and self._lost:
            self._lost = False
            metrics.PUBSUB_RECONNECTS.inc()
            log.info("Redis notifications are back")
            self._on_back()
