"""The pages of one process."""

import asyncio
import itertools
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from loadtest.crowd.band import RoomLog
from loadtest.crowd.crowd import paced
from loadtest.crowd.dialer import socket_allowance
from loadtest.crowd.totals import CrowdSnapshot
from loadtest.crowd.viewer import RoomView
from loadtest.overload.page import GuestPage, PageClient, PageTotals

# A crowd that is behind its schedule still has to read its sockets.
STEPS_PER_TURN = 1000
# The fill only prepares a load, and must not be one itself.
OPENING_AT_ONCE = 200


@dataclass(frozen=True)
class PageRecord:
    totals: PageTotals
    logs: dict[str, RoomLog]
    longest_lag: float


class Pages:
    """Residents stay to the end. Passers-by are those who may be made to leave."""

    def __init__(self, url: str, seed: int, grace: float) -> None:
        socket_allowance()
        self._browser = PageClient(url, seed, grace)
        stem = secrets.token_hex(4)
        self._guests = (f"{stem}-{serial}" for serial in itertools.count())
        self._rooms: dict[str, RoomView] = {}
        self._residents: list[GuestPage] = []
        self._passers: list[GuestPage] = []

    async def open(self, residents: Sequence[str], passers: Sequence[str]) -> None:
        """Open a page for each room name, as fast as the node lets them in."""
        seats = [(self._residents, room) for room in residents]
        seats += [(self._passers, room) for room in passers]
        waiting: list[GuestPage] = []
        for group, room in seats:
            while len(waiting) >= OPENING_AT_ONCE:
                await asyncio.sleep(0.01)
                waiting = [page for page in waiting if page.shown is None and not page.polled]
            group.append(self._open(room))
            waiting.append(group[-1])

    async def churn(self, per_second: float, seconds: float) -> int:
        """Passers-by are replaced, whether they got in or not. Returns how many were."""
        until, replaced = monotonic() + seconds, 0
        async for step in paced(round(per_second * seconds), per_second):
            if monotonic() > until or not self._passers:
                break
            index = self._browser.random.randrange(len(self._passers))
            self._passers[index].leave()
            self._passers[index] = self._open(self._passers[index].room.name)
            replaced += 1
            if step % STEPS_PER_TURN == 0:
                await asyncio.sleep(0)
        return replaced

    async def close_passers(self, per_second: float | None, seconds: float = 0) -> None:
        """That many a second for that long; or with None all at once."""
        leavers = len(self._passers)
        if per_second is not None:
            leavers = min(leavers, round(per_second * seconds))
        async for _ in paced(leavers, per_second):
            self._passers.pop().leave()

    async def snapshot(self) -> CrowdSnapshot:
        """A page on heartbeats is a viewer, but its count is not due until its next one."""
        pages = self._residents + self._passers
        last_told: Counter[tuple[str, int | None, int]] = Counter()
        for page in pages:
            if not page.polled:
                count = None if page.shown is None or page.shown.stale else page.shown.count
                last_told[page.room.name, count, 0] += 1
        return CrowdSnapshot(Counter(page.room.name for page in pages), Counter(), last_told)

    async def record(self) -> PageRecord:
        browser = self._browser
        for page in self._residents + self._passers:
            page.note_silence(browser.clock.read_up_to)
        return PageRecord(browser.totals, browser.logs, browser.clock.longest_lag)

    def _open(self, room: str) -> GuestPage:
        if room not in self._rooms:
            self._rooms[room] = RoomView(room, lambda name, count: None)
        return GuestPage(self._browser, self._rooms[room], next(self._guests))
