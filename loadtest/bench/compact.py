"""Checks what pages show in compact form, against one viewer who is sent every change."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import Self

from loadtest.bench.setup import SETTLE_SECONDS
from loadtest.crowd import Crowd, CrowdOptions, Crowds
from loadtest.crowd.viewer import ReceivedCount
from loadtest.errors import LoadError
from loadtest.rig import Process

# Longer than a pass over the room and the rest after it, and far shorter than a ping interval,
# whose repeated count would put a wrong page right.
CHECK_SECONDS = 2.0
COMPACT_FROM = 10_000


def compact(count: int) -> tuple[int, int]:
    """What "15.1K" and "1.5万" stand for, below a million. Small counts must be exact."""
    if count < COMPACT_FROM:
        return count, count
    return (count + 50) // 100 * 100, (count + 500) // 1000 * 1000


def wrong_counts(held: Collection[int], witnessed: Sequence[int]) -> set[int]:
    """Of the counts that pages held from one check to the next, those that read as none between."""
    lowest, highest = compact(min(witnessed)), compact(max(witnessed))
    return {count for count in held if not lowest <= compact(count) <= highest}


class Witness:
    def __init__(self, server: Process, room: str, pages: Crowds) -> None:
        self._room = room
        self._pages = pages
        self._viewer = Crowd(CrowdOptions([f"ws://127.0.0.1:{server.port}"]), self._hear)
        # The count that stood at the last check, and each one since.
        self._witnessed: list[int] = []
        self._problems: list[str] = []

    async def __aenter__(self) -> Self:
        await self._viewer.join([self._room])
        if not self._witnessed:
            raise LoadError("the witness could not join")
        self._watching = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watching.cancel()
        await self._viewer.leave()

    async def require_right_pages(self) -> None:
        """Once nobody comes or goes, the witness must read the truth and every page the same."""
        self._watching.cancel()
        truth = (await self._pages.verdict()).viewers + 1
        deadline = time.monotonic() + SETTLE_SECONDS
        while self._witnessed[-1] != truth and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        await asyncio.sleep(CHECK_SECONDS)
        if self._witnessed[-1] != truth:
            self._problems.append(f"the witness read {self._witnessed[-1]}, not {truth}")
        for count in await self._pages.last_counts():
            if count is None or compact(count) != compact(truth):
                self._problems.append(f"pages ended at {count or 'no fresh count'}, not {truth}")
        if self._problems:
            raise LoadError(f"wrong pages: {'; '.join(self._problems[:5])}")

    def _hear(self, room: str, said: ReceivedCount) -> None:
        self._witnessed.append(said.count)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            held = await self._pages.unchanged_counts()
            witnessed, self._witnessed = self._witnessed, self._witnessed[-1:]
            self._problems += [
                f"pages stayed at {count} while the count was {min(witnessed)} to {max(witnessed)}"
                for count in wrong_counts(held, witnessed)
            ]
