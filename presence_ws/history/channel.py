"""Messages between a node and its own history process, over a socket pair that only they hold."""

import asyncio
import pickle
import socket
from typing import Any, NamedTuple, Self


class HistoryStatus(NamedTuple):
    state: str  # of the database: ok, down or mismatch
    detail: str | None = None
    complete_at: int | None = None  # of the shard that is furthest behind, once it has been read
    obstacle: str | None = None  # what else keeps that from advancing
    lost_events: int = 0
    address_secret: bytes | None = None  # once the database has been opened


class Coverage(NamedTuple):
    """How much of a question the archive can answer."""

    complete_at: int  # 0 if it has never been complete
    until: int | None  # where the question ends, if it does
    gaps: tuple[tuple[int, int, str], ...] = ()  # since, until and cause of what it lacks

    @property
    def is_whole(self) -> bool:
        return self.until is not None and self.until <= self.complete_at


class ReportReply(NamedTuple):
    body: Any  # the fields of an answer, or CSV
    after: tuple[int | str, ...] | None  # where the next page starts
    coverage: Coverage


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
