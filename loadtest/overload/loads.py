"""The kinds of overload. Each returns at its end, with what it has to tell."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import psutil

from loadtest.crowd.remote import Remote
from loadtest.overload.flood import Flood
from loadtest.overload.pages import Pages
from loadtest.rig import Server

BUSY, QUIET = "busy", "quiet"
# Reserved for documentation. It is only ever a header's text, which loopback is trusted to send.
PUBLIC_ADDRESS = "203.0.113.7"
CHURN = 8000
# Departures a second beside HTTP load. If the truth stood still, a late count would pass as right.
TRICKLE = 10
# A client that does not read must be closed within this many seconds of its requests.
CLOSED_WITHIN = 30


@dataclass(frozen=True)
class FullNode:
    """A node with its pages inside, and what is needed to load it."""

    node: Server
    pages: Sequence[Remote[Pages]]
    flood: Remote[Flood]
    # HTTP connections to open.
    connections: int
    seconds: float
    scale: float

    async def trickle(self) -> None:
        rate = TRICKLE / len(self.pages)
        await asyncio.gather(
            asyncio.sleep(self.seconds),
            *(each.call(Pages.close_passers, rate, self.seconds) for each in self.pages),
        )


@dataclass(frozen=True)
class LoadOutcome:
    http_answers: dict[str, int] = field(default_factory=dict)
    non_readers_left_open: int | None = None
    churn_per_second: int | None = None


async def _http_flood(full: FullNode, path: str, *headers: str) -> LoadOutcome:
    answers, _ = await asyncio.gather(
        full.flood.call(Flood.ask, path, list(headers), full.connections, full.seconds),
        full.trickle(),
    )
    return LoadOutcome(http_answers=dict(answers))


async def flood(full: FullNode) -> LoadOutcome:
    return await _http_flood(full, "/openapi.json", f"X-Forwarded-For: {PUBLIC_ADDRESS}")


async def polls(full: FullNode) -> LoadOutcome:
    """From loopback, which no rate limit holds back."""
    return await _http_flood(full, f"/v1/rooms/{BUSY}/count")


async def non_readers(full: FullNode) -> LoadOutcome:
    clients = await full.flood.call(Flood.ask_without_reading, "/openapi.json", full.connections)
    left_open, _ = await asyncio.gather(_left_open(full, clients), full.trickle())
    return LoadOutcome(non_readers_left_open=left_open)


async def _left_open(full: FullNode, clients: set[tuple[str, int]]) -> int:
    node, deadline = psutil.Process(full.node.pid), time.monotonic() + CLOSED_WITHIN
    while True:
        # A client cannot see a close that waits behind unread data, so look at the node's side.
        unanswered = await full.flood.call(Flood.unanswered)
        held = {tuple(each.raddr) for each in await asyncio.to_thread(node.net_connections)}
        left_open = unanswered | (clients & held)
        if not left_open or time.monotonic() > deadline:
            return len(left_open)
        await asyncio.sleep(2)


async def churn(full: FullNode) -> LoadOutcome:
    rate = CHURN * full.scale / len(full.pages)
    replaced = await asyncio.gather(
        *(each.call(Pages.churn, rate, full.seconds) for each in full.pages)
    )
    return LoadOutcome(churn_per_second=round(sum(replaced) / full.seconds))


async def leave(full: FullNode) -> LoadOutcome:
    await asyncio.gather(*(each.call(Pages.close_passers, None) for each in full.pages))
    return LoadOutcome()


async def restart(full: FullNode) -> LoadOutcome:
    await asyncio.to_thread(full.node.stop)
    await asyncio.to_thread(full.node.spawn().wait_ready)
    return LoadOutcome()


@dataclass(frozen=True)
class Load:
    run: Callable[[FullNode], Awaitable[LoadOutcome]]
    pages: int
    connections: int = 0
    # The share of the pages that stays whatever happens. A tenth of those are in the quiet room.
    residents: float = 0.1
    # The one way in which it may end the socket of a page that is inside.
    may_close: str | None = None


LOADS = {
    "flood": Load(flood, pages=18_000, connections=1000),
    "polls": Load(polls, pages=10_800, connections=5400),
    "non-readers": Load(non_readers, pages=3000, connections=3000),
    "churn": Load(churn, pages=18_000, residents=0.5),
    "leave": Load(leave, pages=18_000, residents=0.002),
    "restart": Load(restart, pages=18_000, may_close="close 1012 restarting"),
}
