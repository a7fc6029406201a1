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
    # The shards that lack some node's viewers, each with when a node last failed to reach it.
    cut_off: tuple[tuple[int, int], ...] = ()


class Coverage(NamedTuple):
    """How much of a question the archive can answer."""

    complete_at: int  # 0 if it has never been complete
    until: int | None  # where the question ends, if it does
    gaps: tuple[tuple[int, int, str], ...] = ()  # since, until and cause of what it lacks

    @property
    def is_whole(self) -> bool:
        return self.until is not None and self.until <= self.complete_at


class ReportReply(NamedTuple):
    body: Any  # the fields of an answer, or the Rows of a file
    after: tuple[int | str, ...] | None  # where the next page starts
    coverage: Coverage


class StoredBan(NamedTuple):
    viewer: str
    room: str  # empty for everywhere
    ends_at: int
    lifted: bool


class Rules(NamedTuple):
    """Some of a shard's bans and policies, as SQL has them."""

    bans: list[StoredBan]
    policies: list[tuple[str, dict[str, Any]]]  # each room with its record for Redis


class Restored(NamedTuple):
    """What a comparison of Redis with SQL has found."""

    was_behind: bool  # Redis had lost data, and now has its bans and policies back
    lost_at: int  # when it last lost any, or 0
    unreached: dict[int, Rules]  # all the rules of each shard that did not answer


class Outage(NamedTuple):
    """A node runs, and some shards lack its news."""

    node: str
    since: int  # when it last had an answer from them
    until: int  # now
    unreached: frozenset[int]
    owed: frozenset[int]  # those for which it has viewers or changes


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
