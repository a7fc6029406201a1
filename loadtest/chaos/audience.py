"""A crowd that checks every count that it is sent, as well as the last.

Each shard has two rooms. In the still one nobody comes or goes, so any count that is not marked
stale must equal the truth. In the busy one passers-by join the residents, so no such count may be
below the residents. When the churn stops, every viewer of every room must read the truth.

Beside them are users who see one another as members and watch one another (members.py).
"""

import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Self

from loadtest.chaos.background import in_background
from loadtest.chaos.members import MemberAudience
from loadtest.chaos.record import RecordedCrowd, StayRecord
from loadtest.crowd import CountCheck, Crowd, CrowdOptions, CrowdTotals, assign_rooms
from loadtest.crowd.crowd import settle
from loadtest.crowd.totals import check_counts
from loadtest.crowd.viewer import ReceivedCount
from loadtest.errors import LoadError
from presence_ws.core.ids import SHARDS, shard_of

PATIENCE = 60.0
FEWEST_VIEWERS = 3 * SHARDS
_FOR_EVER = 1e6
_MOST_EXAMPLES = 5


def room_on_each_shard(stem: str) -> list[str]:
    rooms: dict[int, str] = {}
    names = (f"{stem}-{number}" for number in itertools.count())
    while len(rooms) < SHARDS:
        name = next(names)
        rooms.setdefault(shard_of(name), name)
    return list(rooms.values())


class Audience:
    def __init__(self, crowd_options: CrowdOptions, viewers: int, record: StayRecord) -> None:
        """`viewers` are guests. The options' key signs the members' tokens."""
        guests = replace(crowd_options, jwt_key=None)
        self.still_rooms = room_on_each_shard("still")
        self.busy_rooms = room_on_each_shard("busy")
        self.may_dip = False
        self.checked = 0
        self.stale = 0
        self.wrong = 0
        self.examples: list[str] = []
        self._viewers = viewers
        self._residents = RecordedCrowd(guests, record, self._check)
        self._passers = RecordedCrowd(guests, record)
        self.members = MemberAudience(crowd_options, record, lambda: self.may_dip)
        self._floor: Counter[str] = Counter()

    async def __aenter__(self) -> Self:
        passers = self._viewers // 3
        await self._residents.join(
            assign_rooms(self._viewers - passers, self.still_rooms + self.busy_rooms)
        )
        await self._passers.join(assign_rooms(passers, self.busy_rooms))
        await self.members.enter()
        if not (verdict := await self.settle()).exact:
            await self.__aexit__()
            raise LoadError(f"counts are wrong before any fault: {'; '.join(verdict.examples)}")
        self._floor = self._residents.truth()
        self.members.is_checking = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.leave()

    async def leave(self) -> None:
        self._floor = Counter()
        await self._residents.leave()
        await self._passers.leave()
        self.members.is_checking = False
        await self.members.leave()

    @property
    def size(self) -> int:
        return self._guests + self.members.truth().total()

    @property
    def _guests(self) -> int:
        return self._residents.truth().total() + self._passers.truth().total()

    def residents_in(self, room: str) -> int:
        return self._floor[room]

    async def totals(self) -> CrowdTotals:
        guests = await self._residents.totals() + await self._passers.totals()
        return guests + await self.members.totals()

    async def residents_totals(self) -> CrowdTotals:
        return await self._residents.totals()

    @asynccontextmanager
    async def churning(self, per_second: float) -> AsyncIterator[None]:
        if per_second:
            await self._passers.leave(max(self._guests - self._viewers, 0))
            await self.members.add_visitors()
        async with in_background(self._passers.churn(per_second, _FOR_EVER)):
            yield
        self.members.remove_visitors()

    async def welcome(self) -> None:
        """One newcomer on each shard, so that an old count cannot pass for a right one."""
        self.members.change()
        await self._passers.join(self.busy_rooms)

    async def settle(self, within: float = PATIENCE, others: Sequence[Crowd] = ()) -> CountCheck:
        async def verdict() -> CountCheck:
            crowds = (self._residents, self._passers, self.members, *others)
            counts = check_counts([await crowd.snapshot() for crowd in crowds])
            members = self.members.at_the_end()
            examples = counts.examples + members.examples
            return CountCheck(counts.viewers, counts.wrong + members.wrong, examples)

        return await settle(verdict, within)

    def _check(self, room: str, said: ReceivedCount) -> None:
        floor = self._floor[room]
        if not floor:
            return
        if said.stale:
            self.stale += 1
            return
        self.checked += 1
        too_low = said.count < floor and not self.may_dip
        if too_low or (said.count > floor and room in self.still_rooms):
            self.wrong += 1
            if len(self.examples) < _MOST_EXAMPLES:
                at = time.strftime("%H:%M:%S")
                # On a starved machine viewers may be away for a whole lease, and rightly leave.
                away = self._residents.longest_absence()
                self.examples.append(
                    f"{at} {room} was sent {said.count}; {floor} stayed "
                    f"(slowest reconnect so far: {away:.1f} s)"
                )
