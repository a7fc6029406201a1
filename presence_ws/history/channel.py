"""Messages between a node and its own history process, over a socket pair that only they hold."""

import asyncio
import pickle
import socket
from typing import Any, NamedTuple, Self


class HistoryStatus(NamedTuple):
    state: str  # ok, down, mismatch or none
    detail: str | None = None
    lag: float = 0  # seconds, on the node that archives
    lost_events: int = 0


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end))

    def send(self, message: object) -> None:
        """Requests in flight are capped, and so is what can pile up here."""
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(4, "big") + data)

    async def receive(self) -> Any:
        """None once the other side has gone."""
        try:
            size = int.from_bytes(await self._reader.readexactly(4), "big")
            return pickle.loads(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, OSError):
            return None

    def close(self) -> None:
        self._writer.close()
