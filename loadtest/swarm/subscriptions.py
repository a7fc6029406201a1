"""The swarm's checks of members, lobbies and statuses, each against the crowd's own record."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Protocol

from loadtest.crowd import Crowd, Crowds
from loadtest.crowd.findings import Findings
from loadtest.crowd.friends import FriendCrowd
from loadtest.crowd.lobby import LobbyCrowd, judge_lists
from loadtest.crowd.logged import LoggedCrowd
from loadtest.crowd.members import MemberCrowd, WindowJudge
from loadtest.crowd.remote import Remote

# Seconds between looks at whether every page is right. Each look keeps the crowd busy for a moment.
LOOK_GAP = 0.5


class SubscriptionCheck(Protocol):
    name: str

    async def begin(self, settle: float) -> None:
        """Called once the rooms are full, and before anything is timed."""

    async def act(self, seconds: float) -> None:
        """Runs beside the churn."""

    async def finish(self, settle: float) -> Findings:
        """Called once the counts have settled."""


async def settled(look: Callable[[], Awaitable[Findings]], within: float) -> Findings:
    """Look until nothing is wrong, or the time is up."""
    deadline = monotonic() + within
    while (findings := await look()).wrong and monotonic() < deadline:
        await asyncio.sleep(LOOK_GAP)
    return findings


async def _failures(pages: Remote[Crowd]) -> Findings:
    findings = Findings()
    for why, number in (await pages.call(Crowd.totals)).failures.items():
        findings.note_wrong(f"{number:,} pages failed: {why}", number)
    return findings


class MemberCheck:
    name = "members"

    def __init__(self, crowd: Crowds, size: int, grace: float) -> None:
        """The crowd's `kind` is MemberCrowd."""
        self._crowd = crowd
        self._size = size
        self._grace = grace
        self._began = 0.0

    async def begin(self, settle: float) -> None:
        await settled(self._at_the_end, settle)
        await self._crowd.collect(MemberCrowd.start_log)
        self._began = monotonic()

    async def act(self, seconds: float) -> None:
        """The churn is what changes the windows."""

    async def finish(self, settle: float) -> Findings:
        last = await settled(self._at_the_end, settle)
        return last + (await self._judge()).meanwhile(self._began)

    async def _judge(self) -> WindowJudge:
        return WindowJudge(await self._crowd.collect(MemberCrowd.log), self._size, self._grace)

    async def _at_the_end(self) -> Findings:
        return (await self._judge()).at_the_end()


class LobbyCheck:
    name = "lobby"

    def __init__(self, crowd: Crowds, pages: Remote[LobbyCrowd], more_pages: int) -> None:
        """`crowd` is in the rooms, and its `kind` is LoggedCrowd."""
        self._crowd = crowd
        self._pages = pages
        self._more_pages = more_pages
        self._began = 0.0

    async def begin(self, settle: float) -> None:
        await self._pages.call(LobbyCrowd.open_pages, self._more_pages)
        await settled(self._at_the_end, settle)
        await self._pages.call(LobbyCrowd.start_timing)
        self._began = monotonic()

    async def act(self, seconds: float) -> None:
        """The churn is what changes the lists."""

    async def finish(self, settle: float) -> Findings:
        last = await settled(self._at_the_end, settle)
        sent = await self._pages.call(LobbyCrowd.sent)
        bands, timings = await self._crowd.collect(LoggedCrowd.logs), await self._crowd.timings()
        return await _failures(self._pages) + last + judge_lists(sent, bands, timings, self._began)

    async def _at_the_end(self) -> Findings:
        snapshots = await self._crowd.collect(Crowd.snapshot)
        truth = sum((snapshot.viewers for snapshot in snapshots), Counter[str]())
        return await self._pages.call(LobbyCrowd.at_the_end, truth)


class FriendCheck:
    name = "statuses"

    def __init__(self, friends: Remote[FriendCrowd], changes_per_second: float) -> None:
        self._friends = friends
        self._changes_per_second = changes_per_second

    async def begin(self, settle: float) -> None:
        await self._friends.call(FriendCrowd.open_pages)
        await settled(self._at_the_end, settle)
        await self._friends.call(FriendCrowd.start_timing)

    async def act(self, seconds: float) -> None:
        await self._friends.call(FriendCrowd.change, self._changes_per_second, seconds)

    async def finish(self, settle: float) -> Findings:
        last = await settled(self._at_the_end, settle)
        meanwhile = await self._friends.call(FriendCrowd.meanwhile)
        return await _failures(self._friends) + last + meanwhile

    async def _at_the_end(self) -> Findings:
        return await self._friends.call(FriendCrowd.at_the_end)
