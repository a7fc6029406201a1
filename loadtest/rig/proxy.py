"""A TCP proxy on loopback that can lag and fail as networks do. It runs in a thread of its own."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Self

from loadtest.rig.process import HOST, Running, free_port, release_port

_OPENING_BYTES = 1024
_CHUNK = 65536
_CHUNKS_UNDER_WAY = 256


@dataclass(eq=False)
class _Link:
    opening: bytes = b""
    requests_lost: bool = False
    replies_lost: bool = False
    transports: list[asyncio.WriteTransport] = field(default_factory=list)
    # The loop keeps no strong reference to a task that waits on silenced sockets.
    task: object = field(default_factory=asyncio.current_task)

    def abort(self) -> None:
        for transport in self.transports:
            transport.abort()


class Proxy(Running):
    def __init__(self, target_port: int, round_trip: float = 0) -> None:
        """`round_trip` is the seconds that it adds. To open a connection takes one too."""
        self._round_trip = round_trip
        self.port = free_port()
        self.target_port = target_port
        self._links: set[_Link] = set()
        self._partitioned = False
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._listening = threading.Event()
        self._closing = asyncio.Event()

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def start(self) -> Self:
        self._thread.start()
        self._listening.wait()
        return self

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()
        release_port(self.port)

    def connections(self, containing: bytes = b"") -> int:
        """How many working connections began with a request that holds these bytes."""
        return sum(not link.replies_lost for link in self._matching(containing))

    def black_hole(self, containing: bytes = b"") -> int:
        """Silence those open connections for good, telling neither end. New ones work."""
        links = self._matching(containing)
        for link in links:
            link.requests_lost = link.replies_lost = True
        return len(links)

    def lose_replies(self) -> None:
        """On the open connections, requests still arrive but no reply does."""
        for link in self._matching(b""):
            link.replies_lost = True

    def partition(self) -> None:
        """Silence every connection, and new ones too, until `heal`."""
        self._partitioned = True
        self.black_hole()

    def heal(self) -> None:
        """Let new connections through, and reset those that lost bytes."""
        self._partitioned = False
        self._abort(lambda link: link.replies_lost)

    def cut(self) -> None:
        """Close every open connection at once."""
        self._abort(lambda link: True)

    def _matching(self, containing: bytes) -> list[_Link]:
        return [link for link in self._links.copy() if containing in link.opening]

    def _abort(self, chosen: Callable[[_Link], bool]) -> None:
        for link in filter(chosen, self._links.copy()):
            self._loop.call_soon_threadsafe(link.abort)

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            server = await asyncio.start_server(self._relay, HOST, self.port)
        finally:
            self._listening.set()
        await self._closing.wait()
        server.close()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = _Link(b"", self._partitioned, self._partitioned, [writer.transport])
        self._links.add(link)
        try:
            with suppress(OSError, asyncio.CancelledError):
                far_reader, far_writer = await asyncio.open_connection(HOST, self.target_port)
                link.transports.append(far_writer.transport)
                await asyncio.sleep(self._round_trip)
                delay = self._round_trip / 2
                await asyncio.gather(
                    _pump(link, _chunks(reader, delay), far_writer, is_request=True),
                    _pump(link, _chunks(far_reader, delay), writer, is_request=False),
                )
        finally:
            self._links.discard(link)
            link.abort()


async def _chunks(source: asyncio.StreamReader, delay: float) -> AsyncIterator[bytes]:
    """What the source sends, each piece `delay` after it came."""
    if not delay:
        while data := await source.read(_CHUNK):
            yield data
        return
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_CHUNKS_UNDER_WAY)

    async def read_ahead() -> None:
        with suppress(OSError):
            async for data in _chunks(source, 0):
                await under_way.put((monotonic() + delay, data))
        await under_way.put((monotonic() + delay, b""))

    reading = asyncio.create_task(read_ahead())
    try:
        while True:
            due, data = await under_way.get()
            await asyncio.sleep(due - monotonic())
            if not data:
                return
            yield data
    finally:
        reading.cancel()


async def _pump(
    link: _Link, source: AsyncIterator[bytes], sink: asyncio.StreamWriter, *, is_request: bool
) -> None:
    def lost() -> bool:
        return link.requests_lost if is_request else link.replies_lost

    with suppress(OSError):
        async for data in source:
            if is_request:
                link.opening += data[: _OPENING_BYTES - len(link.opening)]
            if not lost():
                sink.write(data)
                await sink.drain()
    if not lost():
        sink.close()
